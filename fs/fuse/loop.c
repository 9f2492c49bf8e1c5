/* The threads that serve requests. Threads asleep on the FUSE device would take turns and each wake cold,
 * so one stays on it, polling briefly after each request. Others are called for a backlog, or when it is
 * about to block. */
#include "fs/fuse/fuse.h"

#include "gpu/base/threads.h"
#include "gpu/order/request_slot.h"
#include "gpu/records/lock.h"
#include "gpu/records/watch.h"

#include <poll.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#define POLL_WHEN_NEEDED (1000 * MICROSECOND)
#define POLL_WHEN_SPARE (30 * MICROSECOND)
#define POLL_WITH_FEW_CORES (200 * MICROSECOND)
#define CROWDED_PAUSE (500 * MICROSECOND)
#define CROWDED_FOR_TIMES_AS_LONG 100
#define BACKLOG_LASTS (3 * MILLISECOND)
#define NAP_WITHOUT_MEMORY (10 * MILLISECOND)
#define ACTIVE_MAX 16
#define PARKED_MAX 24
#define SIGNAL_STACK (64 * KIB)

static atomic_int active;           /* threads that will soon ask for a request */
static atomic_int listening;        /* those that are asking now */
static atomic_int parked, away;     /* asleep until called; busy with a request that blocks */
static atomic_bool short_of_memory; /* the last thread that looked for a slot found none */
static _Atomic uint64_t last_backlog, crowded_until;
static sem_t called;
static int device_fd, stop_fd;

static _Thread_local struct server {
    struct wait_context context;
    struct charge waiting;
    struct slot *slots[2]; /* the first takes the next request, while the other's upload finishes */
    fuse_req_t request;
    struct caller caller;
    bool away, paging;
} me;

struct repeated {
    struct slot *slot;
    struct receipt *receipt;
};

static void *serve(void *repeated);

/* False if no thread could be started. */
static bool call_another(void)
{
    active++;
    for (int count = parked; count > 0;)
        if (atomic_compare_exchange_weak(&parked, &count, count - 1)) {
            sem_post(&called);
            return true;
        }
    if (thread_start(serve, NULL) == 0)
        return true;
    active--;
    return false;
}

static void about_to_block(void)
{
    if (me.away)
        return;
    me.away = true;
    away++;
    if (--active == 0)
        call_another();
    request_slot_thin(me.slots[0], request_in(me.slots[0])->len);
    lock_take();
    charge_force(&me.waiting, lock_context()->uid, QUOTA_WAITERS, 1);
    lock_drop();
}

static void come_back(void)
{
    if (!me.away)
        return;
    me.away = false;
    active++;
    away--;
    lock_take();
    charge_clear(&me.waiting);
    lock_drop();
}

/* The kernel says that a caller is interrupted once, for any signal, and never for a background request. A
 * shell's `echo sync > .ctl` must outlast the SIGCHLD of a background job. */
static bool caller_gave_up(void)
{
    uint64_t signals = caller_signals(&me.caller);
    if (fuse_req_interrupted(me.request) && !me.paging)
        return signals &
               ~(SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGWINCH) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGCONT));
    uint64_t fatal = SIGNAL_BIT(SIGKILL) | (me.paging ? 0 : SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGTERM));
    return signals != UINT64_MAX && signals & fatal;
}

/* With no thread to be had, a waiter of the user who has the most fails, so that its thread can serve the
 * rest. */
static int check_room_to_wait(void)
{
    bool unserved = active == 0 && (!call_another() || short_of_memory);
    lock_take();
    const struct quota *quota = quota_of(lock_context()->uid);
    int result = quota_check(quota, QUOTA_WAITERS, 0);
    if (result == 0 && unserved && quota_has_most(quota, QUOTA_WAITERS))
        result = fail(EAGAIN, "the server cannot start another thread, and has none to spare for this wait");
    else if (unserved)
        watches_wake_all(); /* since those ask only as they fall asleep */
    lock_drop();
    return result;
}

static int check_wait(void)
{
    return me.request && caller_gave_up() ? fail(EINTR, "interrupted") : check_room_to_wait();
}

void request_begin(fuse_req_t request)
{
    me.request = request;
    me.paging = false;
    me.context = (struct wait_context){request ? me.caller.uid : 0, false, about_to_block, check_wait};
    lock_take();
}

void request_blocks_writers(void)
{
    me.context.blocks_writers = true;
}

void request_is_paging(void)
{
    me.paging = me.context.blocks_writers = true;
}

const struct caller *request_caller(void)
{
    return &me.caller;
}

struct slot *request_slot(void)
{
    return me.slots[0];
}

/* Makes the first slot free for a request. Without memory for a second, the thread waits for its upload. */
static void prepare_slot(void)
{
    lock_take();
    if ((!me.slots[0] || me.slots[0]->transfer.storage) &&
        (me.slots[1] || request_slot_take(&me.slots[1]) == 0)) {
        struct slot *other = me.slots[1];
        me.slots[1] = me.slots[0];
        me.slots[0] = other;
    }
    if (me.slots[0])
        slot_await(me.slots[0]);
    lock_drop();
}

/* Returns false if the thread should end, since it has no slot and another thread will serve. */
static bool find_slot(void)
{
    for (;;) {
        prepare_slot();
        short_of_memory = !me.slots[0];
        if (me.slots[0])
            return true;
        if (--active > 0 || away > 0)
            return false;
        active++;
        usleep(NAP_WITHOUT_MEMORY / MICROSECOND);
    }
}

static void keep_slots(size_t count)
{
    lock_take();
    for (size_t i = COUNT(me.slots); i-- > count; me.slots[i] = NULL)
        request_slot_give_back(me.slots[i]);
    if (count == 0)
        receipt_end();
    lock_drop();
}

