/* Running kernels on the cpu device: a kernel is a shared object, and a queue is a thread. */
#include "gpu/cpu/cpu.h"

#include "gpu/base/list.h"
#include "gpu/base/pages.h"
#include "gpu/base/threads.h"
#include "gpu/cpu/blas.h"
#include "gpu/cpu/crew.h"
#include "gpu/cpu/fourier.h"
#include "gpu/device/compiling.h"
#include "gpu/kernels/gpufs_cpu_abi.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#define THREADS_WORTH_A_CORE 16384
#define SHARES_FOR_A_CORE 8
#define VALUE_ALIGNMENT 16

struct kernel {
    void *library;
    int fd;
    gpufs_entry_point *entry;
};

struct event {
    _Atomic uint64_t time;
};

/* One of a launch, a copy, a product, a transform, new pages and an event. */
struct work {
    gpufs_entry_point *entry;
    struct gpufs_launch launch;
    uint64_t blocks, shares;
    struct copy copy; /* which also has the addresses of a transform, or of new pages */
    uint64_t new_bytes;
    struct product product;
    uint64_t matrices[3];
    void *plan;
    struct event *event;
    struct work *prev, *next;
    _Alignas(VALUE_ALIGNMENT) char values[];
};

struct queue {
    pthread_mutex_t mutex;
    pthread_cond_t arrived;
    struct work *work;
};

struct array {
    struct gpufs_array objects[ARRAY_OBJECTS];
    uint64_t size;
};

static int wake;
static atomic_int fault;

/* The faulting thread stays here, so that the worker can send what was printed, and then the cause. */
static void on_fault(int signal)
{
    fault = signal;
    const uint64_t one = 1;
    if (write(wake, &one, sizeof one) < 0)
        _exit(1);
    for (;;)
        pause();
}

static int start(int index, int wake_fd, bool (*ask_for_room)(unsigned))
{
    (void)index, (void)ask_for_room;
    wake = wake_fd;
    static const int signals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE, SIGABRT};
    for (size_t i = 0; i < COUNT(signals); i++)
        signal(signals[i], on_fault);
    return 0;
}

/* The descriptor stays open, since the loader knows a library by its path. */
static int load(const struct blob *image, const char *entry, void **loaded)
{
    int fd = memfd_of(image->bytes, image->size);
    TRY(fd);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL), *symbol = library ? dlsym(library, entry) : NULL;
    if (!symbol)
        return fail(EIO, "cannot load the kernel: %s", dlerror());
    struct kernel *kernel = *loaded = NEW(struct kernel);
    *kernel = (struct kernel){library, fd, (gpufs_entry_point *)symbol};
    return 0;
}

/* The kernel's own address comes first. */
static uint64_t variable(void *kernel, size_t index)
{
    return address_of(((void **)dlsym(((struct kernel *)kernel)->library, UNIT_ADDRESSES))[1 + index]);
}

static void unload(void *loaded)
{
    struct kernel *kernel = loaded;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", kernel->fd);
    dlclose(kernel->library);
    if (!dlopen(path, RTLD_NOW | RTLD_NOLOAD))
        close(kernel->fd);
    free(kernel);
}

static void run_share(void *argument, uint64_t share)
{
    const struct work *work = argument;
    uint64_t size = divide_up(work->blocks, work->shares);
    work->entry(&work->launch, share * size, MIN((share + 1) * size, work->blocks));
}

static void perform(struct work *work)
{
    if (work->event) {
        work->event->time = clock_now();
        eventfd_write(wake, 1);
    } else if (work->entry) {
        crew_share(work->shares, run_share, work);
    } else if (work->product.batch) {
        cpu_blas_multiply(&work->product, work->matrices);
    } else if (work->plan) {
        fourier_run(work->plan, work->copy.from, work->copy.to);
    } else if (work->new_bytes) {
        pages_make(pointer_to(work->copy.to), work->new_bytes);
    } else {
        cpu_copy(&work->copy);
    }
    free(work->launch.values);
    free(work);
}

static void *serve_queue(void *argument)
{
    for (struct queue *queue = argument;;) {
        pthread_mutex_lock(&queue->mutex);
        while (!queue->work)
            pthread_cond_wait(&queue->arrived, &queue->mutex);
        struct work *work = queue->work;
        DL_DELETE(queue->work, work);
        pthread_mutex_unlock(&queue->mutex);
        perform(work);
    }
    return NULL;
}

static int queue_create(void **created)
{
    struct queue *queue = *created = NEW(struct queue);
    *queue = (struct queue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL};
    return thread_start(serve_queue, queue);
}

static int push(struct queue *queue, struct work *work)
{
    pthread_mutex_lock(&queue->mutex);
    DL_APPEND(queue->work, work);
    pthread_cond_signal(&queue->arrived);
    pthread_mutex_unlock(&queue->mutex);
    return 0;
}

