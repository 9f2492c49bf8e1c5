// `points`, and `map` for an expression that asks where it is, on the cpu device. The nest's loops are the channel, x
// and the other axes. A tile is rows of whole elements, and readings hold for x. Besides what gpufs_cpu_tiles.cuh
// needs, the source defines:
//   GPUFS_LOOKS_UP  whether an input is read by coordinates, which vectors would only slow in a column
//   GPUFS_MARGIN    how far along x the expression's neighbours are
#include "gpufs_cpu_tiles.cuh"

namespace gpufs {

constexpr int ACROSS = 1, MARGIN = GPUFS_MARGIN;
constexpr bool HAS_ROWS = DOWN > ACROSS;

template <int Axis, class T, int Reading, int Channels>
GPUFS_INLINE strip<T, Reading> strip_of_elements(char *base, const steps &strides, const index_t (&at)[AXES])
{
    return {base + strides.to(at), known_stride<Axis == ACROSS ? Reading : SCATTERED>(sizeof(T) * Channels, strides[Axis]),
            Channels == 1 ? 0 : Reading == SCATTERED ? strides[0] : (index_t)sizeof(T)};
}

#define GPUFS_ELEMENT_STRIP(n, reading, T, channels, axes)                                                   \
    auto strip##n = strip_of_elements<Axis, T, reading, channels>(all.in##n.base, all.strides##n, at);
#define GPUFS_FROM_ELEMENT_STRIP(n, ...) strip##n.value(e, c), {all.in##n, here, c, Inside ? MARGIN + 1 : 0},

// Gives a function that does the work of the element a number of steps from `at`, which may be inside the margins.
template <int Axis, bool Inside> GPUFS_INLINE auto work_along(const operands &given, const index_t (&at)[AXES])
{
    const nest &all = given.all;
    GPUFS_INPUTS(GPUFS_ELEMENT_STRIP)
    auto out = strip_of_elements<Axis, scalar, GPUFS_WRITING, result::channels>(given.base, given.strides, at);
    place first = {at[ACROSS], HAS_ROWS ? at[DOWN] : 0, 0};
    for (int axis = AXES - 1; axis > DOWN; axis--)
        first.z = first.z * all.sizes[axis] + at[axis];
    return [=, &given, &all](index_t e) GPUFS_INLINE_LAMBDA {
        place here = {first.x + (Axis == ACROSS ? e : 0), first.y + (Axis == ACROSS ? 0 : e), first.z};
        const index_t index = (here.z * all.height + here.y) * all.width + here.x;
        bool holds = false;
#pragma GCC unroll 4
        for (int c = 0; c < result::channels; c++) {
            auto value =
                gpufs_value(GPUFS_INPUTS(GPUFS_FROM_ELEMENT_STRIP) here, index, c, all.width, all.height, all.depth, all.numbers);
#if GPUFS_SEARCH
            holds |= value != 0;
#else
            out.at(e, c) = narrow<scalar>(value);
#endif
        }
        if (__builtin_expect(holds, false))
            list_match(given.list, given.room, index, fetch<scalar, SCATTERED, result::channels>((char *)&out.at(e, 0), out.channel_step));
    };
}

// Takes what it can of the columns from `at` up to `end`, and moves past them.
template <int Length> GPUFS_INLINE void do_rows(const operands &given, index_t (&at)[AXES], index_t end, index_t rows)
{
    const index_t taken = given.in_pieces(end - at[ACROSS], Length);
    if (taken == 0)
        return;
    for (index_t row = 0; row < rows; row++, at[DOWN]++)
        do_pieces<Length>(taken, work_along<ACROSS, true>(given, at));
    at[DOWN] -= rows;
    at[ACROSS] += taken;
}

// What lies inside the margins goes by rows. The margins, and rows too short for a piece, go by columns.
GPUFS_INLINE void do_tile(const operands &given, const index_t (&corner)[AXES])
{
    const index_t left = corner[ACROSS], right = left + given.extent(ACROSS, corner);
    const index_t begin = max(left, MARGIN), end = min(right, given.narrowest - MARGIN);
    const index_t rows = HAS_ROWS ? given.extent(DOWN, corner) : 1;
    index_t at[AXES];
    for (int axis = 0; axis < AXES; axis++)
        at[axis] = axis == ACROSS ? begin : corner[axis];
    do_rows<GROUP>(given, at, end, rows);
    if constexpr (HAS_ROWS)
        do_rows<GROUP / 4>(given, at, end, rows);
    const index_t taken = at[ACROSS] - begin;
    for (index_t x = left; x < right - taken; x++) {
        at[ACROSS] = x < begin ? x : x + taken;
        if constexpr (GPUFS_LOOKS_UP)
            do_singly(0, rows, work_along<DOWN, false>(given, at));
        else
            do_steps(given, rows, work_along<DOWN, false>(given, at));
    }
}

} // namespace gpufs
