/* Matrix products by cuBLAS. */
#include "gpu/cuda/driver.h"

#include <cublas_v2.h>

/* What NVIDIA recommends for its recent chips. With its own, a queue's products can be captured in a graph.
 */
#define WORKSPACE (32 * MIB)

/* clang-format off */
#define BLAS_FUNCTIONS(X) \
    X(cublasCreate) X(cublasSetStream) X(cublasSetWorkspace) X(cublasGetStatusString) X(cublasGemmEx) \
    X(cublasGemmStridedBatchedEx)
/* clang-format on */

static struct {
    BLAS_FUNCTIONS(DECLARE_FUNCTION)
} blas;
static cublasHandle_t handle;

/* No call reads what it writes, so each can be repeated. */
#define BLAS(function, ...)                                                                                  \
    ({                                                                                                       \
        cublasStatus_t status;                                                                               \
        unsigned attempt = 0;                                                                                \
        do                                                                                                   \
            status = blas.function(__VA_ARGS__);                                                             \
        while (lacks_room(status) && cuda_ask_for_room(attempt++));                                          \
        check(status, #function);                                                                            \
    })

static bool lacks_room(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_ALLOC_FAILED || (status != CUBLAS_STATUS_SUCCESS && cuda_is_nearly_full());
}

static int check(cublasStatus_t status, const char *call)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return 0;
    return fail(EIO, "%s: %s", call, blas.cublasGetStatusString(status));
}

int blas_prepare(struct cuda_queue *queue)
{
    static const char *const names[] = {BLAS_FUNCTIONS(NAME_FUNCTION)};
    if (!handle) {
        TRY(toolkit_bind("cublas", &blas, names, COUNT(names)));
        TRY(BLAS(cublasCreate, &handle));
    }
    return queue->workspace ? 0 : CU(cuMemAlloc, &queue->workspace, WORKSPACE);
}

/* cuBLAS is column-major, in which the same bytes say that C' = B' A'. */
int blas_multiply(void *engine_queue, const struct product *product, const uint64_t matrices[3])
{
    static const cudaDataType types[] = {
        [F16] = CUDA_R_16F, [BF16] = CUDA_R_16BF, [F32] = CUDA_R_32F, [F64] = CUDA_R_64F};
    static const float singles[] = {0, 1};
    static const double doubles[] = {0, 1};
    struct cuda_queue *queue = engine_queue;
    TRY(blas_prepare(queue));
    TRY(BLAS(cublasSetStream, handle, queue->stream));
    TRY(BLAS(cublasSetWorkspace, handle, pointer_to(queue->workspace), WORKSPACE));

    bool wide = product->scalar == F64;
    const void *zero = wide ? (const void *)doubles : singles,
               *one = wide ? (const void *)&doubles[1] : &singles[1];
    cublasComputeType_t sums = wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;
    cudaDataType type = types[product->scalar];
    void *a = pointer_to(matrices[0]), *b = pointer_to(matrices[1]), *c = pointer_to(matrices[2]);
    const uint64_t *pitch = product->pitch, *slice = product->slice;
    int columns = (int)product->columns, rows = (int)product->rows, inner = (int)product->inner;
    if (product->batch == 1)
        return BLAS(cublasGemmEx, handle, CUBLAS_OP_N, CUBLAS_OP_N, columns, rows, inner, one, b, type,
                    (int)pitch[1], a, type, (int)pitch[0], zero, c, type, (int)pitch[2], sums,
                    CUBLAS_GEMM_DEFAULT);
    return BLAS(cublasGemmStridedBatchedEx, handle, CUBLAS_OP_N, CUBLAS_OP_N, columns, rows, inner, one, b,
                type, (int)pitch[1], (long long)slice[1], a, type, (int)pitch[0], (long long)slice[0], zero,
                c, type, (int)pitch[2], (long long)slice[2], (int)product->batch, sums, CUBLAS_GEMM_DEFAULT);
}
