// Kernels that reach CUDA arrays through texture and surface objects.
#define X ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#define Y ((int)(blockIdx.y * blockDim.y + threadIdx.y))
#define Z ((int)(blockIdx.z * blockDim.z + threadIdx.z))

__global__ void fetch1(cudaTextureObject_t in, float *out, int width)
{
    if (X < width)
        out[X] = tex1D<float>(in, X + 0.5f);
}

template <typename T>
__global__ void fetch2(cudaTextureObject_t in, T *out, int width, int height, float shift)
{
    if (X < width && Y < height)
        out[Y * width + X] = tex2D<T>(in, X + 0.5f + shift, Y + 0.5f);
}

__global__ void fetch3(cudaTextureObject_t in, float *out, int width, int height, int depth)
{
    if (X < width && Y < height && Z < depth)
        out[(Z * height + Y) * width + X] = tex3D<float>(in, X + 0.5f, Y + 0.5f, Z + 0.5f);
}

__global__ void raise1(cudaSurfaceObject_t values, int width)
{
    if (X < width)
        surf1Dwrite(surf1Dread<float>(values, X * 4) + X, values, X * 4);
}

__global__ void raise2(cudaSurfaceObject_t values, int width, int height)
{
    if (X < width && Y < height)
        surf2Dwrite(surf2Dread<float>(values, X * 4, Y) + Y, values, X * 4, Y);
}

__global__ void raise3(cudaSurfaceObject_t values, int width, int height, int depth)
{
    if (X < width && Y < height && Z < depth)
        surf3Dwrite(surf3Dread<float>(values, X * 4, Y, Z) + Z, values, X * 4, Y, Z);
}
