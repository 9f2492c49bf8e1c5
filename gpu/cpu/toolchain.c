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

/* gpufs's own kernels use this host's vector instructions. None of these changes how a value is rounded. */
static char *const for_built_in[] = {
    "-DGPUFS_BUILT_IN", "-O3", "-march=native", "-ffp-contract=off", "-fno-trapping-math", "-fopenmp-simd",
#ifdef __x86_64__
    "-mprefer-vector-width=512",
#endif
    /* These copy code into the arms of a condition, which leaves a loop that cannot be vectorised. */
    "-fno-thread-jumps", "-fno-tree-pre",
    /* The order of a sum must not depend on its address. */
    "--param=vect-max-peeling-for-alignment=0", "-o", "unit.so", NULL};

/* For EMULATED_TARGET. As on a GPU, a word that is not aligned to its size faults. */
static char *const for_emulation[] = {"-DGPUFS_EMULATED",
                                      "-O1",
                                      "-ffp-contract=off",
                                      "-fsanitize=alignment,bounds",
                                      "-fsanitize-undefined-trap-on-error",
                                      "-o",
                                      "unit.so",
                                      NULL};

/* Gives what it prints, even if it fails. */
static int run_program(char **words, struct blob *output)
{
    FILE *out = blob_open(output);
    int result = scratch_run(words, out);
    fclose(out);
    return result == -EIO ? fail(EIO, "kernels on cpu need g++, and %s: install g++", error_text()) : result;
}

/* Machines of two kinds may share a home, and so a cache. `-v` names the target, and what "native" stands
 * for. */
static int identify(FILE *out)
{
    static char *version;
    if (!version) {
        AUTO(blob_clear) struct blob words = {0};
        TRY(run_program((char *[]){"g++", "-v", "-march=native", "-E", "-xc++", "/dev/null", NULL}, &words));
        version = copy_text(words.bytes);
    }
    fputs(version, out);
    for (size_t i = 0; i < COUNT(command); i++)
        fprintf(out, " %s", command[i]);
    for (char *const *option = for_built_in; *option; option++)
        fprintf(out, " %s", *option);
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
    AUTO(blob_clear) struct blob translated = {0};
    FILE *out = blob_open(&translated);
    print_translated(out, text);
    fclose(out);
    return scratch_write(name, translated.bytes);
}

/* A thread's first use of a library's thread-local variables allocates them. Where they are reached by
 * descriptors, x86's glibc before 2.40 loses the vector registers as it does so, and so it has a call to
 * itself. It leaves the indices alone, which the compiler can then keep in registers. */
#define TOUCH_THREAD_LOCALS                                                                                  \
    "__attribute__((noinline)) static void gpufs_touch() { asm volatile(\"\" : : \"r\"(&gpufs_block)); } "

/* gpufs's own kernels have barriers only where they are launched with one thread. */
static bool mentions_barrier(const struct sources *sources)
{
    for (size_t i = 0; i < sources->count; i++)
        if (!after_prefix(sources->names[i], "gpufs_") && strstr(sources->texts[i], "__syncthreads"))
            return true;
    return false;
}

static int write_headers(const struct sources *sources)
{
    for (size_t i = 0; i < sources->count; i++)
        TRY(write_source(sources->names[i], sources->texts[i]));
    for (size_t i = 0; i < COUNT(built_in); i++)
        TRY(scratch_write(built_in[i], "#include \"gpufs_constants.cuh\"\n"));
    TRY(scratch_write("cuComplex.h", "#include \"gpufs_cpu_complex.cuh\"\n"));
    TRY(scratch_write("cuda_fp16.h", "typedef __half half;\n"));
    TRY(scratch_write("cuda_bf16.h", "typedef __nv_bfloat16 nv_bfloat16;\n"));
    for (size_t i = 0; i < COUNT(gpu_only); i++) {
        AUTO_FREE char *refusal = format("#error the cpu device cannot run %s\n", gpu_only[i]);
        TRY(scratch_write(gpu_only[i], refusal));
    }
    return 0;
}

static int write_unit(const struct sources *sources, const char *kernel, bool barriers)
{
    AUTO_FREE char *entry =
        format(TOUCH_THREAD_LOCALS "extern \"C\" __global__ void " CPU_ENTRY
                                   "(const gpufs_launch *gpufs_l, unsigned long long "
                                   "gpufs_a, unsigned long long gpufs_b) { gpufs_touch(); "
                                   "gpufs_run<gpufs_kernel(&%s)>(gpufs_l, gpufs_a, gpufs_b); }\n",
               kernel);
    AUTO_FREE char *whole = unit_whole(sources, kernel, "__global__");
    AUTO_FREE char *unit = format("#define GPUFS_BARRIERS %d\n#include \"gpufs_cpu.cuh\"\n%s%s", barriers,
                                  whole, *kernel ? entry : "");
    return scratch_write("unit.cpp", unit);
}

