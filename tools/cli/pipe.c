/* `gpufs pipe`: one thread reads frames, one has the mount compute, and one writes the results. */
#include "gpu/base/threads.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/place.h"

#include <semaphore.h>

#define RING_FRAMES 3
#define PIPE_BYTES ((int)MIB) /* the most that Linux gives any user by default */

struct frame {
    char *bytes;
    size_t room, size;
    int error; /* the errno of standard input */
};

/* Passes frames from one thread to another. */
struct ring {
    struct frame frames[RING_FRAMES];
    sem_t empty, full;
    uint64_t filled, emptied; /* each belongs to one thread */
};

/* Static, because the threads at the two ends run until the process exits. */
static struct {
    struct place in, out;
    int control, in_fd;
    size_t frame_size;
    char *commands;
    struct ring inputs, outputs;
} job;

static void take(sem_t *count)
{
    while (sem_wait(count) < 0)
        ;
}

static struct frame *next_empty(struct ring *ring)
{
    take(&ring->empty);
    return &ring->frames[ring->filled++ % RING_FRAMES];
}

static struct frame *next_full(struct ring *ring)
{
    take(&ring->full);
    return &ring->frames[ring->emptied++ % RING_FRAMES];
}

static int make_room(struct frame *frame, size_t room)
{
    if (room <= frame->room)
        return 0;
    char *bytes = huge_pages(room);
    if (!bytes)
        return -ENOMEM;
    if (frame->size)
        memcpy(bytes, frame->bytes, frame->size);
    free(frame->bytes);
    frame->bytes = bytes;
    frame->room = room;
    return 0;
}

/* Reads until the frame is full or the file ends. False with errno. */
static bool fill(struct frame *frame, int fd)
{
    for (ssize_t more = 1; more > 0 && frame->size < frame->room; frame->size += (size_t)more)
        if ((more = read(fd, frame->bytes + frame->size, frame->room - frame->size)) < 0)
            return false;
    return true;
}

static void *read_inputs(void *unused)
{
    for (bool more = true; more; sem_post(&job.inputs.full)) {
        struct frame *frame = next_empty(&job.inputs);
        frame->size = 0;
        frame->error = fill(frame, STDIN_FILENO) ? 0 : errno;
        more = frame->size == job.frame_size;
    }
    return unused;
}

static _Noreturn void *write_outputs(void *unused)
{
    for ((void)unused;; sem_post(&job.outputs.empty)) {
        const struct frame *frame = next_full(&job.outputs);
        if (write_all(STDOUT_FILENO, frame->bytes, frame->size) < 0) {
            error_set_errno("standard output");
            _exit(complain());
        }
    }
}

/* A view's size may be unknown until it is read. */
static int read_whole(struct frame *frame, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return place_fail(&job.out);
    for (size_t room = (size_t)status.st_size + 1;; room = 2 * frame->room) {
        TRY(make_room(frame, room));
        if (!fill(frame, fd))
            return place_fail(&job.out);
        if (frame->size < frame->room)
            return 0;
    }
}

/* OUT is opened for each frame, since the commands may make it, resize it or replace it. */
static int fetch_output(void)
{
    AUTO_CLOSE int fd = place_open(&job.out, O_RDONLY);
    TRY(fd);
    struct frame *frame = next_empty(&job.outputs);
    frame->size = 0;
    int result = read_whole(frame, fd);
    if (result < 0)
        frame->size = 0;
    sem_post(&job.outputs.full);
    return result;
}

static int end_of_input(const struct frame *frame)
{
    if (frame->error)
        return fail(frame->error, "standard input: %s", strerror(frame->error));
    if (frame->size)
        return fail(EINVAL, "the input ends in a partial frame: %zu bytes, where %s holds %zu", frame->size,
                    job.in.name, job.frame_size);
    return control_send(job.control, "sync\n", stderr);
}

static int compute_frames(void)
{
    for (;;) {
        const struct frame *frame = next_full(&job.inputs);
        if (frame->size < job.frame_size)
            return end_of_input(frame);
        struct stat in;
        if (fstat(job.in_fd, &in) == 0 && in.st_nlink == 0)
            return fail(ESTALE, "%s was removed or replaced between two frames", job.in.name);
        if (lseek(job.in_fd, 0, SEEK_SET) < 0 || write_all(job.in_fd, frame->bytes, frame->size) < 0)
            return place_fail(&job.in);
        sem_post(&job.inputs.empty);
        TRY(control_send(job.control, job.commands, stderr));
        int result = fetch_output();
        /* This prints the cause, if the failure is the device's. */
        if (result == -EIO)
            TRY(control_send(job.control, "sync\n", stderr));
        TRY(result);
    }
}

static int open_job(const char *in, const char *out)
{
    TRY(place_of(in, &job.in));
    TRY(place_of(out, &job.out));
    if (job.in.view)
        return fail(EINVAL, "%s is a view: IN must be a buffer, which gives the frames their size", in);
    TRY(job.control = control_open(job.in.directory));
    TRY(job.in_fd = place_open(&job.in, O_WRONLY));
    struct stat status;
    if (fstat(job.in_fd, &status) < 0)
        return place_fail(&job.in);
    job.frame_size = (size_t)status.st_size;
    if (job.frame_size == 0)
        return fail(EINVAL, "%s is empty: give it a frame's size with `alloc`", in);
    for (int i = 0; i < RING_FRAMES; i++)
        TRY(make_room(&job.inputs.frames[i], job.frame_size));
    return 0;
}

static int start_end(struct ring *ring, int fd, void *(*body)(void *))
{
    sem_init(&ring->empty, 0, RING_FRAMES);
    sem_init(&ring->full, 0, 0);
    fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES); /* fails harmlessly on what is not a pipe */
    return thread_start(body, NULL);
}

int cli_pipe(int count, char **words)
{
    if (count < 4)
        return EXIT_USAGE;
    TRY(open_job(words[1], words[2]));
    /* Raw frames do not say their type, so their reader would misread one that nobody had named. */
    TRY(control_send(job.control, "strict\n", stderr));
    job.commands = join_words(words + 3, "\n", "\n");
    TRY(start_end(&job.inputs, STDIN_FILENO, read_inputs));
    TRY(start_end(&job.outputs, STDOUT_FILENO, write_outputs));
    int result = compute_frames();
    /* The frames before a failure still go out. */
    for (int i = 0; i < RING_FRAMES; i++)
        take(&job.outputs.empty);
    return result;
}
