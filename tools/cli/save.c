/* `gpufs save`: takes a tree's buffers from the server one after another, and writes them on two threads.
 * A buffer may change until its turn, so the header is written last, in room that was left for it. */
#include "common/request.h"
#include "common/wire.h"
#include "fs/formats/checksum.h"
#include "fs/formats/saved.h"
#include "gpu/base/threads.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/draft.h"
#include "tools/cli/progress.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Filesystems take one file's writes in turn. A second writer has the next ready, and more only contend. */
#define WRITERS 2
#define SHARED_SIZE ((size_t)GPUFS_SAVE_FRAMES * GPUFS_SAVE_FRAME)
#define FIRST_SLACK (2 * KIB)

_Static_assert(GPUFS_SAVE_FRAME % CHECKSUM_BLOCK == 0, "a frame holds whole blocks");

struct tensor {
    uint32_t number; /* of its entry */
    unsigned alignment;
    uint64_t offset;
    _Atomic uint64_t checksum;
    bool failed;
};

struct save {
    const struct draft *draft;
    int server;
    char *shared;
    struct entries tree;
    struct tensor *tensors; /* in the file's order */
    size_t count;
    uint64_t start; /* of the first in the file */
    struct progress progress;
    _Atomic uint64_t done;
    atomic_bool stopped;
    pthread_rwlock_t writing; /* shared by those who have a piece to write */

    pthread_mutex_t turn; /* guards the socket, and the rest */
    size_t next;
    uint64_t within, end; /* what has been taken of that tensor, and of all */
    unsigned failures;
};

struct piece {
    struct tensor *tensor; /* NULL when there are no more */
    uint64_t within, size;
};

static int ask_for_tree(struct save *save, const struct gpufs_request *request)
{
    int fd = -1;
    entries_clear(&save->tree);
    TRY(request_ask(save->server, request, -1, NULL, &(struct gpufs_reply){0}, &fd));
    int result = entries_receive(&save->tree, fd);
    close_if_open(fd);
    return result;
}

