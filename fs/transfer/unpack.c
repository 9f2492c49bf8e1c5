/* An import that a worker decodes. Its bytes are kept in a memfd, or stay in the file of a `put`, and the
 * user's decoder is asked first what they hold, and then, if there is room for that, for the elements.
 * Nothing that it says is trusted, and no memory that it could take away is touched. */
#include "fs/transfer/import.h"

#include "common/wire.h"
#include "fs/transfer/decoder.h"
#include "fs/tree/directory.h"
#include "fs/tree/user_state.h"
#include "gpu/base/pages.h"
#include "gpu/base/threads.h"
#include "gpu/records/lock.h"
#include "gpu/worker/clerk.h"
#include "keeper/line.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* A shell ignores an error at close, so this much of a file is checked as it is written. */
#define START_SIZE (4 * KIB)
/* Up to here, a file is cheap enough to decode at every close. */
#define SMALL_FILE (64 * KIB)
/* Host memory for each byte of a list of parts, as it is parsed and afterwards. */
#define LIST_COST 3
#define THREADS_MAX 8

/* One for each file that a user may have decoded at once on a device. */
static const struct role decoders[] = {CLERK_ROLE("decode"), CLERK_ROLE("decode"), CLERK_ROLE("decode"),
                                       CLERK_ROLE("decode"), CLERK_ROLE("decode"), CLERK_ROLE("decode"),
                                       CLERK_ROLE("decode"), CLERK_ROLE("decode")};
static const struct role hdf5_decoder = CLERK_ROLE("h5decode");

int spool_open(struct import *import)
{
    struct spool *spool = &import->spool;
    TRY(charge_set(&spool->descriptor, import->install.user->uid, QUOTA_DESCRIPTORS, 1));
    spool->fd = memfd_of("", 0);
    return MIN(spool->fd, 0);
}

static void close_kept(void *fd)
{
    keeper_drop((int)address_of(fd));
    close((int)address_of(fd));
}

void spool_close(struct import *import)
{
    struct spool *spool = &import->spool;
    if (import->id && spool->fd >= 0)
        lock_defer(close_kept, pointer_to((uint64_t)spool->fd));
    else
        worker_discard(spool->fd);
    record_touch(import->id);
    spool->fd = -1;
    charge_clear(&spool->descriptor);
    charge_clear(&spool->memory);
}

static int ask(struct import *import, enum decode_step step, uint64_t size, int *answer)
{
    /* A server that is not root cannot act as anyone else. */
    struct user own = {.uid = geteuid(), .gid = getegid(), .sandbox = import->install.user->sandbox};
    struct decode_request request = {import->install.format, step, size, import->manifest.size,
                                     import->spool.serial};
    struct clerk *clerk;
    bool apart = import->format->needs_libhdf5;
    TRY(clerk_claim(apart ? &hdf5_decoder : decoders, apart ? 1 : MIN(COUNT(decoders), core_count()),
                    import->install.device, own.uid == 0 ? import->install.user : &own, &clerk));
    int fd = fcntl(import->spool.fd, F_DUPFD_CLOEXEC, 0);
    return clerk_ask(clerk, &request, sizeof request, fd < 0 ? fail_errno("cannot pass the file on") : fd, 0,
                     answer);
}

/* Unlocked. Drops what a truncation cut off. */
static int set_size(int fd, uint64_t size)
{
    return ftruncate(fd, (off_t)size) < 0 ? fail_errno("cannot hold the file") : 0;
}

/* Unlocked. The mapping is never touched. */
static void make_pages(int fd, uint64_t from, uint64_t end)
{
    from -= from % HUGE_PAGE;
    size_t size = round_up(end, HUGE_PAGE) - from;
    void *memory = pages_map(fd, from, size);
    if (!memory)
        return;
    pages_make(memory, size);
    munmap(memory, size);
}

/* Unlocked. The memfd ends with a whole page, in which there may still be bytes that were cut off. */
static int store(int fd, uint64_t before, uint64_t offset, const char *bytes, size_t size)
{
    uint64_t end = offset + size, room = pages_room(MAX(end, before));
    if (offset > before)
        TRY(set_size(fd, before));
    TRY(set_size(fd, room));
    if (room > pages_room(before) && room >= HUGE_PAGE)
        make_pages(fd, offset, end);
    if (pwrite(fd, bytes, size, (off_t)offset) != (ssize_t)size)
        return fail(ENOMEM, "no host memory for the file");
    return 0;
}