static bool is_ignored(const char *option)
{
    for (size_t i = 0; i < COUNT(ignored_options); i++)
        if (after_prefix(option, ignored_options[i]))
            return true;
    return strstr(option, "-std=c++") != NULL;
}

static int run_compiler(const struct sources *sources, char *const *extra, struct blob *output)
{
    AUTO_FREE char **words = NULL;
    size_t count = 0;
    for (size_t i = 0; i < COUNT(command); i++)
        *APPEND(words, count) = command[i];
    while (*extra)
        *APPEND(words, count) = *extra++;
    for (size_t i = 0; i < sources->option_count; i++) {
        char *option = sources->options[i];
        if (after_prefix(option, "-I") || after_prefix(option, "-D") || strcmp(option, "-std=c++20") == 0 ||
            strcmp(option, "--std=c++20") == 0)
            *APPEND(words, count) = option;
        else if (!is_ignored(option))
            return fail(ENOTSUP, "the cpu device does not take the option \"%s\"", option);
    }
    *APPEND(words, count) = NULL;
    return run_program(words, output);
}

/* Kernels are the only functions that the library exports. */
static int list_symbols(char **symbols)
{
    AUTO(blob_clear) struct blob table = {0};
    TRY(run_program((char *[]){"nm", "--dynamic", "--defined-only", "--portability", "unit.so", NULL},
                    &table));
    struct blob names;
    FILE *out = blob_open(&names);
    for (char *rest = table.bytes, *line; (line = strsep(&rest, "\n"));) {
        const char *name = strsep(&line, " ");
        if (line && (*line == 'T' || *line == 'W') && !after_prefix(name, "_ZSt") &&
            !after_prefix(name, "_ZNSt"))
            fprintf(out, "%s\n", name);
    }
    fclose(out);
    *symbols = names.bytes;
    return 0;
}

/* A compile of its own leaves out the other kernels, and marks what this one reads. */
static char *trace(const struct sources *sources)
{
    AUTO(blob_clear) struct blob words = {0};
    struct blob assembly = {0};
    char *const options[] = {"-S", "-O1", "-fwhole-program", "-DGPUFS_TRACE", "-o", "unit.s", NULL};
    if (run_compiler(sources, options, &words) == 0)
        scratch_read("unit.s", &assembly);
    return assembly.bytes;
}

/* What the device lacks takes one line to say, and pages of the compiler's words would only hide it. */
static int build_library(const struct sources *sources, const char *kernel, bool emulated, FILE *log)
{
    AUTO(blob_clear) struct blob words = {0};
    char *const usual[] = {"-o", "unit.so", NULL}, *const debug[] = {"-g", "-O0", "-o", "unit.so", NULL};
    char *const *optimised = is_built_in(kernel) ? for_built_in : usual;
    if (emulated)
        optimised = for_emulation;
    int result = run_compiler(sources, sources->debug ? debug : optimised, &words);
    if (result == -EINVAL)
        TRY(cpu_explain_lack(words.bytes, sources));
    if (words.bytes)
        fputs(words.bytes, log);
    return result;
}

static int compile(int target, const struct sources *sources, const char *kernel, struct compiled *compiled,
                   FILE *log)
{
    bool emulated = target == EMULATED_TARGET && is_built_in(kernel);
    AUTO(scratch_leave) struct scratch scratch = {0};
    TRY(scratch_enter(&scratch));
    TRY(write_headers(sources));
    TRY(write_unit(sources, kernel, emulated || mentions_barrier(sources)));
    if (!sources->debug && *kernel && !is_built_in(kernel))
        compiled->assembly = trace(sources);
    /* Another kernel's barrier need not cost this one its speed. */
    if (compiled->assembly && !strstr(compiled->assembly, " bar.sync"))
        TRY(write_unit(sources, kernel, false));
    TRY(build_library(sources, kernel, emulated, log));
    if (!sources->debug) {
        TRY(list_symbols(&compiled->symbols));
        compiled->entry = copy_text(CPU_ENTRY);
    }
    return scratch_read("unit.so", &compiled->image);
}

const struct toolchain cpu_toolchain = {identify, compile, NULL};
