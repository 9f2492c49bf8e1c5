/* Compiling CUDA C for the cpu device, with the host's C++ compiler and the headers in gpu/kernels. */
#include "gpu/cpu/cpu.h"

#include "gpu/device/compiling.h"

#include <regex.h>

/* CUDA's own headers. The prelude has what the first kind declare. */
static const char *const built_in[] = {
    "cuda.h",        "cuda_runtime.h", "cuda_runtime_api.h", "math_constants.h", "device_launch_parameters.h",
    "vector_types.h"};
static const char *const gpu_only[] = {"cooperative_groups.h", "mma.h", "cuda_fp8.h", "cuda_pipeline.h",
                                       "curand_kernel.h"};
/* Options that tune a GPU's code and change no meaning. */
static const char *const ignored_options[] = {
    "--use_fast_math", "-use_fast_math", "-lineinfo", "--generate-line-info",
    "--maxrregcount",  "-maxrregcount",  "--fmad",    "-fmad",
    "--restrict"};

static char *const command[] = {
    "g++",
    "-std=gnu++17",
    "-O2",
    "-shared",
    "-fPIC",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fno-exceptions",
    "-fno-gnu-unique",
    "-fwrapv",
    /* A caller would keep values in the registers that a barrier's code leaves alone, and other fibres do
       not. */
    "-fno-ipa-ra",
    /* A `char` parameter takes an i8 on every host, although aarch64's own is unsigned. */
    "-fsigned-char",
    "-U_FORTIFY_SOURCE",
    "-fmax-errors=5",
    "-fno-diagnostics-show-caret",
    "-Wl,--no-undefined",
    "-I.",
    "unit.cpp",
};

static int run_program(char **words, FILE *out)
{
    int result = scratch_run(words, out);
    return result == -EIO ? fail(EIO, "kernels on cpu need g++, and %s: install g++", error_text()) : result;
}

/* Machines of two kinds may share a home, and so a cache. `-v` names the target, which `--version` does not.
 */
static int identify(FILE *out)
{
    static struct blob version;
    if (!version.bytes) {
        FILE *text = blob_open(&version);
        int result = run_program((char *[]){"g++", "-v", NULL}, text);
        fclose(text);
        if (result < 0)
            blob_clear(&version);
        TRY(result);
    }
    fputs(version.bytes, out);
    for (size_t i = 0; i < COUNT(command); i++)
        fprintf(out, " %s", command[i]);
    return 0;
}

#define MATCH(n) (int)(parts[n].rm_eo - parts[n].rm_so), text + MAX(parts[n].rm_so, 0)

/* C++ has no way to give every `extern __shared__` array one address, so each becomes a pointer. */
static void print_translated(FILE *out, const char *text)
{
    regex_t pattern;
    regmatch_t parts[6];
    regcomp(&pattern,
            "(extern[ \t]+(volatile[ \t]+)?__shared__|__shared__[ \t]+extern)"
            "([^;=\n]*[^[:alnum:]_;=\n])([[:alpha:]_][[:alnum:]_]*)"
            "[ \t]*\\[[ \t]*\\]([^;,\n]*)",
            REG_EXTENDED);
    for (; strstr(text, "extern") && regexec(&pattern, text, COUNT(parts), parts, 0) == 0;
         text += parts[0].rm_eo)
        fprintf(out, "%.*s__shared__ %.*s%.*s(*const %.*s)%.*s = gpufs_dynamic_shared()", (int)parts[0].rm_so,
                text, MATCH(2), MATCH(3), MATCH(4), MATCH(5));
    fputs(text, out);
    regfree(&pattern);
}

static int write_source(const char *name, const char *text)
{
    if (after_prefix(name, "gpufs_cpu"))
        return scratch_write(name, text);
    struct blob translated;
    FILE *out = blob_open(&translated);
    print_translated(out, text);
    fclose(out);
    int result = scratch_write(name, translated.bytes);
    blob_clear(&translated);
    return result;
}

/* A thread's first use of a library's thread-local variables allocates them. Where they are reached by
 * descriptors, x86's glibc before 2.40 loses the vector registers as it does so, and so it has a call to
 * itself. */
#define TOUCH_THREAD_LOCALS                                                                                  \
    "__attribute__((noinline)) static void gpufs_touch() { asm volatile(\"\" : : \"r\"(&blockDim)); } "

