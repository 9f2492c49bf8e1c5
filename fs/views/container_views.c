/* NAME.npy, NAME.tif, DIR.safetensors, DIR.npz and DIR.h5, which stream from the buffers as they are read,
 * and DIR.metadata. */
#include "fs/views/view.h"

#include "fs/formats/saved.h"
#include "fs/transfer/capture.h"
#include "fs/tree/file.h"
#include "fs/tree/user_state.h"
#include "gpu/data/pieces.h"
#include "gpu/records/lock.h"

#include <libdeflate.h>
#include <zlib.h>

/* About what a part, its claim and its line of the header take. */
#define BYTES_FOR_A_PART 512
#define WIDENED_AT_ONCE 1024
#define SUMMED_AT_ONCE MIB

struct gathering {
    struct handle *handle;
    const struct format *format;
    struct charge *charge;
    struct node *named; /* of those that are left out, a subdirectory if there is one */
    size_t left_out;
};

/* Names and metadata are held twice while the header is written. */
static int judge_node(void *context, struct node *node, unsigned depth, uint64_t cost)
{
    struct gathering *gathering = context;
    const struct user *user = gathering->handle->user;
    bool is_directory = node->kind == &directory_kind;
    TRY(charge_set(gathering->charge, user->uid, QUOTA_OPEN, 2 * cost));
    if (depth == 0)
        return TAKE;
    if (node->kind != &buffer_kind && !(is_directory && gathering->format->nested)) {
        if (gathering->left_out++ == 0 || (is_directory && gathering->named->kind != &directory_kind))
            gathering->named = node;
        return LEAVE_OUT;
    }
    if (is_directory && depth > HDF5_DEPTH_MAX)
        return fail(EINVAL, "an HDF5 file may nest groups %d deep", HDF5_DEPTH_MAX);
    if (!node_allows(gathering->handle->node->view.subject, user, X_OK) ||
        !node_allows(node, user, is_directory ? R_OK | X_OK : R_OK))
        return fail(EACCES, "no permission to read it");
    return TAKE;
}

static void warn_of_omissions(const struct gathering *gathering)
{
    const struct handle *handle = gathering->handle;
    const struct node *named = gathering->named;
    struct log *log = named ? user_log(handle->node, handle->user->uid) : NULL;
    char more[32] = "";
    if (gathering->left_out > 1)
        snprintf(more, sizeof more, " and %zu more", gathering->left_out - 1);
    if (log)
        log_line(log, 0, "warning: read .as/%s: only buffers are exported, which leaves out %s\"%s\"%s",
                 handle->node->view.name, S_ISDIR(named->mode) ? "the subdirectory " : "", named->names->name,
                 more);
}

/* In a format with no links, each name of a buffer gets its bytes. */
static int gather(struct gathering gathering, struct node *directory, struct manifest *manifest)
{
    int result = capture_tree(manifest, directory, judge_node, &gathering);
    uint64_t cost = 0;
    for (struct part *part = manifest->parts; part < manifest->parts + manifest->count; part++) {
        capture_let_go(part);
        cost += BYTES_FOR_A_PART + 2 * (original_size(part->original) + strlen(part->text ?: ""));
        if (part->kind == GPUFS_LINK && !gathering.format->nested) {
            part->kind = GPUFS_BUFFER;
            part->content = content_ref(&manifest->parts[part->link].content);
        }
    }
    TRY(result);
    if (!(gathering.handle->flags & O_PATH))
        warn_of_omissions(&gathering);
    return charge_set(gathering.charge, gathering.handle->user->uid, QUOTA_OPEN, cost);
}

/* A bf16 is the upper half of an f32. */
static void widen_halves(const char *values, size_t count, float *to)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, values + i * sizeof half, sizeof half);
        memcpy(&to[i], &(uint32_t){(uint32_t)half << 16}, sizeof *to);
    }
}

static void widen(enum scalar scalar, const char *values, size_t count, float *to)
{
    if (scalar == BF16) {
        widen_halves(values, count, to);
        return;
    }
    double wide[WIDENED_AT_ONCE];
    for (size_t done = 0, some; done < count; done += some) {
        some = MIN(count - done, COUNT(wide));
        scalars_load(scalar, values + done * scalars[scalar].size, some, wide);
        for (size_t i = 0; i < some; i++)
            to[done + i] = (float)wide[i];
    }
}

static int read_widened(const struct content *content, uint64_t offset, uint64_t size, unsigned char *to)
{
    enum scalar scalar = content->form.type.scalar;
    uint64_t narrow = scalars[scalar].size, first = offset / sizeof(float);
    uint64_t count = divide_up(offset + size, sizeof(float)) - first;
    AUTO_FREE char *values = NULL;
    AUTO_FREE float *wide = NULL;
    TRY(host_allocate(count * narrow, &values));
    TRY(host_allocate(count * sizeof *wide, &wide));
    TRY(content_read(content, first * narrow, count * narrow, values));
    lock_drop();
    widen(scalar, values, count, wide);
    memcpy(to, (char *)wide + offset % sizeof(float), size);
    lock_take();
    return 0;
}

