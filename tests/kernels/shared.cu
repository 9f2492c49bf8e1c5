// Kernels whose answers are wrong unless shared memory and barriers work.

__global__ void block_sums(const int *in, int *sums)
{
    __shared__ int partial[128];
    partial[threadIdx.x] = in[blockIdx.x * 128 + threadIdx.x];
    for (unsigned half = 64; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half)
            partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    if (threadIdx.x == 0)
        sums[blockIdx.x] = partial[0];
}

__global__ void reverse(int *values, int count)
{
    extern __shared__ int staged[];
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        staged[i] = values[i];
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x)
        values[i] = staged[count - 1 - i];
}
