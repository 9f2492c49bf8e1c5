/* What the decoders share, and the list in which they tell the server of a file's parts. */
#include "fs/formats/decoding.h"

#include "fs/formats/png.h"

int decoding_add(struct decoding *decoding, const struct part *part, unsigned char **elements)
{
    const struct form *form = &part->content.form;
    *elements = NULL;
    if (decoding->step == UNPACK_PARTS) {
        if (form_bytes(form) > decoding->room)
            return fail(EIO, "the file changed while it was being decoded");
        *elements = decoding->next;
        decoding->next += form_bytes(form);
        decoding->room -= form_bytes(form);
        return 0;
    }
    const char *name = part->name ?: "";
    struct listed_part listed = {form->shape,      form->type,         form->layout == PITCHED,
                                 part->big_endian, part->column_major, (uint16_t)strnlen(name, UINT16_MAX)};
    fwrite(&listed, sizeof listed, 1, decoding->list);
    fwrite(name, 1, listed.name_size, decoding->list);
    return 0;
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

static int bad_list(void)
{
    return fail(EPROTO, "the decoder sent a bad answer");
}

static int take_part(const char **cursor, const char *end, bool named, struct container *container)
{
    struct listed_part listed;
    if ((size_t)(end - *cursor) < sizeof listed)
        return bad_list();
    memcpy(&listed, *cursor, sizeof listed);
    const char *name = *cursor + sizeof listed;
    uint32_t axes = listed.shape.axes;
    if (listed.name_size > end - name || axes > AXES_MAX || listed.type.scalar > C128 ||
        listed.type.channels < 1 || listed.type.channels > 4 || (listed.column_major && axes < 2) ||
        (listed.pitched && (axes < 2 || axes > 3 || listed.column_major)))
        return bad_list();
    *cursor = name + listed.name_size;
    struct shape shape = shape_of(axes, listed.shape.size);
    struct part *part = APPEND(container->parts, container->part_count);
    *part = (struct part){.content.form = form_make(listed.type, &shape, listed.pitched ? PITCHED : LINEAR),
                          .offset = container->size,
                          .big_endian = listed.big_endian,
                          .column_major = listed.column_major};
    part->size = form_bytes(&part->content.form);
    container->size = size_add(container->size, part->size);
    if (named && !(part->original = original_new(name, listed.name_size)))
        return fail(ENOMEM, "no host memory for an array's name");
    return 0;
}

int decoded_list_parse(const struct blob *list, bool named, struct container *container)
{
    for (const char *cursor = list->bytes, *end = cursor + list->size; cursor < end;)
        TRY(take_part(&cursor, end, named, container));
    if (named)
        return container_name_files(container);
    return container->part_count == 1 ? 0 : bad_list();
}

struct canvas canvas_of(unsigned char *elements, uint32_t width, uint32_t height, size_t pixel_size,
                        unsigned orientation)
{
    int64_t size = (int64_t)pixel_size;
    struct canvas canvas = orientation_transposes(orientation)
                               ? (struct canvas){elements, size * height, size}
                               : (struct canvas){elements, size, size * width};
    if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
        canvas.origin += (width - 1) * canvas.x_step;
        canvas.x_step = -canvas.x_step;
    }
    if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
        canvas.origin += (height - 1) * canvas.y_step;
        canvas.y_step = -canvas.y_step;
    }
    return canvas;
}

void canvas_draw(struct canvas canvas, uint32_t x, uint32_t y, uint32_t count, const void *pixels,
                 size_t size, size_t step)
{
    unsigned char *to = canvas.origin + x * canvas.x_step + y * canvas.y_step;
    if (step == size && canvas.x_step == (int64_t)size)
        memcpy(to, pixels, count * size);
    else
        for (uint32_t i = 0; i < count; i++)
            memcpy(to + i * canvas.x_step, (const char *)pixels + i * step, size);
}