static int read_part(const struct part *part, uint64_t offset, uint64_t size, unsigned char *to)
{
    return part->widened ? read_widened(&part->content, offset, size, to)
                         : content_read(&part->content, offset, size, to);
}

struct summing {
    const struct part *part;
    uint32_t *sums; /* of each piece */
};

static int sum_piece(void *context, uint64_t number, const char *bytes, uint64_t size)
{
    const struct summing *summing = context;
    enum scalar scalar = summing->part->content.form.type.scalar;
    uint32_t *sum = &summing->sums[number];
    if (!summing->part->widened) {
        *sum = libdeflate_crc32(0, bytes, size);
        return 0;
    }
    float wide[WIDENED_AT_ONCE];
    for (size_t at = 0, count; at < size; at += count * scalars[scalar].size) {
        count = MIN((size - at) / scalars[scalar].size, COUNT(wide));
        widen(scalar, bytes + at, count, wide);
        *sum = libdeflate_crc32(*sum, wide, count * sizeof *wide);
    }
    return 0;
}

/* A zip has each part's checksum before its bytes. */
static int sum_part(struct part *part)
{
    const struct form *form = &part->content.form;
    TRY(type_check_unpacked(form->type, ".npz"));
    uint64_t each = SUMMED_AT_ONCE / scalars[form->type.scalar].size * part_widen(part)->size;
    AUTO_FREE uint32_t *sums = NULL;
    TRY(host_allocate(divide_up(part->size, each) * sizeof *sums, &sums));
    TRY(content_read_pieces(&part->content,
                            (struct pieces){0, form_bytes(form), SUMMED_AT_ONCE, PIECE_THREADS, sum_piece,
                                            &(struct summing){part, sums}}));
    for (uint64_t at = 0; at < part->size; at += each)
        part->kept.checksum =
            crc32_combine(part->kept.checksum, sums[at / each], (z_off_t)MIN(each, part->size - at));
    return 0;
}

/* Afterwards only the header and the parts' contents are of use, so the rest is freed. */
static int write_header(struct manifest *manifest, const struct format *format, bool large)
{
    if (large)
        lock_drop_for_long();
    saved_disown(manifest->parts->text);
    int result = format->describe(manifest);
    for (size_t i = 0; i < manifest->count; i++) {
        free(manifest->parts[i].original);
        free(manifest->parts[i].text);
        manifest->parts[i].original = NULL;
        manifest->parts[i].text = NULL;
    }
    if (large)
        lock_take();
    return result;
}

static int open_container(struct handle *handle, const struct subject *subject)
{
    const struct format *format = &file_formats[handle->node->view.format->import];
    struct manifest *manifest = handle->state = NEW(struct manifest);
    AUTO(charge_clear) struct charge charge = {0};
    if (subject->node->kind == &buffer_kind)
        manifest_add(manifest, (struct part){.content = content_ref(&subject->content)});
    else
        TRY(gather((struct gathering){handle, format, .charge = &charge}, subject->node, manifest));
    for (const struct part *part = NULL; (part = manifest_next(manifest, part));)
        handle_hold(handle, part->content.storage);
    /* A probe needs only the size. */
    if (format->summed && !(handle->flags & O_PATH))
        for (struct part *part = NULL; (part = manifest_next(manifest, part));)
            TRY(sum_part(part));
    TRY(write_header(manifest, format, charge.amount > MIB || format->slow_to_describe));
    handle->state_size = manifest->header.size + manifest->count * BYTES_FOR_A_PART;
    view_set_size(handle->node, manifest->size);
    return 0;
}

static int assemble(const struct manifest *manifest, uint64_t offset, uint64_t end, unsigned char *to)
{
    const struct blob *header = &manifest->header;
    const struct part past_all = {.offset = manifest->size};
    for (uint64_t size; offset < end; offset += size, to += size) {
        const struct part *part = manifest_find(manifest, offset) ?: &past_all;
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
    const struct manifest *manifest = handle->state;
    offset = MIN(offset, manifest->size);
    size = MIN(MIN(size, SLOT_PAYLOAD), manifest->size - offset);
    const struct part *part = manifest_find(manifest, offset);
    /* Within one buffer it is a read like any other, with no copy on the host and with read-ahead on a GPU.
     */
    if (part && !part->widened && offset >= part->offset && offset + size <= part->offset + part->size)
        return reader_read(&handle->reader, &part->content, offset - part->offset, size, sink.deliver,
                           sink.context);
    struct slot *slot;
    TRY(slot_take(&slot));
    int result = assemble(manifest, offset, offset + size, slot->payload);
    if (result == 0)
        sink_deliver(sink, &(struct blob){(char *)slot->payload, size}, 0, size);
    slot_give_back(slot);
    return result;
}

static void close_container(struct handle *handle)
{
    manifest_clear(handle->state);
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
