/* Writing JPEG files on many threads. Each strip is made into a JPEG of its own, with the same tables. A
 * restart marker begins the coding afresh, so their scans, with one between each two, are the scan of the
 * whole picture. */
#include "fs/formats/jpeg.h"

#include "fs/formats/jpeg_errors.h"

#include <endian.h>

#define QUALITY 95
#define MARKER_SIZE 2
#define START_OF_FRAME 0xC0
#define START_OF_SCAN 0xDA
#define RESTART_MARKERS 8
#define HEIGHT_IN_FRAME 5

static void compress(struct raster raster, unsigned char *pixels, FILE *out, j_compress_ptr jpeg)
{
    static const J_COLOR_SPACE spaces[] = {JCS_GRAYSCALE, JCS_GRAYSCALE, JCS_RGB, JCS_EXT_RGBX};
    jpeg_stdio_dest(jpeg, out);
    jpeg->image_width = raster.width;
    jpeg->image_height = raster.height;
    jpeg->input_components = raster.channels == 2 ? 1 : (int)raster.channels;
    jpeg->in_color_space = spaces[raster.channels - 1];
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, QUALITY, TRUE);
    /* Colour at full resolution, since one pixel of it may be a NaN's mark. */
    jpeg->comp_info[0].h_samp_factor = jpeg->comp_info[0].v_samp_factor = 1;
    jpeg->restart_in_rows = (int)divide_up(raster.height, DCTSIZE);
    jpeg_start_compress(jpeg, TRUE);
    for (unsigned y = 0; y < raster.height; y++) {
        JSAMPROW row = pixels + y * raster_row_size(raster);
        for (size_t x = 0; raster.channels == 2 && x < raster.width; x++)
            row[x] = row[2 * x];
        jpeg_write_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_compress(jpeg);
}

static int pack_strip(struct strip *strip, unsigned char *pixels)
{
    FILE *out = blob_open(&strip->packed);
    struct escape escape = {0};
    struct jpeg_compress_struct jpeg = {.err = jpeg_errors_of(&escape)};
    if (setjmp(escape.to) == 0) {
        jpeg_create_compress(&jpeg);
        compress(strip->raster, pixels, out, &jpeg);
    }
    jpeg_destroy_compress(&jpeg);
    return blob_close(out) ?: escape.result;
}

static size_t segment_end(const unsigned char *file, size_t at)
{
    return at + MARKER_SIZE + (size_t)(file[at + 2] << 8 | file[at + 3]);
}

static size_t find_segment(const unsigned char *file, unsigned char marker)
{
    size_t at = MARKER_SIZE;
    while (file[at + 1] != marker)
        at = segment_end(file, at);
    return at;
}

/* The strips' headers are equally long. The marker that ends each strip but the last becomes a restart. */
static int join_strips(const struct drawing *drawing, const struct strip *strips, size_t count, uint64_t size,
                       struct blob *file)
{
    const unsigned char *header = (const unsigned char *)strips->packed.bytes;
    size_t header_size = segment_end(header, find_segment(header, START_OF_SCAN));
    TRY(drawing_make_file(drawing, size - (count - 1) * header_size, file));
    unsigned char *at = mempcpy(file->bytes, header, header_size);
    for (size_t i = 0; i < count; i++) {
        at = mempcpy(at, strips[i].packed.bytes + header_size, strips[i].packed.size - header_size);
        if (i + 1 < count)
            at[-1] = (unsigned char)(JPEG_RST0 + i % RESTART_MARKERS);
    }
    uint16_t height = htobe16((uint16_t)drawing->raster.height);
    memcpy(file->bytes + find_segment(header, START_OF_FRAME) + HEIGHT_IN_FRAME, &height, sizeof height);
    return 0;
}

uint64_t jpeg_size_bound(struct raster raster)
{
    return 2 * round_up(raster.width, DCTSIZE) * round_up(raster.height, DCTSIZE) * raster.channels;
}

int jpeg_encode(const struct drawing *drawing, struct blob *file)
{
    static const struct codec codec = {DCTSIZE, pack_strip, join_strips};
    struct raster raster = drawing->raster;
    assert(raster.depth == 8);
    if (MAX(raster.width, raster.height) > JPEG_MAX_DIMENSION)
        return fail(EFBIG, "%ux%u is over a JPEG's limit of %ld pixels a side: use .png or .tif",
                    raster.width, raster.height, JPEG_MAX_DIMENSION);
    return drawing_encode(drawing, &codec, file);
}
