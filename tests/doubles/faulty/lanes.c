/* Lanes whose work happens as late as it may: when any thread waits for it. A wait that fails drops the work.
 */
#include "tests/doubles/faulty/faults.h"

#include <assert.h>
#include <pthread.h>

struct step {
    struct copy copy; /* a clear uses `to` and `width` */
    bool is_clear;
    uint32_t word;
};

struct late_lane {
    pthread_mutex_t lock;
    void *inner;
    struct step *steps;
    size_t count;
};

static int lane_create(int index, void **handle)
{
    MAY_FAIL(EIO);
    void *inner;
    TRY(cpu_backend.lane_create(index, &inner));
    struct late_lane *lane = *handle = NEW(struct late_lane);
    *lane = (struct late_lane){.lock = PTHREAD_MUTEX_INITIALIZER, .inner = inner};
    return 0;
}

static int put_off(struct late_lane *lane, struct step step)
{
    step.copy.to = untagged(step.copy.to);
    step.copy.from = untagged(step.copy.from);
    pthread_mutex_lock(&lane->lock);
    *APPEND(lane->steps, lane->count) = step;
    pthread_mutex_unlock(&lane->lock);
    return 0;
}

/* What CUDA asks of each side of a copy. */
static bool strides_fit(const struct copy *box, uint64_t pitch, uint64_t slice)
{
    if (box->depth > 1)
        return pitch >= box->width && slice % pitch == 0 && slice / pitch >= box->height;
    return box->height == 1 || pitch >= box->width;
}

static int copy(int index, void *lane, const struct copy *box)
{
    (void)index;
    assert(strides_fit(box, box->to_pitch, box->to_slice) &&
           strides_fit(box, box->from_pitch, box->from_slice));
    MAY_FAIL(EIO);
    return put_off(lane, (struct step){.copy = *box});
}

static int clear(int index, void *lane, uint64_t address, uint64_t size, uint32_t word)
{
    (void)index;
    MAY_FAIL(EIO);
    return put_off(lane,
                   (struct step){.copy = {.to = address, .width = size}, .is_clear = true, .word = word});
}

static int catch_up(int index, const struct late_lane *lane)
{
    for (const struct step *step = lane->steps; step != lane->steps + lane->count; step++)
        TRY(step->is_clear
                ? cpu_backend.clear(index, lane->inner, step->copy.to, step->copy.width, step->word)
                : cpu_backend.copy(index, lane->inner, &step->copy));
    return cpu_backend.lane_wait(index, lane->inner);
}

static int lane_wait(int index, void *handle)
{
    struct late_lane *lane = handle;
    pthread_mutex_lock(&lane->lock);
    int result = fault_at(__func__, EIO);
    if (result == 0 && lane->count > 0)
        result = catch_up(index, lane);
    lane->count = 0;
    pthread_mutex_unlock(&lane->lock);
    return result;
}

static int digest(int index, void *handle, struct portion *portions, size_t count)
{
    const struct late_lane *lane = handle;
    MAY_FAIL(EIO);
    for (struct portion *portion = portions; portion < portions + count; portion++)
        portion->address = untagged(portion->address);
    return cpu_backend.digest(index, lane->inner, portions, count);
}

void wrap_lanes(struct backend *backend)
{
    backend->lane_create = lane_create;
    backend->copy = copy;
    backend->clear = clear;
    backend->lane_wait = lane_wait;
    backend->digest = digest;
}
