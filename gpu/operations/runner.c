/* Sending jobs to a worker, with the memory and programs that they need, and hearing how they went. */
#include "gpu/operations/runner.h"

#include "common/wire.h"
#include "gpu/base/list.h"
#include "gpu/data/tidy.h"
#include "gpu/operations/job.h"
#include "gpu/order/looks.h"
#include "gpu/records/lock.h"

/* A replay goes in batches of rounds that take about this long, so that looks can get in between. */
#define BATCH_TIME (30 * MILLISECOND)
#define BATCH_GROWTH_MAX 32

struct held {
    uint64_t id, bytes;
    UT_hash_handle hh;
};

struct runner {
    struct worker worker;
    struct held *held; /* the regions and programs that it has */
    struct job *jobs;  /* by id, oldest first */
    unsigned load[QUEUES_MAX];
    uint64_t last_done[QUEUES_MAX];
    uint64_t overdue; /* the job that outran the kernel_timeout */
};

static const struct role runner_role;

static struct held *find_held(const struct runner *runner, uint64_t id)
{
    struct held *held;
    HASH_FIND(hh, runner->held, &id, sizeof id, held);
    return held;
}

/* False if another thread got there first. */
static bool add_held(struct runner *runner, uint64_t id, uint64_t bytes)
{
    if (runner->worker.ending || find_held(runner, id))
        return false;
    struct held *held = NEW(struct held);
    *held = (struct held){.id = id, .bytes = bytes};
    HASH_ADD(hh, runner->held, id, sizeof id, held);
    return true;
}

bool runners_forget(uint64_t id)
{
    lock_assert_held();
    bool found = false;
    struct worker *worker;
    DL_FOREACH (workers, worker) {
        struct runner *runner = (struct runner *)worker;
        struct held *held = worker->role == &runner_role ? find_held(runner, id) : NULL;
        if (!held)
            continue;
        HASH_DEL(runner->held, held);
        free(held);
        struct resource message = {.type = id & PROGRAM_ID ? SAY_UNLOAD : SAY_UNMAP, .id = id};
        worker_send(worker, &message, sizeof message, -1);
        found = true;
    }
    return found;
}

static int lend_region(struct runner *runner, struct region *region)
{
    TRY(quota_check(quota_of(runner->worker.uid), QUOTA_DESCRIPTORS, region->chunk_count));
    int *fds = must(calloc(region->chunk_count, sizeof *fds)), result = 0;
    size_t count = 0;
    lock_drop();
    while (count < region->chunk_count && (result = fds[count] = region_export(region, count)) >= 0)
        count++;
    lock_take();
    bool wanted = result >= 0 && add_held(runner, region->serial, region->size);
    region_set_shared(region, true);

    for (size_t i = 0; i < count; i++) {
        struct resource message = {SAY_MAP,
                                   region->account->device->backend != runner->worker.device->backend,
                                   region->serial, region->size, region->chunks[i].size};
        if (wanted)
            worker_send(&runner->worker, &message, sizeof message, fds[i]);
        else
            close_if_open(fds[i]);
    }
    free(fds);
    return MIN(result, 0);
}

static int lend_program(struct runner *runner, const struct program *program)
{
    TRY(quota_check(quota_of(runner->worker.uid), QUOTA_DESCRIPTORS, 1));
    lock_drop();
    int fd = memfd_of(program->image.bytes, program->image.size);
    lock_take();
    TRY(fd);
    if (add_held(runner, program->id, 0))
        worker_send(&runner->worker, &(struct resource){.type = SAY_LOAD, .id = program->id},
                    sizeof(struct resource), fd);
    else
        close_if_open(fd);
    return 0;
}

static int lend_all(struct runner *runner, const struct job *job)
{
    for (size_t i = 0; i < job->op.use_count; i++) {
        const struct storage *storage = job->op.uses[i].storage;
        struct region *region = storage->block.region;
        uid_t uid = runner->worker.uid;
        assert(uid == 0 || uid == storage->account->uid || (storage->exposed && !storage->block.slab));
        if (region && !find_held(runner, region->serial))
            TRY(lend_region(runner, region));
    }
    for (size_t i = 0; i < job->program_count; i++)
        if (!find_held(runner, job->programs[i]->id))
            TRY(lend_program(runner, job->programs[i]));
    return 0;
}

static void note_generations(struct job *job, bool after)
{
    for (size_t i = 0; i < job->step_count; i++)
        for (struct arg *arg = job->steps[i]->args; arg < job->steps[i]->args + job->steps[i]->arg_count;
             arg++)
            if (arg->kind == ARG_ARRAY) {
                const struct storage *storage = job->op.uses[arg->region].storage;
                *(after ? &arg->array.next_generation : &arg->array.generation) =
                    storage->attached ? 0 : storage->generation;
            }
}

