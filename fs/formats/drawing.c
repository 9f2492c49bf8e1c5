/* Drawing and packing a picture's strips on many threads. */
#include "fs/formats/drawing.h"

#include "gpu/base/reserve.h"
#include "gpu/base/threads.h"

#include <stdatomic.h>

#define STRIP_BYTES (256 * KIB)

struct encoding {
    const struct drawing *drawing;
    const struct codec *codec;
    unsigned rows; /* of a strip */
    struct strip *strips;
    _Atomic uint64_t size;
};

static int check_size(const struct drawing *drawing, uint64_t size)
{
    if (size > drawing->most)
        return fail(ENOMEM,
                    "the picture passes the %" PRIu64 " bytes that the option user_memory leaves for it",
                    drawing->most);
    return 0;
}

int drawing_make_file(const struct drawing *drawing, uint64_t size, struct blob *file)
{
    TRY(check_size(drawing, size));
    char *bytes = size < HUGE_PAGE ? malloc(size) : huge_pages(size);
    if (!bytes)
        return fail(ENOMEM, "no host memory for the picture");
    *file = (struct blob){bytes, size};
    return 0;
}

static int encode_strip(void *argument, uint64_t index)
{
    struct encoding *encoding = argument;
    const struct drawing *drawing = encoding->drawing;
    struct strip *strip = &encoding->strips[index];
    unsigned first = (unsigned)index * encoding->rows;
    *strip = (struct strip){.raster = drawing->raster, .first = index == 0};
    strip->raster.height = MIN(encoding->rows, drawing->raster.height - first);
    AUTO_FREE unsigned char *pixels = NULL;
    TRY(host_allocate(strip->raster.height * raster_row_size(strip->raster), &pixels));
    TRY(drawing->draw(drawing->context, first, strip->raster.height, pixels));
    TRY(encoding->codec->pack(strip, pixels));
    return check_size(drawing, atomic_fetch_add(&encoding->size, strip->packed.size) + strip->packed.size);
}

int drawing_encode(const struct drawing *drawing, const struct codec *codec, struct blob *file)
{
    unsigned rows =
        (unsigned)round_up(MAX(STRIP_BYTES / raster_row_size(drawing->raster), 1), codec->block_rows);
    size_t count = divide_up(drawing->raster.height, rows);
    struct encoding encoding = {drawing, codec, rows, must(calloc(count, sizeof *encoding.strips)), 0};
    int result = parallel_for(count, core_count(), encode_strip, &encoding);
    if (result == 0)
        result = codec->join(drawing, encoding.strips, count, encoding.size, file);
    for (size_t i = 0; i < count; i++)
        blob_clear(&encoding.strips[i].packed);
    free(encoding.strips);
    return result;
}
