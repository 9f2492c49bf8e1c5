/* Fourier transforms by cuFFT. */
#include "gpu/cuda/driver.h"

#include <cufft.h>
#include <syslog.h>

/* clang-format off */
#define FFT_FUNCTIONS(X) \
    X(cufftCreate) X(cufftDestroy) X(cufftMakePlanMany64) X(cufftSetStream) X(cufftExecC2C) X(cufftExecZ2Z) \
    X(cufftExecR2C) X(cufftExecD2Z)
/* clang-format on */

static struct {
    FFT_FUNCTIONS(DECLARE_FUNCTION)
} fft;

/* cuFFT takes one axis as a batch. Of `outer` and `inner` that is the longer, and the other takes turns. */
struct plan {
    cufftHandle handle;
    struct transform transform;
    uint64_t turns, turn_bytes;
};

#define FFT(function, ...) check(fft.function(__VA_ARGS__), #function)

static int check(cufftResult result, const char *call)
{
    if (result == CUFFT_ALLOC_FAILED)
        return fail(ENOSPC, "%s: the device has no room for cuFFT to work in", call);
    if (result == CUFFT_INVALID_SIZE)
        return fail(EINVAL, "%s: cuFFT does not take these sizes", call);
    return result == CUFFT_SUCCESS ? 0 : fail(EIO, "%s: cuFFT's error %d", call, (int)result);
}

/* A handle whose planning has failed is not used again. */
static cufftResult make_plan(const struct transform *transform, long long distance, cufftHandle *handle,
                             size_t *work)
{
    static const cufftType types[2][2] = {{CUFFT_C2C, CUFFT_R2C}, {CUFFT_Z2Z, CUFFT_D2Z}};
    long long sizes[TRANSFORM_AXES], stride = (long long)transform->inner;
    for (unsigned axis = 0; axis < transform->axes; axis++)
        sizes[transform->axes - 1 - axis] = (long long)transform->size[axis];
    /* With none, cuFFT takes its plain layout, in which the half rows of a real transform have no gaps. */
    long long *layout = stride > 1 || transform->real ? sizes : NULL;
    cufftResult result = fft.cufftCreate(handle);
    if (result != CUFFT_SUCCESS)
        return result;
    result = fft.cufftMakePlanMany64(*handle, transform->axes, sizes, layout, stride, distance, layout,
                                     stride, distance, types[transform->doubles][transform->real],
                                     (long long)MAX(transform->inner, transform->outer), work);
    if (result != CUFFT_SUCCESS)
        fft.cufftDestroy(*handle);
    return result;
}

static bool lacks_room(cufftResult result)
{
    if (result == CUFFT_SUCCESS || result == CUFFT_INVALID_SIZE)
        return false;
    return result == CUFFT_ALLOC_FAILED || cuda_is_nearly_full();
}

int cuda_plan_create(void *queue, const struct transform *transform, void **created, uint64_t *bytes)
{
    static const char *const names[] = {FFT_FUNCTIONS(NAME_FUNCTION)};
    TRY(toolkit_bind("cufft", &fft, names, COUNT(names)));
    uint64_t block = transform_points(transform) * transform->inner;
    bool by_inner = transform->inner > transform->outer;
    struct plan *plan = *created = NEW(struct plan);
    *plan = (struct plan){.transform = *transform,
                          .turns = MIN(transform->inner, transform->outer),
                          .turn_bytes = (by_inner ? block : 1) * (transform->doubles ? 16 : 8)};
    size_t work = 0;
    cufftResult result;
    unsigned attempt = 0;
    do
        result = make_plan(transform, by_inner ? 1 : (long long)block, &plan->handle, &work);
    while (lacks_room(result) && cuda_ask_for_room(attempt++));
    TRY(check(result, "cufftMakePlanMany64"));
    *bytes = work;
    return FFT(cufftSetStream, plan->handle, ((struct cuda_queue *)queue)->stream);
}

void cuda_plan_destroy(void *plan)
{
    if (FFT(cufftDestroy, ((struct plan *)plan)->handle) < 0)
        syslog(LOG_ERR, "%s", error_text());
    free(plan);
}

static int execute(const struct plan *plan, void *from, void *to)
{
    int sign = plan->transform.inverse ? CUFFT_INVERSE : CUFFT_FORWARD;
    if (plan->transform.real)
        return plan->transform.doubles ? FFT(cufftExecD2Z, plan->handle, from, to)
                                       : FFT(cufftExecR2C, plan->handle, from, to);
    return plan->transform.doubles ? FFT(cufftExecZ2Z, plan->handle, from, to, sign)
                                   : FFT(cufftExecC2C, plan->handle, from, to, sign);
}

int cuda_transform(void *queue, void *made, uint64_t from, uint64_t to)
{
    (void)queue;
    const struct plan *plan = made;
    for (uint64_t turn = 0; turn < plan->turns; turn++)
        TRY(execute(plan, pointer_to(from + turn * plan->turn_bytes),
                    pointer_to(to + turn * plan->turn_bytes)));
    return 0;
}
