/* `gpufs put`, the files of a load, and those that a program copies to its GPU. The client opens the file,
 * and the server's threads read it straight into pinned memory: a client that did so itself would spend
 * longer starting CUDA than moving the data. */
#include "fs/socket/attach.h"

#include "common/wire.h"
#include "fs/formats/checksum.h"
#include "fs/socket/member.h"
#include "fs/socket/source_file.h"
#include "fs/transfer/import.h"
#include "gpu/base/threads.h"
#include "gpu/data/transfer.h"
#include "gpu/records/lock.h"

#include <stdatomic.h>
#include <sys/socket.h>

#define THREADS_MAX 12
/* Summing takes the processor and not the bus, so it is worth more threads. */
#define SUMMING_THREADS_MAX 16
#define SUMMED_AT_ONCE (4 * CHECKSUM_BLOCK)
/* Those that read from a disk mostly sleep. */
#define DISK_THREADS_MIN 4
/* Less than this gains nothing from wide slots. */
#define WIDE_FROM (512 * MIB)
/* The bus stands idle until the first block has been read, so a short put has short blocks. */
#define BLOCKS_WANTED 24
#define STEP_MIN (512 * KIB)
#define STRETCHES_FOR_A_THREAD 32
#define PROGRESS_EVERY (64 * MIB)

struct put {
    const struct client *client;
    /* The bytes go to one of these. There is a use of the content's for as long as the put lasts. */
    struct import *import;
    struct content content;
    struct source_file file;
    uint64_t start, end; /* of what is left to move, where it goes */
    uint64_t shift;      /* from there to the file, modulo 2^64 */
    uint64_t step, blocks, stretches;
    bool wide;
    /* One pass reads the blocks that are cached. Another reads the rest past the cache, where the host would
     * otherwise hold a second copy of them. */
    bool *uncached, direct;
    _Atomic uint64_t stretches_taken, done;
    atomic_bool failed;
};

/* Threads that wait for the bus spin, so puts share the cores. */
static atomic_uint puts_under_way;

/* This is also how the server learns that the client has gone. */
static int send_progress(const struct put *put, uint64_t done)
{
    int result = wire_send(put->client->socket, &(struct gpufs_reply){.done = done},
                           sizeof(struct gpufs_reply), -1, MSG_DONTWAIT);
    return result == -EAGAIN ? 0 : result;
}

static bool is_summed(const struct put *put)
{
    return put->import && put->import->install.saved;
}

/* A saved file is cut only where its checksums' blocks end, which may be so much earlier. */
static void plan_blocks(struct put *put)
{
    uint64_t size = put->end - put->start;
    put->wide = size >= WIDE_FROM;
    uint64_t room = (put->wide ? WIDE_SLOT_ROOM : SLOT_ROOM) - (is_summed(put) ? CHECKSUM_BLOCK : 0);
    put->step = MIN(round_up(size / BLOCKS_WANTED + 1, STEP_MIN), room);
    put->blocks = divide_up(size, put->step);
}

static uint64_t start_of(const struct put *put, uint64_t block)
{
    uint64_t offset = MIN(put->start + block * put->step, put->end);
    return is_summed(put) ? import_cut(put->import, offset) : offset;
}

/* A little at a time, while the bytes are still in the processor's cache. */
static int read_and_sum(const struct put *put, uint64_t offset, uint64_t size, unsigned char *to)
{
    for (uint64_t end = offset + size; offset < end; offset += size, to += size) {
        size =
            (offset + SUMMED_AT_ONCE < end ? import_cut(put->import, offset + SUMMED_AT_ONCE) : end) - offset;
        TRY(source_read(&put->file, offset + put->shift, size, to));
        import_sum(put->import, offset, to, size);
    }
    return 0;
}

