// Ray-traces the README's photo.png:
//   alloc photo u8x3 480x320
//   run scene.cu:render over=photo photo pitch:photo width:photo height:photo
#include <math.h>

struct vec {
    float x, y, z;
    __device__ vec operator+(vec b) const
    {
        return {x + b.x, y + b.y, z + b.z};
    }
    __device__ vec operator*(vec b) const
    {
        return {x * b.x, y * b.y, z * b.z};
    }
    __device__ vec operator*(float k) const
    {
        return {x * k, y * k, z * k};
    }
};

struct ball {
    vec centre, colour;
    float shine;
};

__device__ const ball balls[] = {
    {{0, 1, 6}, {.9f, .9f, .9f}, .9f},          {{-1.9f, .7f, 5}, {.8f, .06f, .04f}, .06f},
    {{1.7f, .55f, 4.4f}, {.9f, .6f, .1f}, .5f}, {{-.5f, .3f, 3.7f}, {.05f, .2f, .8f}, .06f},
    {{3.4f, .9f, 8}, {.1f, .5f, .15f}, .06f},
};

__device__ float dot(vec a, vec b)
{
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

__device__ vec unit(vec a)
{
    return a * (1 / sqrtf(dot(a, a)));
}

__device__ float chance(unsigned &state)
{
    state = state * 747796405u + 2891336453u;
    return ((state ^ state >> 15) * 277803737u >> 8) / 16777216.f;
}

__device__ vec anywhere(unsigned &state)
{
    float y = 2 * chance(state) - 1, turn = 6.2831853f * chance(state), radius = sqrtf(1 - y * y);
    return {radius * cosf(turn), y, radius * sinf(turn)};
}

// The distance to the floor or to the nearest ball, which rests on it; or infinity.
__device__ float cast(vec from, vec along, const ball *&hit)
{
    float nearest = along.y < 0 ? -from.y / along.y : INFINITY;
    hit = nullptr;
    for (const ball &b : balls) {
        vec to = b.centre + from * -1;
        float middle = dot(to, along), square = b.centre.y * b.centre.y - dot(to, to) + middle * middle;
        if (square > 0 && middle > 0 && middle - sqrtf(square) < nearest)
            nearest = middle - sqrtf(square), hit = &b;
    }
    return nearest;
}

__device__ vec trace(vec from, vec along, unsigned &state)
{
    vec light = {0, 0, 0}, tint = {1, 1, 1};
    for (int bounce = 0; bounce < 5; bounce++) {
        const ball *hit;
        float distance = cast(from, along, hit);
        if (distance > 1e4f)
            return light + tint * (vec{.1f, .25f, .6f} + vec{.8f, .5f, .1f} * expf(-6 * along.y));
        from = from + along * distance;
        vec normal = hit ? unit(from + hit->centre * -1) : vec{0, 1, 0};
        from = from + normal * 1e-3f;
        vec tile = (int)(floorf(from.x) + floorf(from.z)) & 1 ? vec{.65f, .6f, .5f} : vec{.2f, .16f, .13f};
        vec colour = hit ? hit->colour : tile;
        float shine = hit ? hit->shine : .05f;
        if (chance(state) < shine + (1 - shine) * powf(1 + dot(along, normal), 5)) {
            along = along + normal * (-2 * dot(along, normal));
            tint = shine > .3f ? tint * colour : tint;
            continue;
        }
        tint = tint * colour;
        vec sun = unit(vec{-.7f, .6f, -.4f} + anywhere(state) * .08f);
        if (cast(from, sun, hit) > 1e4f)
            light = light + tint * vec{1.2f, 1, .75f} * fmaxf(dot(normal, sun), 0);
        along = unit(normal + anywhere(state) * .999f);
    }
    return light;
}

__global__ void render(unsigned char *photo, size_t pitch, int width, int height)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height)
        return;
    const int samples = 512;
    unsigned state = (y * width + x) * 2654435761u;
    vec sum = {0, 0, 0};
    for (int i = 0; i < samples; i++) {
        float u = x + chance(state) - width * .5f, v = height * .3f - y - chance(state);
        vec eye = {0, 1.5f, 0}, lens = anywhere(state) * .04f,
            focus = vec{u, v, width * .85f} * (5.5f / width);
        sum = sum + trace(eye + lens, unit(focus + lens * -1), state);
    }
    float channels[] = {sum.x, sum.y, sum.z};
    for (int c = 0; c < 3; c++)
        photo[y * pitch + 3 * x + c] = 255 * powf(fminf(channels[c] / samples, 1), 1 / 2.2f);
}
