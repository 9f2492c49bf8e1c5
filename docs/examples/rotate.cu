// Turns a picture about its centre. The texture unit interpolates, and clamps at the edges.

__global__ void rotate(cudaTextureObject_t in, uchar4 *out, size_t pitch, int width, int height,
                       float degrees)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height)
        return;
    float angle = degrees * 3.14159265f / 180, u = x + 0.5f - width / 2.0f, v = y + 0.5f - height / 2.0f;
    float4 p = tex2D<float4>(in, u * cosf(angle) - v * sinf(angle) + width / 2.0f,
                             u * sinf(angle) + v * cosf(angle) + height / 2.0f);
    ((uchar4 *)((char *)out + y * pitch))[x] =
        make_uchar4(p.x * 255 + 0.5f, p.y * 255 + 0.5f, p.z * 255 + 0.5f, p.w * 255 + 0.5f);
}
