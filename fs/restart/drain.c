/* A restart on request. Once nothing is under way that a crash would fail, it is just like one: the keeper
 * kills this server, and the next answers the request. */
#include "fs/restart/restart.h"

#include "fs/socket/attach.h"
#include "fs/transfer/import.h"
#include "fs/tree/receipt.h"
#include "gpu/order/stream.h"
#include "gpu/records/lock.h"
#include "gpu/worker/link.h"
#include "keeper/line.h"

#define PATIENCE_SECONDS 60

static int check_work_is_done(void)
{
    const struct account *busy = streams_find_busy();
    for (const struct worker *worker = workers; worker && !busy; worker = worker->next)
        if (worker->busy)
            busy = device_account(worker->device, worker->uid);
    if (busy)
        return fail(EBUSY, "user %u has work on device %s, which `kill %u` in its .ctl would stop", busy->uid,
                    busy->device->id, busy->uid);
    if (imports_are_past_repeating())
        return fail(EBUSY, "an import is being finished");
    return 0;
}

/* Commands are held back only while no client is busy, since a client goes at its own pace and may need them.
 * One that was stopped may go on at any moment, and be busy again. */
static int drain(void)
{
    for (uint64_t start = clock_now();;) {
        bool clients_are_idle = attach_check_idle() == 0;
        if (streams_draining && !clients_are_idle)
            lock_wake();
        streams_draining = clients_are_idle;
        if (clients_are_idle && check_work_is_done() == 0)
            return 0;
        if (clock_now() - start > PATIENCE_SECONDS * SECOND)
            return fail(EBUSY, "the server goes on, since it is still busy after %d s: %s", PATIENCE_SECONDS,
                        error_text());
        TRY(lock_wait());
    }
}

/* The lock is kept throughout, so the records stand still while the next server reads them. */
static int hand_over(void)
{
    receipt_close(0);
    records_commit();
    int result = keeper_replace();
    receipt_amend()->closed = false;
    return result;
}

int mount_restart(const struct caller *caller)
{
    lock_assert_held();
    if (receipt()->closed)
        return 0;
    TRY(mount_check_manager(caller, "restart"));
    if (!keeper_pid())
        return fail(ESRCH,
                    "the keeper has gone, so no server could take over: save the data, and mount again");
    while (attach_draining)
        TRY(lock_wait());
    attach_draining = true;
    int result = drain() ?: hand_over();
    attach_draining = streams_draining = false;
    lock_wake();
    return result;
}
