/* Reading and writing JPEG files. libjpeg leaves a call that fails by a long jump, so all that must be freed
 * afterwards comes from its own pools. */
#include "fs/formats/jpeg.h"

#include "fs/formats/decoding.h"

#include <jerror.h>
#include <jpeglib.h>
#include <setjmp.h>

/* Each scan of a progressive file may take a few bytes, and a pass over the whole picture. */
#define SCANS_MAX 256
#define QUALITY 95
#define STRIP_BYTES MIB
#define EXIF_MARKER (JPEG_APP0 + 1)
#define ORIENTATION_TAG 274
#define EXIF_ENTRY_SIZE 12

struct escape {
    struct jpeg_error_mgr errors;
    jmp_buf to;
    volatile int result;
};

static _Noreturn void leave(j_common_ptr jpeg, int result)
{
    struct escape *escape = (struct escape *)jpeg->err;
    escape->result = result;
    longjmp(escape->to, 1);
}

static void on_error(j_common_ptr jpeg)
{
    char text[JMSG_LENGTH_MAX];
    int code = jpeg->err->msg_code;
    jpeg->err->format_message(jpeg, text);
    int cause = EINVAL;
    if (code == JWRN_JPEG_EOF)
        cause = ENODATA;
    else if (code == JERR_OUT_OF_MEMORY)
        cause = ENOMEM;
    leave(jpeg, fail(cause, "%s JPEG: %s", jpeg->is_decompressor ? "bad" : "cannot make a", text));
}

/* After most warnings, libjpeg would make up the pixels that it lacks. */
static void on_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM &&
        code != JWRN_NOT_SEQUENTIAL)
        on_error(jpeg);
}

static struct jpeg_error_mgr *errors_of(struct escape *escape)
{
    jpeg_std_error(&escape->errors);
    escape->errors.error_exit = on_error;
    escape->errors.emit_message = on_message;
    return &escape->errors;
}

static void count_scans(j_common_ptr jpeg)
{
    if (((j_decompress_ptr)jpeg)->input_scan_number > SCANS_MAX)
        leave(jpeg, fail(EFBIG, "a JPEG is limited to %d scans", SCANS_MAX));
}

static uint32_t load(const unsigned char *bytes, unsigned size, bool big_endian)
{
    uint32_t value = 0;
    for (unsigned i = 0; i < size; i++)
        value = value << 8 | bytes[big_endian ? i : size - 1 - i];
    return value;
}

/* Exif is a TIFF header and directory with no picture, which libtiff does not open. */
unsigned exif_orientation(const unsigned char *marker, size_t size)
{
    static const char magic[] = "Exif\0";
    if (size < sizeof magic + 8 || memcmp(marker, magic, sizeof magic) != 0)
        return 0;
    const unsigned char *exif = marker + sizeof magic;
    size -= sizeof magic;
    bool big = *exif == 'M';
    size_t directory = load(exif + 4, 4, big);
    if (directory + 2 > size)
        return 0;
    size_t end = MIN(directory + 2 + (size_t)load(exif + directory, 2, big) * EXIF_ENTRY_SIZE, size);
    for (size_t at = directory + 2; at + EXIF_ENTRY_SIZE <= end; at += EXIF_ENTRY_SIZE)
        if (load(exif + at, 2, big) == ORIENTATION_TAG)
            return load(exif + at + 8, load(exif + at + 2, 2, big) == 4 ? 4 : 2, big);
    return 0;
}

/* Inks are stored inverted, as Photoshop began it. Each pixel keeps its place. */
static void inks_to_light(unsigned char *pixel, size_t count)
{
    for (; count > 0; count--, pixel += 4)
        for (int i = 0; i < 3; i++)
            pixel[i] = (unsigned char)((pixel[i] * pixel[3] + 127) / 255);
}

/* A file that ends properly after too few scans draws no warning. All its scans have been read by now. */
static int check_scans(j_decompress_ptr jpeg)
{
    for (int component = 0; component < jpeg->num_components; component++) {
        bool whole = jpeg->comp_info[component].quant_table != NULL;
        for (int i = 0; whole && jpeg->progressive_mode && i < DCTSIZE2; i++)
            whole = jpeg->coef_bits[component][i] == 0;
        if (!whole)
            return fail(EINVAL, "bad JPEG: it is cut short after %d of its scans", jpeg->input_scan_number);
    }
    return 0;
}

