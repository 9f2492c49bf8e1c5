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

struct list {
    const char **items;
    size_t count;
};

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
    static void *library;
    TRY(library ? 0 : toolkit_open("nvrtc", &library));
    TRY(library_bind(library, &nvrtc, names, COUNT(names)));
    return NVRTC(nvrtcVersion, &major, &minor);
}

int nvrtc_identify(FILE *out)
{
    TRY(start());
    fprintf(out, "nvrtc %d.%d", major, minor);
    return 0;
}

static void add(struct list *list, const char *item)
{
    *APPEND(list->items, list->count) = item;
}

int nvrtc_nearest_target(int target)
{
    int count, known[128], nearest = 0;
    TRY(start());
    TRY(NVRTC(nvrtcGetNumSupportedArchs, &count));
    TRY(count <= (int)COUNT(known) ? NVRTC(nvrtcGetSupportedArchs, known)
                                   : fail(EIO, "NVRTC lists too many targets"));
    for (int i = 0; i < count; i++)
        nearest = known[i] <= target ? MAX(nearest, known[i]) : nearest;
    return nearest
               ? nearest
               : fail(EIO, "this CUDA Toolkit no longer compiles for sm_%d: install an older one", target);
}

static int create_program(const struct sources *sources, nvrtcProgram *program)
{
    struct list names = {0}, texts = {0};
    for (size_t i = 0; i < sources->count + COUNT(stand_ins); i++) {
        add(&names, i < sources->count ? sources->names[i] : stand_ins[i - sources->count]);
        add(&texts, i < sources->count ? sources->texts[i] : "#include \"gpufs_libc.cuh\"\n");
    }
    char *unit = unit_includes(sources);
    int result =
        NVRTC(nvrtcCreateProgram, program, unit, "unit.cu", (int)names.count, texts.items, names.items);
    free(unit);
    free(names.items);
    free(texts.items);
    return result;
}

static int copy_log(nvrtcProgram program, FILE *log)
{
    size_t size;
    TRY(NVRTC(nvrtcGetProgramLogSize, program, &size));
    char *words = must(calloc(size + 1, 1));
    int result = NVRTC(nvrtcGetProgramLog, program, words);
    fputs(words, log);
    free(words);
    return result;
}

static int run_compiler(nvrtcProgram program, const struct sources *sources, const char *target, FILE *log)
{
    struct list options = {0};
    add(&options, target);
    add(&options, "--device-int128");
    add(&options, "--device-as-default-execution-space");
    /* NVRTC's own cache would start the driver, which takes longer than a compile. */
    if (major * 100 + minor >= 1209)
        add(&options, "--no-cache");
    add(&options, "-I" GPUFS_CUDA_HOME "/include");
    add(&options, "-I" GPUFS_CUDA_HOME "/include/cccl");
    for (size_t i = 0; i < sources->option_count; i++)
        add(&options, sources->options[i]);
    if (sources->debug)
        add(&options, "--device-debug");
    if (!names_standard(sources))
        add(&options, "-std=c++17");
    nvrtcResult result = nvrtc.nvrtcCompileProgram(program, (int)options.count, options.items);
    free(options.items);
    TRY(copy_log(program, log));
    return check(result, "nvrtcCompileProgram");
}

static int take_image(nvrtcProgram program, bool ptx, struct blob *image)
{
    TRY(ptx ? NVRTC(nvrtcGetPTXSize, program, &image->size)
            : NVRTC(nvrtcGetCUBINSize, program, &image->size));
    image->bytes = must(calloc(image->size + 1, 1));
    return ptx ? NVRTC(nvrtcGetPTX, program, image->bytes) : NVRTC(nvrtcGetCUBIN, program, image->bytes);
}

static int lowered(nvrtcProgram program, const char *expression, char **symbol)
{
    const char *name;
    TRY(NVRTC(nvrtcGetLoweredName, program, expression, &name));
    *symbol = copy_text(name);
    return 0;
}

static int ask_for_variables(nvrtcProgram program, const struct sources *sources)
{
    int result = 0;
    for (size_t i = 0; i < sources->variable_count && result == 0; i++) {
        char *address = format("&%s", sources->variables[i]);
        result = NVRTC(nvrtcAddNameExpression, program, address);
        free(address);
    }
    return result;
}

static int lower_variables(nvrtcProgram program, const struct sources *sources, char **symbols)
{
    struct blob text;
    FILE *out = blob_open(&text);
    int result = 0;
    for (size_t i = 0; i < sources->variable_count && result == 0; i++) {
        char *address = format("&%s", sources->variables[i]);
        const char *symbol = "";
        result = NVRTC(nvrtcGetLoweredName, program, address, &symbol);
        fprintf(out, " %s", symbol);
        free(address);
    }
    fclose(out);
    *symbols = text.bytes;
    return result;
}

static int build(nvrtcProgram program, struct architecture architecture, const struct sources *sources,
                 const char *kernel, const char *probe, struct compiled *compiled, FILE *log)
{
    char option[48];
    snprintf(option, sizeof option, "--gpu-architecture=%s_%d", architecture.ptx ? "compute" : "sm",
             architecture.number);
    TRY(*kernel ? NVRTC(nvrtcAddNameExpression, program, kernel) : 0);
    TRY(*kernel ? NVRTC(nvrtcAddNameExpression, program, probe) : 0);
    TRY(*kernel ? ask_for_variables(program, sources) : 0);
    TRY(run_compiler(program, sources, option, log));
    TRY(take_image(program, architecture.ptx, &compiled->image));
    if (!*kernel)
        return 0;
    struct blob assembly = {0};
    /* Some options leave no PTX, and the kernel runs all the same. */
    if (take_image(program, true, &assembly) < 0 || !strstr(assembly.bytes, ".entry"))
        blob_clear(&assembly);
    compiled->assembly = assembly.bytes;
    TRY(lowered(program, kernel, &compiled->entry));
    TRY(lower_variables(program, sources, &compiled->variables));
    return lowered(program, probe, &compiled->symbols);
}

int nvrtc_compile(struct architecture architecture, const struct sources *sources, const char *kernel,
                  struct compiled *compiled, FILE *log)
{
    nvrtcProgram program;
    TRY(create_program(sources, &program));
    char *address = format("&%s", kernel), *probe = unit_probe(sources, address);
    int result = build(program, architecture, sources, kernel, probe, compiled, log);
    free(address);
    free(probe);
    int destroyed = NVRTC(nvrtcDestroyProgram, &program);
    return result < 0 ? result : destroyed;
}
