/* Writing PNG files on many threads. lodepng encodes each strip as a picture of its own, with a filter that
 * looks at no other row. Its deflate hook leaves each strip's stream open, so that the strips' data chunks,
 * end to end, are the data of the whole picture. */
#include "fs/formats/png.h"

#include "fs/formats/lodepng_glue.h"
#include "gpu/base/threads.h"

#include <endian.h>
#include <stdatomic.h>
#include <zlib.h>

#define STRIP_BYTES (256 * KIB)
#define EMPTY_CHUNK 12

struct strip {
    bool first;
    uLong checksum, filtered_size;
    unsigned char *file;
    size_t size;
};

struct encoding {
    struct raster raster;
    unsigned rows;
    strip_drawer *draw;
    void *context;
    struct strip *strips;
    uint64_t most;
    _Atomic uint64_t size;
};

static unsigned char *put_number(unsigned char *at, uLong number)
{
    return mempcpy(at, &(uint32_t){htobe32((uint32_t)number)}, sizeof(uint32_t));
}

static unsigned char *put_chunk(unsigned char *at, const char name[4], const void *data, size_t size)
{
    unsigned char *summed = put_number(at, size);
    return put_number(mempcpy(mempcpy(summed, name, 4), data, size),
                      crc32_z(crc32_z(0, (const Bytef *)name, 4), data, size));
}

int png_frame(struct raster raster, uint64_t size, uint64_t most, struct blob *png)
{
    TRY(picture_check_size(size, most));
    size_t whole = PNG_HEADER_SIZE + size + EMPTY_CHUNK;
    unsigned char *file = whole < HUGE_PAGE ? malloc(whole) : huge_pages(whole);
    if (!file)
        return fail(ENOMEM, "no host memory for the picture");
    unsigned char header[13] = {[8] = (unsigned char)raster.depth, colour_type_of(raster.channels)};
    put_number(put_number(header, raster.width), raster.height);
    unsigned char *rows =
        put_chunk(mempcpy(file, PNG_SIGNATURE, strlen(PNG_SIGNATURE)), "IHDR", header, sizeof header);
    put_chunk(rows + size, "IEND", "", 0);
    *png = (struct blob){(char *)file, whole};
    return 0;
}

/* After the filter, runs are nearly all that a picture has to match, and they are the fastest to find. */
static unsigned deflate_strip(unsigned char **out, size_t *out_size, const unsigned char *in, size_t size,
                              const LodePNGCompressSettings *settings)
{
    struct strip *strip = (struct strip *)settings->custom_context;
    z_stream stream = {.next_in = (unsigned char *)in, .avail_in = (uInt)size};
    if (size > UINT32_MAX / 2 ||
        deflateInit2(&stream, 1, Z_DEFLATED, strip->first ? 15 : -15, 8, Z_RLE) != Z_OK)
        return 1;
    stream.avail_out = (uInt)deflateBound(&stream, size) + 16;
    stream.next_out = *out = malloc(stream.avail_out);
    bool good = *out && deflate(&stream, Z_SYNC_FLUSH) == Z_OK && stream.avail_out > 0;
    *out_size = stream.total_out;
    deflateEnd(&stream);
    strip->checksum = adler32_z(1, in, size);
    strip->filtered_size = size;
    return !good;
}

static int check(unsigned code)
{
    return code ? fail(ENOMEM, "cannot encode the picture: %s", lode.error_text(code)) : 0;
}

static int encode_strip(void *argument, uint64_t index)
{
    struct encoding *encoding = argument;
    struct raster raster = encoding->raster;
    struct strip *strip = &encoding->strips[index];
    unsigned first = (unsigned)index * encoding->rows, rows = MIN(encoding->rows, raster.height - first);
    unsigned char *pixels = malloc((size_t)raster.width * rows * raster.channels * raster.depth / 8);
    int result = pixels ? encoding->draw(encoding->context, first, rows, pixels)
                        : fail(ENOMEM, "no host memory for the picture");
    LodePNGState state;
    lode.state_init(&state);
    state.info_raw.colortype = state.info_png.color.colortype = colour_type_of(raster.channels);
    state.info_raw.bitdepth = state.info_png.color.bitdepth = raster.depth;
    state.encoder.auto_convert = 0;
    state.encoder.filter_strategy = LFS_ONE;
    state.encoder.zlibsettings.custom_zlib = deflate_strip;
    state.encoder.zlibsettings.custom_context = strip;
    strip->first = index == 0;
    if (result == 0)
        result = check(lode.encode(&strip->file, &strip->size, pixels, raster.width, rows, &state));
    lode.state_cleanup(&state);
    free(pixels);
    return result
               ?: picture_check_size(atomic_fetch_add(&encoding->size, strip->size) + strip->size,
                                     encoding->most);
}

static int join_strips(const struct encoding *encoding, size_t count, struct blob *png)
{
    /* An empty last block, and the stream's checksum. */
    unsigned char ending[6] = {3, 0};
    size_t frame = PNG_HEADER_SIZE + EMPTY_CHUNK;
    TRY(png_frame(encoding->raster, encoding->size - count * frame + EMPTY_CHUNK + sizeof ending,
                  encoding->most, png));
    unsigned char *at = (unsigned char *)png->bytes + PNG_HEADER_SIZE;
    uLong checksum = 1;
    for (const struct strip *strip = encoding->strips; strip < encoding->strips + count; strip++) {
        at = mempcpy(at, strip->file + PNG_HEADER_SIZE, strip->size - frame);
        checksum = adler32_combine(checksum, strip->checksum, (z_off_t)strip->filtered_size);
    }
    put_number(ending + 2, checksum);
    put_chunk(at, "IDAT", ending, sizeof ending);
    return 0;
}

int png_encode(struct raster raster, uint64_t most, strip_drawer *draw, void *context, struct blob *png)
{
    uint64_t row = (uint64_t)raster.width * raster.channels * raster.depth / 8;
    struct encoding encoding = {raster, (unsigned)MAX(STRIP_BYTES / row, 1), draw, context, NULL, most, 0};
    size_t count = divide_up(raster.height, encoding.rows);
    encoding.strips = must(calloc(count, sizeof *encoding.strips));
    int result =
        parallel_for(count, core_count(), encode_strip, &encoding) ?: join_strips(&encoding, count, png);
    for (size_t i = 0; i < count; i++)
        free(encoding.strips[i].file);
    free(encoding.strips);
    return result;
}
