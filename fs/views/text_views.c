/* NAME.txt, NAME.csv, NAME.tsv and NAME.info. */
#include "fs/views/view.h"

#include "fs/formats/columns.h"
#include "fs/tree/file.h"
#include "fs/tree/program_files.h"
#include "gpu/base/threads.h"
#include "gpu/data/pieces.h"
#include "gpu/order/looks.h"
#include "gpu/records/lock.h"
#include "gpu/shape/print.h"

#define VALUES_FOR_A_THREAD UINT64_C(32768)
#define VALUES_IN_A_PIECE UINT64_C(8192)
#define LETTERS_FOR_A_BYTE 4
#define QUICK_VALUES (2 * VALUES_FOR_A_THREAD)
/* For the start of a text that is printed to learn its length. */
#define KEPT_ROOM (64 * MIB)
#define MARKS_MAX 1024

struct batch {
    struct blob text;
    uint64_t count; /* of values */
};

/* Where in the text some evenly spaced values start, so that a seek need not print all that comes before. */
struct marks {
    uint64_t generation; /* of the values when the first was made */
    uint64_t count, offsets[MARKS_MAX];
};

struct cursor {
    struct content content;
    uid_t uid;
    char separator;
    struct blob header;
    struct batch batch;   /* it starts at `offset` after the header, and ends before `next_value` */
    struct charge charge; /* for a batch that is more than one thread's, which the handle pays for */
    uint64_t offset, next_value;
    struct marks marks;
};

static uint64_t value_count(const struct form *form)
{
    return form_bytes(form) / scalars[form->type.scalar].size;
}

static uint64_t values_for_a_mark(const struct form *form)
{
    return round_up(value_count(form) / MARKS_MAX + 1, VALUES_IN_A_PIECE);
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
    cursor->uid = handle->uid;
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
        sizeof *cursor + cursor->header.size +
        MIN(form_bytes(form), VALUES_FOR_A_THREAD * scalars[form->type.scalar].size) * LETTERS_FOR_A_BYTE;
    return 0;
}

/* Each piece is printed in room of its own, and the gaps are closed afterwards. */
struct printing {
    struct text_style style;
    uint64_t first, room;
    char *text;
    size_t *lengths;
};

static int print_piece(void *context, uint64_t number, const char *values, uint64_t size)
{
    const struct printing *printing = context;
    printing->lengths[number] =
        values_to_text(printing->style, values, printing->first + number * VALUES_IN_A_PIECE,
                       size / scalars[printing->style.scalar].size, printing->text + number * printing->room);
    return 0;
}

/* Waits. Fills in the text, which the caller clears even on failure. */
static int print_batch(struct cursor *cursor)
{
    struct batch *batch = &cursor->batch;
    struct marks *marks = &cursor->marks;
    const struct form *form = &cursor->content.form;
    enum scalar scalar = form->type.scalar;
    uint64_t size = scalars[scalar].size, pieces = divide_up(batch->count, VALUES_IN_A_PIECE);
    struct blob *text = &batch->text;
    AUTO_FREE size_t *lengths = NULL;
    TRY(host_allocate(pieces * sizeof *lengths, &lengths));
    TRY(host_allocate(batch->count * value_room(scalar), &text->bytes));
    struct printing printing = {{scalar, row_length(form, cursor->separator), cursor->separator},
                                cursor->next_value,
                                VALUES_IN_A_PIECE * value_room(scalar),
                                text->bytes,
                                lengths};
    TRY(content_read_pieces(&cursor->content, (struct pieces){cursor->next_value * size, batch->count * size,
                                                              VALUES_IN_A_PIECE * size, PIECE_THREADS,
                                                              print_piece, &printing}));
    if (cursor->next_value == 0 && marks->generation != cursor->content.storage->generation)
        *marks = (struct marks){.generation = cursor->content.storage->generation};
    lock_drop();
    for (uint64_t i = 0; i < pieces; text->size += lengths[i++]) {
        if (cursor->next_value + i * VALUES_IN_A_PIECE == marks->count * values_for_a_mark(form))
            marks->offsets[marks->count++] = cursor->offset + text->size;
        memmove(text->bytes + text->size, text->bytes + i * printing.room, lengths[i]);
    }
    text->bytes = realloc(text->bytes, text->size) ?: text->bytes;
    lock_take();
    return 0;
}

/* The size is asked for on the way to each open, and again once it is open. So the latest text to be counted
 * keeps its length and its marks, and its start for the read that follows. */
