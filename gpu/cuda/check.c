/* What `gpufs doctor` asks of the driver, the GPUs and NVRTC. Nothing here makes a context, so it takes no
 * memory from a GPU, and disturbs no mount. */
#include "gpu/cuda/driver.h"

#include "gpu/device/compiling.h"
#include "gpu/kernels/embedded.h"

/* Drivers are numbered here by the CUDA version that they serve. One of the Toolkit's major version runs what
 * any of its NVRTCs makes. */
#define OLDEST_DRIVER MAX(11080, CUDA_VERSION / 1000 * 1000)
#define DRIVER_THAT_LISTS_KERNELS 12040
#define VERSION_PARTS(version) (version) / 1000, (version) % 1000 / 10

/* Stands for the newest target that NVRTC has. */
#define ANY_TARGET INT32_MAX

/* Fails with the cause for each GPU that fails. */
static int check_each(int count, int (*check)(int index, const struct device_facts *))
{
    AUTO(blob_clear) struct blob causes = {0};
    FILE *out = blob_open(&causes);
    int failures = 0;
    for (int index = 0; index < count; index++) {
        struct device_facts facts = {0};
        if (cuda_describe(index, &facts) < 0 || check(index, &facts) < 0)
            fprintf(out, "%sdevice %d (%s): %s", failures++ ? "; " : "", index, facts.name, error_text());
    }
    fclose(out);
    return failures ? fail(ENOTSUP, "%s", causes.bytes) : 0;
}

static int check_device(int index, const struct device_facts *facts)
{
    (void)facts;
    TRY(cuda_check_sharing(index));
    return cuda_check_mode(index);
}

int cuda_check_devices(void)
{
    int count = cuda_start(), version;
    TRY(count);
    TRY(CU(cuDriverGetVersion, &version));
    if (version < OLDEST_DRIVER)
        return fail(ENOTSUP,
                    "the NVIDIA driver serves CUDA %d.%d, and this gpufs needs %d.%d: install a newer driver",
                    VERSION_PARTS(version), VERSION_PARTS(OLDEST_DRIVER));
    TRY(check_each(count, check_device));
    if (version < DRIVER_THAT_LISTS_KERNELS)
        return fail(ENOTSUP,
                    "the NVIDIA driver serves CUDA %d.%d, so it runs .cu sources but no .ptx, .cubin or "
                    ".fatbin: install driver 550 or later",
                    VERSION_PARTS(version));
    return 0;
}

/* This needs all that a kernel does: NVRTC, the library of built-ins beside it, and the Toolkit's headers. */
static int compile_sample(int target)
{
    AUTO(sources_clear) struct sources sources = {0};
    sources_add(
        &sources, "sample.cu",
        "#include <stdint.h>\n#include <cuda_fp16.h>\nnamespace gpufs { __global__ void sample() {} }\n");
    sources_add(&sources, MACROS_FILE, "");
    for (const struct embedded *header = embedded_headers; header->name; header++)
        sources_add(&sources, header->name, header->text);
    AUTO(compiled_clear) struct compiled compiled = {0};
    AUTO(blob_clear) struct blob words = {0};
    FILE *log = blob_open(&words);
    int result = cuda_toolchain.compile(target, &sources, "gpufs::sample", &compiled, log);
    fclose(log);
    if (result < 0 && words.size > 0)
        return fail(EIO, "NVRTC cannot compile (%.*s): install the whole CUDA Toolkit",
                    (int)strcspn(words.bytes, "\n"), words.bytes);
    return result;
}

static int check_target(int index, const struct device_facts *facts)
{
    (void)index;
    return compile_sample(facts->major * 10 + facts->minor);
}

int cuda_check_compiler(void)
{
    int count = cuda_start();
    return count > 0 ? check_each(count, check_target) : compile_sample(ANY_TARGET);
}
