/* NAME.txt, NAME.csv, NAME.tsv and NAME.info. */
#include "fs/views/view.h"

#include "fs/formats/columns.h"
#include "fs/tree/file.h"
#include "fs/tree/program_files.h"
#include "gpu/order/looks.h"
#include "gpu/records/lock.h"

#define VALUES_AT_ONCE UINT64_C(32768)
#define LETTERS_FOR_A_BYTE 4
#define QUICK_VALUES (2 * VALUES_AT_ONCE)

struct cursor {
    struct content content;
    char separator;
    struct blob header;
    struct blob batch; /* the text that starts at `offset` after the header */
    uint64_t offset, next_value;
};

static void blob_swap(struct blob *a, struct blob *b)
{
    struct blob was = *a;
    *a = *b;
    *b = was;
}

static uint64_t value_count(const struct form *form)
{
    return form_bytes(form) / scalars[form->type.scalar].size;
}

/* In a sheet, a single axis goes down a column. */
static uint64_t row_length(const struct form *form, char separator)
{
    return (separator != ' ' && form->shape.axes < 2 ? 1 : form->shape.size[0]) * form->type.channels;
}

/* Commands may have reshaped the buffer since its import, and a slice may have moved its columns. */
static bool suits_columns(const struct subject *subject)
{
    const struct buffer *buffer = &subject->node->buffer;
    const struct form *own = &buffer->content.form, *shown = &subject->content.form;
    uint64_t count = buffer->columns ? columns_count(buffer->columns) : 0;
    if (count == 0 || row_length(own, ',') != count || row_length(shown, ',') != count)
        return false;
    struct slice was = form_slice(own), is = form_slice(shown);
    return count == 1 || (type_equal(own->type, shown->type) && is.channel == was.channel &&
                          (own->shape.axes < 2 || is.stride[0] == was.stride[0]));
}

static int open_values(struct handle *handle, const struct subject *subject)
{
    static const char separators[] = {[IMPORT_TEXT] = ' ', [IMPORT_CSV] = ',', [IMPORT_TSV] = '\t'};
    const struct view_format *format = handle->node->view.format;
    char extension[8];
    snprintf(extension, sizeof extension, ".%s", format->extension);
    TRY(type_check_unpacked(subject->content.form.type, extension));
    struct cursor *cursor = handle->state = NEW(struct cursor);
    cursor->separator = separators[format->import];
    if (cursor->separator != ' ' && suits_columns(subject)) {
        FILE *out = blob_open(&cursor->header);
        columns_print(subject->node->buffer.columns, cursor->separator, out);
        TRY(blob_close(out));
    }
    cursor->content = content_ref(&subject->content);
    handle_hold(handle, cursor->content.storage);
    const struct form *form = &cursor->content.form;
    handle->state_size =
        cursor->header.size +
        MIN(form_bytes(form), VALUES_AT_ONCE * scalars[form->type.scalar].size) * LETTERS_FOR_A_BYTE;
    return 0;
}

void values_print(enum scalar scalar, const char *values, uint64_t first, uint64_t count, uint64_t row,
                  FILE *out)
{
    for (uint64_t i = 0; i < count; i++) {
        char text[VALUE_TEXT_MAX + 1];
        int length = scalar_print(scalar, values + i * scalars[scalar].size, text);
        text[length] = (first + i + 1) % row ? ' ' : '\n';
        fwrite_unlocked(text, 1, (size_t)length + 1, out);
    }
}

/* Waits. */
static int print_batch(const struct cursor *cursor, uint64_t count, struct blob *text)
{
    const struct content *content = &cursor->content;
    const struct form *form = &content->form;
    uint64_t size = scalars[form->type.scalar].size;
    AUTO_FREE char *values = NULL;
    TRY(host_allocate(count * size, &values));
    TRY(content_read(content, cursor->next_value * size, count * size, values));
    lock_drop_for_long();
    FILE *out = blob_open(text);
    values_print(form->type.scalar, values, cursor->next_value, count, row_length(form, cursor->separator),
                 out);
    int result = blob_close(out) ?: lock_check_context();
    for (size_t at = 0; cursor->separator != ' ' && at < text->size; at++)
        if (text->bytes[at] == ' ')
            text->bytes[at] = cursor->separator;
    lock_take();
    return result;
}

/* The size is asked for on the way to each open, and again once it is open. So the latest text to be counted
 * keeps its length, and its first batch for the read that follows. */
static struct counted {
    uint64_t generation, length;
    struct form form;
    char separator;
    struct blob first_batch;
} counted;

/* A generation stands for the values only once earlier work is done, and while no process is attached. */
static bool is_at(const struct storage *storage, uint64_t generation)
{
    lock_assert_held();
    return storage->generation == generation && !storage_writers(storage) && !storage->attached;
}