static struct counted {
    uint64_t generation, length;
    struct form form;
    char separator;
    struct batch start;
    struct marks marks;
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

static void drop_batch(struct cursor *cursor)
{
    cursor->offset += cursor->batch.text.size;
    blob_clear(&cursor->batch.text);
    charge_clear(&cursor->charge);
}

static bool can_afford(struct cursor *cursor, uint64_t count)
{
    return count <= VALUES_FOR_A_THREAD ||
           charge_set(&cursor->charge, cursor->uid, QUOTA_MEMORY,
                      count * value_room(cursor->content.form.type.scalar)) == 0;
}

static bool is_at_end(const struct cursor *cursor)
{
    return cursor->next_value == value_count(&cursor->content.form);
}

/* Waits. A user who is short of memory gets fewer values than were wanted. */
static int next_batch(struct cursor *cursor, uint64_t wanted)
{
    struct batch *batch = &cursor->batch;
    drop_batch(cursor);
    if (cursor->next_value == 0 && counted.start.text.bytes && is_counted(cursor) &&
        can_afford(cursor, counted.start.count)) {
        *batch = counted.start;
        counted.start = (struct batch){0};
    } else {
        batch->count = MIN(value_count(&cursor->content.form) - cursor->next_value, wanted);
        if (!can_afford(cursor, batch->count))
            batch->count = VALUES_FOR_A_THREAD;
        int result = print_batch(cursor);
        if (result < 0) {
            drop_batch(cursor);
            return result;
        }
    }
    cursor->next_value += batch->count;
    return 0;
}

/* The first is short, for one who wants only the first lines. */
static uint64_t usual_batch(const struct cursor *cursor)
{
    return VALUES_FOR_A_THREAD * (cursor->next_value ? 2 * MIN(core_count(), PIECE_THREADS / 2) : 1);
}

/* Waits. Goes on from the first batch, to give the whole length and the rest of the marks. */
static int count_rest(struct cursor *start, uint64_t *length)
{
    AUTO(drop_batch)
    struct cursor cursor = {.content = start->content,
                            .uid = start->uid,
                            .separator = start->separator,
                            .offset = start->batch.text.size,
                            .next_value = start->next_value,
                            .marks = start->marks};
    while (!is_at_end(&cursor))
        TRY(next_batch(&cursor, usual_batch(&cursor)));
    *length = cursor.offset + cursor.batch.text.size;
    start->marks = cursor.marks;
    return 0;
}

static int measure_values(struct handle *handle)
{
    const struct cursor *opened = handle->state;
    const struct content *content = &opened->content;
    if (is_counted(opened)) {
        handle->node->size = opened->header.size + counted.length;
        return 0;
    }
    uint64_t generation = content->storage->generation, length;
    AUTO(drop_batch)
    struct cursor start = {.content = *content, .uid = opened->uid, .separator = opened->separator};
    uint64_t pieces = KEPT_ROOM / value_room(content->form.type.scalar) / VALUES_IN_A_PIECE;
    if (!is_at_end(&start))
        TRY(next_batch(&start, pieces * VALUES_IN_A_PIECE));
    TRY(count_rest(&start, &length));
    handle->node->size = opened->header.size + length;
    if (is_at(content->storage, generation)) {
        blob_clear(&counted.start.text);
        counted =
            (struct counted){generation, length, content->form, start.separator, start.batch, start.marks};
        start.batch = (struct batch){0};
    }
    return 0;
}

static uint64_t room_for_values(const struct subject *subject)
{
    const struct form *form = &subject->content.form;
    if (value_count(form) <= QUICK_VALUES && !storage_writers(subject->content.storage))
        return 0;
    const char *columns = subject->node->buffer.columns;
    return (columns ? COLUMNS_PRINTED_MAX(columns) : 0) + value_count(form) * value_room(form->type.scalar);
}

/* Moves to the last mark at or before that byte, unless printing on would come to it sooner. */
static void go_to_mark(struct cursor *cursor, uint64_t offset)
{
    const struct marks *marks = &cursor->marks;
    if (is_counted(cursor))
        cursor->marks = counted.marks;
    uint64_t mark = 0, usable = marks->generation == cursor->content.storage->generation ? marks->count : 0;
    while (mark + 1 < usable && marks->offsets[mark + 1] <= offset)
        mark++;
    uint64_t value = mark * values_for_a_mark(&cursor->content.form);
    if (offset >= cursor->offset && value <= cursor->next_value)
        return;
    drop_batch(cursor);
    cursor->offset = marks->offsets[mark];
    cursor->next_value = value;
}

/* Waits. Makes the batch the one that holds that byte after the header, or else the last. */
static int seek_batch(struct cursor *cursor, uint64_t offset)
{
    if (offset < cursor->offset || offset > cursor->offset + cursor->batch.text.size)
        go_to_mark(cursor, offset);
    while (offset >= cursor->offset + cursor->batch.text.size && !is_at_end(cursor))
        TRY(next_batch(cursor, usual_batch(cursor)));
    return 0;
}

/* A short read would look like the end of the file to the page cache, so batches are joined. */
static int read_values(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    struct cursor *cursor = handle->state;
    const struct blob *text = &cursor->batch.text;
    AUTO(blob_clear) struct blob joined = {0};
    TRY(host_allocate(size, &joined.bytes));
    if (offset < cursor->header.size) {
        joined.size = MIN(size, cursor->header.size - offset);
        memcpy(joined.bytes, cursor->header.bytes + offset, joined.size);
    }
    while (joined.size < size) {
        uint64_t at = offset + joined.size - cursor->header.size;
        TRY(seek_batch(cursor, at));
        uint64_t start = at - cursor->offset;
        if (start >= text->size)
            break;
        size_t length = MIN(size - joined.size, text->size - start);
        memcpy(joined.bytes + joined.size, text->bytes + start, length);
        joined.size += length;
    }
    sink_deliver(sink, &joined, 0, size);
    return 0;
}

static void close_values(struct handle *handle)
{
    struct cursor *cursor = handle->state;
    content_clear(&cursor->content);
    blob_clear(&cursor->header);
    drop_batch(cursor);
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