static int decompress(struct decoding *decoding, j_decompress_ptr jpeg)
{
    jpeg_mem_src(jpeg, decoding->bytes, decoding->size);
    jpeg_save_markers(jpeg, EXIF_MARKER, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    uint32_t width = jpeg->image_width, height = jpeg->image_height;
    TRY(decoding_check_pixels(width, height));
    if (jpeg->out_color_space == JCS_UNKNOWN)
        return fail(EINVAL, "bad JPEG: its %d components are not grey, colour or CMYK", jpeg->num_components);
    if (decoding->step == CHECK_START)
        return 0;
    unsigned orientation = 0, channels = (unsigned)MIN(jpeg->num_components, 3);
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker && !orientation; marker = marker->next)
        orientation = exif_orientation(marker->data, marker->data_length);
    struct shape shape = orientation_transposes(orientation) ? shape_of(2, (uint64_t[]){height, width})
                                                             : shape_of(2, (uint64_t[]){width, height});
    struct part part = {.content.form = form_make((struct type){U8, (uint8_t)channels}, &shape, PITCHED)};
    unsigned char *elements;
    TRY(decoding_add(decoding, &part, &elements));
    if (!elements)
        return 0;
    struct canvas canvas = canvas_of(elements, width, height, channels, orientation);
    jpeg_start_decompress(jpeg);
    TRY(check_scans(jpeg));
    size_t step = (size_t)jpeg->output_components;
    JSAMPROW row = jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, width * step);
    for (uint32_t y = 0; y < height; y++) {
        jpeg_read_scanlines(jpeg, &row, 1);
        if (jpeg->out_color_space == JCS_CMYK)
            inks_to_light(row, width);
        canvas_draw(canvas, 0, y, width, row, channels, step);
    }
    return 0;
}

int decode_jpeg(struct decoding *decoding)
{
    if (!decoding_starts_with(decoding, "\xff\xd8", 2))
        return fail(EINVAL, "bad JPEG: its signature is wrong, so it is another format or was damaged");
    struct escape escape = {0};
    struct jpeg_progress_mgr progress = {.progress_monitor = count_scans};
    struct jpeg_decompress_struct jpeg = {.err = errors_of(&escape)};
    if (setjmp(escape.to) == 0) {
        jpeg_create_decompress(&jpeg);
        jpeg.progress = &progress;
        escape.result = decompress(decoding, &jpeg);
    }
    jpeg_destroy_decompress(&jpeg);
    /* The start may end anywhere, even within a marker's length. */
    return decoding->step == CHECK_START && escape.result == -ENODATA ? 0 : escape.result;
}

static int compress(const struct drawing *drawing, FILE *out, const struct blob *file, j_compress_ptr jpeg)
{
    static const J_COLOR_SPACE spaces[] = {JCS_GRAYSCALE, JCS_GRAYSCALE, JCS_RGB, JCS_EXT_RGBX};
    struct raster raster = drawing->raster;
    jpeg_stdio_dest(jpeg, out);
    jpeg->image_width = raster.width;
    jpeg->image_height = raster.height;
    jpeg->input_components = raster.channels == 2 ? 1 : (int)raster.channels;
    jpeg->in_color_space = spaces[raster.channels - 1];
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, QUALITY, TRUE);
    /* Colour at full resolution, since one pixel of it may be a NaN's mark. */
    jpeg->comp_info[0].h_samp_factor = jpeg->comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(jpeg, TRUE);
    size_t row_size = raster_row_size(raster);
    unsigned rows = (unsigned)MIN(STRIP_BYTES / row_size, raster.height);
    JSAMPROW strip = jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, rows * row_size);
    for (unsigned y = 0; y < raster.height; y++) {
        if (y % rows == 0)
            TRY(drawing->draw(drawing->context, y, MIN(rows, raster.height - y), strip));
        JSAMPROW row = strip + y % rows * row_size;
        for (size_t x = 0; raster.channels == 2 && x < raster.width; x++)
            row[x] = row[2 * x];
        jpeg_write_scanlines(jpeg, &row, 1);
        TRY(drawing_check_size(drawing, file->size));
    }
    jpeg_finish_compress(jpeg);
    return 0;
}

int jpeg_encode(const struct drawing *drawing, struct blob *file)
{
    struct raster raster = drawing->raster;
    assert(raster.depth == 8);
    if (MAX(raster.width, raster.height) > JPEG_MAX_DIMENSION)
        return fail(EFBIG, "%ux%u is over a JPEG's limit of %ld pixels a side: use .png or .tif",
                    raster.width, raster.height, JPEG_MAX_DIMENSION);
    FILE *out = blob_open(file);
    struct escape escape = {0};
    struct jpeg_compress_struct jpeg = {.err = errors_of(&escape)};
    if (setjmp(escape.to) == 0) {
        jpeg_create_compress(&jpeg);
        escape.result = compress(drawing, out, file, &jpeg);
    }
    jpeg_destroy_compress(&jpeg);
    int result = blob_close(out) ?: escape.result;
    if (result < 0)
        blob_clear(file);
    return result;
}
