/* Running kernels on a CUDA device: modules, streams, events and graphs. */
#include "gpu/cuda/driver.h"

/* A float of milliseconds loses microseconds after some seconds, so times count from a recent event. */
#define EPOCH_MILLISECONDS 1000

struct kernel {
    CUmodule module;
    CUfunction function;
    uint32_t shared; /* the most that it has been allowed */
    CUdeviceptr *variables;
    size_t variable_count;
};

struct event {
    CUevent handle;
    bool timed;
    struct event *next;
};

struct graph {
    CUgraph graph;
    CUgraphExec runnable;
    CUgraphNode *nodes;
    size_t node_count;
};

static struct event *idle_events[2]; /* by `timed` */
static CUevent epoch;
static uint64_t epoch_time;

static int start(int index, int wake, bool (*ask_for_room)(unsigned))
{
    (void)wake;
    cuda_ask_for_room = ask_for_room;
    TRY(cuda_start());
    TRY(cuda_open(index));
    TRY(CU(cuEventCreate, &epoch, CU_EVENT_DEFAULT));
    TRY(CU(cuEventRecord, epoch, NULL));
    TRY(CU(cuEventSynchronize, epoch));
    epoch_time = clock_now();
    return 0;
}

static int load(const struct blob *image, const char *entry, void **loaded)
{
    struct kernel *kernel = *loaded = NEW(struct kernel);
    TRY(cuda_load_module(image, &kernel->module));
    AUTO_FREE char *symbols = copy_text(entry);
    char *rest = symbols;
    const char *symbol = strsep(&rest, " ");
    TRY(CU(cuModuleGetFunction, &kernel->function, kernel->module, symbol));
    while ((symbol = strsep(&rest, " "))) {
        CUdeviceptr *address = APPEND(kernel->variables, kernel->variable_count);
        TRY(CU(cuModuleGetGlobal, address, NULL, kernel->module, symbol));
    }
    return 0;
}

static uint64_t variable(void *kernel, size_t index)
{
    return ((struct kernel *)kernel)->variables[index];
}

static void unload(void *kernel)
{
    CU_OR_LOG(cuModuleUnload, ((struct kernel *)kernel)->module);
    free(((struct kernel *)kernel)->variables);
    free(kernel);
}

static int queue_create(void **created)
{
    struct cuda_queue *queue = *created = NEW(struct cuda_queue);
    return CU(cuStreamCreate, &queue->stream, CU_STREAM_NON_BLOCKING);
}

static CUstream stream_of(void *queue)
{
    return ((struct cuda_queue *)queue)->stream;
}

static int allow_shared(struct kernel *kernel, uint32_t shared)
{
    if (shared > kernel->shared) {
        TRY(CU(cuFuncSetAttribute, kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
               (int)shared));
        kernel->shared = shared;
    }
    return 0;
}