static void send_step(struct runner *runner, const struct job *job, const struct step *planned)
{
    uint64_t room[MESSAGE_MAX / sizeof(uint64_t)];
    assert(step_size(planned) <= sizeof room);
    struct step *step = memcpy(room, planned, step_size(planned));
    step->job = job->header;
    for (struct arg *arg = step->args; arg < step->args + step->arg_count; arg++)
        if (arg->kind != ARG_VALUE && arg->kind != ARG_RESULT && arg->kind != ARG_WORKSPACE) {
            const struct block *block = &job->op.uses[arg->region].storage->block;
            arg->region = block->region ? block->region->serial : 0;
            arg->offset += block->offset;
        }
    bool launches = step->kind == STEP_KERNEL || step->kind == STEP_PRODUCT || step->kind == STEP_TRANSFORM;
    if (launches && !job->op.stream->encodes)
        runner->worker.device->launches += job->header.repeat;
    worker_send(&runner->worker, step, step_size(step), -1);
}

static void send_batch(struct runner *runner, struct job *job)
{
    job->started = clock_now();
    note_generations(job, false);
    for (size_t i = 0; i < job->op.use_count; i++)
        if (job->op.uses[i].access & WRITE)
            storage_new_generation(job->op.uses[i].storage);
    note_generations(job, true);
    records_commit();
    for (size_t i = 0; i < job->step_count; i++)
        send_step(runner, job, job->steps[i]);
    job->op.rounds_sent += job->header.repeat;
    op_sent(&job->op);
}

static void dispatch(struct runner *runner, struct job *job)
{
    static uint64_t last_id;
    struct stream *stream = job->op.stream;
    if (stream->sent == 0) {
        stream->queue = 0;
        for (unsigned queue = 1; queue < QUEUES_MAX && runner->load[stream->queue] > 0; queue++)
            if (runner->load[queue] < runner->load[stream->queue])
                stream->queue = queue;
    }
    job->header.id = ++last_id;
    job->header.queue = stream->queue;
    job->header.steps = (uint32_t)job->step_count;
    job->worker = &runner->worker;
    runner->load[stream->queue]++;
    runner->worker.busy++;
    HASH_ADD(hh, runner->jobs, header.id, sizeof job->header.id, job);
    send_batch(runner, job);
}

/* Returns 1 if the job must start over. A worker that ended before it was ready would do so again. */
static int dispatch_if_wanted(struct runner *runner, struct job *job)
{
    const struct worker *worker = &runner->worker;
    if (job->op.dropped)
        return 1;
    if (worker->ending)
        return worker->ready_at ? 1 : fail(EIO, "%s", worker->ending);
    dispatch(runner, job);
    return 0;
}

/* Waits. Returns 1 likewise. */
static int try_send(struct job *job)
{
    lock_assert_held();
    struct stream *stream = job->op.stream;
    while (stream->sent > 0 && CONTAINER(stream->ops, struct job, op)->worker->ending)
        lock_wait_firmly();
    if (job->op.dropped)
        return fail(ECANCELED, "dropped");
    struct worker *worker;
    TRY(worker_get(&runner_role, stream->device, stream->user, &worker));
    worker->refs++;
    worker->busy++;
    int result = lend_all((struct runner *)worker, job);
    worker->busy--;
    if (result == 0)
        result = dispatch_if_wanted((struct runner *)worker, job);
    worker_unref(worker);
    return result;
}

int runner_send(struct op *op)
{
    struct job *job = CONTAINER(op, struct job, op);
    region_retired = runners_forget;
    if (job->step_count == 0)
        job_step(job, STEP_NOTHING);
    int result;
    while ((result = try_send(job)) > 0)
        continue;
    return result;
}

void runner_stop(struct op *op, const char *cause)
{
    worker_end(CONTAINER(op, struct job, op)->worker, cause);
}

static void take_back(struct runner *runner, struct job *job)
{
    HASH_DEL(runner->jobs, job);
    runner->load[job->header.queue]--;
    runner->last_done[job->header.queue] = clock_now();
    runner->worker.busy--;
}

static void finish(struct runner *runner, struct job *job, const char *cause)
{
    take_back(runner, job);
    if (job->printed_bytes > LOG_BYTES || job->printed_lines > LOG_LINES)
        log_line(&job->op.stream->log, job->op.reply_to,
                 "warning: kernels printed more than a log holds, so their output was cut");
    op_finish(&job->op, cause);
}

static void log_notes(const struct job *job)
{
    /* More than this would only push the first ones out of the log. */
    uint64_t rounds = job->note_count ? MIN(job->header.repeat, LOG_LINES / job->note_count) : 0;
    for (uint64_t i = 0; i < rounds * job->note_count; i++)
        log_line(&job->op.stream->log, job->op.reply_to, "%s", job->notes[i % job->note_count]);
}

