// Fourier transforms of lines of any length, built on fourier_lanes.h. Short lines each take a lane. A long
// one is folded into a matrix, whose columns and rows are short lines.
#pragma once

#include "gpu/cpu/fourier_lanes.h"

namespace
{

constexpr uint64_t VALUES_WORTH_A_THREAD = 16384;
constexpr uint64_t STRETCHES_FOR_A_THREAD = 8;
// Longer ones in every lane would not fit in a core's cache.
constexpr uint64_t SHORT_LINE_MAX = 4096;
// One line of this length fills the lanes by itself.
constexpr uint64_t FOLDED_LINE_MIN = 512;
// KISS FFT takes time in proportion to each factor over 5. Up to this sum, that beats a convolution.
constexpr uint64_t AWKWARD_FACTORS_MAX = 14;

template <class F> using bundles = std::vector<bundle<F>>;

// Has up to `threads` take stretches of `count` things, as body(thread, begin, end). One that starts late
// takes fewer.
template <class Body> void spread(uint64_t count, uint64_t threads, Body body)
{
    if (threads == 1)
        return body(0, 0, count);
    const uint64_t each = divide_up(count, threads * STRETCHES_FOR_A_THREAD);
    std::atomic<uint64_t> taken(0);
    auto take = [&](uint64_t thread) {
        for (uint64_t begin; (begin = taken.fetch_add(each)) < count;)
            body(thread, begin, MIN(begin + each, count));
    };
    crew_share(
        threads, [](void *argument, uint64_t thread) { (*(decltype(take) *)argument)(thread); }, &take);
}

// Whether its prime factors over 5 add up to at most `allowed`.
bool has_small_factors(uint64_t length, uint64_t allowed)
{
    uint64_t sum = 0;
    for (uint64_t factor = 2; factor <= MAX(allowed, 5); factor++)
        for (; length % factor == 0; length /= factor)
            sum += factor > 5 ? factor : 0;
    return length == 1 && sum <= allowed;
}

// The least easy length that is a multiple of `unit`, and holds the convolution for `length` values.
uint64_t convolution_room(uint64_t length, uint64_t unit)
{
    uint64_t units = divide_up(2 * length - 1, unit);
    while (!has_small_factors(units, 0))
        units++;
    return units * unit;
}

// exp(-2 pi i part / whole), or its conjugate.
template <class F> std::complex<F> turn(uint64_t part, uint64_t whole, bool inverse)
{
    return std::complex<F>(std::polar(1.0, (inverse ? 2 : -2) * M_PI * (double)part / (double)whole));
}

// Bluestein's convolution, which stands in for a transform of an awkward length. It works between two arrays,
// with a `plain` function that transforms the first into the second. Copies share its tables.
template <class F> struct convolution {
    std::shared_ptr<bundles<F>> chirp, filter; // null if there is none

    // A bundle has `each` consecutive values, so either one in every lane, or as many as its lanes.
    template <class Plain>
    void prepare(uint64_t length, uint64_t each, bool inverse, bundles<F> &in, bundles<F> &out, Plain plain)
    {
        const uint64_t room = in.size() * each;
        chirp = std::make_shared<bundles<F>>(divide_up(length, each));
        for (uint64_t k = 0; k < length; k++) {
            // The square is kept below a whole turn, where the angle is still exact.
            const auto z = turn<double>((uint64_t)((__uint128_t)k * k % (2 * length)), 2 * length, inverse);
            for (uint64_t lane = 0; lane < LANES<F>; lane += each) {
                (*chirp)[k / each].set(k % each + lane, std::complex<F>(z));
                for (uint64_t at : {k, (room - k) % room})
                    in[at / each].set(at % each + lane, std::complex<F>(std::conj(z) / (double)room));
            }
        }
        plain();
        filter = std::make_shared<bundles<F>>(out);
    }

    uint64_t size() const
    {
        return chirp ? chirp->size() + filter->size() : 0;
    }

    // Overwrites `in`. Between two conjugates, the one plan also transforms back.
    template <class Plain> void run(bundle<F> *in, bundle<F> *out, uint64_t threads, Plain plain) const
    {
        if (!chirp)
            return plain();
        const bundle<F> *chirps = chirp->data(), *filters = filter->data();
        spread(chirp->size(), threads, [=](uint64_t, uint64_t begin, uint64_t end) {
            for (uint64_t k = begin; k < end; k++)
                in[k] = in[k] * chirps[k];
        });
        memset((void *)(in + chirp->size()), 0, (filter->size() - chirp->size()) * sizeof *in);
        plain();
        spread(filter->size(), threads, [=](uint64_t, uint64_t begin, uint64_t end) {
            for (uint64_t k = begin; k < end; k++)
                in[k] = (out[k] * filters[k]).conjugate();
        });
        plain();
        spread(chirp->size(), threads, [=](uint64_t, uint64_t begin, uint64_t end) {
            for (uint64_t k = begin; k < end; k++)
                out[k] = out[k].conjugate() * chirps[k];
        });
    }
};

// The lines along an axis, counted in values.
struct line_layout {
    uint64_t length, stride, count;
    double scale; // of their results

