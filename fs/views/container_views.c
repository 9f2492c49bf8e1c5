/* NAME.npy, NAME.tif, DIR.safetensors and DIR.npz, which stream from the buffers as they are read, and
 * DIR.metadata. */
#include "fs/views/view.h"

#include "fs/formats/saved.h"
#include "fs/transfer/capture.h"
#include "fs/tree/file.h"
#include "fs/tree/user_state.h"
#include "gpu/records/lock.h"

#include <zlib.h>

/* About what a part, its claim and its line of the header take. */
#define BYTES_FOR_A_PART 512

static struct part *add_part(struct container *container, const char *name, const struct content *content)
{
    struct part *part = APPEND(container->parts, container->part_count);
    part->name = copy_text(name);
    part->content = content_ref(content);
    return part;
}

static int judge_node(void *context, struct node *node, unsigned depth)
{
    const struct handle *handle = context;
    if (depth == 0)
        return TAKE;
    if (node->kind != &buffer_kind)
        return NAME_ONLY;
    if (!node_allows(handle->node->view.subject, handle->user, X_OK) ||
        !node_allows(node, handle->user, R_OK))
        return fail(EACCES, "no permission to read it");
    return TAKE;
}

/* Each name of a buffer gets a part. */
static int add_parts(const struct capture *capture, struct container *container)
{
    const struct entries *entries = &capture->entries;
    AUTO_FREE const struct content **contents = NULL;
    TRY(host_allocate((entries->count + 1) * sizeof(void *), &contents));
    for (size_t i = 0; i < capture->count; i++)
        contents[capture->buffers[i].number] = &capture->buffers[i].content;
    for (uint32_t number = 2; number <= entries->count; number++) {
        const struct listed *listed = &entries->listed[number];
        const struct content *content = contents[listed->entry.link ?: number];
        if (!content)
            continue;
        struct part *part = add_part(container, listed->file, content);
        if (listed->entry.kept.renamed)
            TRY(original_of(listed, &part->original));
    }
    return 0;
}

static void warn_of_omissions(struct handle *handle, const struct entries *entries)
{
    const struct listed *named = NULL;
    size_t count = 0;
    for (uint32_t number = 2; number <= entries->count; number++) {
        const struct listed *listed = &entries->listed[number];
        if (listed->entry.kind != GPUFS_APART)
            continue;
        if (!named || (S_ISDIR(listed->entry.mode) && !S_ISDIR(named->entry.mode)))
            named = listed;
        count++;
    }
    struct log *log = named ? user_log(handle->node, handle->user->uid) : NULL;
    char more[32] = "";
    if (count > 1)
        snprintf(more, sizeof more, " and %zu more", count - 1);
    if (log)
        log_line(log, 0, "warning: read .as/%s: only buffers are exported, which leaves out %s\"%s\"%s",
                 handle->node->view.name, S_ISDIR(named->entry.mode) ? "the subdirectory " : "", named->file,
                 more);
}

static int gather(struct handle *handle, struct node *directory, struct container *container)
{
    AUTO(capture_clear) struct capture capture = {0};
    TRY(capture_tree(&capture, directory, judge_node, handle));
    TRY(add_parts(&capture, container));
    if (!(handle->flags & O_PATH))
        warn_of_omissions(handle, &capture.entries);
    const struct listed *top = &capture.entries.listed[1];
    if (top->entry.text_size > 0 && !(container->metadata = strdup(top->text)))
        return fail(ENOMEM, "no host memory for the metadata");
    return 0;
}

/* Names and metadata are held twice while the header is written. */
static uint64_t cost_of_describing(const struct node *directory)
{
    uint64_t cost = directory->directory.metadata ? 2 * strlen(directory->directory.metadata) : 0;
    for (const struct entry *entry = directory->directory.entries; entry; entry = entry->hh.next)
        cost += BYTES_FOR_A_PART + sizeof(struct listed) + 2 * original_size(entry->original);
    return cost;
}

static int read_widened(const struct content *content, uint64_t offset, uint64_t size, unsigned char *to)
{
    enum scalar scalar = content->form.type.scalar;
    uint64_t narrow = scalars[scalar].size, first = offset / sizeof(float);
    uint64_t count = divide_up(offset + size, sizeof(float)) - first;
    AUTO_FREE float *values = NULL;
    TRY(host_allocate(count * sizeof *values, &values));
    TRY(content_read(content, first * narrow, count * narrow, values));
    /* From the end, so that each wide value goes over narrow ones that have been read. */
    while (count-- > 0)
        values[count] = (float)scalar_load(scalar, (char *)values + count * narrow);
    memcpy(to, (char *)values + offset % sizeof(float), size);
    return 0;
}

