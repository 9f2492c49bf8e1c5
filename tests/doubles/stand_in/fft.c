/* The stand-in is a cuFFT too, once a link gives it that name. It sums each transform term by term, where
 * NVIDIA's "advanced data layout" says that the values lie. */
#include "tests/doubles/stand_in/stand_in.h"

#include "common/base.h"

#include <complex.h>
#include <cufft.h>
#include <math.h>

#define RANK_MAX 3

struct layout {
    long long sizes[RANK_MAX], stride, distance;
};

static struct plan {
    int rank;
    long long sizes[RANK_MAX], batch;
    struct layout in, out;
    cufftType type;
    CUstream stream;
} plans[256];
static int plan_count;

static bool is_real(cufftType type)
{
    return type == CUFFT_R2C || type == CUFFT_D2Z;
}

cufftResult cufftCreate(cufftHandle *handle)
{
    *handle = plan_count++;
    return current && *handle < (int)COUNT(plans) ? CUFFT_SUCCESS : CUFFT_SETUP_FAILED;
}

cufftResult cufftDestroy(cufftHandle handle)
{
    note("unplan\n");
    plans[handle].rank = 0;
    return CUFFT_SUCCESS;
}

cufftResult cufftSetStream(cufftHandle handle, cudaStream_t stream)
{
    plans[handle].stream = stream;
    return CUFFT_SUCCESS;
}

/* With no sizes given, the stride and the distance count for nothing. */
static struct layout layout_of(const struct plan *plan, const long long *sizes, long long stride,
                               long long distance, bool half)
{
    struct layout layout = {.stride = sizes ? stride : 1, .distance = sizes ? distance : 1};
    for (int axis = 0; axis < plan->rank; axis++) {
        long long plain = half && axis == plan->rank - 1 ? plan->sizes[axis] / 2 + 1 : plan->sizes[axis];
        layout.sizes[axis] = sizes ? sizes[axis] : plain;
        layout.distance *= sizes ? 1 : plain;
    }
    return layout;
}

cufftResult cufftMakePlanMany64(cufftHandle handle, int rank, long long *n, long long *inembed,
                                long long istride, long long idist, long long *onembed, long long ostride,
                                long long odist, cufftType type, long long batch, size_t *workSize)
{
    if (rank < 1 || rank > RANK_MAX || batch < 1)
        return CUFFT_INVALID_SIZE;
    if (!take_overhead())
        return CUFFT_ALLOC_FAILED;
    struct plan *plan = &plans[handle];
    *plan = (struct plan){.rank = rank, .batch = batch, .type = type};
    memcpy(plan->sizes, n, (size_t)rank * sizeof *n);
    plan->in = layout_of(plan, inembed, istride, idist, false);
    plan->out = layout_of(plan, onembed, ostride, odist, is_real(type));
    *workSize = 0;
    note("plan\n");
    return CUFFT_SUCCESS;
}

/* Of the value that is `number`th in a batch. */
static uint64_t place_in(const struct plan *plan, const struct layout *layout, long long batch,
                         long long number)
{
    long long place = batch * layout->distance, step = layout->stride;
    for (int axis = plan->rank - 1; axis >= 0; number /= plan->sizes[axis], step *= layout->sizes[axis--])
        place += number % plan->sizes[axis] * step;
    return (uint64_t)place;
}

static double complex sum_terms(const struct plan *plan, const double complex *values, long long points,
                                long long frequency, int sign)
{
    double complex sum = 0;
    for (long long number = 0; number < points; number++) {
        double turns = 0;
        long long k = frequency, n = number;
        for (int axis = plan->rank - 1; axis >= 0; k /= plan->sizes[axis], n /= plan->sizes[axis--])
            turns += (double)(k * n % plan->sizes[axis]) / (double)plan->sizes[axis];
        sum += values[number] * cexp(sign * 2 * M_PI * I * turns);
    }
    return sum;
}

static cufftResult execute(cufftHandle handle, cufftType type, void *from, void *to, int sign)
{
    const struct plan *plan = &plans[handle];
    bool doubles = type == CUFFT_Z2Z || type == CUFFT_D2Z;
    uint64_t size = doubles ? 16 : 8, in_size = is_real(type) ? size / 2 : size;
    if (!plan->rank || plan->type != type || !plan->stream || (address_of(from) | address_of(to)) % size)
        return CUFFT_INVALID_VALUE;
    long long points = 1, width = plan->sizes[plan->rank - 1];
    for (int axis = 0; axis < plan->rank; axis++)
        points *= plan->sizes[axis];
    double complex values[points];
    bool failed = false;
    for (long long batch = 0; batch < plan->batch; batch++) {
        for (long long i = 0; i < points; i++) {
            double complex wide = 0;
            float complex narrow = 0;
            failed |= cuMemcpyAsync(doubles ? address_of(&wide) : address_of(&narrow),
                                    address_of(from) + place_in(plan, &plan->in, batch, i) * in_size, in_size,
                                    plan->stream);
            values[i] = wide + narrow;
        }
        for (long long i = 0; i < points; i++) {
            double complex wide = sum_terms(plan, values, points, i, sign);
            float complex narrow = (float complex)wide;
            if (!is_real(type) || i % width <= width / 2)
                failed |=
                    cuMemcpyAsync(address_of(to) + place_in(plan, &plan->out, batch, i) * size,
                                  doubles ? address_of(&wide) : address_of(&narrow), size, plan->stream);
        }
    }
    return failed ? CUFFT_EXEC_FAILED : CUFFT_SUCCESS;
}

cufftResult cufftExecC2C(cufftHandle plan, cufftComplex *idata, cufftComplex *odata, int direction)
{
    return execute(plan, CUFFT_C2C, idata, odata, direction);
}

cufftResult cufftExecZ2Z(cufftHandle plan, cufftDoubleComplex *idata, cufftDoubleComplex *odata,
                         int direction)
{
    return execute(plan, CUFFT_Z2Z, idata, odata, direction);
}

cufftResult cufftExecR2C(cufftHandle plan, cufftReal *idata, cufftComplex *odata)
{
    return execute(plan, CUFFT_R2C, idata, odata, CUFFT_FORWARD);
}

cufftResult cufftExecD2Z(cufftHandle plan, cufftDoubleReal *idata, cufftDoubleComplex *odata)
{
    return execute(plan, CUFFT_D2Z, idata, odata, CUFFT_FORWARD);
}
