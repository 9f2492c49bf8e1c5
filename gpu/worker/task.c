/* Issuing a job's steps, one by one or as a graph. */
#include "gpu/worker/task.h"

#include "gpu/worker/self.h"

/* Launching blocks once the device's queue is full, and other streams would wait for it. */
#define STEPS_AT_ONCE 512

struct bound_step {
    struct step *step;
    struct pooled *plan; /* of a transform */
    struct bound_arg {
        uint64_t word;
        void *bytes; /* of a struct, or of a list's addresses */
        struct pooled *array;
        bool stale;
    } * args;
};

void task_add_step(struct task *task, const struct step *step)
{
    task->job = step->job;
    struct bound_step *added = APPEND(task->steps, task->step_count);
    added->step = memcpy(must(malloc(step_size(step))), step, step_size(step));
    added->args = must(calloc(step->arg_count + 1, sizeof *added->args));
}

static int bind_result(struct task *task, struct queue *queue, const struct arg *arg, struct bound_arg *bound)
{
    if (!queue->results) {
        queue->results = must(aligned_alloc(4096, RESULT_MAX));
        TRY(self.backend->pin(self.index, queue->results, RESULT_MAX, &queue->results_for_kernels));
    }
    bound->word = queue->results_for_kernels;
    task->result_size = arg->size;
    return 0;
}

/* The memory stays for as long as it is mapped. */
static int bind_workspace(struct queue *queue, struct bound_arg *bound)
{
    if (!queue->workspace) {
        uint64_t chunk;
        TRY(self.backend->range_reserve(self.index, WORKSPACE_BYTES, &queue->workspace));
        TRY(self.backend->chunk_create(self.index, WORKSPACE_BYTES, &chunk));
        TRY(self.backend->map(self.index, queue->workspace, WORKSPACE_BYTES, chunk));
        self.backend->chunk_destroy(self.index, chunk);
    }
    bound->word = queue->workspace;
    return 0;
}

static int bind_list(struct queue *queue, const struct arg *list, const struct arg *end,
                     struct bound_arg *bound)
{
    uint64_t *addresses = NULL;
    size_t count = 0;
    for (const struct arg *item = list + 1; item < end && item->kind == ARG_ITEM; item++)
        *APPEND(addresses, count) = resource_address(item);
    bound->bytes = addresses;
    struct copy copy = {count * sizeof *addresses, 1, 1, .to = bound->word, .from = address_of(addresses)};
    return self.backend->engine->copy(queue->handle, &copy);
}

static int bind_step(struct task *task, struct queue *queue, struct bound_step *binding)
{
    const struct step *step = binding->step;
    struct bound_arg *bound = binding->args;
    if (step->kind == STEP_TRANSFORM)
        TRY(plan_acquire(&step->transform, queue->handle, &binding->plan));
    for (const struct arg *arg = step->args, *end = arg + step->arg_count; arg < end; arg++, bound++) {
        if (arg->kind == ARG_RESULT) {
            TRY(bind_result(task, queue, arg, bound));
        } else if (arg->kind == ARG_WORKSPACE) {
            TRY(bind_workspace(queue, bound));
        } else if (arg->kind == ARG_ARRAY) {
            TRY(array_acquire(arg, task->job.queue, task->job.graph, &bound->array, &bound->stale));
            TRY(self.backend->engine->array_object(bound->array->object, arg->array.object, &bound->word));
        } else if (arg->is_struct) {
            bound->bytes = must(calloc(arg->size, 1));
        } else if (arg->kind != ARG_VALUE) {
            bound->word = resource_address(arg);
            if (arg->kind == ARG_LIST)
                TRY(bind_list(queue, arg, end, bound));
            else if (self.backend->engine->prepare && resource_note_fill(arg))
                TRY(self.backend->engine->prepare(queue->handle, bound->word, arg->filled));
        }
    }
    return 0;
}

static int copy_arrays(void *queue, const struct step *step, const struct bound_arg *bound, bool into_array)
{
    for (size_t i = 0; i < step->arg_count; i++)
        if (bound[i].array && (into_array ? bound[i].stale : step->args[i].array.written))
            TRY(self.backend->engine->array_copy(queue, bound[i].array->object,
                                                 resource_address(&step->args[i]), into_array));
    return 0;
}

