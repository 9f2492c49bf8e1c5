/* `gpufs save`: takes a tree's buffers from the server one after another, and writes them on two threads.
 * A buffer may change until its turn, so the header is written last, in room that was left for it. */
#include "fs/formats/checksum.h"
#include "fs/formats/saved.h"
#include "gpu/base/threads.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/draft.h"
#include "tools/cli/progress.h"
#include "tools/client/connection.h"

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
#define BEGIN_TRIES 100

_Static_assert(GPUFS_SAVE_FRAME % CHECKSUM_BLOCK == 0, "a frame holds whole blocks");

struct tensor {
    size_t number; /* of its part */
    int alignment;
    uint64_t offset;
    _Atomic uint64_t checksum;
    bool failed;
};

struct save {
    const struct draft *draft;
    struct connection *server;
    char *shared;
    struct manifest tree;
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

static int ask_for_tree(struct save *save)
{
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    manifest_clear(&save->tree);
    TRY(connection_ask(save->server, (struct gpufs_request){.verb = GPUFS_SAVE_LIST}, -1, &answer));
    return manifest_receive(&save->tree, answer.carried, entries_measure(answer.carried));
}

static int try_begin(struct save *save, const char *directory, struct answer *answer)
{
    AUTO_CLOSE int control = control_open_as(directory, O_RDONLY);
    TRY(control);
    connection_close(&save->server);
    TRY(connection_open(control, GPUFS_WANT_SAVE, (struct watcher){0}, &save->server));
    return connection_ask(save->server, (struct gpufs_request){.verb = GPUFS_SAVE_BEGIN}, -1, answer);
}

/* A publish may replace the directory between the open and the request. */
static int begin(struct save *save, const char *directory)
{
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    int result = -ENOENT;
    for (int tries = 0; result == -ENOENT && tries < BEGIN_TRIES; tries++) {
        answer = NO_ANSWER;
        result = try_begin(save, directory, &answer);
    }
    TRY(result);
    TRY(ask_for_tree(save));
    void *shared = mmap(NULL, SHARED_SIZE, PROT_READ, MAP_SHARED | MAP_POPULATE, answer.carried, 0);
    if (shared == MAP_FAILED)
        return fail_errno("cannot map the server's memory");
    save->shared = shared;
    return 0;
}

/* The widest types come first, so that every tensor is aligned for the tools that map the file. */
static int by_alignment(const void *a, const void *b)
{
    const struct tensor *left = a, *right = b;
    return right->alignment - left->alignment ?: (int)(left->number - right->number);
}

/* Places the tensors as they are now, to learn the header's size. */
static int plan(struct save *save, uint64_t slack)
{
    struct part *parts = save->tree.parts;
    save->tensors = must(calloc(save->tree.count, sizeof *save->tensors));
    for (const struct part *part = NULL; (part = manifest_next(&save->tree, part));)
        save->tensors[save->count++] =
            (struct tensor){(size_t)(part - parts), part_alignment(part), 0, 0, false};
    qsort(save->tensors, save->count, sizeof *save->tensors, by_alignment);
    for (const struct tensor *tensor = save->tensors; tensor < save->tensors + save->count; tensor++) {
        parts[tensor->number].offset = save->progress.total;
        save->progress.total += parts[tensor->number].size;
    }
    AUTO(blob_clear) struct blob header = {0};
    TRY(saved_describe(&save->tree, 0, slack + slack / KIB * save->count, &header));
    save->start = header.size;
    return 0;
}

static void report_failure(struct save *save, size_t number)
{
    manifest_blame(&save->tree, &save->tree.parts[number], -EIO);
    error_set("cannot save %s", error_text());
    complain();
    save->failures++;
}

static void go_to_next(struct save *save)
{
    save->within = 0;
    save->next++;
}

/* The next tensor takes its place, once what was taken of it has been written. */
static void give_up(struct save *save, struct tensor *tensor)
{
    report_failure(save, tensor->number);
    pthread_rwlock_wrlock(&save->writing);
    pthread_rwlock_unlock(&save->writing);
    tensor->failed = true;
    save->end -= save->within;
    go_to_next(save);
}

/* Returns 1 to be called again. */
static int take_piece(struct save *save, uint64_t frame, struct piece *piece)
{
    *piece = (struct piece){0};
    if (save->next == save->count || save->stopped)
        return 0;
    struct tensor *tensor = &save->tensors[save->next];
    struct gpufs_request request = {.verb = GPUFS_SAVE_READ, .hold = tensor->number, .at = frame};
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    const struct gpufs_reply *reply = &answer.reply;
    int result = connection_ask(save->server, request, -1, &answer);
    if (reply->error > 0 && reply->hold == tensor->number) {
        give_up(save, tensor);
        return 1;
    }
    if (result < 0) {
        save->stopped = true;
        return manifest_blame(&save->tree, &save->tree.parts[tensor->number], result);
    }
    if (save->within == 0)
        tensor->offset = save->end;
    *piece = (struct piece){tensor, save->within, reply->done};
    save->end += reply->done;
    save->within += reply->done;
    if (reply->hold == 0)
        go_to_next(save);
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
static void forget_origins(const struct manifest *tree)
{
    for (size_t i = tree->count - 1; i > 0; i--)
        for (size_t up = i; tree->parts[i].kept.failed && up > 0; up = tree->parts[up].parent)
            tree->parts[tree->parts[up].parent].kept.origin = (struct gpufs_origin){0};
}

static int write_header(struct save *save)
{
    size_t count = save->tree.count;
    TRY(ask_for_tree(save));
    if (save->tree.count != count)
        return fail(EPROTO, "the server's list of the tree has changed");
    for (const struct tensor *tensor = save->tensors; tensor < save->tensors + save->count; tensor++) {
        struct part *part = &save->tree.parts[tensor->number];
        part->offset = tensor->offset;
        part->kept.checksum = tensor->checksum;
        part->kept.failed = tensor->failed;
    }
    forget_origins(&save->tree);
    if (ftruncate(save->draft->fd, (off_t)(save->start + save->end)) < 0)
        return fail_errno("cannot write the file");
    AUTO(blob_clear) struct blob header = {0};
    TRY(saved_describe(&save->tree, save->start, 0, &header));
    return draft_write(save->draft, header.bytes, header.size, 0);
}

static int converse(struct save *save, const char *directory, uint64_t slack)
{
    if (ftruncate(save->draft->fd, 0) < 0)
        return fail_errno("cannot write the file");
    TRY(begin(save, directory));
    TRY(plan(save, slack));
    for (size_t i = 0; i < save->tree.count; i++)
        if (save->tree.parts[i].kept.failed) {
            error_set("no permission to read it");
            report_failure(save, i);
        }
    save->progress = progress_begin(basename(save->draft->path), save->progress.total);
    int result = parallel_for(WRITERS, WRITERS, write_pieces, save);
    progress_end(&save->progress, result == 0 ? MAX(save->progress.total, save->done) : save->done);
    TRY(result);
    /* As when the GPU has gone. */
    if (save->failures > 0 && save->end == 0 && access(save->draft->path, F_OK) == 0)
        return fail(EIO, "no bytes could be saved, so the file is left as it was");
    return write_header(save);
}

/* Returns how many entries are marked as failed. */
static int try_save(const char *directory, const struct draft *draft, uint64_t slack)
{
    struct save save = {
        .draft = draft, .writing = PTHREAD_RWLOCK_INITIALIZER, .turn = PTHREAD_MUTEX_INITIALIZER};
    int result = converse(&save, directory, slack);
    if (save.shared)
        munmap(save.shared, SHARED_SIZE);
    connection_close(&save.server);
    manifest_clear(&save.tree);
    free(save.tensors);
    return result < 0 ? result : (int)save.failures;
}

/* Returns 1 for a file that lacks something, with a message for the user. */
static int save_as(const char *directory, const char *path)
{
    AUTO_CLOSE int control = control_open_as(directory, O_RDONLY);
    TRY(control);
    AUTO(draft_close) struct draft draft;
    TRY(draft_open(path, &draft));
    struct stat mount, file;
    if (fstat(control, &mount) < 0 || fstat(draft.fd, &file) < 0)
        return fail_errno("cannot begin");
    if (mount.st_dev == file.st_dev)
        return fail(EINVAL, "the file must lie outside the mount");
    /* Only many buffers that change their forms meanwhile outgrow the slack, and each only by so much. */
    int result = -EOVERFLOW;
    for (uint64_t slack = FIRST_SLACK; result == -EOVERFLOW && slack < SAFETENSORS_HEADER_MAX; slack *= 16)
        result = try_save(directory, &draft, slack);
    TRY(result);
    /* The old file may have the only good copy of what failed. */
    bool keeps_old = result > 0 && access(draft.path, F_OK) == 0;
    if (keeps_old)
        draft_step_aside(&draft, ".partial");
    TRY(draft_commit(&draft));
    if (result == 0)
        return 0;
    error_set("%s has the rest of %s, and marks %d as failed", keeps_old ? draft.path : path, directory,
              result);
    if (keeps_old)
        error_set("%s. %s is left as it was", error_text(), path);
    return 1;
}

int cli_save(int count, char **words)
{
    if (getopt(count, words, "") != -1 || count - optind != 2)
        return EXIT_USAGE;
    const char *directory = words[optind], *path = words[optind + 1];
    int result = save_as(directory, path);
    if (result > 0)
        return -EIO;
    return result < 0 ? fail(-result, "cannot save %s in %s: %s", directory, path, error_text()) : 0;
}
