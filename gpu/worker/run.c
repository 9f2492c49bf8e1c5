/* The loop of the worker that runs jobs. One thread takes messages, launches, and polls events, so that a
 * small job wakes nobody, and since CUDA calls no host function after a fault. Any failure ends the process,
 * since a fault ruins its whole context. */
#include "gpu/base/list.h"
#include "gpu/base/threads.h"
#include "gpu/worker/self.h"
#include "gpu/worker/task.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#define POLL_AFTER_NEWS (2 * MILLISECOND)
#define NAP_MIN (20 * MICROSECOND)
#define NAP_MAX (2 * MILLISECOND)
#define PRINTED_MAX MIB

static struct queue queues[QUEUES_MAX];
static unsigned queues_used, tasks_live;
static struct task *arriving;
static int printed, wake;

/* Kernels print to this process's standard output. What does not fit in the pipe is lost, not waited for. */
static int capture_output(void)
{
    int ends[2];
    if (pipe2(ends, O_NONBLOCK) < 0 || dup2(ends[1], STDOUT_FILENO) < 0 || dup2(ends[1], STDERR_FILENO) < 0)
        return fail_errno("cannot capture kernels' output");
    fcntl(ends[1], F_SETPIPE_SZ, (int)PRINTED_MAX);
    close(ends[1]);
    printed = ends[0];
    return 0;
}

/* Sends whole lines, where they are short enough, and an error if some did not fit in the pipe. */
static void forward_output(const struct task *task)
{
    static char text[RESULT_MAX];
    fflush(stdout);
    size_t held = 0;
    ssize_t size;
    do {
        size = read(printed, text + held, sizeof text - held);
        held += (size_t)MAX(size, 0);
        const char *newline = size > 0 ? memrchr(text, '\n', held) : NULL;
        size_t whole = newline ? (size_t)(newline + 1 - text) : held;
        if (whole > 0)
            say(&(struct report){.type = SAY_PRINTED, .job = task->job.id}, text, whole, -1);
        held -= whole;
        memmove(text, text + whole, held);
    } while (size > 0);
    if (ferror(stdout))
        say(&(struct report){.type = SAY_PRINTED, .error = ENOSPC, .job = task->job.id}, NULL, 0, -1);
    clearerr(stdout);
}

static bool fully_issued(const struct task *task)
{
    return task->rounds_issued == task->job.repeat;
}

static int issue_waiting(struct queue *queue)
{
    struct task *task;
    DL_FOREACH (queue->tasks, task) {
        if (!task->event)
            TRY(task_issue(task, queue));
        /* A queue has room for one result. */
        if (!fully_issued(task) || task->result_size > 0)
            break;
    }
    return 0;
}

static int take_step(const struct step *step)
{
    if (!arriving)
        arriving = NEW(struct task);
    task_add_step(arriving, step);
    if (arriving->step_count < step->job.steps)
        return 0;
    struct queue *queue = &queues[step->job.queue];
    queues_used = MAX(queues_used, step->job.queue + 1);
    DL_APPEND(queue->tasks, arriving);
    arriving = NULL;
    tasks_live++;
    if (!queue->handle)
        TRY(self.backend->engine->queue_create(&queue->handle));
    return issue_waiting(queue);
}

static int take_message(const union message *message, int fd)
{
    if (message->resource.type == SAY_STEP)
        return take_step((const struct step *)message->room);
    return resource_apply(&message->resource, fd);
}

/* Returns 1 if the queue's oldest task got any further. */
static int advance(struct queue *queue)
{
    struct task *task = queue->tasks;
    int reached = task ? self.backend->engine->event_poll(task->event, task->job.prints) : 0;
    if (reached <= 0)
        return reached;
    if (task->job.prints)
        forward_output(task);
    if (fully_issued(task)) {
        struct report report = {.type = SAY_DONE, .job = task->job.id};
        if (task->job.timed)
            TRY(self.backend->engine->event_time(task->event, &report.time));
        say(&report, queue->results, task->result_size, -1);
        DL_DELETE(queue->tasks, task);
        task_free(task);
        tasks_live--;
    } else {
        TRY(task_issue(task, queue));
    }
    TRY(issue_waiting(queue));
    return 1;
}

/* A GPU wakes nobody when it is done, so the naps grow with the time that its work has taken. The host's
 * threads do, and waking for nothing would take a core from one of them. */
static void rest(uint64_t quiet_for)
{
    if (polling_pays() && quiet_for < POLL_AFTER_NEWS && !self.backend->host) {
        poll_pause();
        return;
    }
    struct pollfd waits[] = {{WORKER_SOCKET, POLLIN, 0}, {wake, POLLIN, 0}};
    struct timespec nap = timespec_of(MIN(MAX(quiet_for / 64, NAP_MIN), NAP_MAX));
    ppoll(waits, COUNT(waits), tasks_live && !self.backend->host ? &nap : NULL, NULL);
    eventfd_t count;
    if (waits[1].revents)
        eventfd_read(wake, &count);
}

static int work(void)
{
    for (uint64_t last_news = clock_now();;) {
        int news = inbox_take(take_message);
        for (unsigned i = 0; news >= 0 && tasks_live && i < queues_used; i++) {
            int result = advance(&queues[i]);
            news = result ?: news;
        }
        TRY(news);
        if (news)
            last_news = clock_now();
        else
            rest(clock_now() - last_news);
    }
}

int serve_jobs(void)
{
    wake = eventfd(0, EFD_NONBLOCK);
    if (wake < 0)
        return fail_errno("eventfd");
    TRY(capture_output());
    /* Indices shift when a GPU comes or goes. */
    if (!self.backend->host) {
        self.index = self.backend->find(self.uuid);
        TRY(self.index);
    }
    TRY(self.backend->engine->start(self.index, wake, inbox_ask_for_room));
    say(&(struct report){.type = SAY_READY}, NULL, 0, -1);
    int result = work();
    for (unsigned i = 0; i < queues_used; i++)
        if (queues[i].tasks && queues[i].tasks->job.prints)
            forward_output(queues[i].tasks);
    return result;
}
