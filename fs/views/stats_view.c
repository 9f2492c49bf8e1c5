/* NAME.stats and DIR.stats. The device starts at the open, and works until the client comes to read. */
#include "fs/views/views.h"

#include "common/names.h"
#include "fs/tree/file.h"
#include "fs/views/shown.h"
#include "gpu/operations/stats.h"

/* About what a row, its summary and its text take, besides the name. */
#define BYTES_FOR_A_ROW 512

struct row {
    char *name;
    struct node *node; /* with a reference, until its summary is queued */
    enum scalar scalar;
    size_t summary; /* its number in the stream, from 1; or 0 */
};

struct pending_stats {
    struct stream *stream;
    struct row *rows; /* one, with no name, for a buffer */
    size_t row_count, summaries;
    bool table;
};

static int summarise(struct handle *handle, struct row *row, const struct content *of)
{
    struct pending_stats *pending = handle->state;
    row->scalar = of->form.type.scalar;
    TRY(shown_start_summary(row->node, handle->user, pending->stream, of));
    row->summary = ++pending->summaries;
    return 0;
}

static int compare_rows(const void *a, const void *b)
{
    return name_compare(((const struct row *)a)->name, ((const struct row *)b)->name);
}

static int list_rows(struct handle *handle, const struct node *directory, struct pending_stats *pending)
{
    for (const struct entry *entry = directory->directory.entries; entry; entry = entry->hh.next) {
        if (entry->node->kind != &buffer_kind)
            continue;
        if (!node_allows(directory, handle->user, X_OK) || !node_allows(entry->node, handle->user, R_OK))
            return fail(EACCES, "no permission to read \"%s\"", entry->name);
        handle->state_size += BYTES_FOR_A_ROW + 5 * strlen(entry->name);
        TRY(quota_check(quota_of(handle->user->uid), QUOTA_OPEN, handle->state_size));
        *APPEND(pending->rows, pending->row_count) =
            (struct row){.name = copy_text(entry->name), .node = node_ref(entry->node)};
    }
    if (pending->rows)
        qsort(pending->rows, pending->row_count, sizeof *pending->rows, compare_rows);
    return 0;
}

/* Nothing is waited for between one buffer and the next, unless the private copies of those before it fill
 * the device. */
static int summarise_rows(struct handle *handle, struct pending_stats *pending)
{
    struct stream *stream = pending->stream;
    for (struct row *row = pending->rows; row && row < pending->rows + pending->row_count; row++) {
        TRY(stream->fault ? job_wait(stream) : stream_admit(stream));
        if (!node_allows(row->node, handle->user, R_OK))
            return fail(EACCES, "no permission to read \"%s\"", row->name);
        const struct content *content = &row->node->buffer.content;
        if (!stats_takes(content->form.type))
            continue;
        int result = summarise(handle, row, content);
        if (result == -ENOSPC && stream->ops)
            result = job_wait(stream) ?: summarise(handle, row, content);
        TRY(result);
    }
    return 0;
}

static int open_stats(struct handle *handle, const struct subject *subject)
{
    struct pending_stats *pending = handle->state = NEW(struct pending_stats);
    struct node *node = subject->node;
    pending->table = node->kind == &directory_kind;
    pending->stream = stream_new(pending->table ? node->device : node->buffer.device, handle->user);
    handle->state_size = RESULT_MAX;
    int result;
    if (pending->table) {
        result = list_rows(handle, node, pending) ?: summarise_rows(handle, pending);
    } else {
        APPEND(pending->rows, pending->row_count)->node = node_ref(node);
        result = summarise(handle, pending->rows, &subject->content);
    }
    for (size_t i = 0; i < pending->row_count; i++)
        node_unref(pending->rows[i].node);
    return result;
}

static void print_table(const struct pending_stats *pending, FILE *out)
{
    stats_print_heading(out);
    for (const struct row *row = pending->rows; row && row < pending->rows + pending->row_count; row++)
        stats_print_row(row->summary ? pending->stream : NULL, row->summary - 1, row->scalar, row->name, out);
}

/* Once the handle has its text, neither this nor the next is called. */
static int finish_stats(struct handle *handle)
{
    const struct pending_stats *pending = handle->state;
    TRY(stats_wait(pending->stream, pending->summaries));
    FILE *out = blob_open(&handle->text);
    if (pending->table)
        print_table(pending, out);
    else
        stats_print(pending->stream, pending->rows->scalar, out);
    record_touch(handle->id);
    TRY(blob_close(out));
    return file_measure_text(handle);
}

static int read_stats(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    TRY(finish_stats(handle));
    sink_deliver(sink, &handle->text, offset, size);
    return 0;
}

static uint64_t room_for_stats(const struct subject *subject)
{
    uint64_t size = UNKNOWN_TEXT_SIZE;
    for (const struct entry *entry = node_entries(subject->node); entry; entry = entry->hh.next)
        size += BYTES_FOR_A_ROW + 4 * strlen(entry->name);
    return size;
}

static void close_stats(struct handle *handle)
{
    struct pending_stats *pending = handle->state;
    stream_unref(pending->stream);
    for (size_t i = 0; i < pending->row_count; i++)
        free(pending->rows[i].name);
    free(pending->rows);
    free(pending);
}

const struct view_maker stats_maker = {.open = open_stats,
                                       .read = read_stats,
                                       .close = close_stats,
                                       .measure = finish_stats,
                                       .room = room_for_stats};