/* Gives where in the slot the bytes are. Its margin is the room for aligning them. */
static int read_block(const struct put *put, uint64_t offset, uint64_t size, struct slot *slot, char **bytes)
{
    static_assert(SLOT_MARGIN == DIRECT_ALIGNMENT, "a slot holds a block and its alignment");
    uint64_t from = offset + put->shift;
    *bytes = (char *)slot->payload - (put->direct ? SLOT_MARGIN - from % DIRECT_ALIGNMENT : 0);
    if (!put->direct && is_summed(put))
        return read_and_sum(put, offset, size, slot->payload);
    if (!put->direct)
        return source_read(&put->file, from, size, slot->payload);
    TRY(source_read_aligned(&put->file, from, size, slot->payload - SLOT_MARGIN));
    if (is_summed(put))
        import_sum(put->import, offset, (unsigned char *)*bytes, size);
    return 0;
}

/* Leaves the upload in flight. */
static int place(const struct put *put, uint64_t offset, const char *bytes, uint64_t size, struct slot *slot)
{
    if (put->import)
        return import_place(put->import, offset, bytes, size, slot);
    return content_upload(&put->content, offset, size, bytes, slot);
}

/* Unlocked. With another slot, which is free afterwards, blocks may come in any order. */
static int move_block(struct put *put, uint64_t block, struct slot *slot, struct slot *other)
{
    uint64_t offset = start_of(put, block), size = start_of(put, block + 1) - offset;
    char *bytes;
    TRY(read_block(put, offset, size, slot, &bytes));
    lock_take();
    int result =
        other ? place(put, offset, bytes, size, slot) : import_write(put->import, offset, bytes, size);
    if (other)
        slot_await(other);
    lock_drop();
    TRY(result);
    uint64_t done = atomic_fetch_add(&put->done, size) + size;
    return done / PROGRESS_EVERY != (done - size) / PROGRESS_EVERY ? send_progress(put, done) : 0;
}

/* Threads start far apart, so that they allocate different tensors at once, and each reads in order. */
static int move_stretch(struct put *put, uint64_t stretch, struct slot *slots[2])
{
    uint64_t end = put->blocks * (stretch + 1) / put->stretches;
    for (uint64_t block = put->blocks * stretch / put->stretches; block < end && !put->failed; block++) {
        if (put->uncached[block] != put->direct)
            continue;
        struct slot *filled = slots[0];
        TRY(move_block(put, block, filled, slots[1]));
        slots[0] = slots[1];
        slots[1] = filled;
    }
    return 0;
}

static int move_stretches(void *argument, uint64_t thread)
{
    (void)thread;
    struct put *put = argument;
    struct slot *slots[2] = {0};
    int result = slot_pair_take(slots, put->wide);
    for (uint64_t stretch; result == 0 && (stretch = put->stretches_taken++) < put->stretches;)
        result = move_stretch(put, stretch, slots);
    if (result < 0)
        put->failed = true;
    slot_pair_give_back(slots);
    return result;
}

static int make_pass(struct put *put, unsigned threads)
{
    put->stretches_taken = 0;
    return parallel_for(MIN(threads, put->stretches), threads, move_stretches, put);
}

/* Unlocked. The blocks are sorted before any is read, since a read makes the kernel cache those after it. */
static int move_body(struct put *put)
{
    plan_blocks(put);
    TRY(host_allocate(put->blocks, &put->uncached));
    source_find_uncached(&put->file, put->start + put->shift, put->step, put->blocks, put->uncached);
    unsigned share = (unsigned)divide_up(core_count(), ++puts_under_way);
    unsigned threads = MIN(share, is_summed(put) ? SUMMING_THREADS_MAX : THREADS_MAX);
    put->stretches = MIN(put->blocks, threads * STRETCHES_FOR_A_THREAD);
    int result = make_pass(put, threads);
    put->direct = memchr(put->uncached, true, put->blocks);
    if (result == 0 && put->direct) {
        source_set_direct(&put->file, true);
        result = make_pass(put, MAX(threads, DISK_THREADS_MIN));
        source_set_direct(&put->file, false);
    }
    puts_under_way--;
    free(put->uncached);
    return result;
}

