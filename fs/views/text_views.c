/* NAME.txt and NAME.info. Like files in /proc, they have no size until they are read. */
#include "fs/views/views.h"

#include "fs/tree/file.h"
#include "gpu/base/lock.h"
#include "gpu/order/looks.h"

#define VALUES_AT_ONCE UINT64_C(32768)
#define LETTERS_FOR_A_BYTE 4

/* The handle's `text` is the batch that starts at `offset`. */
struct cursor {
    struct content content;
    uint64_t offset, next_value;
};

static int open_values(struct handle *handle, const struct subject *subject)
{
    TRY(type_check_unpacked(subject->content.form.type, ".txt"));
    struct cursor *cursor = handle->state = NEW(struct cursor);
    cursor->content = content_ref(&subject->content);
    handle_hold(handle, cursor->content.storage);
    const struct form *form = &cursor->content.form;
    handle->state_size =
        MIN(form_bytes(form), VALUES_AT_ONCE * scalars[form->type.scalar].size) * LETTERS_FOR_A_BYTE;
    return 0;
}

static void print_values(const struct form *form, uint64_t first, uint64_t count, const char *values,
                         FILE *out)
{
    uint64_t row = form->shape.size[0] * form->type.channels;
    for (uint64_t i = 0; i < count; i++) {
        char text[VALUE_TEXT_MAX + 1];
        int length = scalar_print(form->type.scalar, values + i * scalars[form->type.scalar].size, text);
        text[length] = (first + i + 1) % row ? ' ' : '\n';
        fwrite_unlocked(text, 1, (size_t)length + 1, out);
    }
}

/* Returns 0 at the end of the buffer. */
static int next_batch(struct handle *handle)
{
    struct cursor *cursor = handle->state;
    const struct form *form = &cursor->content.form;
    uint64_t size = scalars[form->type.scalar].size;
    uint64_t count = MIN(form_bytes(form) / size - cursor->next_value, VALUES_AT_ONCE);
    if (count == 0)
        return 0;
    char *values;
    TRY(host_allocate(count * size, &values));
    int result = content_read(&cursor->content, cursor->next_value * size, count * size, values);
    if (result == 0) {
        cursor->offset += handle->text.size;
        lock_drop_for_long();
        blob_clear(&handle->text);
        FILE *out = blob_open(&handle->text);
        print_values(form, cursor->next_value, count, values, out);
        result = blob_close(out);
        if (result < 0)
            blob_clear(&handle->text);
        else
            cursor->next_value += count;
        result = result < 0 ? result : lock_check_context();
        lock_take();
    }
    free(values);
    return result < 0 ? result : 1;
}

/* A short read would look like the end of the file to the page cache, so batches are joined. */
static int read_values(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    struct cursor *cursor = handle->state;
    if (offset < cursor->offset) {
        blob_clear(&handle->text);
        cursor->offset = cursor->next_value = 0;
    }
    struct blob joined = {0};
    TRY(host_allocate(size, &joined.bytes));
    int more = 1;
    while (joined.size < size && more > 0) {
        uint64_t start = offset + joined.size - cursor->offset;
        size_t length = start < handle->text.size ? MIN(size - joined.size, handle->text.size - start) : 0;
        if (length > 0)
            memcpy(joined.bytes + joined.size, handle->text.bytes + start, length);
        else
            more = next_batch(handle);
        joined.size += length;
    }
    if (more >= 0)
        sink_deliver(sink, &joined, 0, size);
    blob_clear(&joined);
    return MIN(more, 0);
}

static void close_values(struct handle *handle)
{
    content_clear(&((struct cursor *)handle->state)->content);
    free(handle->state);
}

const struct view_format text_view = {"txt",       "the values, one row a line; write such text to import it",
                                      false,       IMPORT_TEXT,
                                      NULL,        open_values,
                                      read_values, close_values,
                                      true};

static int open_info(struct handle *handle, const struct subject *subject)
{
    const struct content *content = &subject->content;
    struct form compact = form_compact(&content->form);
    const struct form *form = content->form.sliced ? &compact : &content->form;
    bool has_extent = form->shape.axes >= 1 && form->shape.axes <= 3;
    FILE *out = blob_open(&handle->text);
    fprintf(out, "type %s\nshape %s\nextent %s\nlayout %s\nmemory %s\n", type_name(form->type).text,
            shape_numpy(&form->shape).text, has_extent ? shape_name(&form->shape).text : "-",
            layout_names[form->layout],
            content->form.pinned        ? "pinned"
            : content->storage->managed ? "managed"
                                        : "device");
    fprintf(out, "pitch %" PRIu64 "\ncapacity %" PRIu64 "\nbytes %" PRIu64 "\nreserved %s\n",
            form_grid(form).pitch, form->plain ? content->storage->block.size : form_span(form),
            form_bytes(form), shape_name(&form->room).text);
    fprintf(out, "resident %s\n", storage_is_evicted(content->storage) ? "no" : "yes");
    fprintf(out, "attached %s\n", content->storage->attached ? "yes" : "no");
    fprintf(out, "version %" PRIu64 "\n", content->storage->generation);
    progress_print(storage_writers(content->storage) ? storage_writers(content->storage)->op : NULL, out);
    fclose(out);
    return 0;
}

const struct view_format info_view = {
    "info", "the type, shape, layout and size", false, NO_IMPORT, NULL, open_info, NULL, NULL, false};
