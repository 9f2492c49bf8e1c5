/* The gate, and the thread that closes it to put the process to sleep. */
#include "tools/client/member.h"

#include "common/wire.h"

#include <poll.h>
#include <signal.h>

#define LOOK_EVERY (100 * MILLISECOND)
#define LOOK_WHEN_ASKED_EVERY (2 * MILLISECOND)
#define LOOK_AT_CALLS_MICROSECONDS 100
/* Without a call for so long a process counts as idle, unless it was soon back after its last sleep. */
#define PAUSE_LEAST (20 * MILLISECOND)
/* A GPU that takes longer to drain is at work. */
#define DRAINED_WITHIN (20 * MILLISECOND)
#define WORK_MOST (2 * SECOND)
#define RETRY_LEAST (20 * MILLISECOND)
#define RETRY_MOST (2 * SECOND)
#define SAY_WHY_AFTER SECOND
#define EXIT_WAITS_SECONDS 5

static struct gate {
    atomic_uint inside, staying;
    atomic_bool closed; /* while it falls asleep, and until it wakes */
    atomic_bool used;   /* since the thread last looked */
} gate;
static _Thread_local unsigned depth;

/* Under `memory`. */
static struct rest {
    uint64_t waking;
    enum gpufs_state state; /* that was reported of the sleep. GPUFS_GAVE_UP if not all could be unmapped */
    uint64_t soon_until;    /* to want the GPU again before this is to have been busy */
    bool was_busy;
    uint64_t works_until; /* at least, since the server cannot tell how much of a turn the mapping took */
} rest;

/* The thread's own. */
static struct listener {
    struct gpufs_order asked; /* with no kind if it has not been */
    uint64_t turn_ends, last_use, last_report, last_outside;
    bool roused, draining;
    pthread_t drainer;
} listener;

void gate_forget(void)
{
    gate = (struct gate){.inside = depth > 0};
    rest = (struct rest){0};
    listener = (struct listener){0};
}

static void report(enum gpufs_state state, const char *why)
{
    struct gpufs_report report = {.state = state, .waking = rest.waking};
    for (size_t slot = 0; slot < GPUFS_SLOTS; slot++)
        report.outside[slot] = membership.outside[slot];
    error_copy(report.why, sizeof report.why, why);
    /* The line fills while there is no server. The next one asks for a report. */
    wire_send(member_line(), &report, sizeof report, -1, state <= GPUFS_BUSY ? MSG_DONTWAIT : 0);
}

/* Under `memory`, with the gate closed. After a failure too, the next call maps what is missing. */
static void unmap_and_report(enum gpufs_state state)
{
    membership.asleep = true;
    rest.state = allocations_unmap() < 0 ? GPUFS_GAVE_UP : state;
    report(rest.state, rest.state == GPUFS_GAVE_UP ? error_text() : "");
}

/* Under `requests`, which alone lets it wake. */
static int ask_to_wake(void)
{
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    pthread_mutex_lock(&membership.memory);
    struct gpufs_request request = {
        .verb = GPUFS_WAKE, .hold = rest.waking, .size = rest.state >= GPUFS_ASLEEP};
    bool asleep = membership.asleep;
    pthread_mutex_unlock(&membership.memory);
    if (!asleep)
        return 0;
    TRY(member_ask(request, &answer));
    HOLD(memory);
    rest.waking = answer.reply.done;
    uint64_t start = clock_now();
    int result = allocations_map();
    if (result < 0) {
        unmap_and_report(GPUFS_ASLEEP);
        return result;
    }
    rest.works_until = clock_now() + MIN(MAX(2 * (clock_now() - start), PAUSE_LEAST), WORK_MOST);
    membership.asleep = false;
    gate.used = true;
    gate.closed = false;
    return 0;
}

static int try_waking(void)
{
    HOLD(requests);
    return ask_to_wake();
}

