// Fourier transforms on the host, by KISS FFT, an axis at a time.
#include "gpu/cpu/fourier_axis.h"

#define VECTOR_BYTES 16
#include "gpu/cpu/fourier_lines.h"

extern "C" {
#include "gpu/cpu/fourier.h"
}

typedef std::vector<std::unique_ptr<fourier_axis>> plan;

static fourier_axis *plan_for_this_host(const struct transform &pass, unsigned axis)
{
#if defined(__x86_64__) && !defined(__clang__)
    if (__builtin_cpu_supports("avx512f"))
        return fourier_axis_avx512(pass, axis);
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return fourier_axis_avx2(pass, axis);
#endif
    return plan_axis(pass, axis);
}

int fourier_create(void *, const struct transform *transform, void **created, uint64_t *bytes)
{
    unsigned axis = 0;
    try {
        auto axes = std::make_unique<plan>(transform->axes);
        for (; axis < transform->axes; axis++) {
            (*axes)[axis].reset(plan_for_this_host(*transform, axis));
            *bytes += (*axes)[axis]->bytes;
        }
        *created = axes.release();
        return 0;
    } catch (const std::bad_alloc &) {
        return fail(ENOMEM, "no host memory for a transform of length %" PRIu64, transform->size[axis]);
    }
}

void fourier_destroy(void *axes)
{
    delete (plan *)axes;
}

void fourier_run(void *axes, uint64_t from, uint64_t to)
{
    for (const auto &axis : *(plan *)axes) {
        axis->run(pointer_to(from), pointer_to(to));
        from = to;
    }
}
