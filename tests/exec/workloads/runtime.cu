// The runtime's own calls: threads with their default streams, a graph, a texture over pitched memory, a
// pool, managed memory and a reset. It prints sums that must not depend on when it was put to sleep.
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <unistd.h>
#include <vector>

#define CHECK(call)                                                                                          \
    if (cudaError_t error = (call)) {                                                                        \
        printf("%s: %s\n", #call, cudaGetErrorName(error));                                                  \
        exit(1);                                                                                             \
    }

const int SIDE = 1024, COUNT = SIDE * SIDE, ROUNDS = 100;

__global__ void stir(unsigned *words, unsigned salt)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    words[i] = words[i] * 2654435761u + i + salt;
}

__global__ void sample(cudaTextureObject_t texture, unsigned *words)
{
    words[blockIdx.x * SIDE + threadIdx.x] ^= tex2D<unsigned>(texture, blockIdx.x, threadIdx.x);
}

static unsigned long sum(const unsigned *words)
{
    std::vector<unsigned> host(COUNT);
    CHECK(cudaMemcpy(host.data(), words, COUNT * sizeof *words, cudaMemcpyDefault));
    unsigned long total = 0;
    for (unsigned word : host)
        total = total * 31 + word;
    return total;
}

static cudaTextureObject_t make_texture()
{
    cudaResourceDesc resource = {cudaResourceTypePitch2D};
    auto &plane = resource.res.pitch2D;
    plane = {nullptr, cudaCreateChannelDesc<unsigned>(), SIDE, SIDE};
    CHECK(cudaMallocPitch(&plane.devPtr, &plane.pitchInBytes, SIDE * sizeof(unsigned), SIDE));
    CHECK(cudaMemset2D(plane.devPtr, plane.pitchInBytes, 1, SIDE * sizeof(unsigned), SIDE));
    stir<<<SIDE, SIDE>>>((unsigned *)plane.devPtr, 5);
    cudaTextureDesc reading = {};
    cudaTextureObject_t texture;
    CHECK(cudaCreateTextureObject(&texture, &resource, &reading, nullptr));
    return texture;
}

static void work(int kind, unsigned long *result)
{
    unsigned *words;
    size_t size = COUNT * sizeof *words;
    if (kind == 0) {
        CHECK(cudaMalloc(&words, size));
    } else if (kind == 1) {
        CHECK(cudaMallocAsync(&words, size, cudaStreamPerThread));
    } else {
        CHECK(cudaMallocManaged(&words, size));
    }
    CHECK(cudaMemset(words, kind, size));
    cudaTextureObject_t texture = make_texture();
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeThreadLocal));
    sample<<<SIDE, SIDE>>>(texture, words);
    usleep(100000);
    stir<<<SIDE, SIDE>>>(words, 1);
    CHECK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
    CHECK(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(cudaGraphLaunch(replay, cudaStreamPerThread));
        stir<<<SIDE, SIDE>>>(words, round);
        usleep(5000);
    }
    *result = sum(words);
    CHECK(cudaFree(words));
}

int main()
{
    for (int life = 0; life < 2; life++) {
        unsigned long results[3];
        std::vector<std::thread> threads;
        for (int kind = 0; kind < 3; kind++)
            threads.emplace_back(work, kind, &results[kind]);
        for (std::thread &thread : threads)
            thread.join();
        printf("%lx %lx %lx\n", results[0], results[1], results[2]);
        CHECK(cudaDeviceReset());
    }
}