static bool is_counted(const struct cursor *cursor)
{
    const struct content *content = &cursor->content;
    const struct form *form = &content->form;
    struct slice slice = form_slice(form), kept = form_slice(&counted.form);
    return counted.length > 0 && counted.separator == cursor->separator &&
           is_at(content->storage, counted.generation) && type_equal(form->type, counted.form.type) &&
           shape_equal(&form->shape, &counted.form.shape) && memcmp(&slice, &kept, sizeof slice) == 0;
}

/* Waits. Returns 0 at the end of the buffer, where the batch is empty. */
static int next_batch(struct cursor *cursor)
{
    uint64_t count = MIN(value_count(&cursor->content.form) - cursor->next_value, VALUES_AT_ONCE);
    AUTO(blob_clear) struct blob text = {0};
    if (cursor->next_value == 0 && counted.first_batch.bytes && is_counted(cursor))
        blob_swap(&text, &counted.first_batch);
    else if (count > 0)
        TRY(print_batch(cursor, count, &text));
    cursor->offset += cursor->batch.size;
    cursor->next_value += count;
    blob_swap(&cursor->batch, &text);
    return (int)count;
}

static int measure_values(struct handle *handle)
{
    const struct cursor *opened = handle->state;
    const struct content *content = &opened->content;
    if (is_counted(opened)) {
        handle->node->size = opened->header.size + counted.length;
        return 0;
    }
    uint64_t generation = content->storage->generation;
    AUTO(blob_clear) struct blob first_batch = {0};
    struct cursor cursor = {.content = *content, .separator = opened->separator};
    int more = next_batch(&cursor);
    blob_swap(&first_batch, &cursor.batch);
    while (more > 0)
        more = next_batch(&cursor);
    blob_clear(&cursor.batch);
    TRY(more);
    uint64_t length = first_batch.size + cursor.offset;
    handle->node->size = opened->header.size + length;
    if (is_at(content->storage, generation)) {
        blob_swap(&first_batch, &counted.first_batch);
        counted = (struct counted){generation, length, content->form, cursor.separator, counted.first_batch};
    }
    return 0;
}

/* No value takes more letters for each of its bytes, with the space after it. */
static uint64_t room_for_values(const struct subject *subject)
{
    const struct form *form = &subject->content.form;
    const struct scalar_facts *scalar = &scalars[form->type.scalar];
    if (value_count(form) <= QUICK_VALUES && !storage_writers(subject->content.storage))
        return 0;
    const char *columns = subject->node->buffer.columns;
    return (columns ? COLUMNS_PRINTED_MAX(columns) : 0) +
           form_bytes(form) * (scalar->family == FLOATING && scalar->size <= 2 ? 16 : 5);
}

/* A short read would look like the end of the file to the page cache, so batches are joined. */
static int read_values(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    struct cursor *cursor = handle->state;
    if (cursor->offset > 0 && offset < cursor->header.size + cursor->offset) {
        blob_clear(&cursor->batch);
        cursor->offset = cursor->next_value = 0;
    }
    AUTO(blob_clear) struct blob joined = {0};
    TRY(host_allocate(size, &joined.bytes));
    if (offset < cursor->header.size) {
        joined.size = MIN(size, cursor->header.size - offset);
        memcpy(joined.bytes, cursor->header.bytes + offset, joined.size);
    }
    while (joined.size < size) {
        uint64_t start = offset + joined.size - cursor->header.size - cursor->offset;
        if (start < cursor->batch.size) {
            size_t length = MIN(size - joined.size, cursor->batch.size - start);
            memcpy(joined.bytes + joined.size, cursor->batch.bytes + start, length);
            joined.size += length;
        } else if (cursor->next_value < value_count(&cursor->content.form)) {
            TRY(next_batch(cursor));
        } else {
            break;
        }
    }
    sink_deliver(sink, &joined, 0, size);
    return 0;
}

static void close_values(struct handle *handle)
{
    struct cursor *cursor = handle->state;
    content_clear(&cursor->content);
    blob_clear(&cursor->header);
    blob_clear(&cursor->batch);
    free(cursor);
}

const struct view_maker text_maker = {.open = open_values,
                                      .read = read_values,
                                      .close = close_values,
                                      .measure = measure_values,
                                      .room = room_for_values,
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
    fprintf(out, "version %" PRIu64 "\n", content->storage->version);
    program_print(subject->node, out);
    progress_print(storage_writers(content->storage) ? storage_writers(content->storage)->op : NULL, out);
    fclose(out);
    return 0;
}

const struct view_maker info_maker = {.open = open_info};
