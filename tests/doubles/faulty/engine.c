/* The cpu's engine, with a chance to fail in front of each call that starts something. */
#include "tests/doubles/faulty/faults.h"

bool is_worker;

static int start(int index, int wake, bool (*ask_for_room)(unsigned))
{
    is_worker = true;
    MAY_FAIL(EIO);
    return cpu_backend.engine->start(index, wake, ask_for_room);
}

static int load(const struct blob *image, const char *entry, void **kernel)
{
    MAY_FAIL(EIO);
    return cpu_backend.engine->load(image, entry, kernel);
}

static int queue_create(void **queue)
{
    MAY_FAIL(EIO);
    return cpu_backend.engine->queue_create(queue);
}

static int launch(void *queue, void *kernel, const struct launch *sizes, void **values,
                  const size_t *value_sizes, size_t count)
{
    MAY_FAIL(EIO);
    if (!sizes->grid[0] || !sizes->grid[1] || !sizes->grid[2] || sizes->grid[0] > INT32_MAX ||
        MAX(sizes->grid[1], sizes->grid[2]) > UINT16_MAX)
        return fail(EINVAL, "no GPU takes a grid of this size");
    return cpu_backend.engine->launch(queue, kernel, sizes, values, value_sizes, count);
}

static int queue_copy(void *queue, const struct copy *box)
{
    MAY_FAIL(EIO);
    return cpu_backend.engine->copy(queue, box);
}

static int event_record(void *queue, bool timed, void **event)
{
    MAY_FAIL(EIO);
    return cpu_backend.engine->event_record(queue, timed, event);
}

static int array_create(const struct array_format *format, void **array)
{
    MAY_FAIL(ENOSPC);
    return cpu_backend.engine->array_create(format, array);
}

static int array_copy(void *queue, void *array, uint64_t dense, bool into_array)
{
    MAY_FAIL(EIO);
    return cpu_backend.engine->array_copy(queue, array, dense, into_array);
}

static int array_object(void *array, enum array_object kind, uint64_t *object)
{
    MAY_FAIL(EIO);
    return cpu_backend.engine->array_object(array, kind, object);
}

void wrap_engine(struct backend *backend)
{
    static struct engine engine;
    engine = *cpu_backend.engine;
    engine.prepare = NULL;
    engine.start = start;
    engine.load = load;
    engine.queue_create = queue_create;
    engine.launch = launch;
    engine.copy = queue_copy;
    engine.event_record = event_record;
    engine.array_create = array_create;
    engine.array_copy = array_copy;
    engine.array_object = array_object;
    backend->engine = &engine;
}