static int move_file(struct put *put)
{
    struct slot *slot;
    TRY(slot_take(&slot));
    lock_drop();
    int result = 0;
    put->step = SLOT_ROOM;
    for (; result == 0 && put->import->state.stage == IN_HEADER && put->start < put->end;
         put->start += put->step)
        result = move_block(put, 0, slot, NULL);
    if (result == 0 && put->start < put->end)
        result = move_body(put);
    if (result == 0)
        result = send_progress(put, put->done);
    lock_take();
    slot_give_back(slot);
    return result;
}

static int examine(int fd, struct source_file *file)
{
    lock_drop();
    int result = source_examine(fd, file);
    lock_take();
    return result;
}

/* Whether a buffer or a directory could have the name that comes before the extension. */
static bool has_good_stem(const char *name)
{
    AUTO_FREE char *stem = format("%.*s", (int)(strrchr(name, '.') - name), name);
    return !name_is_reserved(stem);
}

/* A server that is not root has its own user's decoder for everyone, and no other's file may change under
 * that. */
static bool decoder_can_borrow(const struct put *put)
{
    if (!put->import->format->decoded || (geteuid() != 0 && geteuid() != put->import->install.user->uid))
        return false;
    lock_drop();
    bool mappable = source_can_be_mapped(&put->file);
    lock_take();
    return mappable;
}

int put_whole(struct exchange *exchange)
{
    const char *view = after_prefix(exchange->request.name, ".as/"), *name = view ?: exchange->request.name;
    enum import_kind kind = view ? import_kind_of(name) : IMPORT_BYTES;
    if (strchr(name, '/') || strlen(name) > NAME_MAX)
        return fail(EINVAL, "a file's name has 1 to %d bytes, and no \"/\"", NAME_MAX);
    if (view && (!kind || !has_good_stem(name)))
        return fail(EINVAL, NOT_IMPORTED);
    struct put put = {.client = exchange->client};
    TRY(examine(exchange->file, &put.file));
    exchange->reply.done = put.end = put.file.size;
    TRY(import_begin(exchange->directory, name, kind, exchange->user, put.file.size, &put.import));
    put.import->state.mode = view ? put.file.mode & DEFFILEMODE : put.file.mode;
    int result;
    if (decoder_can_borrow(&put))
        result = import_borrowed(put.import, put.file.fd, put.file.modified);
    else
        result = move_file(&put) ?: import_finish(put.import);
    import_free(put.import);
    return result;
}

static int examine_range(const struct exchange *exchange, uint64_t from, struct put *put)
{
    const struct gpufs_request *request = &exchange->request;
    put->client = exchange->client;
    put->start = request->at;
    put->end = size_add(request->at, request->size);
    put->shift = from - request->at;
    TRY(examine(exchange->file, &put->file));
    if (size_add(from, request->size) > put->file.size)
        return fail(EIO, "the file shrank while it was being read");
    return 0;
}

int put_range(struct exchange *exchange)
{
    struct put put = {0};
    TRY(load_at(exchange->client, IN_BODY, &put.import));
    TRY(examine_range(exchange, exchange->request.from, &put));
    if (put.end > put.import->size)
        return fail(EINVAL, "the bytes go past the end of the buffers");
    return move_file(&put);
}

/* The file is read through the page cache, as the program would have read it, so that its next run finds it
 * there. */
int put_in_allocation(struct exchange *exchange)
{
    struct put put = {0};
    TRY(examine_range(exchange, exchange->request.wish.other, &put));
    put.file.on_disk = false;
    struct allocation *allocation;
    TRY(allocation_find(exchange->member, exchange->request.hold, &allocation));
    AUTO(use_end) struct use use = {0};
    TRY(use_begin(&use, allocation->loan.claim.storage, WRITE, put.start, put.end));
    put.content = (struct content){form_plain(use.storage->block.size), use.storage};
    if (put.end > use.storage->block.size)
        return fail(EINVAL, "the bytes go past the end of the allocation");
    lock_drop();
    int result = move_body(&put);
    lock_take();
    return storage_report_lost_upload(use.storage, true) ?: result;
}
