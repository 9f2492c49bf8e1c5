/* Building jobs. */
#include "gpu/operations/job.h"

#include "gpu/data/spare.h"
#include "gpu/operations/runner.h"
#include "gpu/records/lock.h"

#include <stdarg.h>

/* A step grows by so many. */
#define ARGS_AT_ONCE 16

static void free_job(void *argument)
{
    struct job *job = argument;
    for (size_t i = 0; i < job->step_count; i++)
        free(job->steps[i]);
    for (size_t i = 0; i < job->note_count; i++)
        free(job->notes[i]);
    free(job->steps);
    free(job->programs);
    free(job->scratch);
    free(job->spares);
    free(job->notes);
    free(job->histories);
    free(job);
}

/* Whoever waits for the job needs the lock first, and freeing another thread's memory is slow. */
static void destroy_job(struct op *op)
{
    struct job *job = CONTAINER(op, struct job, op);
    for (size_t i = 0; i < job->program_count; i++)
        program_unref(job->programs[i]);
    for (size_t i = 0; i < job->scratch_count; i++)
        content_clear(&job->scratch[i]);
    lock_defer(free_job, job);
}

static const struct op_kind job_kind = {runner_send, destroy_job, runner_stop};

struct job *job_new(struct requester requester)
{
    struct job *job = NEW(struct job);
    job->op = (struct op){.kind = &job_kind,
                          .remote = true,
                          .quick = true,
                          .reply_to = requester.reply_to,
                          .bytes = sizeof *job};
    job->requester = requester;
    job->op.rounds = job->header.repeat = 1;
    return job;
}

/* Steps that work in memory of their queue's keep their order in a graph. */
static void take_turn(struct job *job)
{
    size_t last = job->last_turn - 1;
    if (job->last_turn > 0 && job->last_turn < job->step_count && last < STEPS_MAX)
        job->steps[job->step_count - 1]->after[last / 64] |= UINT64_C(1) << last % 64;
    job->last_turn = job->step_count;
}

struct step *job_step(struct job *job, enum step_kind kind)
{
    struct step *step = must(malloc(sizeof *step + ARGS_AT_ONCE * sizeof(struct arg)));
    *APPEND(job->steps, job->step_count) = memset(step, 0, sizeof *step);
    /* Here, and again on its way to the worker. */
    job->op.bytes += 2 * sizeof *step;
    step->type = SAY_STEP;
    step->kind = kind;
    if (kind == STEP_PRODUCT || kind == STEP_TRANSFORM || kind == STEP_VARIABLE)
        take_turn(job);
    return step;
}

static struct arg *add_arg(struct job *job, enum arg_kind kind, size_t size)
{
    struct step **step = &job->steps[job->step_count - 1];
    if ((*step)->arg_count > 0 && (*step)->arg_count % ARGS_AT_ONCE == 0)
        *step = must(realloc(*step, step_size(*step) + ARGS_AT_ONCE * sizeof(struct arg)));
    struct arg *arg = &(*step)->args[(*step)->arg_count++];
    memset(arg, 0, sizeof *arg);
    job->op.bytes += 2 * sizeof *arg;
    arg->kind = kind;
    arg->size = (uint32_t)size;
    return arg;
}

int job_check(const struct job *job)
{
    if (job->step_count > STEPS_MAX)
        return fail(E2BIG, "the work has %zu steps, over the limit of %d", job->step_count, STEPS_MAX);
    for (size_t i = 0; i < job->step_count; i++)
        if (job->steps[i]->arg_count > ARGS_MAX)
            return fail(E2BIG, "a launch is limited to %d arguments and list items together, and this has %u",
                        ARGS_MAX, job->steps[i]->arg_count);
    return 0;
}

