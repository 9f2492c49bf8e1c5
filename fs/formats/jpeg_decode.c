/* Reading JPEG files. */
#include "fs/formats/jpeg.h"

#include "common/parallel.h"
#include "fs/formats/decoding.h"
#include "fs/formats/jpeg_errors.h"

/* Each scan of a progressive file may take a few bytes, and a pass over the whole picture. */
#define SCANS_MAX 256
#define ROWS_PREPARED 64
#define BANDS_MAX 3
#define PIXELS_FOR_A_BAND (256 * KIB)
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

/* Reads the header, and calls `read` with a decompressor of its own. */
static int with_jpeg(const struct decoding *file, int (*read)(j_decompress_ptr, void *), void *argument)
{
    struct escape escape = {0};
    struct jpeg_progress_mgr progress = {.progress_monitor = count_scans};
    struct jpeg_decompress_struct jpeg = {.err = jpeg_errors_of(&escape)};
    if (setjmp(escape.to) == 0) {
        jpeg_create_decompress(&jpeg);
        jpeg.progress = &progress;
        jpeg_mem_src(&jpeg, file->bytes, file->size);
        jpeg_save_markers(&jpeg, EXIF_MARKER, UINT16_MAX);
        jpeg_read_header(&jpeg, TRUE);
        escape.result = read(&jpeg, argument);
    }
    jpeg_destroy_decompress(&jpeg);
    return escape.result;
}

/* The rows that one thread takes. */
struct band {
    const struct decoding *file;
    struct canvas canvas;
    uint32_t width, height, channels; /* of the whole */
    unsigned index, count;
};

/* Passing over rows takes about half as long as decoding them, so each band is half as tall as the last. */
static uint32_t top_of(const struct band *band, unsigned index)
{
    uint64_t below = (1U << (band->count - index)) - 1, all = (1U << band->count) - 1;
    return (uint32_t)(band->height - band->height * below / all);
}

static int draw_band(j_decompress_ptr jpeg, void *argument)
{
    const struct band *band = argument;
    uint32_t top = top_of(band, band->index), bottom = top_of(band, band->index + 1);
    jpeg_start_decompress(jpeg);
    TRY(check_scans(jpeg));
    size_t step = (size_t)jpeg->output_components;
    JSAMPROW row = jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->output_width * step);
    if (jpeg->output_width != band->width || step < band->channels)
        return fail(EIO, "the file changed while it was being decoded");
    jpeg_skip_scanlines(jpeg, top);
    for (uint32_t y = top; y < bottom; y++) {
        if ((y - top) % ROWS_PREPARED == 0)
            canvas_prepare(band->canvas, band->file, y, MIN(ROWS_PREPARED, bottom - y));
        jpeg_read_scanlines(jpeg, &row, 1);
        if (jpeg->out_color_space == JCS_CMYK)
            inks_to_light(row, band->width);
        canvas_draw(band->canvas, 0, y, band->width, row, band->channels, step);
    }
    return 0;
}

static int take_band(void *argument, uint64_t index)
{
    struct band band = *(const struct band *)argument;
    band.index = (unsigned)index;
    return with_jpeg(band.file, draw_band, &band);
}

static int read_file(j_decompress_ptr jpeg, void *argument)
{
    struct decoding *decoding = argument;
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
    struct band band = {decoding, canvas_of(elements, width, height, channels, orientation),
                        width,    height,
                        channels, .count = 1};
    /* Of a file with several scans, each thread would have to read and hold all. */
    if (!jpeg_has_multiple_scans(jpeg))
        band.count = (unsigned)MIN(MIN(core_count(), BANDS_MAX),
                                   divide_up((uint64_t)width * height, PIXELS_FOR_A_BAND));
    return parallel_for(band.count, band.count, take_band, &band);
}

int decode_jpeg(struct decoding *decoding)
{
    if (!decoding_starts_with(decoding, "\xff\xd8", 2))
        return fail(EINVAL, "bad JPEG: its signature is wrong, so it is another format or was damaged");
    int result = with_jpeg(decoding, read_file, decoding);
    /* The start may end anywhere, even within a marker's length. */
    return decoding->step == CHECK_START && result == -ENODATA ? 0 : result;
}