static bool has_request(int timeout)
{
    return poll(&(struct pollfd){device_fd, POLLIN, 0}, 1, timeout) > 0;
}

/* Returns false if the thread should end. The last one keeps a slot, so that it can always take a request. */
static bool rest(void)
{
    keep_slots(1);
    for (int count = active; count > 1;)
        if (atomic_compare_exchange_weak(&active, &count, count - 1)) {
            keep_slots(0);
            if (parked >= PARKED_MAX)
                return false;
            parked++;
            while (sem_wait(&called) < 0)
                continue;
            return true;
        }
    has_request(-1);
    return true;
}

/* Threads that all asked the empty device would keep its spin lock from the clients, so they look in turns.
 */
static bool is_worth_asking(void)
{
    static atomic_bool looking;
    if (listening == 1)
        return true;
    if (looking || atomic_exchange(&looking, true))
        return false;
    bool ready = has_request(0);
    looking = false;
    return ready;
}

/* How long to poll. With few cores, only a thread that is alone does, and not while others want them. */
static uint64_t patience(uint64_t now)
{
    if (polling_pays())
        return active == 1 || now < last_backlog + BACKLOG_LASTS ? POLL_WHEN_NEEDED : POLL_WHEN_SPARE;
    return active == 1 && away == 0 && now > crowded_until ? POLL_WITH_FEW_CORES : 0;
}

/* A request wakes a sleeper at once, but must wait for a poller that has given its core to a busy process. */
static void note_crowding(uint64_t paused_at)
{
    uint64_t now = clock_now(), lost = now - paused_at;
    if (lost > CROWDED_PAUSE && has_request(0))
        crowded_until = now + MIN(lost * CROWDED_FOR_TIMES_AS_LONG, SECOND);
}

/* Returns false once a thread that began to listen at `start` should sleep instead. */
static bool pause_before_asking(uint64_t start)
{
    while (!reader_warm_cache()) {
        uint64_t now = clock_now();
        if (now - start >= patience(now))
            return false;
        poll_pause();
        note_crowding(now);
        if (is_worth_asking())
            break;
    }
    return true;
}

/* Returns 0 if no request came soon. */
static ssize_t listen_briefly(void *memory)
{
    ssize_t size;
    uint64_t start = 0;
    listening++;
    while ((size = read(device_fd, memory, SLOT_PAYLOAD + SLOT_MARGIN)) < 0) {
        if (errno != EAGAIN && errno != EINTR && errno != ENOENT)
            break;
        size = 0;
        if (!start)
            start = clock_now();
        if (!pause_before_asking(start))
            break;
    }
    listening--;
    return size;
}

/* A request that waits behind this one comes from another client, or is one of the many parts of a large
 * O_DIRECT call. Reads and writes have their file's flags in the same place. */
static void share_any_backlog(const struct fuse_read_in *request)
{
    if (!has_request(0))
        return;
    last_backlog = clock_now();
    int most = (int)MIN(MAX(core_count(), 2), ACTIVE_MAX);
    bool in_parts = request->flags & O_DIRECT && request->size > SLOT_PAYLOAD / 2;
    if (listening > 0)
        return;
    for (int wanted = in_parts ? most : 1; wanted > 0 && active < most; wanted--)
        call_another();
}

static void handle_request(void)
{
    struct fuse_in_header *header = request_in(me.slots[0]);
    uint32_t opcode = header->opcode;
    if (opcode == FUSE_READ || opcode == FUSE_WRITE)
        share_any_backlog((const void *)(header + 1));
    request_take_up(me.slots[0]);
    receipt_begin(header->unique);
    me.caller = (struct caller){header->uid, header->gid, (pid_t)header->pid};
    me.context = (struct wait_context){.will_block = about_to_block};
    lock_set_context(&me.context);
    fuse_session_process_buf(session, &(struct fuse_buf){.size = header->len, .mem = header});
    request_put_down();
    lock_set_context(NULL);
    me.request = NULL;
    come_back();

    if (opcode == FUSE_WRITE)
        prepare_slot();
}

/* A request that overflows the stack can be blamed only from another. */
static void *serve(void *repeated)
{
    char room[SIGNAL_STACK];
    stack_t earlier;
    sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, &earlier);
    if (repeated) {
        me.slots[0] = ((struct repeated *)repeated)->slot;
        receipt_adopt(((struct repeated *)repeated)->receipt);
        free(repeated);
        handle_request();
    }
    while (me.slots[0] || find_slot()) {
        request_slot_fill(me.slots[0]);
        ssize_t size = listen_briefly(request_in(me.slots[0]));
        if (size < 0)
            eventfd_write(stop_fd, 1);
        if (size > 0)
            handle_request();
        else if (size < 0 || !rest())
            break;
    }
    keep_slots(0);
    sigaltstack(&earlier, NULL);
    return NULL;
}

int loop_repeat(struct slot *slot, struct receipt *receipt)
{
    struct repeated *repeated = NEW(struct repeated);
    *repeated = (struct repeated){slot, receipt};
    active++;
    int result = thread_start(serve, repeated);
    if (result < 0) {
        active--;
        free(repeated);
    }
    return result;
}

int loop_start(int stop, uint32_t old_slots)
{
    lock_assert_held();
    device_fd = fuse_session_fd(session);
    if (fcntl(device_fd, F_SETFL, fcntl(device_fd, F_GETFL) | O_NONBLOCK) < 0)
        return fail_errno("cannot poll the FUSE device");
    stop_fd = stop;
    sem_init(&called, 0, 0);
    active = 1;
    requests_watch_crashes();
    requests_repeat(old_slots);
    return thread_start(serve, NULL);
}
