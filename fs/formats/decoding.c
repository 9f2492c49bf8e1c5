/* What the decoders share, and the list in which they tell the server of a file's parts. */
#include "fs/formats/decoding.h"

#include "fs/formats/columns.h"
#include "fs/formats/png.h"
#include "gpu/base/pages.h"

#define STORED_SPAN_MIN (128 * KIB)

int decoding_add(struct decoding *decoding, const struct part *part, unsigned char **elements)
{
    uint64_t size = part->kind == GPUFS_BUFFER ? form_bytes(&part->content.form) : 0;
    *elements = NULL;
    if (decoding->step != UNPACK_PARTS)
        return part_send(part, decoding->list);
    if (size > decoding->room)
        return fail(EIO, "the file changed while it was being decoded");
    *elements = decoding->next;
    decoding->next += size;
    decoding->room -= size;
    return 0;
}

void decoding_prepare(const struct decoding *decoding, unsigned char *to, uint64_t size)
{
    if (decoding->has_huge_pages)
        pages_make(to, size);
}

void decoding_copy(const struct decoding *decoding, unsigned char *to, uint64_t from, uint64_t size)
{
    assert(size_add(from, size) <= decoding->size);
    struct postscript *postscript = decoding->postscript;
    uint32_t number = postscript && size >= STORED_SPAN_MIN ? postscript->span_count++ : UINT32_MAX;
    if (number < COUNT(postscript->spans)) {
        postscript->spans[number] = (struct stored_span){(uint64_t)(to - decoding->elements), from, size};
        return;
    }
    decoding_prepare(decoding, to, size);
    memcpy(to, decoding->bytes + from, size);
}

bool decoding_starts_with(const struct decoding *decoding, const char *magic, size_t size)
{
    return memcmp(decoding->bytes, magic, MIN(size, decoding->size)) == 0;
}

int decoding_check_pixels(uint64_t width, uint64_t height)
{
    if (size_mul(width, height) > PICTURE_PIXELS_MAX)
        return fail(EFBIG, "the picture claims %" PRIu64 "x%" PRIu64 " pixels, over the limit of %" PRIu64,
                    width, height, PICTURE_PIXELS_MAX);
    return 0;
}

/* An entry can say much that no decoder has reason to. */
static bool is_decodable(const struct part *part)
{
    const struct form *form = &part->content.form;
    if (form->plain || form->pinned || form->type.scalar > C128 || part->kept.failed)
        return false;
    if (form->layout == PITCHED)
        return form->shape.axes >= 2 && form->shape.axes <= 3 && !part->column_major;
    return form->layout == LINEAR;
}

int decoded_list_check(struct manifest *manifest, bool named)
{
    for (size_t i = 0; i < manifest->count; i++) {
        struct part *part = &manifest->parts[i];
        enum gpufs_entry_kind top = named ? GPUFS_DIRECTORY : GPUFS_BUFFER;
        if (part->kind > GPUFS_DIRECTORY || manifest->parts->kind != top ||
            (part->kind == GPUFS_BUFFER && !is_decodable(part)) ||
            (part->text && (named || strlen(part->text) > COLUMNS_TEXT_MAX)))
            return fail(EPROTO, "the decoder sent a bad answer");
        part->kept = (struct gpufs_kept){0};
    }
    manifest_place(manifest);
    return manifest_name_files(manifest);
}

struct canvas canvas_of(unsigned char *elements, uint32_t width, uint32_t height, size_t pixel_size,
                        unsigned orientation)
{
    int64_t size = (int64_t)pixel_size;
    struct canvas canvas = {elements, size, size * width, elements, pixel_size * width, height};
    if (orientation_transposes(orientation)) {
        canvas.x_step = size * height;
        canvas.y_step = size;
    }
    if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
        canvas.corner += (width - 1) * canvas.x_step;
        canvas.x_step = -canvas.x_step;
    }
    if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
        canvas.corner += (height - 1) * canvas.y_step;
        canvas.y_step = -canvas.y_step;
    }
    return canvas;
}

/* The first row of a picture that is turned reaches across all of it. */
void canvas_prepare(struct canvas canvas, const struct decoding *decoding, uint64_t y, uint64_t rows)
{
    uint64_t first = canvas.y_step < 0 ? canvas.height - y - rows : y;
    if ((uint64_t)llabs(canvas.y_step) == canvas.row_size)
        decoding_prepare(decoding, canvas.elements + first * canvas.row_size, rows * canvas.row_size);
    else if (y == 0)
        decoding_prepare(decoding, canvas.elements, canvas.height * canvas.row_size);
}

void canvas_draw(struct canvas canvas, uint32_t x, uint32_t y, uint32_t count, const void *pixels,
                 size_t size, size_t step)
{
    unsigned char *to = canvas.corner + x * canvas.x_step + y * canvas.y_step;
    if (step == size && canvas.x_step == (int64_t)size)
        memcpy(to, pixels, count * size);
    else
        for (uint32_t i = 0; i < count; i++)
            memcpy(to + i * canvas.x_step, (const char *)pixels + i * step, size);
}