static int map_frames(struct save *save)
{
    struct gpufs_reply reply;
    int fd = -1;
    TRY(request_receive(save->server, &reply, sizeof reply, &fd));
    if (reply.error > 0)
        return fail(reply.error, "%.*s", (int)sizeof reply.text, reply.text);
    void *shared = mmap(NULL, SHARED_SIZE, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
    int result = shared == MAP_FAILED ? fail_errno("cannot map the server's memory") : 0;
    save->shared = result == 0 ? shared : NULL;
    close_if_open(fd);
    return result;
}

/* The widest types come first, so that every tensor is aligned for the tools that map the file. */
static int by_alignment(const void *a, const void *b)
{
    const struct tensor *left = a, *right = b;
    return (int)(right->alignment - left->alignment) ?: (int)(left->number - right->number);
}

static uint64_t bytes_of(const struct gpufs_entry *entry, unsigned *alignment)
{
    struct form form = form_plain(0);
    saved_form(entry, &form);
    *alignment = scalars[form.type.scalar].size & -scalars[form.type.scalar].size;
    return form_bytes(&form);
}

/* Places the tensors as they are now, to learn the header's size. */
static int plan(struct save *save, uint64_t slack)
{
    struct listed *listed = save->tree.listed;
    for (uint32_t number = 1; number <= save->tree.count; number++)
        if (listed[number].entry.kind == GPUFS_BUFFER && !listed[number].entry.kept.failed) {
            struct tensor *tensor = APPEND(save->tensors, save->count);
            *tensor = (struct tensor){.number = number};
            bytes_of(&listed[number].entry, &tensor->alignment);
        }
    if (save->count > 0)
        qsort(save->tensors, save->count, sizeof *save->tensors, by_alignment);
    for (struct tensor *tensor = save->tensors; tensor && tensor < save->tensors + save->count; tensor++) {
        listed[tensor->number].entry.offset = save->progress.total;
        save->progress.total += bytes_of(&listed[tensor->number].entry, &tensor->alignment);
    }
    struct blob header;
    TRY(saved_describe(&save->tree, 0, slack + slack / KIB * save->count, &header));
    save->start = header.size;
    blob_clear(&header);
    return 0;
}

static void name_in_error(const struct save *save, uint32_t number)
{
    char *name = saved_tensor_name(save->tree.listed, &save->tree.listed[number]);
    error_set("%.300s: %s", name, error_text());
    free(name);
}

static void report_failure(struct save *save, uint32_t number)
{
    name_in_error(save, number);
    error_set("cannot save %s", error_text());
    complain();
    save->failures++;
}

/* The next tensor takes its place, once what was taken of it has been written. */
static void give_up(struct save *save, struct tensor *tensor)
{
    report_failure(save, tensor->number);
    pthread_rwlock_wrlock(&save->writing);
    pthread_rwlock_unlock(&save->writing);
    tensor->failed = true;
    save->end -= save->within;
    save->within = 0;
    save->next++;
}

/* Returns 1 to be called again. */
static int take_piece(struct save *save, uint64_t frame, struct piece *piece)
{
    *piece = (struct piece){0};
    if (save->next == save->count || save->stopped)
        return 0;
    struct tensor *tensor = &save->tensors[save->next];
    struct gpufs_request request = {.verb = GPUFS_SAVE_READ, .hold = tensor->number, .at = frame};
    struct gpufs_reply reply;
    int result = request_ask(save->server, &request, -1, NULL, &reply, NULL);
    if (reply.error > 0 && reply.hold == tensor->number) {
        give_up(save, tensor);
        return 1;
    }
    if (result < 0) {
        name_in_error(save, tensor->number);
        save->stopped = true;
        return result;
    }
    if (save->within == 0)
        tensor->offset = save->end;
    *piece = (struct piece){tensor, save->within, reply.done};
    save->end += reply.done;
    save->within = reply.hold ? save->within + reply.done : 0;
    save->next += !reply.hold;
    pthread_rwlock_rdlock(&save->writing);
    return 0;
}

static int write_pieces(void *argument, uint64_t frame)
{
    struct save *save = argument;
    const char *bytes = save->shared + frame * GPUFS_SAVE_FRAME;
    for (;;) {
        struct piece piece;
        pthread_mutex_lock(&save->turn);
        int result = take_piece(save, frame, &piece);
        pthread_mutex_unlock(&save->turn);
        if (result > 0)
            continue;
        if (!piece.tensor)
            return result;
        piece.tensor->checksum += checksum_of(bytes, piece.size, piece.within);
        result =
            draft_write(save->draft, bytes, piece.size, save->start + piece.tensor->offset + piece.within);
        pthread_rwlock_unlock(&save->writing);
        if (result < 0) {
            save->stopped = true;
            return result;
        }
        progress_show(&save->progress, atomic_fetch_add(&save->done, piece.size) + piece.size);
    }
}

/* A model that lacks anything is not as it was loaded. */
static void forget_origins(struct entries *tree)
{
    for (uint32_t number = 1; number <= tree->count; number++) {
        const struct gpufs_entry *entry = &tree->listed[number].entry;
        for (uint32_t up = entry->parent; entry->kept.failed && up > 0; up = tree->listed[up].entry.parent)
            tree->listed[up].entry.kept.origin = (struct gpufs_origin){0};
    }
}

static int write_header(struct save *save)
{
    uint32_t count = save->tree.count;
    TRY(ask_for_tree(save, &(struct gpufs_request){.verb = GPUFS_SAVE_END}));
    if (save->tree.count != count)
        return fail(EPROTO, "the server's list of the tree has changed");
    for (const struct tensor *tensor = save->tensors; tensor && tensor < save->tensors + save->count;
         tensor++) {
        struct gpufs_entry *entry = &save->tree.listed[tensor->number].entry;
        entry->offset = tensor->offset;
        entry->kept.checksum = tensor->checksum;
        entry->kept.failed = tensor->failed;
    }
    forget_origins(&save->tree);
    if (ftruncate(save->draft->fd, (off_t)(save->start + save->end)) < 0)
        return fail_errno("cannot write the file");
    struct blob header;
    TRY(saved_describe(&save->tree, save->start, 0, &header));
    int result = draft_write(save->draft, header.bytes, header.size, 0);
    blob_clear(&header);
    return result;
}

static int converse(struct save *save, int control, uint64_t slack)
{
    struct gpufs_pass pass = {.wants = GPUFS_WANT_SAVE};
    TRY(pass_take(control, &pass));
    TRY(save->server = pass_dial(&pass));
    struct gpufs_request request = pass_request(&pass, GPUFS_SAVE_BEGIN);
    TRY(ask_for_tree(save, &request));
    TRY(map_frames(save));
    TRY(plan(save, slack));
    for (uint32_t number = 1; number <= save->tree.count; number++)
        if (save->tree.listed[number].entry.kept.failed) {
            error_set("no permission to read it");
            report_failure(save, number);
        }
    save->progress = progress_begin(basename(save->draft->path), save->progress.total);
    int result = parallel_for(WRITERS, WRITERS, write_pieces, save);
    progress_end(&save->progress, result == 0 ? MAX(save->progress.total, save->done) : save->done);
    return result < 0 ? result : write_header(save);
}

/* This and the next return how many entries are marked as failed. */
static int try_save(int control, const struct draft *draft, uint64_t slack)
{
    struct save save = {.draft = draft,
                        .server = -1,
                        .writing = PTHREAD_RWLOCK_INITIALIZER,
                        .turn = PTHREAD_MUTEX_INITIALIZER};
    int result =
        ftruncate(draft->fd, 0) < 0 ? fail_errno("cannot write the file") : converse(&save, control, slack);
    if (save.shared)
        munmap(save.shared, SHARED_SIZE);
    close_if_open(save.server);
    entries_clear(&save.tree);
    free(save.tensors);
    return result < 0 ? result : (int)save.failures;
}

static int save_as(int control, struct draft *draft)
{
    struct stat mount, file;
    if (fstat(control, &mount) < 0 || fstat(draft->fd, &file) < 0)
        return fail_errno("cannot begin");
    if (mount.st_dev == file.st_dev)
        return fail(EINVAL, "the file must lie outside the mount");
    /* Only many buffers that change their forms meanwhile outgrow the slack, and each only by so much. */
    int result = -EOVERFLOW;
    for (uint64_t slack = FIRST_SLACK; result == -EOVERFLOW && slack < SAFETENSORS_HEADER_MAX; slack *= 16)
        result = try_save(control, draft, slack);
    TRY(result);
    TRY(draft_commit(draft));
    return result;
}

int cli_save(int count, char **words)
{
    if (getopt(count, words, "") != -1 || count - optind != 2)
        return EXIT_USAGE;
    const char *directory = words[optind], *path = words[optind + 1];
    int control = control_open_as(directory, O_RDONLY), result = control;
    if (control >= 0) {
        struct draft draft;
        result = draft_open(path, &draft);
        result = result < 0 ? result : save_as(control, &draft);
        draft_close(&draft);
        close(control);
    }
    if (result > 0)
        return fail(EIO, "%s has the rest of %s, and marks %d as failed", path, directory, result);
    return result < 0 ? fail(-result, "cannot save %s in %s: %s", directory, path, error_text()) : 0;
}
