/* Compiling CUDA C with NVRTC. */
#include "gpu/cuda/compilers.h"
#include "gpu/cuda/library.h"

#include <nvrtc.h>

/* clang-format off */
#define NVRTC_FUNCTIONS(X) \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) \
    X(nvrtcAddNameExpression) X(nvrtcGetLoweredName) X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) \
    X(nvrtcGetProgramLog) X(nvrtcGetPTXSize) X(nvrtcGetPTX) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) \
    X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)
/* clang-format on */

static struct {
    NVRTC_FUNCTIONS(DECLARE_FUNCTION)
} nvrtc;
static int major, minor; /* of the library, which may be newer or older than its header */

#define NVRTC(function, ...) check(nvrtc.function(__VA_ARGS__), #function)

/* Headers that sources expect, and that NVRTC lacks or cannot parse. */
static const char *const stand_ins[] = {"assert.h",       "float.h",
                                        "limits.h",       "math.h",
                                        "stdbool.h",      "stddef.h",
                                        "stdint.h",       "stdio.h",
                                        "stdlib.h",       "string.h",
                                        "cassert",        "cfloat",
                                        "climits",        "cmath",
                                        "cstddef",        "cstdint",
                                        "cstdio",         "cstdlib",
                                        "cstring",        "cuda.h",
                                        "cuda_runtime.h", "device_launch_parameters.h"};

static int check(nvrtcResult result, const char *call)
{
    if (result == NVRTC_SUCCESS)
        return 0;
    bool users = result == NVRTC_ERROR_COMPILATION || result == NVRTC_ERROR_INVALID_OPTION ||
                 result == NVRTC_ERROR_NAME_EXPRESSION_NOT_VALID;
    return fail(users ? EINVAL : EIO, "%s: %s", call, nvrtc.nvrtcGetErrorString(result));
}

static int start(void)
{
    static const char *const names[] = {NVRTC_FUNCTIONS(NAME_FUNCTION)};
    if (major)
        return 0;
    TRY(toolkit_bind("nvrtc", &nvrtc, names, COUNT(names)));
    return NVRTC(nvrtcVersion, &major, &minor);
}

int nvrtc_identify(FILE *out)
{
    TRY(start());
    fprintf(out, "nvrtc %d.%d", major, minor);
    return 0;
}

int nvrtc_nearest_target(int target)
{
    int count, known[128], nearest = 0;
    TRY(start());
    TRY(NVRTC(nvrtcGetNumSupportedArchs, &count));
    if (count > (int)COUNT(known))
        return fail(EIO, "NVRTC lists too many targets");
    TRY(NVRTC(nvrtcGetSupportedArchs, known));
    for (int i = 0; i < count; i++)
        if (known[i] <= target)
            nearest = MAX(nearest, known[i]);
    if (!nearest)
        return fail(EIO, "this CUDA Toolkit no longer compiles for sm_%d: install an older one", target);
    return nearest;
}

static int create_program(const struct sources *sources, nvrtcProgram *program)
{
    AUTO(sources_clear) struct sources all = {0};
    for (size_t i = 0; i < sources->count; i++)
        sources_add(&all, sources->names[i], sources->texts[i]);
    for (size_t i = 0; i < COUNT(stand_ins); i++)
        sources_add(&all, stand_ins[i], "#include \"gpufs_libc.cuh\"\n");
    AUTO_FREE char *unit = unit_includes(sources);
    return NVRTC(nvrtcCreateProgram, program, unit, "unit.cu", (int)all.count, all.texts, all.names);
}