/* Makes the newest step of a graph follow those that it conflicts with. */
static void note_dependence(struct job *job, size_t place, enum access access)
{
    size_t index = job->step_count - 1;
    if (!job->header.graph || index >= STEPS_MAX)
        return;
    while (job->history_count <= place)
        (void)APPEND(job->histories, job->history_count);
    struct history *history = &job->histories[place];
    for (size_t word = 0; word < STEPS_MAX / 64; word++)
        job->steps[index]->after[word] |=
            history->writer[word] | (access & WRITE ? history->readers[word] : 0);
    if (access & WRITE)
        *history = (struct history){0};
    uint64_t bit = UINT64_C(1) << index % 64;
    (access & WRITE ? history->writer : history->readers)[index / 64] |= bit;
    job->steps[index]->after[index / 64] &= ~bit;
}

static struct arg *add_content(struct job *job, enum arg_kind kind, const struct content *content,
                               enum access access)
{
    struct arg *arg = add_arg(job, kind, sizeof(uint64_t));
    op_use_content(&job->op, content, content_access(content, access));
    arg->region = op_use(&job->op, content->storage, access);
    note_dependence(job, arg->region, access);
    return arg;
}

struct step *job_kernel(struct job *job, struct program *program, struct launch launch)
{
    *APPEND(job->programs, job->program_count) = program;
    job->header.prints |= program->prints;
    struct step *step = job_step(job, STEP_KERNEL);
    step->program = program->id;
    step->launch = launch;
    if (program->signature.variable_count > 0)
        take_turn(job);
    return step;
}

int job_builtin(struct job *job, struct launch launch, const char *header, const char *kernel, ...)
{
    char name[96], text[128];
    va_list arguments;
    va_start(arguments, kernel);
    vsnprintf(name, sizeof name, kernel, arguments);
    va_end(arguments);
    int size = snprintf(text, sizeof text, "gpufs%c#include \"%s\"\n", '\0', header);
    struct program *program;
    TRY(program_get(job->requester, SOURCE_TEXT, &(struct blob){text, (size_t)size + 1}, name, &program));
    job_kernel(job, program, launch);
    return 0;
}

void job_struct(struct job *job, size_t size)
{
    add_arg(job, ARG_VALUE, size)->is_struct = true;
    job->op.bytes += size;
}

void job_member(struct job *job, size_t offset)
{
    struct step *step = job->steps[job->step_count - 1];
    struct arg *arg = &step->args[step->arg_count - 1];
    while (arg->kind == ARG_ITEM)
        arg--;
    arg->member = (uint16_t)(offset + 1);
}

void job_value(struct job *job, const void *value, size_t size)
{
    memcpy(add_arg(job, ARG_VALUE, size)->value, value, size);
}

void job_record(struct job *job, const void *record, size_t size)
{
    const size_t most = sizeof((struct arg *)NULL)->value;
    job_struct(job, size);
    for (size_t at = 0; at < size; at += most) {
        job_value(job, (const char *)record + at, MIN(most, size - at));
        job_member(job, at);
    }
}

void job_number(struct job *job, uint64_t number)
{
    job_value(job, &number, sizeof number);
}

void job_address(struct job *job, enum arg_kind kind, const struct content *content, enum access access)
{
    struct arg *arg = add_content(job, kind, content, access);
    arg->offset = content->form.slice.start;
    if (kind == ARG_POINTER && access == WRITE && !content->form.sliced)
        arg->filled = form_span(&content->form);
}

void job_address_or_null(struct job *job, const struct content *content, enum access access)
{
    if (content->storage)
        job_address(job, ARG_POINTER, content, access);
    else
        job_number(job, 0);
}

void job_box(struct job *job, const struct copy *copy, const struct content *to, const struct content *from)
{
    job_step(job, STEP_COPY)->copy = *copy;
    add_content(job, ARG_POINTER, from, READ);
    add_content(job, ARG_POINTER, to, WRITE);
}

void job_fill_variable(struct job *job, const struct program *program, size_t index,
                       const struct content *from)
{
    struct grid grid = form_grid(&from->form);
    uint64_t row = grid.width * type_size(from->form.type);
    struct step *step = job_step(job, STEP_VARIABLE);
    step->program = program->id;
    step->variable = (uint32_t)index;
    step->copy = form_is_dense(&from->form)
                     ? (struct copy){.width = form_bytes(&from->form), .height = 1, .depth = 1}
                     : (struct copy){row, grid.height, grid.depth, 0, row, row * grid.height,
                                     0,   grid.pitch,  grid.slice};
    job_address(job, ARG_POINTER, from, READ);
}