    line_layout(const struct transform &pass, unsigned axis)
        : length(pass.size[axis]),
          stride(pass.inner * (axis > 0 ? pass.size[0] : 1) * (axis > 1 ? pass.size[1] : 1)),
          count(pass.outer * transform_points(&pass) * pass.inner / length),
          scale(pass.scaled ? 1 / (double)length : 1)
    {
    }

    uint64_t start(uint64_t line) const
    {
        return stride == 1 ? line * length : line / stride * stride * length + line % stride;
    }
};

// A transform of a line in each lane, from `in` to `out`. Each thread needs a copy.
template <class F> struct short_lines {
    static constexpr uint64_t AT_ONCE = LANES<F>;
    const uint64_t length;
    bundles<F> in, out;
    kissfft<in_lanes<F>> kiss;
    convolution<F> bluestein;

    static uint64_t room_for(uint64_t length)
    {
        return has_small_factors(length, AWKWARD_FACTORS_MAX) ? length : convolution_room(length, 1);
    }

    short_lines(uint64_t length, bool inverse)
        : length(length), in(room_for(length)), out(in.size()), kiss(in.size(), inverse)
    {
        if (in.size() > length)
            bluestein.prepare(length, 1, inverse, in, out, [&] { kiss.transform(in.data(), out.data()); });
    }

    uint64_t size() const
    {
        return 3 * in.size() + bluestein.size();
    }

    void transform()
    {
        bluestein.run(in.data(), out.data(), 1, [&] { kiss.transform(in.data(), out.data()); });
    }

    // These take each lane's line from one of `starts`. Lines that lie side by side move as whole bundles,
    // and dense ones as squares. What is left moves a value at a time.
    template <class From> void gather(const line_layout &lines, const uint64_t *starts, const From *from)
    {
        constexpr uint64_t PARTS = sizeof(From) / sizeof(F), STEP = LANES<F> / PARTS;
        const uint64_t stride = lines.stride, count = length;
        bundle<F> *next = in.data();
        uint64_t k = 0;
        for (; are_side_by_side(starts) && k < count; k++)
            next[k] = load(from + starts[0] + k * stride, each_lane<F>());
        for (; stride == 1 && k + STEP <= count; k += STEP) {
            transpose<F>([&](uint64_t lane) { return from + starts[lane] + k; },
                         [&](uint64_t row) { return next[k + row / PARTS].part(row % PARTS); });
            for (uint64_t row = 0; PARTS == 1 && row < STEP; row++)
                next[k + row].im = vector_of<F>{};
        }
        for (; k < count; k++)
            for (uint64_t lane = 0; lane < LANES<F>; lane++)
                next[k].set(lane, from[starts[lane] + k * stride]);
    }

    void scatter(const line_layout &lines, const uint64_t *starts, std::complex<F> *to)
    {
        const uint64_t stride = lines.stride, count = length;
        bundle<F> *next = out.data();
        uint64_t k = 0;
        for (; are_side_by_side(starts) && k < count; k++)
            store(to + starts[0] + k * stride, next[k]);
        for (; stride == 1 && k + LANES<F> / 2 <= count; k += LANES<F> / 2)
            transpose<F>([&](uint64_t row) { return next[k + row / 2].part(row % 2); },
                         [&](uint64_t lane) { return to + starts[lane] + k; });
        for (; k < count; k++)
            for (uint64_t lane = 0; lane < LANES<F>; lane++)
                to[starts[lane] + k * stride] = next[k].get(lane);
    }

    static bool are_side_by_side(const uint64_t *starts)
    {
        return starts[LANES<F> - 1] == starts[0] + LANES<F> - 1 &&
               starts[LANES<F> - 2] < starts[LANES<F> - 1];
    }

    // Spare lanes repeat the last line.
    template <class From>
    void run(const line_layout &lines, uint64_t begin, uint64_t end, const From *from, std::complex<F> *to)
    {
        for (uint64_t line = begin; line < end; line += LANES<F>) {
            uint64_t starts[LANES<F>];
            for (uint64_t lane = 0; lane < LANES<F>; lane++)
                starts[lane] = lines.start(MIN(line + lane, end - 1));
            gather(lines, starts, from);
            transform();
            for (uint64_t k = 0; lines.scale != 1 && k < length; k++)
                out[k] = out[k] * in_lanes<F>(lines.scale);
            scatter(lines, starts, to);
        }
    }
};

// A transform of one line, as a matrix of `height` rows. It transforms the columns, turns each value,
// transposes, and transforms the columns again, which leaves the result in order. Each row starts a new
// bundle.
template <class F> struct folded_line {
    static constexpr uint64_t AT_ONCE = 1, SIDE = LANES<F>;
    const uint64_t length, room, height, width, threads;
    const uint64_t wide = divide_up(width, SIDE), tall = divide_up(height, SIDE); // in bundles
    bundles<F> in, out;
    std::vector<short_lines<F>> before, after; // the transposition, for each thread
    std::shared_ptr<bundles<F>> turns;
    convolution<F> bluestein;

    static uint64_t factor_near_root(uint64_t number)
    {
        uint64_t factor = (uint64_t)std::sqrt((double)number);
        while (number % factor != 0)
            factor--;
        return factor;
    }

    static uint64_t room_for(uint64_t length)
    {
        const uint64_t factor = factor_near_root(length);
        const bool folds = factor >= SIDE && length / factor <= MAX(SHORT_LINE_MAX, 8 * factor);
        return folds ? length : convolution_room(length, SIDE * SIDE);
    }

    // A convolution needs rows with no gaps, either way round.
    folded_line(uint64_t length, bool inverse, uint64_t threads)
        : length(length), room(room_for(length)),
          height(room > length ? SIDE * factor_near_root(room / SIDE / SIDE) : factor_near_root(length)),
          width(room / height), threads(threads), in(height * wide), out(wide * SIDE * tall),
          before(threads, short_lines<F>(height, inverse)), after(threads, short_lines<F>(width, inverse)),
          turns(std::make_shared<bundles<F>>(in.size()))
    {
        for (uint64_t x = 0; x < width; x++)
            for (uint64_t y = 0; y < height; y++)
                (*turns)[x / SIDE * height + y].set(x % SIDE, turn<F>(x * y, room, inverse));
        if (room > length)
            bluestein.prepare(length, SIDE, inverse, in, out, [&] { transform_room(); });
    }

    uint64_t size() const
    {
        return 2 * in.size() + out.size() + bluestein.size() + threads * (before[0].size() + after[0].size());
    }

    void transform_and_transpose(short_lines<F> &columns, uint64_t x)
    {
        for (uint64_t y = 0; y < height; y++)
            columns.in[y] = in[y * wide + x];
        columns.transform();
        for (uint64_t top = 0; top < height; top += SIDE) {
            bundle<F> square[SIDE] = {};
            for (uint64_t y = top; y < MIN(top + SIDE, height); y++)
                square[y - top] = columns.out[y] * (*turns)[x * height + y];
            for (uint64_t part = 0; part < 2; part++)
                transpose<F>(
                    [&](uint64_t row) { return square[row].part(part); },
                    [&](uint64_t row) { return out[(x * SIDE + row) * tall + top / SIDE].part(part); });
        }
    }

    void transform_in_place(short_lines<F> &columns, uint64_t x)
    {
        for (uint64_t y = 0; y < width; y++)
            columns.in[y] = out[y * tall + x];
        columns.transform();
        for (uint64_t y = 0; y < width; y++)
            out[y * tall + x] = columns.out[y];
    }

    void transform_room()
    {
        spread(wide, threads, [&](uint64_t thread, uint64_t begin, uint64_t end) {
            for (uint64_t x = begin; x < end; x++)
                transform_and_transpose(before[thread], x);
        });
        spread(tall, threads, [&](uint64_t thread, uint64_t begin, uint64_t end) {
            for (uint64_t x = begin; x < end; x++)
                transform_in_place(after[thread], x);
        });
    }

    // Calls body(bundle, first value, count of values) for the first `count` values in rows of `row`.
    template <class Body> void each_bundle(bundle<F> *all, uint64_t row, uint64_t count, Body body) const
    {
        spread(divide_up(count, row), threads, [=](uint64_t, uint64_t begin, uint64_t end) {
            for (uint64_t y = begin; y < end; y++) {
                bundle<F> *next = all + y * divide_up(row, SIDE);
                for (uint64_t k = y * row, last = MIN(k + row, count); k < last; k += SIDE)
                    body(*next++, k, MIN(last - k, SIDE));
            }
        });
    }

    template <class From>
    void run(const line_layout &lines, uint64_t begin, uint64_t end, const From *from, std::complex<F> *to)
    {
        for (uint64_t line = begin, stride = lines.stride; line < end; line++) {
            const uint64_t first = lines.start(line);
            each_bundle(in.data(), width, length, [=](bundle<F> &values, uint64_t k, uint64_t count) {
                const bool whole = stride == 1 && count == SIDE;
                values = whole ? load(from + first + k, each_lane<F>()) : bundle<F>();
                for (uint64_t lane = 0; !whole && lane < count; lane++)
                    values.set(lane, from[first + (k + lane) * stride]);
            });
            bluestein.run(in.data(), out.data(), threads, [&] { transform_room(); });
            each_bundle(out.data(), height, length, [=](bundle<F> &values, uint64_t k, uint64_t count) {
                values = values * in_lanes<F>(lines.scale);
                if (stride == 1 && count == SIDE)
                    return store(to + first + k, values);
                for (uint64_t lane = 0; lane < count; lane++)
                    to[first + (k + lane) * stride] = values.get(lane);
            });
        }
    }
};

template <class F, class Worker> struct shared_axis : fourier_axis {
    const line_layout lines;
    const bool is_real;
    std::vector<Worker> workers; // each takes some of the lines

    shared_axis(const line_layout &lines, bool is_real, uint64_t shares, Worker &&first)
        : lines(lines), is_real(is_real)
    {
        bytes = shares * first.size() * sizeof(bundle<F>);
        workers.reserve(shares);
        while (workers.size() + 1 < shares)
            workers.push_back(first);
        workers.push_back(std::move(first));
    }

    void run(const void *from, void *to) override
    {
        const uint64_t groups = divide_up(lines.count, Worker::AT_ONCE);
        spread(groups, workers.size(), [&](uint64_t share, uint64_t first, uint64_t last) {
            const uint64_t begin = first * Worker::AT_ONCE, end = MIN(last * Worker::AT_ONCE, lines.count);
            if (is_real)
                workers[share].run(lines, begin, end, (const F *)from, (std::complex<F> *)to);
            else
                workers[share].run(lines, begin, end, (const std::complex<F> *)from, (std::complex<F> *)to);
        });
    }
};

template <class F> fourier_axis *plan_axis_of(const struct transform &pass, unsigned axis)
{
    const line_layout lines(pass, axis);
    const bool is_real = pass.real && axis == 0;
    const uint64_t threads = MIN(core_count(), lines.count * lines.length / VALUES_WORTH_A_THREAD + 1);
    const uint64_t room = short_lines<F>::room_for(lines.length);
    if (room < FOLDED_LINE_MIN || (room <= SHORT_LINE_MAX && lines.count >= LANES<F> / 2))
        return new shared_axis<F, short_lines<F>>(
            lines, is_real, MIN(threads, divide_up(lines.count, LANES<F>)), {lines.length, pass.inverse});
    const uint64_t shares = MIN(threads, lines.count);
    return new shared_axis<F, folded_line<F>>(lines, is_real, shares,
                                              {lines.length, pass.inverse, threads / shares});
}

fourier_axis *plan_axis(const struct transform &pass, unsigned axis)
{
    return pass.doubles ? plan_axis_of<double>(pass, axis) : plan_axis_of<float>(pass, axis);
}

} // namespace
