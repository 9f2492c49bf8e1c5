/* Reading JPEG files. */
#include "fs/formats/jpeg.h"

#include "fs/formats/decoding.h"
#include "fs/formats/jpeg_errors.h"

/* Each scan of a progressive file may take a few bytes, and a pass over the whole picture. */
#define SCANS_MAX 256
#define ROWS_PREPARED 64
#define EXIF_MARKER (JPEG_APP0 + 1)
#define ORIENTATION_TAG 274
#define EXIF_ENTRY_SIZE 12

static void count_scans(j_common_ptr jpeg)
{
    if (((j_decompress_ptr)jpeg)->input_scan_number > SCANS_MAX)
        jpeg_leave(jpeg, fail(EFBIG, "a JPEG is limited to %d scans", SCANS_MAX));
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
        if (y % ROWS_PREPARED == 0)
            canvas_prepare(canvas, decoding, y, MIN(ROWS_PREPARED, height - y));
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
    struct jpeg_decompress_struct jpeg = {.err = jpeg_errors_of(&escape)};
    if (setjmp(escape.to) == 0) {
        jpeg_create_decompress(&jpeg);
        jpeg.progress = &progress;
        escape.result = decompress(decoding, &jpeg);
    }
    jpeg_destroy_decompress(&jpeg);
    /* The start may end anywhere, even within a marker's length. */
    return decoding->step == CHECK_START && escape.result == -ENODATA ? 0 : escape.result;
}
