// A box blur of an RGB picture. Each block stages its tile, with a border, in shared memory.
// gpufs: -DTILE=16 -DRADIUS=2
#define SPAN (TILE + 2 * RADIUS)
#define AREA ((2 * RADIUS + 1) * (2 * RADIUS + 1))

__global__ void blur(const unsigned char *in, unsigned char *out, size_t pitch, int width, int height)
{
    __shared__ unsigned char tile[SPAN][SPAN][3];
    int left = blockIdx.x * TILE, top = blockIdx.y * TILE;
    for (int i = threadIdx.y * TILE + threadIdx.x; i < SPAN * SPAN; i += TILE * TILE) {
        int x = min(max(left + i % SPAN - RADIUS, 0), width - 1);
        int y = min(max(top + i / SPAN - RADIUS, 0), height - 1);
        for (int c = 0; c < 3; c++)
            tile[i / SPAN][i % SPAN][c] = in[y * pitch + 3 * x + c];
    }
    __syncthreads();

    int x = left + threadIdx.x, y = top + threadIdx.y;
    if (x >= width || y >= height)
        return;
    for (int c = 0; c < 3; c++) {
        int sum = AREA / 2;
        for (int dy = 0; dy <= 2 * RADIUS; dy++)
            for (int dx = 0; dx <= 2 * RADIUS; dx++)
                sum += tile[threadIdx.y + dy][threadIdx.x + dx][c];
        out[y * pitch + 3 * x + c] = sum / AREA;
    }
}
