// Kernels for every form of launch and argument.

__device__ unsigned long long thread_index()
{
    return (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;
}

extern "C" __global__ void add(float *values, float amount, int count)
{
    if (thread_index() < count)
        values[thread_index()] += amount;
}

__global__ void twice(const float *in, float *out, size_t count)
{
    if (thread_index() < count)
        out[thread_index()] = 2 * in[thread_index()];
}

__global__ void invert(unsigned char *image, size_t pitch, int width, int height)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height)
        image[y * pitch + x] = 255 - image[y * pitch + x];
}

__global__ void coordinates(int *volume, size_t pitch, size_t slice, int width, int height, int depth)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    int z = blockIdx.z * blockDim.z + threadIdx.z;
    if (x < width && y < height && z < depth)
        ((int *)((char *)volume + z * slice + y * pitch))[x] = x + 100 * y + 10000 * z;
}

// Stores the grid, the block, and how many threads ran.
__global__ void geometry(unsigned *out)
{
    if (atomicAdd(&out[6], 1u) == 0) {
        out[0] = gridDim.x, out[1] = gridDim.y, out[2] = gridDim.z;
        out[3] = blockDim.x, out[4] = blockDim.y, out[5] = blockDim.z;
    }
}

__global__ void numbers(double *out, signed char a, unsigned char b, short c, unsigned short d, int e,
                        unsigned f, long long g, unsigned long long h, float i, double j, bool k)
{
    out[0] = a, out[1] = b, out[2] = c, out[3] = d, out[4] = e, out[5] = f;
    out[6] = (double)g, out[7] = (double)h, out[8] = i, out[9] = j, out[10] = k;
}

__global__ void store_wide(unsigned long long *out, unsigned long long value)
{
    *out = value;
}

__global__ void sum_list(const float *const *inputs, int input_count, float *out, int count)
{
    if (thread_index() < count)
        for (int i = 0; i < input_count; i++)
            out[thread_index()] += inputs[i][thread_index()];
}

__global__ void number_list(float **outputs)
{
    outputs[threadIdx.x][0] = threadIdx.x + 1.0f;
}

__global__ void histogram(const unsigned char *bytes, int count, unsigned *bins)
{
    if (thread_index() < count)
        atomicAdd(&bins[bytes[thread_index()]], 1u);
}

__global__ void greet(int number, float fraction)
{
    printf("thread %d has %d and %.2f and %s\n", (int)threadIdx.x, number, fraction, "text");
}

namespace inner
{
__global__ void seven(int *out)
{
    *out = 7;
}
} // namespace inner

template <typename T, int N> __global__ void ramp(T *out)
{
    for (int i = 0; i < N; i++)
        out[i] = T(i) / T(2);
}