int spool_write(struct import *import, uint64_t offset, const char *bytes, size_t size)
{
    struct spool *spool = &import->spool;
    uint64_t before = import->state.received, end = MAX(size_add(offset, size), before);
    /* A hole counts too, since whoever maps it fills it. */
    TRY(charge_set(&spool->memory, import->install.user->uid, QUOTA_MEMORY,
                   import->size == SIZE_UNKNOWN ? end : import->size));
    lock_drop();
    int result = store(spool->fd, before, offset, bytes, size);
    lock_take();
    TRY(result);
    import->state.received = end;
    import->state.judged = false;
    if (size == 0 || (offset >= START_SIZE && before >= START_SIZE))
        return 0;
    int answer = -1;
    result = ask(import, CHECK_START, MIN(end, START_SIZE), &answer);
    worker_discard(answer);
    return result;
}

/* Unlocked. */
static int read_exactly(int fd, void *to, size_t size, uint64_t offset)
{
    return pread(fd, to, size, (off_t)offset) == (ssize_t)size ? 0 : fail(EIO, "the decoder's file is short");
}

int spool_read(struct import *import, uint64_t offset, size_t size, struct blob *bytes)
{
    TRY(import->state.error);
    bytes->size = MIN(size, import->state.received - MIN(offset, import->state.received));
    TRY(host_allocate(bytes->size + 1, &bytes->bytes));
    lock_drop();
    int result = read_exactly(import->spool.fd, bytes->bytes, bytes->size, offset);
    lock_take();
    return result;
}

/* Unlocked. A descriptor that is being closed has left the table already. */
static bool opener_holds_it(const struct import *import)
{
    AUTO_FREE char *path = format("/proc/%d/fd", import->state.opener);
    AUTO_FREE char *name = format("/.as/%s", import->name);
    DIR *table = opendir(path);
    bool found = false;
    for (const struct dirent *entry; table && !found && (entry = readdir(table));) {
        char target[PATH_MAX] = "";
        const char *last = readlinkat(dirfd(table), entry->d_name, target, sizeof target - 1) > 0
                               ? strstr(target, name)
                               : NULL;
        found = last && (!last[strlen(name)] || strcmp(last + strlen(name), " (deleted)") == 0);
    }
    if (table)
        closedir(table);
    return found;
}

/* A loop may close a copy of the descriptor after each of its writes, as a shell's does, and NumPy's
 * tofile(). Decoding only when the file has doubled keeps the work in proportion. */
bool spool_can_wait(const struct import *import)
{
    if (import->state.judged || import->state.received < SMALL_FILE ||
        import->state.received >= 2 * import->state.judged_size)
        return false;
    lock_drop_for_long();
    bool holds = opener_holds_it(import);
    lock_take();
    return holds;
}

static int take_list(struct import *import, int answer)
{
    struct manifest *manifest = &import->manifest;
    uid_t uid = import->install.user->uid;
    bool named = install_makes_directory(&import->install);
    int size = entries_measure(answer);
    TRY(size);
    TRY(charge_set(&import->charge, uid, QUOTA_MEMORY, (uint64_t)size * LIST_COST));
    lock_drop_for_long();
    int result = manifest_receive(manifest, answer, size) ?: decoded_list_check(manifest, named);
    lock_take();
    TRY(result);
    result = charge_set(&import->charge, uid, QUOTA_MEMORY, size_add(import->charge.amount, manifest->size));
    if (result < 0)
        return fail(-result, "the file unpacks to %" PRIu64 " bytes: %s", manifest->size, error_text());
    if (named)
        TRY(directory_check_files(uid, manifest->count));
    return receive_prepare(import);
}

struct unpacked {
    const struct import *import;
    int answer;
    struct postscript postscript;
};