static int launch_cooperative(void *queue, void *loaded, const struct launch *launch, void **values)
{
    struct kernel *kernel = loaded;
    TRY(allow_shared(kernel, launch->shared));
    const uint32_t *grid = launch->grid, *block = launch->block;
    CUresult result = CU_RESULT(cuLaunchCooperativeKernel, kernel->function, grid[0], grid[1], grid[2],
                                block[0], block[1], block[2], launch->shared, stream_of(queue), values);
    if (result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        return fail(EINVAL,
                    "a cooperative launch's blocks must all fit on the GPU at once: give a smaller grid=");
    return cuda_check(result, "cuLaunchCooperativeKernel");
}

static int launch(void *queue, void *loaded, const struct launch *launch, void **values, const size_t *sizes,
                  size_t count)
{
    (void)sizes, (void)count;
    struct kernel *kernel = loaded;
    TRY(allow_shared(kernel, launch->shared));
    const uint32_t *grid = launch->grid, *block = launch->block;
    return CU(cuLaunchKernel, kernel->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
              launch->shared, stream_of(queue), values, NULL);
}

static int copy(void *queue, const struct copy *copy)
{
    return cuda_copy(stream_of(queue), copy);
}

static int event_record(void *queue, bool timed, void **recorded)
{
    struct event *event = *recorded = idle_events[timed] ? idle_events[timed] : NEW(struct event);
    idle_events[timed] = event->next;
    event->timed = timed;
    if (!event->handle)
        TRY(CU(cuEventCreate, &event->handle, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
    return CU(cuEventRecord, event->handle, stream_of(queue));
}

/* Only a synchronising call makes the driver print what kernels have. */
static int event_poll(void *event, bool prints)
{
    CUevent handle = ((struct event *)event)->handle;
    CUresult result = driver.cuEventQuery(handle);
    if (result == CUDA_ERROR_NOT_READY)
        return 0;
    int flushed = prints ? CU(cuEventSynchronize, handle) : 0;
    TRY(cuda_check(result, "cuEventQuery"));
    return flushed < 0 ? flushed : 1;
}

static int event_time(void *reached, uint64_t *time)
{
    struct event *event = reached;
    float milliseconds;
    TRY(CU(cuEventElapsedTime, &milliseconds, epoch, event->handle));
    *time = epoch_time + (uint64_t)(int64_t)((double)milliseconds * MILLISECOND);
    if (milliseconds > EPOCH_MILLISECONDS) {
        CUevent old = epoch;
        epoch = event->handle;
        event->handle = old;
        epoch_time = *time;
    }
    return 0;
}

static void event_free(void *spent)
{
    struct event *event = spent;
    event->next = idle_events[event->timed];
    idle_events[event->timed] = event;
}

static int graph_create(void **created)
{
    struct graph *graph = *created = NEW(struct graph);
    return CU(cuGraphCreate, &graph->graph, 0);
}

static int node_begin(void *queue, bool multiplies)
{
    if (multiplies)
        TRY(blas_prepare(queue));
    return CU(cuStreamBeginCapture, stream_of(queue), CU_STREAM_CAPTURE_MODE_RELAXED);
}

static int node_end(void *queue, void *building, const uint64_t *after)
{
    struct graph *graph = building;
    CUgraph child;
    TRY(CU(cuStreamEndCapture, stream_of(queue), &child));
    CUgraphNode *earlier = must(calloc(graph->node_count + 1, sizeof(CUgraphNode))), node = NULL;
    size_t count = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        if (after[i / 64] >> i % 64 & 1)
            earlier[count++] = graph->nodes[i];
    int result = CU(cuGraphAddChildGraphNode, &node, graph->graph, count ? earlier : NULL, count, child);
    *APPEND(graph->nodes, graph->node_count) = node;
    free(earlier);
    CU_OR_LOG(cuGraphDestroy, child);
    return result;
}

static int graph_launch(void *queue, void *built)
{
    struct graph *graph = built;
    if (!graph->runnable)
        TRY(CU(cuGraphInstantiateWithFlags, &graph->runnable, graph->graph, 0));
    return CU(cuGraphLaunch, graph->runnable, stream_of(queue));
}

static void graph_destroy(void *built)
{
    struct graph *graph = built;
    if (graph->runnable)
        CU_OR_LOG(cuGraphExecDestroy, graph->runnable);
    CU_OR_LOG(cuGraphDestroy, graph->graph);
    free(graph->nodes);
    free(graph);
}

const struct engine cuda_engine = {
    .start = start,
    .load = load,
    .unload = unload,
    .variable = variable,
    .queue_create = queue_create,
    .launch = launch,
    .launch_cooperative = launch_cooperative,
    .copy = copy,
    .multiply = blas_multiply,
    .plan_create = cuda_plan_create,
    .plan_destroy = cuda_plan_destroy,
    .transform = cuda_transform,
    .event_record = event_record,
    .event_poll = event_poll,
    .event_time = event_time,
    .event_free = event_free,
    .array_create = cuda_array_create,
    .array_destroy = cuda_array_destroy,
    .array_copy = cuda_array_copy,
    .array_object = cuda_array_object,
    .graph_create = graph_create,
    .node_begin = node_begin,
    .node_end = node_end,
    .graph_launch = graph_launch,
    .graph_destroy = graph_destroy,
};