/* Unless a look comes between, the job keeps its storages on the device. Two replays that do not fit there
 * together would otherwise evict each other at every batch. */
static void go_on(struct runner *runner, struct job *job)
{
    uint64_t now = clock_now(), last = job->header.repeat;
    uint64_t fitting = MIN(last * BATCH_TIME / MAX(now - job->started, 1), last * BATCH_GROWTH_MAX);
    job->header.repeat = MIN(MAX(fitting, 1), job->op.rounds - job->op.rounds_done);
    if (!job->first_done)
        job->first_done = now;
    if (now - job->first_done > LOOK_PATIENCE && !runner->worker.ending && looks_let_in(&job->op)) {
        take_back(runner, job);
        op_pause(&job->op);
    } else {
        send_batch(runner, job);
    }
}

/* Waits. The runner's context, modules, arrays and plans take memory that no account shows. */
static void make_room_for(struct worker *worker, uint64_t wanted)
{
    struct device *device = worker->device;
    struct resource answer = {.type = SAY_NO_ROOM};
    const struct account *account = device_account(device, worker->uid);
    if (residence_make_room_for_worker(account, MIN(wanted, device->limit)) == 0 ||
        tidy_remove_cache(account, (struct shortage){.on_device = GRANULE})) {
        device_settle(device);
        regions_await_release();
        answer.type = SAY_TRY_AGAIN;
    }
    worker_send(worker, &answer, sizeof answer, -1);
}

static int hear_runner(struct worker *worker, const struct report *report, size_t bytes, int fd)
{
    worker_discard(fd);
    struct runner *runner = (struct runner *)worker;
    if (report->type == SAY_CROWDED && report->wanted > 0) {
        make_room_for(worker, report->wanted);
        return 0;
    }
    struct job *job;
    HASH_FIND(hh, runner->jobs, &report->job, sizeof report->job, job);
    if (job && report->type == SAY_PRINTED) {
        job->printed_lines += log_output(&job->op.stream->log, job->op.reply_to, report->bytes, bytes);
        job->printed_bytes += bytes + (report->error ? LOG_BYTES : 0);
        return 0;
    }
    if (!job || report->type != SAY_DONE || job->op.stream->ops != &job->op || bytes != job->result_size)
        return fail(EPROTO, "the worker sent a bad message");
    struct blob *result = &job->op.stream->result;
    if (bytes > 0) {
        result->bytes = must(realloc(result->bytes, result->size + bytes));
        memcpy(result->bytes + result->size, report->bytes, bytes);
        result->size += bytes;
    }
    if (job->op.mark)
        job->op.mark->time = report->time;
    log_notes(job);
    job->op.rounds_done = job->op.rounds_sent;
    if (job->op.rounds_done < job->op.rounds)
        go_on(runner, job);
    else
        finish(runner, job, NULL);
    return 0;
}

static void watch_the_time(struct worker *worker)
{
    struct runner *runner = (struct runner *)worker;
    double limit = worker->device->options->kernel_timeout;
    for (const struct job *job = runner->jobs; job; job = job->hh.next) {
        uint64_t since = MAX(MAX(job->started, worker->ready_at), runner->last_done[job->header.queue]);
        double allowed = limit * (double)job->header.repeat * (double)MAX(job->program_count, 1);
        if (worker->ready_at && !worker->ending && job->op.stream->ops == &job->op &&
            (double)(clock_now() - since) / SECOND > allowed) {
            runner->overdue = job->header.id;
            worker_end(worker, "the worker was stopped because another kernel outran the kernel_timeout");
        }
    }
}

static void runner_gone(struct worker *worker)
{
    struct runner *runner = (struct runner *)worker;
    char overdue[96];
    snprintf(overdue, sizeof overdue, "the kernel was stopped: it outran the kernel_timeout of %g s",
             worker->device->options->kernel_timeout);
    while (runner->jobs)
        finish(runner, runner->jobs, runner->jobs->header.id == runner->overdue ? overdue : worker->ending);
    struct held *held = runner->held, *next;
    HASH_CLEAR(hh, runner->held);
    for (; held; held = next) {
        next = held->hh.next;
        free(held);
    }
}

static const struct role runner_role = {"run", sizeof(struct runner), hear_runner, watch_the_time,
                                        runner_gone};

void runner_warm(struct device *device, const struct user *user)
{
    struct worker *worker;
    /* The job that needs it will report a failure. */
    worker_get(&runner_role, device, user, &worker);
}

const struct worker *runner_find(const struct device *device, uid_t uid)
{
    return worker_find(&runner_role, device, uid, ANY_SANDBOX);
}

uint64_t runner_mapped_bytes(const struct worker *worker)
{
    uint64_t bytes = 0;
    if (worker->role == &runner_role)
        for (const struct held *held = ((const struct runner *)worker)->held; held; held = held->hh.next)
            bytes += held->bytes;
    return bytes;
}