static int issue_kernel(void *queue, struct step *step, struct bound_arg *bound)
{
    const uint32_t *grid = step->launch.grid;
    if (!grid[0] || !grid[1] || !grid[2])
        return 0;
    void *values[ARGS_MAX];
    size_t sizes[ARGS_MAX], count = 0;
    for (size_t i = 0; i < step->arg_count; i++) {
        struct arg *arg = &step->args[i];
        if (arg->kind == ARG_ITEM)
            continue;
        void *value = &bound[i].word;
        size_t size = sizeof bound[i].word;
        if (arg->kind == ARG_VALUE) {
            value = arg->is_struct ? bound[i].bytes : arg->value;
            size = arg->size;
        }
        if (arg->member) {
            assert(count > 0);
            memcpy((char *)values[count - 1] + arg->member - 1, value, size);
        } else {
            values[count] = value;
            sizes[count++] = size;
        }
    }
    const struct engine *engine = self.backend->engine;
    void *kernel = resource_kernel(step->program);
    TRY(copy_arrays(queue, step, bound, true));
    TRY(step->cooperative ? engine->launch_cooperative(queue, kernel, &step->launch, values)
                          : engine->launch(queue, kernel, &step->launch, values, sizes, count));
    return copy_arrays(queue, step, bound, false);
}

static int issue_step(void *queue, const struct bound_step *binding)
{
    struct step *step = binding->step;
    struct bound_arg *bound = binding->args;
    const struct engine *engine = self.backend->engine;
    struct copy copy = step->copy;
    switch (step->kind) {
    case STEP_KERNEL:
        return issue_kernel(queue, step, bound);
    case STEP_COPY:
        copy.from += bound[0].word;
        copy.to += bound[1].word;
        return engine->copy(queue, &copy);
    case STEP_VARIABLE:
        copy.from += bound[0].word;
        copy.to += engine->variable(resource_kernel(step->program), step->variable);
        return engine->copy(queue, &copy);
    case STEP_PRODUCT:
        return engine->multiply(queue, &step->product,
                                (uint64_t[]){bound[0].word, bound[1].word, bound[2].word});
    case STEP_TRANSFORM:
        return engine->transform(queue, binding->plan->object, bound[0].word, bound[1].word);
    default:
        return 0;
    }
}

/* The same steps on the same memory replay the same graph. Region ids and serials are never reused, so a
 * graph over memory that has gone is never found again. */
static struct digest digest_task(struct task *task)
{
    struct digest digest = {task->job.queue, 0};
    for (const struct bound_step *bound = task->steps; bound < task->steps + task->step_count; bound++) {
        struct step *step = bound->step;
        memset(&step->job, 0, sizeof step->job);
        if (bound->plan)
            step->program = bound->plan->serial;
        for (size_t k = 0; k < step->arg_count; k++)
            if (bound->args[k].array)
                step->args[k].array.generation = step->args[k].array.next_generation =
                    bound->args[k].array->serial;
        digest_add(&digest, step, step_size(step));
    }
    return digest;
}

static int find_graph(struct task *task, void *queue)
{
    const struct engine *engine = self.backend->engine;
    struct digest key = digest_task(task);
    if ((task->graph = graph_find(key)))
        return 0;
    void *graph;
    TRY(engine->graph_create(&graph));
    task->graph = graph_add(key, graph);
    for (const struct bound_step *bound = task->steps; bound < task->steps + task->step_count; bound++) {
        TRY(engine->node_begin(queue, bound->step->kind == STEP_PRODUCT));
        TRY(issue_step(queue, bound));
        TRY(engine->node_end(queue, graph, bound->step->after));
    }
    return 0;
}

int task_issue(struct task *task, struct queue *queue)
{
    const struct engine *engine = self.backend->engine;
    if (task->event) {
        engine->event_free(task->event);
    } else {
        for (size_t i = 0; i < task->step_count; i++)
            TRY(bind_step(task, queue, &task->steps[i]));
        if (task->job.graph && engine->graph_create)
            TRY(find_graph(task, queue->handle));
    }
    uint64_t until = MIN(task->job.repeat, task->rounds_issued + STEPS_AT_ONCE / (task->step_count + 1) + 1);
    for (; task->rounds_issued < until; task->rounds_issued++) {
        if (task->graph)
            TRY(engine->graph_launch(queue->handle, task->graph->object));
        for (size_t i = 0; !task->graph && i < task->step_count; i++)
            TRY(issue_step(queue->handle, &task->steps[i]));
    }
    return engine->event_record(queue->handle, task->job.timed, &task->event);
}

static void release(struct pooled *item)
{
    if (item)
        item->users--;
}

void task_free(struct task *task)
{
    for (const struct bound_step *bound = task->steps; bound < task->steps + task->step_count; bound++) {
        for (size_t k = 0; k < bound->step->arg_count; k++) {
            release(bound->args[k].array);
            free(bound->args[k].bytes);
        }
        release(bound->plan);
        free(bound->args);
        free(bound->step);
    }
    release(task->graph);
    self.backend->engine->event_free(task->event);
    free(task->steps);
    free(task);
}
