// The loops of `transpose` on the cpu device.
#include "gpufs_elements.cuh"

namespace gpufs {

// Where the elements of a tile lie, in bytes.
struct tile_at {
    char *start;
    index_t across, down;

    GPUFS_INLINE tile_at turned() const { return {start, down, across}; }
};

template <int Size> GPUFS_INLINE void move_columns(tile_at to, tile_at from, index_t columns, index_t rows)
{
    for (index_t x = 0; x < columns; x++)
#pragma GCC unroll 4
        for (index_t y = 0; y < rows; y++)
            memcpy(to.start + x * to.across + y * to.down, from.start + x * from.across + y * from.down, Size);
}

// A tile's rows and columns are each several cache lines long. Rows that are far apart may all want the same few places
// in the cache, so they are first copied side by side.
template <int Size>
__global__ void transpose(char *in, index_t in_pitch, index_t in_slice, char *out, index_t out_pitch, index_t out_slice,
                          index_t width, index_t height, index_t depth)
{
    constexpr index_t COLUMNS = 256 / Size, ROWS = 256, FEW_ROWS = 8, PITCH = 256 + 64;
    alignas(64) char stage[ROWS * PITCH];
    const index_t across = (width + COLUMNS - 1) / COLUMNS, down = (height + ROWS - 1) / ROWS;
    const stretch mine(across * down * depth, blockIdx.x, gridDim.x);
    for (index_t number = mine.begin; number < mine.end; number++) {
        const place tile = place_of(number, across, down);
        const index_t left = tile.x * COLUMNS, top = tile.y * ROWS;
        const index_t columns = ::min(COLUMNS, width - left), rows = ::min(ROWS, height - top);
        tile_at from = {in + tile.z * in_slice + top * in_pitch + left * Size, Size, in_pitch};
        tile_at to = {out + tile.z * out_slice + left * out_pitch + top * Size, out_pitch, Size};
        if (rows > FEW_ROWS && in_pitch > PITCH) {
            for (index_t y = 0; y < rows; y++)
                memcpy(stage + y * PITCH, from.start + y * in_pitch, columns * Size);
            from = {stage, Size, PITCH};
        }
        if (rows > FEW_ROWS || rows > columns)
            move_columns<Size>(to, from, columns, rows);
        else
            move_columns<Size>(to.turned(), from.turned(), rows, columns);
    }
}

} // namespace gpufs