void job_rows(struct job *job, const struct content *content, enum access access)
{
    struct grid grid = form_grid(&content->form);
    job_address(job, ARG_POINTER, content, access);
    job_number(job, grid.pitch);
    job_number(job, grid.slice);
}

void job_extent(struct job *job, const struct form *form)
{
    struct grid grid = form_grid(form);
    job_number(job, grid.width);
    job_number(job, grid.height);
    job_number(job, grid.depth);
}

void job_array(struct job *job, const struct content *content, enum array_object object)
{
    const struct shape *shape = &content->form.shape;
    struct arg *arg = add_content(job, ARG_ARRAY, content, object == SURFACE ? UPDATE : READ);
    arg->array.format =
        (struct array_format){content->form.type,
                              (uint16_t)shape->axes,
                              {(uint32_t)shape->size[0], (uint32_t)shape->size[1], (uint32_t)shape->size[2]}};
    arg->array.object = object;
    arg->array.written = object == SURFACE;
}

void job_result(struct job *job, size_t size)
{
    add_arg(job, ARG_RESULT, size);
    job->result_size = size;
}

void job_workspace(struct job *job)
{
    add_arg(job, ARG_WORKSPACE, sizeof(uint64_t));
    take_turn(job);
}

int job_scratch(struct job *job, struct form form, struct content *scratch)
{
    const struct stream *stream = job->requester.stream;
    TRY(content_create(stream->device, stream->user->uid, &form, scratch));
    *APPEND(job->scratch, job->scratch_count) = *scratch;
    return 0;
}

static int take_spare(struct job *job, struct form form, bool shared, struct content *spare)
{
    const struct stream *stream = job->requester.stream;
    *spare =
        (struct content){form, spare_find(stream, form_span(&form), shared, job->spares, job->spare_count)};
    if (spare->storage) {
        *APPEND(job->scratch, job->scratch_count) = content_ref(spare);
    } else {
        TRY(job_scratch(job, spare->form, spare));
        spare_keep(stream, spare->storage, shared);
    }
    *APPEND(job->spares, job->spare_count) = spare->storage;
    return 0;
}

int job_spare_as(struct job *job, struct form form, struct content *spare)
{
    return take_spare(job, form, true, spare);
}

int job_answer(struct job *job, struct form form, struct content *answer)
{
    struct content spare;
    TRY(take_spare(job, form, false, &spare));
    *answer = content_ref(&spare);
    return 0;
}

int job_spare(struct job *job, enum scalar scalar, uint64_t count, struct content *spare)
{
    struct shape shape = shape_of(1, &count);
    return job_spare_as(job, form_make((struct type){(uint8_t)scalar, 1}, &shape, LINEAR), spare);
}

int job_keep_apart(struct job *job)
{
    for (size_t i = 0; job->requester.stream->user->has_part && i < job->op.use_count; i++)
        TRY(storage_isolate(job->op.uses[i].storage));
    return 0;
}

int job_start(struct job *job, struct stream *own, int planned)
{
    if (planned == 0)
        planned = job_keep_apart(job);
    if (planned < 0 || own->fault)
        op_discard(&job->op);
    else
        op_submit(&job->op, own);
    return planned;
}

int job_wait(struct stream *own)
{
    int result = stream_sync(own);
    return result == -EIO && own->fault ? fail(EIO, "%s", own->fault->cause) : result;
}

int job_run(struct job *job, struct stream *own, int planned)
{
    TRY(job_start(job, own, planned));
    return job_wait(own);
}

struct launch launch_for(uint64_t count)
{
    return (struct launch){{(uint32_t)divide_up(count, BLOCK_THREADS), 1, 1}, {BLOCK_THREADS, 1, 1}, 0};
}
