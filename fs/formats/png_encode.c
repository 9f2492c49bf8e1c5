/* Writing PNG files on many threads. The filter looks at no other row, and each strip's deflate stream is
 * left open, so that the strips' chunks, end to end, are the data of the whole picture. */
#include "fs/formats/png.h"

#include "gpu/base/reserve.h"

#include <endian.h>
#include <libdeflate.h>
#include <zlib.h>

#define EMPTY_CHUNK 12
#define SUB_FILTER 1

static unsigned char *put_number(unsigned char *at, uLong number)
{
    return mempcpy(at, &(uint32_t){htobe32((uint32_t)number)}, sizeof(uint32_t));
}

static unsigned char *put_chunk(unsigned char *at, const char name[4], const void *data, size_t size)
{
    unsigned char *summed = put_number(at, size);
    return put_number(mempcpy(mempcpy(summed, name, 4), data, size),
                      libdeflate_crc32(libdeflate_crc32(0, name, 4), data, size));
}

int png_frame(const struct drawing *drawing, uint64_t size, struct blob *png)
{
    static const unsigned char colour_types[] = {0, 4, 2, 6}; /* for 1 to 4 channels */
    struct raster raster = drawing->raster;
    TRY(drawing_make_file(drawing, PNG_HEADER_SIZE + size + EMPTY_CHUNK, png));
    unsigned char header[13] = {[8] = (unsigned char)raster.depth, colour_types[raster.channels - 1]};
    put_number(put_number(header, raster.width), raster.height);
    unsigned char *rows =
        put_chunk(mempcpy(png->bytes, PNG_SIGNATURE, strlen(PNG_SIGNATURE)), "IHDR", header, sizeof header);
    put_chunk(rows + size, "IEND", "", 0);
    return 0;
}

static void filter_row(const unsigned char *from, size_t size, size_t pixel_size, unsigned char *to)
{
    *to++ = SUB_FILTER;
    memcpy(to, from, pixel_size);
    for (size_t at = pixel_size; at < size; at++)
        to[at] = (unsigned char)(from[at] - from[at - pixel_size]);
}

/* After the filter, runs are nearly all that a picture has to match, and they are the fastest to find. */
static int deflate_strip(unsigned char *filtered, size_t size, struct strip *strip)
{
    AUTO(deflateEnd) z_stream stream = {.next_in = filtered, .avail_in = (uInt)size};
    AUTO_FREE unsigned char *deflated = NULL;
    if (size > UINT32_MAX / 2 ||
        deflateInit2(&stream, 1, Z_DEFLATED, strip->first ? 15 : -15, 8, Z_RLE) != Z_OK)
        return fail(ENOMEM, "no host memory to encode rows of %zu bytes", size);
    stream.avail_out = (uInt)deflateBound(&stream, size) + 16;
    TRY(host_allocate(stream.avail_out, &deflated));
    stream.next_out = deflated;
    if (deflate(&stream, Z_SYNC_FLUSH) != Z_OK || stream.avail_out == 0)
        return fail(EIO, "cannot compress the picture");
    strip->checksum = libdeflate_adler32(1, filtered, size);
    strip->packed.size = stream.total_out + EMPTY_CHUNK;
    TRY(host_allocate(strip->packed.size, &strip->packed.bytes));
    put_chunk((unsigned char *)strip->packed.bytes, "IDAT", deflated, stream.total_out);
    return 0;
}

static size_t filtered_size(struct raster raster)
{
    return raster.height * (raster_row_size(raster) + 1);
}

static int pack_strip(struct strip *strip, unsigned char *pixels)
{
    struct raster raster = strip->raster;
    size_t row = raster_row_size(raster);
    AUTO_FREE unsigned char *filtered = NULL;
    TRY(host_allocate(filtered_size(raster), &filtered));
    for (size_t y = 0; y < raster.height; y++)
        filter_row(pixels + y * row, row, row / raster.width, filtered + y * (row + 1));
    return deflate_strip(filtered, filtered_size(raster), strip);
}

static int join_strips(const struct drawing *drawing, const struct strip *strips, size_t count, uint64_t size,
                       struct blob *png)
{
    /* An empty last block, and the stream's checksum. */
    unsigned char ending[6] = {3, 0};
    TRY(png_frame(drawing, size + EMPTY_CHUNK + sizeof ending, png));
    unsigned char *at = (unsigned char *)png->bytes + PNG_HEADER_SIZE;
    uLong checksum = 1;
    for (const struct strip *strip = strips; strip < strips + count; strip++) {
        at = mempcpy(at, strip->packed.bytes, strip->packed.size);
        checksum = adler32_combine(checksum, strip->checksum, (z_off_t)filtered_size(strip->raster));
    }
    put_number(ending + 2, checksum);
    put_chunk(at, "IDAT", ending, sizeof ending);
    return 0;
}

const struct codec png_codec = {1, pack_strip, join_strips};
