/* Requests that outlive a server. Each stays in its slot until it has been dealt with, and the next server
 * repeats those that the kernel still waits for. One that has crashed two servers fails instead. */
#include "fs/fuse/fuse.h"

#include "gpu/order/request_slot.h"
#include "gpu/records/lock.h"

#include <signal.h>
#include <stdatomic.h>
#include <syslog.h>

#define CRASHES_MAX 2
#define ABOUT_AN_INTERRUPT UINT64_C(1) /* in a request's number */

/* What lies before a slot's payload. A write's bytes are the payload, and so start a page. */
struct envelope {
    uint32_t crashes, unused;
    struct fuse_in_header header; /* whose `len` is 0 while there is no request */
    struct fuse_write_in write;
};

static_assert(sizeof(struct envelope) == 88, "the next server may be of another release");

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL};
static struct sigaction earlier[NSIG];
static _Thread_local struct envelope *in_hand;

static struct envelope *envelope_of(const struct slot *slot)
{
    return (struct envelope *)slot->payload - 1;
}

/* Not `&envelope->header`, which would tell the compiler that the request ends there. */
struct fuse_in_header *request_in(const struct slot *slot)
{
    return (void *)((char *)envelope_of(slot) + offsetof(struct envelope, header));
}

void request_take_up(const struct slot *slot)
{
    in_hand = envelope_of(slot);
}

void request_put_down(void)
{
    in_hand->crashes = in_hand->header.len = 0;
    atomic_signal_fence(memory_order_seq_cst);
    in_hand = NULL;
}

/* A fault comes again when this returns, and goes to whoever had it before. One that was sent is no request's
 * doing, unless the process sent it itself, as abort() does. */
static void on_crash(int signal, siginfo_t *cause, void *context)
{
    (void)context;
    if (in_hand && (cause->si_code > 0 || cause->si_pid == getpid()))
        in_hand->crashes++;
    sigaction(signal, &earlier[signal], NULL);
    if (cause->si_code <= 0)
        raise(signal);
}

void requests_watch_crashes(void)
{
    for (size_t i = 0; i < COUNT(fatal_signals); i++)
        sigaction(fatal_signals[i],
                  &(struct sigaction){.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK},
                  &earlier[fatal_signals[i]]);
}

static bool reply(uint64_t request, int error)
{
    struct fuse_out_header header = {sizeof header, error, request};
    return write(fuse_session_fd(session), &header, sizeof header) > 0;
}

/* A plain answer to an interrupt does nothing, but fails if the request that it is about is over. */
static bool is_outstanding(const struct fuse_in_header *header)
{
    return header->len > 0 && (header->opcode == FUSE_FORGET || header->opcode == FUSE_BATCH_FORGET ||
                               reply(header->unique | ABOUT_AN_INTERRUPT, 0));
}

static void refuse(const struct fuse_in_header *header)
{
    syslog(LOG_ERR, "a request of user %u (FUSE opcode %u) fails: %s", header->uid, header->opcode,
           error_text());
    reply(header->unique, -EIO);
}

/* Returns whether it has claimed the slot. */
static bool repeat(uint32_t index, const struct envelope *envelope)
{
    struct slot *slot;
    int result = envelope->crashes >= CRASHES_MAX ? fail(EIO, "it has crashed %u servers", envelope->crashes)
                                                  : request_slot_claim(index, &slot);
    if (result < 0) {
        refuse(&envelope->header);
        return false;
    }
    struct receipt *receipt = receipt_inherit(envelope->header.unique);
    if (loop_repeat(slot, receipt) < 0) {
        refuse(&envelope->header);
        request_in(slot)->len = 0;
        request_slot_give_back(slot);
        receipt_free(receipt);
    }
    return true;
}

void requests_repeat(uint32_t slots)
{
    lock_assert_held();
    for (uint32_t index = 0; index < slots; index++) {
        struct envelope envelope = {0};
        request_slot_peek(index, -(int64_t)sizeof envelope, &envelope, sizeof envelope);
        if (!is_outstanding(&envelope.header) || !repeat(index, &envelope))
            request_slot_pass_over(index);
    }
    receipts_drop_inherited();
}
