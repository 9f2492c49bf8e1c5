// A step whose result depends on the order in which steps run.

__global__ void mix(const unsigned *in, unsigned *out, unsigned salt, int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        out[i] = out[i] * 31 + in[i] + salt;
}