static int launch(void *queue, void *kernel, const struct launch *launch, void **values, const size_t *sizes,
                  size_t count)
{
    size_t room = 0;
    for (size_t i = 0; i < count; i++)
        room += round_up(sizes[i], VALUE_ALIGNMENT);
    struct work *work = must(calloc(1, sizeof *work + room));
    work->entry = ((struct kernel *)kernel)->entry;
    memcpy(work->launch.grid, launch->grid, sizeof launch->grid);
    memcpy(work->launch.block, launch->block, sizeof launch->block);
    work->launch.values = must(calloc(count + 1, sizeof(void *)));
    for (size_t i = 0, at = 0; i < count; at += round_up(sizes[i++], VALUE_ALIGNMENT))
        work->launch.values[i] = memcpy(work->values + at, values[i], sizes[i]);
    work->blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
    /* A block of one thread is taken to loop over much work. */
    uint64_t block = (uint64_t)launch->block[0] * launch->block[1] * launch->block[2];
    uint64_t worth =
        block == 1 ? work->blocks : divide_up(size_mul(work->blocks, block), THREADS_WORTH_A_CORE);
    work->shares = MIN(MIN(worth, work->blocks), (uint64_t)core_count() * SHARES_FOR_A_CORE);
    return push(queue, work);
}

static int copy(void *queue, const struct copy *copy)
{
    struct work *work = NEW(struct work);
    work->copy = *copy;
    return push(queue, work);
}

static int prepare(void *queue, uint64_t address, uint64_t size)
{
    struct work *work = NEW(struct work);
    work->copy.to = address;
    work->new_bytes = size;
    return push(queue, work);
}

static int multiply(void *queue, const struct product *product, const uint64_t matrices[3])
{
    TRY(cpu_blas_open());
    struct work *work = NEW(struct work);
    work->product = *product;
    memcpy(work->matrices, matrices, sizeof work->matrices);
    return push(queue, work);
}

static int transform(void *queue, void *plan, uint64_t from, uint64_t to)
{
    struct work *work = NEW(struct work);
    work->plan = plan;
    work->copy = (struct copy){.from = from, .to = to};
    return push(queue, work);
}

static int event_record(void *queue, bool timed, void **event)
{
    (void)timed;
    struct work *work = NEW(struct work);
    *event = work->event = NEW(struct event);
    return push(queue, work);
}

static int event_poll(void *event, bool prints)
{
    (void)prints;
    if (((struct event *)event)->time)
        return 1;
    switch (atomic_load(&fault)) {
    case 0:
        return 0;
    case SIGSEGV:
    case SIGBUS:
        return fail(EIO, "a kernel faulted: an illegal memory access was encountered (illegal address)");
    case SIGFPE:
        return fail(EIO, "a kernel faulted: an integer was divided by zero");
    default:
        return fail(EIO, "a kernel faulted: %s", fault == SIGABRT ? "an assert failed" : "it hit a trap");
    }
}

static int event_time(void *event, uint64_t *time)
{
    *time = ((struct event *)event)->time;
    return 0;
}

static int array_create(const struct array_format *format, void **created)
{
    const struct scalar_facts *scalar = &scalars[format->type.scalar];
    uint64_t size = (uint64_t)type_size(format->type) * format->size[0] * format->size[1] * format->size[2];
    char *bytes = malloc(size);
    if (!bytes)
        return fail(ENOMEM, "no host memory for an array of %" PRIu64 " bytes", size);
    struct array *array = *created = NEW(struct array);
    array->size = size;
    for (int kind = 0; kind < ARRAY_OBJECTS; kind++)
        array->objects[kind] =
            (struct gpufs_array){bytes,
                                 {(int)format->size[0], (int)format->size[1], (int)format->size[2]},
                                 (int)scalar->size,
                                 format->type.channels,
                                 (char)scalar->family,
                                 (char)(kind & LINEAR_TEXTURE),
                                 (char)(kind & NORMALIZED),
                                 (char)(kind & WRAPPED),
                                 (char)(kind & MIRRORED),
                                 (char)(kind & BORDERED)};
    return 0;
}

static void array_destroy(void *array)
{
    free(((struct array *)array)->objects[0].bytes);
    free(array);
}

static int array_copy(void *queue, void *handle, uint64_t dense, bool into_array)
{
    const struct array *array = handle;
    uint64_t bytes = address_of(array->objects[0].bytes);
    return copy(queue, &(struct copy){.width = array->size,
                                      .height = 1,
                                      .depth = 1,
                                      .to = into_array ? bytes : dense,
                                      .from = into_array ? dense : bytes});
}

static int array_object(void *array, enum array_object kind, uint64_t *object)
{
    *object = address_of(&((struct array *)array)->objects[kind]);
    return 0;
}

const struct engine cpu_engine = {
    .start = start,
    .load = load,
    .unload = unload,
    .variable = variable,
    .queue_create = queue_create,
    .launch = launch,
    .copy = copy,
    .prepare = prepare,
    .multiply = multiply,
    .plan_create = fourier_create,
    .plan_destroy = fourier_destroy,
    .transform = transform,
    .event_record = event_record,
    .event_poll = event_poll,
    .event_time = event_time,
    .event_free = free,
    .array_create = array_create,
    .array_destroy = array_destroy,
    .array_copy = array_copy,
    .array_object = array_object,
};