/* To fail for want of room would end most programs, and so cost them their memory. */
static int wake(void)
{
    uint64_t start = clock_now(), delay = RETRY_LEAST;
    for (bool said = false;; delay = MIN(2 * delay, RETRY_MOST)) {
        int result = try_waking();
        if (result == 0 || result == -EIO || result == -ENODEV || result == -ESRCH)
            return result;
        if (!said && result != -EAGAIN && clock_now() - start > SAY_WHY_AFTER) {
            dprintf(STDERR_FILENO, "gpufs: %s is waiting to wake: %s\n", membership.options.name,
                    error_text());
            said = true;
        }
        usleep((useconds_t)(delay / MICROSECOND));
    }
}

/* Waits out an attempt to sleep. */
static bool enter_if_awake(uint64_t wanted_at)
{
    HOLD(memory);
    if (membership.asleep)
        rest.was_busy = wanted_at < rest.soon_until;
    else
        gate.inside++;
    return !membership.asleep;
}

int program_enter(void)
{
    if (depth++ > 0)
        return 0;
    atomic_store_explicit(&gate.used, true, memory_order_relaxed);
    gate.inside++;
    if (!gate.closed)
        return 0;
    gate.inside--;
    int result = 0;
    for (uint64_t wanted_at = clock_now(); result == 0 && !enter_if_awake(wanted_at);)
        result = wake();
    if (result < 0)
        depth--;
    return result;
}

void program_leave(void)
{
    if (--depth == 0)
        gate.inside--;
}

void program_stay_awake(void)
{
    gate.staying++;
}

void program_may_sleep(void)
{
    gate.staying--;
}

static int check_not_staying(void)
{
    if (gate.staying > 0)
        return fail(EBUSY, "it is capturing a graph, or its memory is used where a sleep cannot reach");
    return 0;
}

static int await_calls(uint64_t deadline)
{
    for (; gate.inside > 0; usleep(LOOK_AT_CALLS_MICROSECONDS)) {
        TRY(check_not_staying());
        if (clock_now() > deadline)
            return fail(EBUSY, "a call to CUDA did not return within the sleep_timeout");
    }
    return check_not_staying();
}

static void *drain(void *unused)
{
    membership.options.drain();
    return unused;
}

static int await_drainer(uint64_t deadline)
{
    while (listener.draining && pthread_tryjoin_np(listener.drainer, NULL) != 0) {
        TRY(check_not_staying());
        if (clock_now() >= deadline)
            return fail(EBUSY, "its kernels did not end within the sleep_timeout");
        usleep(LOOK_AT_CALLS_MICROSECONDS);
    }
    listener.draining = false;
    return 0;
}

/* A drain that was given up does not cover the work that came after it. */
static int await_gpus(uint64_t deadline)
{
    if (!membership.options.drain)
        return 0;
    TRY(await_drainer(deadline));
    if (pthread_create(&listener.drainer, NULL, drain, NULL) != 0)
        return fail(EAGAIN, "it cannot start a thread");
    listener.draining = true;
    return await_drainer(deadline);
}

/* Under `memory`. Unless it `must`, a thread that comes to the gate meanwhile shows that it is not idle. */
static int fall_asleep(enum gpufs_state state, bool must, uint64_t deadline)
{
    TRY(check_not_staying());
    gate.closed = true;
    int result = await_calls(deadline) ?: await_gpus(deadline);
    if (result == 0 && !must && gate.used)
        result = -EBUSY;
    if (result < 0) {
        gate.closed = false;
        return result;
    }
    rest.soon_until = (must ? clock_now() : listener.last_use) + listener.asked.pause;
    unmap_and_report(state);
    return 0;
}