static int read_part(const struct part *part, uint64_t offset, uint64_t size, unsigned char *to)
{
    return part->widened ? read_widened(&part->content, offset, size, to)
                         : content_read(&part->content, offset, size, to);
}

static int sum_part(struct part *part, struct slot *slot)
{
    TRY(type_check_unpacked(part->content.form.type, ".npz"));
    part_widen(part);
    for (uint64_t offset = 0, size; offset < part->size; offset += size) {
        size = MIN(SLOT_PAYLOAD, part->size - offset);
        TRY(read_part(part, offset, size, slot->payload));
        lock_drop_for_long();
        part->checksum = crc32_z(part->checksum, slot->payload, size);
        int result = lock_check_context();
        lock_take();
        TRY(result);
    }
    return 0;
}

/* A zip has each part's checksum before its bytes. */
static int sum_parts(struct container *container)
{
    struct slot *slot;
    TRY(slot_take(&slot));
    int result = 0;
    for (size_t i = 0; result == 0 && i < container->part_count; i++)
        result = sum_part(&container->parts[i], slot);
    slot_give_back(slot);
    return result;
}

/* Afterwards only the header and the parts' contents are of use, so the rest is freed. */
static int write_header(struct container *container, const struct format *format, bool large)
{
    if (large)
        lock_drop_for_long();
    saved_disown(container);
    int result = format->describe(container);
    for (size_t i = 0; i < container->part_count; i++) {
        free(container->parts[i].original);
        container->parts[i].original = NULL;
    }
    free(container->metadata);
    container->metadata = NULL;
    if (large)
        lock_take();
    return result;
}

static int open_container(struct handle *handle, const struct subject *subject)
{
    const struct format *format = &file_formats[handle->node->view.format->import];
    struct container *container = handle->state = NEW(struct container);
    AUTO(charge_clear) struct charge charge = {0};
    if (subject->node->kind == &buffer_kind) {
        add_part(container, "", &subject->content);
    } else {
        TRY(charge_set(&charge, handle->user->uid, QUOTA_OPEN, cost_of_describing(subject->node)));
        TRY(gather(handle, subject->node, container));
    }
    for (size_t i = 0; i < container->part_count; i++)
        handle_hold(handle, container->parts[i].content.storage);
    /* A probe needs only the size. */
    if (format->summed && !(handle->flags & O_PATH))
        TRY(sum_parts(container));
    TRY(write_header(container, format, charge.amount > MIB || format->slow_to_describe));
    handle->state_size = container->header.size + container->part_count * BYTES_FOR_A_PART;
    view_set_size(handle->node, container->size);
    return 0;
}

static int assemble(const struct container *container, uint64_t offset, uint64_t end, unsigned char *to)
{
    const struct blob *header = &container->header;
    const struct part past_all = {.offset = container->size};
    for (uint64_t size; offset < end; offset += size, to += size) {
        size_t index = container_find(container, offset);
        const struct part *part = index < container->part_count ? &container->parts[index] : &past_all;
        if (offset < part->offset) {
            size = MIN(end, part->offset) - offset;
            memcpy(to, header->bytes + (header->size - part->later_header - (part->offset - offset)), size);
        } else {
            size = MIN(end, part->offset + part->size) - offset;
            TRY(read_part(part, offset - part->offset, size, to));
        }
    }
    return 0;
}

static int read_container(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    const struct container *container = handle->state;
    offset = MIN(offset, container->size);
    size = MIN(MIN(size, SLOT_PAYLOAD), container->size - offset);
    struct slot *slot;
    TRY(slot_take(&slot));
    int result = assemble(container, offset, offset + size, slot->payload);
    if (result == 0)
        sink_deliver(sink, &(struct blob){(char *)slot->payload, size}, 0, size);
    slot_give_back(slot);
    return result;
}

static void close_container(struct handle *handle)
{
    container_clear(handle->state);
    free(handle->state);
}

const struct view_maker container_maker = {
    .open = open_container, .read = read_container, .close = close_container, .streams = true};

static int open_metadata(struct handle *handle, const struct subject *subject)
{
    const char *metadata = subject->node->directory.metadata ?: "{}";
    if (!node_allows(subject->node, handle->user, X_OK))
        return fail(EACCES, "no permission to search that directory");
    TRY(quota_check(quota_of(handle->user->uid), QUOTA_OPEN, strlen(metadata)));
    FILE *out = blob_open(&handle->text);
    fprintf(out, "%s\n", metadata);
    return blob_close(out);
}

const struct view_maker metadata_maker = {.open = open_metadata};
