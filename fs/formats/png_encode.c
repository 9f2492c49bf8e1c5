/* Writing PNG files on many threads. The filter looks at no other row, and each strip's deflate stream is
 * left open, so that the strips' chunks, end to end, are the data of the whole picture. */
#include "fs/formats/png.h"

#include "gpu/base/reserve.h"
#include "gpu/base/threads.h"

#include <endian.h>
#include <stdatomic.h>
#include <zlib.h>

#define STRIP_BYTES (256 * KIB)
#define EMPTY_CHUNK 12
#define SUB_FILTER 1

struct strip {
    uLong checksum, filtered_size;
    unsigned char *chunk;
    size_t size;
};

struct encoding {
    const struct drawing *drawing;
    unsigned rows; /* of a strip */
    struct strip *strips;
    _Atomic uint64_t size;
};

int drawing_check_size(const struct drawing *drawing, uint64_t size)
{
    if (size > drawing->most)
        return fail(ENOMEM,
                    "the picture passes the %" PRIu64 " bytes that the option user_memory leaves for it",
                    drawing->most);
    return 0;
}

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

int png_frame(const struct drawing *drawing, uint64_t size, struct blob *png)
{
    static const unsigned char colour_types[] = {0, 4, 2, 6}; /* for 1 to 4 channels */
    struct raster raster = drawing->raster;
    TRY(drawing_check_size(drawing, size));
    size_t whole = PNG_HEADER_SIZE + size + EMPTY_CHUNK;
    unsigned char *file = whole < HUGE_PAGE ? malloc(whole) : huge_pages(whole);
    if (!file)
        return fail(ENOMEM, "no host memory for the picture");
    unsigned char header[13] = {[8] = (unsigned char)raster.depth, colour_types[raster.channels - 1]};
    put_number(put_number(header, raster.width), raster.height);
    unsigned char *rows =
        put_chunk(mempcpy(file, PNG_SIGNATURE, strlen(PNG_SIGNATURE)), "IHDR", header, sizeof header);
    put_chunk(rows + size, "IEND", "", 0);
    *png = (struct blob){(char *)file, whole};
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
static int deflate_strip(unsigned char *filtered, size_t size, bool first, struct strip *strip)
{
    AUTO(deflateEnd) z_stream stream = {.next_in = filtered, .avail_in = (uInt)size};
    AUTO_FREE unsigned char *deflated = NULL;
    if (size > UINT32_MAX / 2 || deflateInit2(&stream, 1, Z_DEFLATED, first ? 15 : -15, 8, Z_RLE) != Z_OK)
        return fail(ENOMEM, "no host memory to encode rows of %zu bytes", size);
    stream.avail_out = (uInt)deflateBound(&stream, size) + 16;
    TRY(host_allocate(stream.avail_out, &deflated));
    stream.next_out = deflated;
    if (deflate(&stream, Z_SYNC_FLUSH) != Z_OK || stream.avail_out == 0)
        return fail(EIO, "cannot compress the picture");
    *strip = (struct strip){adler32_z(1, filtered, size), size, NULL, stream.total_out + EMPTY_CHUNK};
    TRY(host_allocate(strip->size, &strip->chunk));
    put_chunk(strip->chunk, "IDAT", deflated, stream.total_out);
    return 0;
}

static int encode_strip(void *argument, uint64_t index)
{
    struct encoding *encoding = argument;
    const struct drawing *drawing = encoding->drawing;
    struct strip *strip = &encoding->strips[index];
    unsigned first = (unsigned)index * encoding->rows,
             rows = MIN(encoding->rows, drawing->raster.height - first);
    size_t row = raster_row_size(drawing->raster);
    AUTO_FREE unsigned char *pixels = NULL, *filtered = NULL;
    TRY(host_allocate(rows * row, &pixels));
    TRY(host_allocate(rows * (row + 1), &filtered));
    TRY(drawing->draw(drawing->context, first, rows, pixels));
    for (size_t y = 0; y < rows; y++)
        filter_row(pixels + y * row, row, row / drawing->raster.width, filtered + y * (row + 1));
    TRY(deflate_strip(filtered, rows * (row + 1), index == 0, strip));
    return drawing_check_size(drawing, atomic_fetch_add(&encoding->size, strip->size) + strip->size);
}

static int join_strips(const struct encoding *encoding, size_t count, struct blob *png)
{
    /* An empty last block, and the stream's checksum. */
    unsigned char ending[6] = {3, 0};
    TRY(png_frame(encoding->drawing, encoding->size + EMPTY_CHUNK + sizeof ending, png));
    unsigned char *at = (unsigned char *)png->bytes + PNG_HEADER_SIZE;
    uLong checksum = 1;
    for (const struct strip *strip = encoding->strips; strip < encoding->strips + count; strip++) {
        at = mempcpy(at, strip->chunk, strip->size);
        checksum = adler32_combine(checksum, strip->checksum, (z_off_t)strip->filtered_size);
    }
    put_number(ending + 2, checksum);
    put_chunk(at, "IDAT", ending, sizeof ending);
    return 0;
}

int png_encode(const struct drawing *drawing, struct blob *png)
{
    unsigned rows = (unsigned)MAX(STRIP_BYTES / raster_row_size(drawing->raster), 1);
    size_t count = divide_up(drawing->raster.height, rows);
    struct encoding encoding = {drawing, rows, must(calloc(count, sizeof *encoding.strips)), 0};
    int result =
        parallel_for(count, core_count(), encode_strip, &encoding) ?: join_strips(&encoding, count, png);
    for (size_t i = 0; i < count; i++)
        free(encoding.strips[i].chunk);
    free(encoding.strips);
    return result;
}
