/* Asking a clerk, and checking what it says. */
#include "gpu/worker/clerk.h"

#include "gpu/records/lock.h"

#include <fcntl.h>

/* Other errnos, such as EINTR, would mean something to the server. */
static int vetted(int error)
{
    static const int known[] = {0, ENOENT, EIO, EFBIG, ENOMEM, ENODATA};
    for (size_t i = 0; i < COUNT(known); i++)
        if (error == known[i])
            return error;
    return EINVAL;
}

int clerk_hear(struct worker *worker, const struct report *report, size_t bytes, int fd)
{
    (void)bytes;
    struct clerk *clerk = (struct clerk *)worker;
    /* Only a memfd has seals, and only a memfd is sure not to block its reader. */
    if (report->type != SAY_ANSWERED || !worker->busy || clerk->answered || fcntl(fd, F_GET_SEALS) < 0) {
        worker_discard(fd);
        return fail(EPROTO, "it sent a bad message");
    }
    clerk->answered = true;
    clerk->answer = fd;
    clerk->error = vetted(report->error);
    snprintf(clerk->cause, sizeof clerk->cause, "%s", report->bytes);
    lock_wake();
    return 0;
}

int clerk_claim(const struct role *roles, size_t count, struct device *device, const struct user *user,
                struct clerk **clerk)
{
    lock_assert_held();
    for (;;) {
        for (const struct role *role = roles; role < roles + count; role++) {
            struct worker *worker;
            TRY(worker_get(role, device, user, &worker));
            if (!worker->busy) {
                worker->busy = 1;
                worker->refs++;
                *clerk = (struct clerk *)worker;
                (*clerk)->roles = roles;
                (*clerk)->role_count = count;
                return 0;
            }
        }
        TRY(lock_wait());
    }
}

static int await_answer(struct clerk *clerk, double seconds)
{
    const struct worker *worker = &clerk->worker;
    for (uint64_t start = clock_now(); !clerk->answered;) {
        if (worker->dead)
            return fail(EIO, "the %sr stopped: %s", worker->role->name, worker->ending);
        if (seconds > 0 && (double)(clock_now() - start) / SECOND > seconds)
            return fail(ETIMEDOUT, "the %sr took longer than the %s_timeout of %g s", worker->role->name,
                        worker->role->name, seconds);
        TRY(lock_wait());
    }
    return clerk->error ? fail(clerk->error, "%s", clerk->cause) : 0;
}

static struct worker *fellow_of(const struct clerk *clerk, size_t index)
{
    return worker_find(&clerk->roles[index], clerk->worker.device, clerk->worker.uid, clerk->worker.sandbox);
}

/* The first stays warm. The others were for a rush, which is over once none is busy. */
static void dismiss_spares(const struct clerk *clerk)
{
    for (size_t i = 0; i < clerk->role_count; i++)
        if (fellow_of(clerk, i) && fellow_of(clerk, i)->busy)
            return;
    for (size_t i = 1; i < clerk->role_count; i++)
        if (fellow_of(clerk, i))
            worker_end(fellow_of(clerk, i), "the worker was idle");
}

int clerk_ask(struct clerk *clerk, const void *request, size_t size, int fd, double seconds, int *answer)
{
    struct worker *worker = &clerk->worker;
    if (fd >= 0)
        worker_send(worker, request, size, fd);
    int result = fd < 0 ? fd : await_answer(clerk, seconds);
    if (clerk->answered)
        *answer = clerk->answer;
    else
        worker_end(worker, "its request was abandoned");
    clerk->answered = false;
    worker->busy = 0;
    worker->last_active = clock_now();
    dismiss_spares(clerk);
    worker_unref(worker);
    lock_wake();
    return result;
}
