/* Matrix products by OpenBLAS. It is large, so only a runner that needs it opens it. The work is shared out
 * here, so that a stack of small matrices takes every core too. */
#include "gpu/cpu/blas.h"

#include "common/parallel.h"
#include "gpu/cpu/crew.h"

#include <dlfcn.h>
#include <pthread.h>

#define MULTIPLICATIONS_WORTH_A_CORE (1 << 20)
#define BUILT_FOR_PTHREADS 1
/* It keeps memory for a fixed number, which is at least this in a distribution's build. */
#define CALLERS_MAX 64

/* From the CBLAS standard. */
enum { ROW_MAJOR = 101, AS_IT_IS = 111, TRANSPOSED = 112 };
#define GEMM(name, F)                                                                                        \
    void (*(name))(int order, int a_way, int b_way, int rows, int columns, int inner, F alpha, const F *a,   \
                   int a_pitch, const F *b, int b_pitch, F beta, F *c, int c_pitch)
#define GEMV(name, F)                                                                                        \
    void (*(name))(int order, int way, int rows, int columns, F alpha, const F *a, int a_pitch, const F *x,  \
                   int x_step, F beta, F *y, int y_step)

static GEMM(sgemm, float);
static GEMM(dgemm, double);
static GEMV(sgemv, float);
static GEMV(dgemv, double);

/* How many threads may be in the library at once. Its serial build has no locks, so two callers there would
 * be given the same memory to work in. Streams take turns, to stay within this. */
static unsigned callers;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

int cpu_blas_open(void)
{
    static void *library;
    if (library)
        return 0;
    /* Or it would start a thread for each core as it loads. */
    setenv("OPENBLAS_NUM_THREADS", "1", 1);
#ifdef __x86_64__
    /* It goes by the processor's model, and gives one that is newer than itself slower kernels. */
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        setenv("OPENBLAS_CORETYPE", "SkylakeX", 0);
#endif
    library = dlopen("libopenblas.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(EIO, "matmul on cpu needs OpenBLAS, so install libopenblas0-pthread: %s", dlerror());
    int (*build)(void) = dlsym(library, "openblas_get_parallel");
    callers = build() == BUILT_FOR_PTHREADS ? MIN(core_count(), CALLERS_MAX) : 1;
    sgemm = dlsym(library, "cblas_sgemm");
    dgemm = dlsym(library, "cblas_dgemm");
    sgemv = dlsym(library, "cblas_sgemv");
    dgemv = dlsym(library, "cblas_dgemv");
    return 0;
}

/* Some rows and columns of one result. */
struct piece {
    bool doubles;
    int rows, columns, inner, pitch[3];
    void *a, *b, *c;
};

/* A general product would spend longer on packing the matrix than on multiplying it by a vector. */
static void multiply_by_vector(const struct piece *piece)
{
    bool on_left = piece->rows == 1;
    int way = on_left ? TRANSPOSED : AS_IT_IS, pitch = piece->pitch[on_left];
    int rows = on_left ? piece->inner : piece->rows, columns = on_left ? piece->columns : piece->inner;
    int in_step = on_left ? 1 : piece->pitch[1], out_step = on_left ? 1 : piece->pitch[2];
    void *matrix = on_left ? piece->b : piece->a, *vector = on_left ? piece->a : piece->b;
    /* Some releases scale what was there by 0, which keeps a NaN. */
    size_t size = piece->doubles ? sizeof(double) : sizeof(float);
    for (size_t i = 0; i < (size_t)piece->rows * (size_t)piece->columns; i++)
        memset((char *)piece->c + i * (size_t)out_step * size, 0, size);
    if (piece->doubles)
        dgemv(ROW_MAJOR, way, rows, columns, 1, matrix, pitch, vector, in_step, 1, piece->c, out_step);
    else
        sgemv(ROW_MAJOR, way, rows, columns, 1, matrix, pitch, vector, in_step, 1, piece->c, out_step);
}

static void multiply(const struct piece *piece)
{
    if (piece->rows == 1 || piece->columns == 1)
        multiply_by_vector(piece);
    else if (piece->doubles)
        dgemm(ROW_MAJOR, AS_IT_IS, AS_IT_IS, piece->rows, piece->columns, piece->inner, 1, piece->a,
              piece->pitch[0], piece->b, piece->pitch[1], 0, piece->c, piece->pitch[2]);
    else
        sgemm(ROW_MAJOR, AS_IT_IS, AS_IT_IS, piece->rows, piece->columns, piece->inner, 1, piece->a,
              piece->pitch[0], piece->b, piece->pitch[1], 0, piece->c, piece->pitch[2]);
}

/* The results' rows, or their columns if there are more of those, are counted through the batch. */
struct sharing {
    const struct product *product;
    const uint64_t *matrices;
    bool by_rows;
    uint64_t length, each;
};

static void multiply_share(void *argument, uint64_t share)
{
    const struct sharing *sharing = argument;
    const struct product *product = sharing->product;
    const uint64_t *pitch = product->pitch, *slice = product->slice, *base = sharing->matrices;
    uint64_t size = scalars[product->scalar].size;
    uint64_t end = MIN((share + 1) * sharing->each, sharing->length * product->batch);
    for (uint64_t next = share * sharing->each, count; next < end; next += count) {
        uint64_t z = next / sharing->length, first = next % sharing->length;
        uint64_t y = sharing->by_rows ? first : 0, x = sharing->by_rows ? 0 : first;
        count = MIN(end - next, sharing->length - first);
        multiply(&(struct piece){.doubles = product->scalar == F64,
                                 .rows = (int)(sharing->by_rows ? count : product->rows),
                                 .columns = (int)(sharing->by_rows ? product->columns : count),
                                 .inner = (int)product->inner,
                                 .pitch = {(int)pitch[0], (int)pitch[1], (int)pitch[2]},
                                 .a = pointer_to(base[0] + (z * slice[0] + y * pitch[0]) * size),
                                 .b = pointer_to(base[1] + (z * slice[1] + x) * size),
                                 .c = pointer_to(base[2] + (z * slice[2] + y * pitch[2] + x) * size)});
    }
}

void cpu_blas_multiply(const struct product *product, const uint64_t matrices[3])
{
    uint64_t length = MAX(product->rows, product->columns);
    uint64_t work = size_mul(product->rows * product->columns * product->batch, product->inner);
    uint64_t shares = MIN(work / MULTIPLICATIONS_WORTH_A_CORE + 1, callers);
    struct sharing sharing = {product, matrices, length == product->rows, length,
                              divide_up(length * product->batch, shares)};
    pthread_mutex_lock(&turn);
    crew_share(shares, multiply_share, &sharing);
    pthread_mutex_unlock(&turn);
}