/* Unlocked. A span that is out of range only makes a read fail. */
static int read_block(const struct unpacked *unpacked, uint64_t offset, uint64_t size, unsigned char *to)
{
    const struct stored_span *spans = unpacked->postscript.spans;
    const struct stored_span *last =
        spans + MIN(unpacked->postscript.span_count, COUNT(unpacked->postscript.spans));
    for (uint64_t end = offset + size; offset < end; offset += size, to += size) {
        const struct stored_span *span = spans;
        for (size = end - offset; span < last && offset - span->at >= span->size; span++)
            if (span->at > offset)
                size = MIN(size, span->at - offset);
        if (span == last) {
            TRY(read_exactly(unpacked->answer, to, size, offset));
        } else {
            size = MIN(end - offset, span->size - (offset - span->at));
            TRY(read_exactly(unpacked->import->spool.fd, to, size, span->from + (offset - span->at)));
        }
    }
    return 0;
}

/* Unlocked. */
static int take_block(void *argument, uint64_t block)
{
    const struct unpacked *unpacked = argument;
    uint64_t offset = block * SLOT_ROOM, size = MIN(SLOT_ROOM, unpacked->import->manifest.size - offset);
    struct slot *slot = NULL;
    lock_take();
    int result = slot_take(&slot);
    lock_drop();
    if (result == 0)
        result = read_block(unpacked, offset, size, slot->payload);
    lock_take();
    if (result == 0)
        result = receive_store(unpacked->import, offset, (char *)slot->payload, size, NULL);
    slot_give_back(slot);
    lock_drop();
    return result;
}

static int take_elements(struct import *import, int answer)
{
    struct unpacked unpacked = {import, answer, .postscript = {.span_count = 0}};
    uint64_t size = import->manifest.size;
    lock_drop_for_long();
    int result = read_exactly(answer, &unpacked.postscript, sizeof unpacked.postscript, size);
    if (result == 0)
        result =
            parallel_for(divide_up(size, SLOT_ROOM), MIN(core_count(), THREADS_MAX), take_block, &unpacked);
    lock_take();
    TRY(result);
    const char *warning = unpacked.postscript.warning;
    struct log *log = *warning ? user_log(import->install.directory, import->install.user->uid) : NULL;
    if (log)
        log_line(log, 0, "warning: import %s: %.*s", import->name, WARNING_SIZE, warning);
    return 0;
}

/* numpy.savetxt makes an empty file, and then opens it again only if it is there. */
static int take_nothing(struct import *import)
{
    if (!import->format->rows || import->size != SIZE_UNKNOWN ||
        directory_find(import->install.directory, import->install.name))
        return -ENODATA;
    struct shape none = shape_of(1, (uint64_t[]){0});
    manifest_add(&import->manifest,
                 (struct part){.content.form = form_make((struct type){F64, 1}, &none, LINEAR)});
    return receive_prepare(import);
}

/* Has the decoder take a step, and `take` its answer. */
static int decode(struct import *import, enum decode_step step, int (*take)(struct import *, int answer))
{
    int answer = -1;
    int result = ask(import, step, import->state.received, &answer) ?: take(import, answer);
    worker_discard(answer);
    return result;
}

/* A change meanwhile is the likely cause of any failure, and may as well have led to wrong values. */
static int check_unchanged(const struct import *import)
{
    struct timespec modified = import->spool.modified;
    struct stat status;
    lock_drop_for_long();
    int result = fstat(import->spool.fd, &status) < 0 ? fail_errno("cannot read the file") : 0;
    lock_take();
    TRY(result);
    if ((uint64_t)status.st_size != import->size || status.st_mtim.tv_sec != modified.tv_sec ||
        status.st_mtim.tv_nsec != modified.tv_nsec)
        return fail(EIO, "the file changed while it was being read");
    return 0;
}

int spool_decode(struct import *import)
{
    static uint64_t serials;
    struct spool *spool = &import->spool;
    spool->serial = ++serials;
    if (import->state.received == 0)
        return take_nothing(import);
    lock_drop();
    int result = spool->borrowed ? 0 : set_size(spool->fd, pages_room(import->state.received));
    lock_take();
    TRY(result);
    result = decode(import, LIST_PARTS, take_list) ?: decode(import, UNPACK_PARTS, take_elements);
    if (spool->borrowed)
        TRY(check_unchanged(import));
    return result;
}

int import_borrowed(struct import *import, int fd, struct timespec modified)
{
    worker_discard(import->spool.fd);
    import->spool.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (import->spool.fd < 0)
        return import_fail(import, fail_errno("cannot pass the file on"));
    import->spool.borrowed = true;
    import->spool.modified = modified;
    import->state.received = import->size;
    return import_finish(import);
}
