/* NAME.txt and NAME.info. */
#include "fs/views/view.h"

#include "fs/tree/file.h"
#include "gpu/order/looks.h"
#include "gpu/records/lock.h"

#define VALUES_AT_ONCE UINT64_C(32768)
#define LETTERS_FOR_A_BYTE 4
#define QUICK_VALUES (2 * VALUES_AT_ONCE)

/* The handle's `text` is the batch that starts at `offset`. */
struct cursor {
    struct content content;
    uint64_t offset, next_value;
};

static uint64_t value_count(const struct form *form)
{
    return form_bytes(form) / scalars[form->type.scalar].size;
}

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

/* Waits. Prints the values from `first` on, as many as it takes at once, and returns their number. */
static int print_batch(const struct content *content, uint64_t first, struct blob *text)
{
    uint64_t size = scalars[content->form.type.scalar].size;
    uint64_t count = MIN(value_count(&content->form) - first, VALUES_AT_ONCE);
    char *values;
    TRY(host_allocate(count * size, &values));
    int result = content_read(content, first * size, count * size, values);
    if (result == 0) {
        lock_drop_for_long();
        FILE *out = blob_open(text);
        print_values(&content->form, first, count, values, out);
        result = blob_close(out);
        if (result == 0)
            result = lock_check_context();
        lock_take();
    }
    free(values);
    TRY(result);
    return (int)count;
}

/* The kernel asks for the size on the way to each open, so the latest count keeps its first batch for the
 * read that follows. */
static struct {
    uint64_t generation;
    struct form form;
    struct blob text;
} kept;

/* A generation stands for the values only once earlier work is done, and while no process is attached. */
static bool is_at(const struct storage *storage, uint64_t generation)
{
    lock_assert_held();
    return storage->generation == generation && !storage_writers(storage) && !storage->attached;
}

static bool shows_same(const struct form *a, const struct form *b)
{
    struct slice of_a = form_slice(a), of_b = form_slice(b);
    return type_equal(a->type, b->type) && shape_equal(&a->shape, &b->shape) &&
           memcmp(&of_a, &of_b, sizeof of_a) == 0;
}

static int take_batch(const struct content *content, uint64_t first, struct blob *text)
{
    const struct form *form = &content->form;
    if (first > 0 || !kept.text.bytes || !is_at(content->storage, kept.generation) ||
        !shows_same(form, &kept.form))
        return print_batch(content, first, text);
    *text = kept.text;
    kept.text = (struct blob){0};
    return (int)MIN(value_count(form), VALUES_AT_ONCE);
}

/* Returns 0 at the end of the buffer. */
static int next_batch(struct handle *handle)
{
    struct cursor *cursor = handle->state;
    if (cursor->next_value == value_count(&cursor->content.form))
        return 0;
    struct blob text = {0};
    int count = take_batch(&cursor->content, cursor->next_value, &text);
    if (count < 0) {
        blob_clear(&text);
        return count;
    }
    cursor->offset += handle->text.size;
    cursor->next_value += (uint64_t)count;
    blob_clear(&handle->text);
    handle->text = text;
    return count;
}

int text_view_count(const struct content *content, uint64_t *size)
{
    TRY(type_check_unpacked(content->form.type, ".txt"));
    uint64_t generation = content->storage->generation;
    *size = 0;
    for (uint64_t first = 0; first < value_count(&content->form); first += VALUES_AT_ONCE) {
        struct blob text = {0};
        int result = take_batch(content, first, &text);
        *size += text.size;
        if (first == 0 && result > 0 && is_at(content->storage, generation)) {
            blob_clear(&kept.text);
            kept.generation = generation;
            kept.form = content->form;
            kept.text = text;
        } else {
            blob_clear(&text);
        }
        TRY(result);
    }
    return 0;
}

bool text_view_is_quick(const struct content *content)
{
    return value_count(&content->form) <= QUICK_VALUES && !storage_writers(content->storage);
}

/* No value takes more letters for each of its bytes, with the space after it. */
uint64_t text_view_room(const struct form *form)
{
    const struct scalar_facts *scalar = &scalars[form->type.scalar];
    bool narrow_float = scalar->family == FLOATING && scalar->size <= 2;
    return form_bytes(form) * (narrow_float ? 16 : 5);
}

const struct content *text_view_content(const struct handle *handle)
{
    const struct cursor *cursor = handle->state;
    return cursor ? &cursor->content : NULL;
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

const struct view_format text_view = {.extension = "txt",
                                      .summary = "the values, one row a line; write such text to import it",
                                      .import = IMPORT_TEXT,
                                      .open = open_values,
                                      .read = read_values,
                                      .close = close_values,
                                      .streams = true};

static const char *memory_name(const struct content *content)
{
    if (content->form.pinned)
        return "pinned";
    return content->storage->managed ? "managed" : "device";
}

static int open_info(struct handle *handle, const struct subject *subject)
{
    const struct content *content = &subject->content;
    struct form compact = form_compact(&content->form);
    const struct form *form = content->form.sliced ? &compact : &content->form;
    bool has_extent = form->shape.axes >= 1 && form->shape.axes <= 3;
    FILE *out = blob_open(&handle->text);
    fprintf(out, "type %s\nshape %s\nextent %s\nlayout %s\nmemory %s\n", type_name(form->type).text,
            shape_numpy(&form->shape).text, has_extent ? shape_name(&form->shape).text : "-",
            layout_names[form->layout], memory_name(content));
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
    .extension = "info", .summary = "the type, shape, layout and size", .open = open_info};