/* Under `memory`. An order may be for a waking that is over, or one that is still under way. */
static void consider_sleeping(void)
{
    struct gpufs_order *asked = &listener.asked;
    if (asked->waking < rest.waking || (asked->waking == rest.waking && membership.asleep))
        asked->kind = 0;
    if (membership.asleep || (asked->kind && asked->pause && clock_now() < rest.works_until))
        return;
    uint64_t now = clock_now(), pause = now - listener.last_use, idle = membership.options.idle;
    uint64_t deadline = listener.turn_ends + asked->timeout;
    if (asked->kind && now >= listener.turn_ends) {
        if (fall_asleep(GPUFS_ASLEEP, true, MAX(deadline, now + DRAINED_WITHIN)) < 0 &&
            clock_now() >= deadline) {
            report(GPUFS_GAVE_UP, error_text());
            asked->kind = 0;
        }
    } else if (asked->kind && pause >= MAX(rest.was_busy ? asked->pause : 0, PAUSE_LEAST)) {
        fall_asleep(GPUFS_ASLEEP, false, now + DRAINED_WITHIN);
    } else if (idle && pause >= idle) {
        fall_asleep(GPUFS_IDLE, false, now + DRAINED_WITHIN);
    }
}

/* Under `memory`. */
static void note_use(void)
{
    uint64_t now = clock_now(), outside = 0;
    if (atomic_exchange(&gate.used, false) || gate.inside > 0 || await_drainer(0) < 0)
        listener.last_use = now;
    for (size_t slot = 0; slot < GPUFS_SLOTS; slot++)
        outside += membership.outside[slot];
    bool busy = !membership.asleep && listener.last_use > listener.last_report;
    if (now - listener.last_report < LOOK_EVERY || (!busy && outside == listener.last_outside))
        return;
    report(busy ? GPUFS_BUSY : GPUFS_QUIET, "");
    listener.last_report = now;
    listener.last_outside = outside;
}

static void obey(const struct gpufs_order *order)
{
    if (order->kind == GPUFS_ORDER_SLEEP) {
        listener.asked = *order;
        listener.turn_ends = clock_now() + order->turn_left;
    } else if (order->kind == GPUFS_ORDER_WAKE) {
        listener.roused = true;
    } else {
        HOLD(memory);
        report(membership.asleep ? rest.state : GPUFS_QUIET, "its memory could not be unmapped");
    }
}

/* A request of another thread's may be waiting for a sleep that only this one can give. */
static void wake_if_roused(void)
{
    if (!listener.roused || pthread_mutex_trylock(&membership.requests) != 0)
        return;
    listener.roused = false;
    ask_to_wake();
    pthread_mutex_unlock(&membership.requests);
}

static void *listen_to_line(void *unused)
{
    for (listener.last_use = clock_now();;) {
        uint64_t patience = listener.asked.kind || listener.roused ? LOOK_WHEN_ASKED_EVERY : LOOK_EVERY;
        if (poll(&(struct pollfd){member_line(), POLLIN, 0}, 1, (int)(patience / MILLISECOND)) > 0) {
            struct gpufs_order order = {0};
            AUTO_CLOSE int stray = -1;
            if (wire_receive(member_line(), &order, sizeof order, &stray, 0) < 0)
                break;
            obey(&order);
        }
        wake_if_roused();
        vacant_expire();
        HOLD(memory);
        listener.roused = listener.roused && membership.asleep;
        note_use();
        consider_sleeping();
    }
    membership.lost = true;
    return unused;
}

/* The thread must not be in the driver while that shuts down. A signal's handler may exit with the lock held.
 */
static void stay_awake_for_exit(void)
{
    program_stay_awake();
    if (pthread_mutex_timedlock(&membership.memory,
                                &(struct timespec){.tv_sec = time(NULL) + EXIT_WAITS_SECONDS}) == 0)
        pthread_mutex_unlock(&membership.memory);
}

/* The program's signals are not for these threads. */
int gate_start(void)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, listen_to_line, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return fail(error, "cannot start a thread: %s", strerror(error));
    pthread_setname_np(thread, "gpufs");
    pthread_detach(thread);
    atexit(stay_awake_for_exit);
    return 0;
}
