// Compiled ahead of time by nvcc, to be loaded with no source.

extern "C" __global__ void scale(float *values, float factor, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] *= factor;
}

__global__ void mangled(int *out)
{
    *out = 42;
}