static int run_compiler(nvrtcProgram program, struct architecture architecture, const struct sources *sources,
                        struct blob *log)
{
    AUTO_FREE char *target =
        format("--gpu-architecture=%s_%d", architecture.ptx ? "compute" : "sm", architecture.number);
    AUTO_FREE const char **options = NULL;
    size_t count = 0;
    *APPEND(options, count) = target;
    *APPEND(options, count) = "--device-int128";
    *APPEND(options, count) = "--device-as-default-execution-space";
    /* NVRTC's own cache would start the driver, which takes longer than a compile. */
    if (major * 100 + minor >= 1209)
        *APPEND(options, count) = "--no-cache";
    *APPEND(options, count) = "-I" GPUFS_CUDA_HOME "/include";
    *APPEND(options, count) = "-I" GPUFS_CUDA_HOME "/include/cccl";
    for (size_t i = 0; i < sources->option_count; i++)
        *APPEND(options, count) = sources->options[i];
    if (sources->debug)
        *APPEND(options, count) = "--device-debug";
    if (!names_standard(sources))
        *APPEND(options, count) = "-std=c++17";
    nvrtcResult result = nvrtc.nvrtcCompileProgram(program, (int)count, options);
    TRY(NVRTC(nvrtcGetProgramLogSize, program, &log->size));
    log->bytes = must(calloc(log->size + 1, 1));
    TRY(NVRTC(nvrtcGetProgramLog, program, log->bytes));
    return check(result, "nvrtcCompileProgram");
}

static int take_image(nvrtcProgram program, bool ptx, struct blob *image)
{
    if (ptx)
        TRY(NVRTC(nvrtcGetPTXSize, program, &image->size));
    else
        TRY(NVRTC(nvrtcGetCUBINSize, program, &image->size));
    image->bytes = must(calloc(image->size + 1, 1));
    return ptx ? NVRTC(nvrtcGetPTX, program, image->bytes) : NVRTC(nvrtcGetCUBIN, program, image->bytes);
}

static int ask_for_symbols(nvrtcProgram program, const struct sources *sources, const char *kernel,
                           const char *probe)
{
    TRY(NVRTC(nvrtcAddNameExpression, program, kernel));
    TRY(NVRTC(nvrtcAddNameExpression, program, probe));
    for (size_t i = 0; i < sources->variable_count; i++) {
        AUTO_FREE char *address = format("&%s", sources->variables[i]);
        TRY(NVRTC(nvrtcAddNameExpression, program, address));
    }
    return 0;
}

static int take_symbols(nvrtcProgram program, const struct sources *sources, const char *kernel,
                        const char *probe, struct compiled *compiled)
{
    const char *symbol;
    TRY(NVRTC(nvrtcGetLoweredName, program, kernel, &symbol));
    compiled->entry = copy_text(symbol);
    TRY(NVRTC(nvrtcGetLoweredName, program, probe, &symbol));
    compiled->symbols = copy_text(symbol);
    for (size_t i = 0; i < sources->variable_count; i++) {
        AUTO_FREE char *address = format("&%s", sources->variables[i]);
        TRY(NVRTC(nvrtcGetLoweredName, program, address, &symbol));
        compiled_add_variable(compiled, symbol, strlen(symbol));
    }
    return 0;
}

/* That fails only for what is no program. */
static void destroy_program(nvrtcProgram *program)
{
    if (*program && nvrtc.nvrtcDestroyProgram(program) != NVRTC_SUCCESS)
        abort();
}

int nvrtc_compile(struct architecture architecture, const struct sources *sources, const char *kernel,
                  struct compiled *compiled, struct blob *log)
{
    AUTO(destroy_program) nvrtcProgram program = NULL;
    TRY(create_program(sources, &program));
    AUTO_FREE char *address = format("&%s", kernel);
    AUTO_FREE char *probe = unit_probe(sources, address);
    if (*kernel)
        TRY(ask_for_symbols(program, sources, kernel, probe));
    TRY(run_compiler(program, architecture, sources, log));
    TRY(take_image(program, architecture.ptx, &compiled->image));
    if (!*kernel)
        return 0;
    struct blob assembly = {0};
    /* Some options leave no PTX, and the kernel runs all the same. */
    if (take_image(program, true, &assembly) < 0 || !strstr(assembly.bytes, ".entry"))
        blob_clear(&assembly);
    compiled->assembly = assembly.bytes;
    return take_symbols(program, sources, kernel, probe, compiled);
}
