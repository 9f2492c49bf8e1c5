// Fourier transforms on the host, by KISS FFT. Only its C++ template comes in doubles.
#include <algorithm>
#include <cmath>
#include <kissfft/kissfft.hh>
#include <list>
#include <memory>

extern "C" {
#include "gpu/base/threads.h"
#include "gpu/cpu/fourier.h"
}

namespace
{

typedef std::complex<double> number;

constexpr uint64_t VALUES_WORTH_A_SHARE = 16384;

// For any other factor, KISS FFT takes time in its square, and memory that threads cannot share.
bool has_small_factors(uint64_t length)
{
    for (unsigned factor : {2, 3, 5})
        while (length % factor == 0)
            length /= factor;
    return length == 1;
}

// The length itself, or the least one that holds Bluestein's convolution, which stands in for the transform.
uint64_t working_length(uint64_t length)
{
    uint64_t found = has_small_factors(length) ? length : 2 * length - 1;
    while (!has_small_factors(found))
        found++;
    return found;
}

// The transforms along one axis of a pass. They are split into shares, which run at once.
struct fourier {
    const struct transform pass;
    const unsigned axis;
    const uint64_t length, stride, lines, room;
    const unsigned shares;
    const kissfft<double> kiss;
    std::vector<number> chirp, filter; // empty unless there is a convolution
    std::vector<number> work;          // two lines for each share
    const void *source = nullptr;      // of the run that is under way. Only the first axis reads it
    void *result = nullptr;

    fourier(const struct transform &pass, unsigned axis)
        : pass(pass), axis(axis), length(pass.size[axis]),
          stride(pass.inner * (axis > 0 ? pass.size[0] : 1) * (axis > 1 ? pass.size[1] : 1)),
          lines(pass.outer * transform_points(&pass) * pass.inner / length), room(working_length(length)),
          shares(
              (unsigned)std::min({(uint64_t)core_count(), lines, lines * length / VALUES_WORTH_A_SHARE + 1})),
          kiss(room, pass.inverse), work(2 * room * shares)
    {
        if (room == length)
            return;
        chirp.resize(length);
        filter.resize(room);
        // The square is kept below a whole turn, where the angle is still exact.
        for (uint64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), k++) {
            chirp[k] = std::polar(1.0, (pass.inverse ? M_PI : -M_PI) * (double)square / (double)length);
            work[k] = work[(room - k) % room] = std::conj(chirp[k]) / (double)room;
        }
        kiss.transform(work.data(), filter.data());
    }

    // Overwrites `in`. Between two conjugates, the one plan also transforms back.
    void transform_line(number *in, number *out) const
    {
        for (uint64_t k = 0; k < chirp.size(); k++)
            in[k] *= chirp[k];
        std::fill(in + length, in + room, 0);
        kiss.transform(in, out);
        if (chirp.empty())
            return;
        for (uint64_t k = 0; k < room; k++)
            in[k] = std::conj(out[k] * filter[k]);
        kiss.transform(in, out);
        for (uint64_t k = 0; k < length; k++)
            out[k] = std::conj(out[k]) * chirp[k];
    }

    template <class From, class To> void transform_lines(unsigned share, const From *from, To *to)
    {
        number *in = &work[2 * room * share], *out = in + room;
        const uint64_t columns = pass.real ? pass.size[0] / 2 + 1 : pass.size[0];
        for (uint64_t line = lines * share / shares; line < lines * (share + 1) / shares; line++) {
            if (pass.real && axis > 0 && line % pass.size[0] >= columns)
                continue;
            const uint64_t first = line / stride * stride * length + line % stride;
            for (uint64_t k = 0; k < length; k++)
                in[k] = from[first + k * stride];
            transform_line(in, out);
            for (uint64_t k = 0; k < (axis > 0 ? length : columns); k++)
                to[first + k * stride] = To(out[k]);
        }
    }

    template <class F> void run(unsigned share, std::complex<F> *to)
    {
        if (pass.real && axis == 0)
            transform_lines(share, (const F *)source, to);
        else
            transform_lines(share, axis > 0 ? to : (const std::complex<F> *)source, to);
    }
};

typedef std::list<fourier> plan;

int run_share(void *argument, uint64_t share)
{
    auto *axis = (fourier *)argument;
    if (axis->pass.doubles)
        axis->run((unsigned)share, (std::complex<double> *)axis->result);
    else
        axis->run((unsigned)share, (std::complex<float> *)axis->result);
    return 0;
}

} // namespace

int fourier_create(void *, const struct transform *transform, void **created, uint64_t *bytes)
{
    unsigned axis = 0;
    try {
        auto axes = std::make_unique<plan>();
        for (; axis < transform->axes; axis++) {
            const fourier &made = *axes->emplace(axes->end(), *transform, axis);
            *bytes +=
                (made.room + made.chirp.size() + made.filter.size() + made.work.size()) * sizeof(number);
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
    for (fourier &axis : *(plan *)axes) {
        axis.source = pointer_to(from);
        axis.result = pointer_to(to);
        parallel_for(axis.shares, axis.shares, run_share, &axis);
    }
}