static int write_files(const struct sources *sources, const char *kernel)
{
    bool barriers = false;
    for (size_t i = 0; i < sources->count; i++) {
        TRY(write_source(sources->names[i], sources->texts[i]));
        /* gpufs's own kernels have barriers only where they are launched with one thread. */
        barriers |= !after_prefix(sources->names[i], "gpufs_") && strstr(sources->texts[i], "__syncthreads");
    }
    for (size_t i = 0; i < COUNT(built_in); i++)
        TRY(scratch_write(built_in[i], "#include \"gpufs_constants.cuh\"\n"));
    TRY(scratch_write("cuComplex.h", "#include \"gpufs_cpu_complex.cuh\"\n"));
    TRY(scratch_write("cuda_fp16.h", "typedef __half half;\n"));
    TRY(scratch_write("cuda_bf16.h", "typedef __nv_bfloat16 nv_bfloat16;\n"));
    for (size_t i = 0; i < COUNT(gpu_only); i++) {
        char refusal[96];
        snprintf(refusal, sizeof refusal, "#error the cpu device cannot run %s\n", gpu_only[i]);
        TRY(scratch_write(gpu_only[i], refusal));
    }
    char *entry = format(TOUCH_THREAD_LOCALS "extern \"C\" __global__ void " CPU_ENTRY
                                             "(const gpufs_launch *gpufs_l, unsigned long long "
                                             "gpufs_a, unsigned long long gpufs_b) { gpufs_touch(); "
                                             "gpufs_run<gpufs_kernel(&%s)>(gpufs_l, gpufs_a, gpufs_b); }\n",
                         kernel);
    char *whole = unit_whole(sources, kernel, "__global__");
    char *unit = format("#define GPUFS_BARRIERS %d\n#include \"gpufs_cpu.cuh\"\n%s%s", barriers, whole,
                        *kernel ? entry : "");
    int result = scratch_write("unit.cpp", unit);
    free(entry);
    free(whole);
    free(unit);
    return result;
}

static int add_options(char ***words, size_t *count, const struct sources *sources)
{
    for (size_t i = 0; i < sources->option_count; i++) {
        char *option = sources->options[i];
        bool ignored = false;
        for (size_t k = 0; k < COUNT(ignored_options); k++)
            ignored |= after_prefix(option, ignored_options[k]) != NULL;
        if (after_prefix(option, "-I") || after_prefix(option, "-D") || strcmp(option, "-std=c++20") == 0 ||
            strcmp(option, "--std=c++20") == 0)
            *APPEND(*words, *count) = option;
        else if (!ignored && !strstr(option, "-std=c++"))
            return fail(ENOTSUP, "the cpu device does not take the option \"%s\"", option);
    }
    return 0;
}

static int run_compiler(const struct sources *sources, char *const *extra, FILE *log)
{
    char **words = NULL;
    size_t count = 0;
    for (size_t i = 0; i < COUNT(command); i++)
        *APPEND(words, count) = command[i];
    while (*extra)
        *APPEND(words, count) = *extra++;
    int result = add_options(&words, &count, sources);
    *APPEND(words, count) = NULL;
    if (result == 0)
        result = run_program(words, log);
    free(words);
    return result;
}

/* Kernels are the only functions that the library exports. */
static int list_symbols(char **symbols)
{
    struct blob table, names;
    FILE *out = blob_open(&table);
    int result =
        run_program((char *[]){"nm", "--dynamic", "--defined-only", "--portability", "unit.so", NULL}, out);
    fclose(out);
    out = blob_open(&names);
    for (char *rest = table.bytes, *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, " ");
        if (line && (*line == 'T' || *line == 'W') && !after_prefix(name, "_ZSt") &&
            !after_prefix(name, "_ZNSt"))
            fprintf(out, "%s\n", name);
    }
    fclose(out);
    blob_clear(&table);
    *symbols = names.bytes;
    return result;
}

/* A second compile leaves out the other kernels, and marks what this one reads. */
static char *trace(const struct sources *sources)
{
    struct blob words, assembly = {0};
    FILE *quiet = blob_open(&words);
    int result = run_compiler(
        sources, (char *[]){"-S", "-O1", "-fwhole-program", "-DGPUFS_TRACE", "-o", "unit.s", NULL}, quiet);
    fclose(quiet);
    blob_clear(&words);
    if (result == 0)
        scratch_read("unit.s", &assembly);
    return assembly.bytes;
}

/* What the device lacks takes one line to say, and pages of the compiler's words would only hide it. */
static int build_library(const struct sources *sources, FILE *log)
{
    struct blob words;
    FILE *out = blob_open(&words);
    int result = run_compiler(sources, (char *[]){"-o", "unit.so", NULL}, out);
    fclose(out);
    if (result == -EINVAL)
        result = cpu_explain_lack(words.bytes, sources) ?: result;
    if (result != -ENOTSUP)
        fputs(words.bytes, log);
    blob_clear(&words);
    return result;
}

static int compile_here(const struct sources *sources, const char *kernel, struct compiled *compiled,
                        FILE *log)
{
    TRY(write_files(sources, kernel));
    if (sources->debug) {
        TRY(run_compiler(sources, (char *[]){"-g", "-O0", "-o", "unit.so", NULL}, log));
        return scratch_read("unit.so", &compiled->image);
    }
    TRY(build_library(sources, log));
    compiled->assembly = *kernel && !is_built_in(kernel) ? trace(sources) : NULL;
    TRY(list_symbols(&compiled->symbols));
    compiled->entry = copy_text(CPU_ENTRY);
    return scratch_read("unit.so", &compiled->image);
}

static int compile(int target, const struct sources *sources, const char *kernel, struct compiled *compiled,
                   FILE *log)
{
    (void)target;
    struct scratch scratch;
    TRY(scratch_enter(&scratch));
    int result = compile_here(sources, kernel, compiled, log);
    scratch_leave(&scratch);
    return result;
}

const struct toolchain cpu_toolchain = {identify, compile, NULL};
