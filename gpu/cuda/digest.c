/* Digests of a GPU's memory, by the one kernel that the server runs. It is PTX, which the driver compiles.
 *
 * A block takes a portion. Each of its threads computes SipHash-2-4-128 of its own number and of its share of
 * the bytes, and the portion's digest is the exclusive or of those. The key is secret, so two different
 * portions have the same digest once in 2^128, even if someone chose them. */
#include "gpu/cuda/driver.h"

#include "gpu/device/device.h"

#include <pthread.h>
#include <sys/random.h>

#define THREADS 512
#define TABLE_PORTIONS (HUGE_PAGE / sizeof(struct portion))

static_assert(sizeof(struct portion) == 32 && offsetof(struct portion, digest) == 16, "as the kernel has it");

/* clang-format off */
#define ROTATE(v, by) "shl.b64 up, " #v ", " #by "; shr.u64 " #v ", " #v ", 64-" #by "; or.b64 " #v ", " #v ", up;\n"
#define MIX(a, b, by) "add.u64 " #a ", " #a ", " #b ";" ROTATE(b, by) "xor.b64 " #b ", " #b ", " #a ";\n"
#define ROUND MIX(v0, v1, 13) ROTATE(v0, 32) MIX(v2, v3, 16) MIX(v0, v3, 21) MIX(v2, v1, 17) ROTATE(v2, 32)
#define ABSORB(word) "xor.b64 v3, v3, " #word ";" ROUND ROUND "xor.b64 v0, v0, " #word ";\n"
#define SQUEEZE(half) ROUND ROUND ROUND ROUND \
    "xor.b64 a, v0, v1; xor.b64 b, v2, v3; xor.b64 a, a, b; red.shared.xor.b64 [sum+" #half "], a;\n"

static const char source[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".entry gpufs_digest(.param .u64 table, .param .u64 key0, .param .u64 key1) {\n"
    ".reg .u64 v0, v1, v2, v3, a, b, up, portion, at, end, step, length;\n"
    ".reg .u32 number;\n"
    ".reg .pred first, done;\n"
    ".shared .align 16 .u64 sum[2], place[2];\n"

    /* The table is in host memory, so one thread reads it for all. */
    "ld.param.u64 portion, [table]; mov.u32 number, %ctaid.x; mad.wide.u32 portion, number, 32, portion;\n"
    "mov.u32 number, %tid.x; setp.eq.u32 first, number, 0;\n"
    "@first ld.global.v2.u64 {a, b}, [portion];\n"
    "@first st.shared.v2.u64 [place], {a, b};\n"
    "@first st.shared.v2.u64 [sum], {0, 0};\n"
    "bar.sync 0;\n"
    "ld.shared.v2.u64 {at, end}, [place]; add.u64 end, end, at; mad.wide.u32 at, number, 16, at;\n"

    "ld.param.u64 a, [key0]; ld.param.u64 b, [key1];\n"
    "xor.b64 v0, a, 0x736f6d6570736575; xor.b64 v1, b, 0x646f72616e646f6d; xor.b64 v1, v1, 0xee;\n"
    "xor.b64 v2, a, 0x6c7967656e657261; xor.b64 v3, b, 0x7465646279746573;\n"
    "cvt.u64.u32 a, number; mov.u64 length, 8;\n"
    ABSORB(a)

    "mov.u32 number, %ntid.x; mul.wide.u32 step, number, 16;\n"
    "next: setp.ge.u64 done, at, end; @done bra finish;\n"
    "ld.global.v2.u64 {a, b}, [at]; add.u64 at, at, step; add.u64 length, length, 16;\n"
    ABSORB(a) ABSORB(b)
    "bra next;\n"

    "finish: shl.b64 length, length, 56;\n"
    ABSORB(length)
    "xor.b64 v2, v2, 0xee;\n" SQUEEZE(0)
    "xor.b64 v1, v1, 0xdd;\n" SQUEEZE(8)
    "bar.sync 0;\n"
    "@first ld.shared.v2.u64 {a, b}, [sum];\n"
    "@first st.global.v2.u64 [portion+16], {a, b};\n"
    "}\n";
/* clang-format on */

/* All of these are made at the first need, under the lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t key[2];
static struct portion *table; /* pinned */
static CUfunction kernels[DEVICES_MAX];

static int make_table(void)
{
    if (getrandom(key, sizeof key, 0) != sizeof key)
        return fail_errno("getrandom");
    struct portion *memory = huge_pages(HUGE_PAGE);
    if (!memory)
        return -ENOMEM;
    int result =
        CU(cuMemHostRegister, memory, HUGE_PAGE, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result < 0)
        free(memory);
    else
        table = memory;
    return result;
}

static int load_kernel(CUfunction *kernel)
{
    CUmodule module;
    TRY(cuda_load_module(&(struct blob){(char *)source, sizeof source}, &module));
    int result = CU(cuModuleGetFunction, kernel, module, "gpufs_digest");
    if (result < 0)
        CU_OR_LOG(cuModuleUnload, module);
    return result;
}

static int digest_through_table(int index, CUstream stream, struct portion *portions, size_t count)
{
    TRY(cuda_enter(index));
    if (!table)
        TRY(make_table());
    if (!kernels[index])
        TRY(load_kernel(&kernels[index]));
    CUdeviceptr mapped;
    TRY(CU(cuMemHostGetDevicePointer, &mapped, table, 0));
    for (size_t some; count > 0; count -= some, portions += some) {
        some = MIN(count, TABLE_PORTIONS);
        memcpy(table, portions, some * sizeof *portions);
        TRY(CU(cuLaunchKernel, kernels[index], (unsigned)some, 1, 1, THREADS, 1, 1, 0, stream,
               (void *[]){&mapped, &key[0], &key[1]}, NULL));
        TRY(CU(cuStreamSynchronize, stream));
        memcpy(portions, table, some * sizeof *portions);
    }
    return 0;
}

int cuda_digest(int index, void *lane, struct portion *portions, size_t count)
{
    pthread_mutex_lock(&lock);
    int result = digest_through_table(index, lane, portions, count);
    pthread_mutex_unlock(&lock);
    return result;
}
