/* Compiling CUDA C with the Toolkit's nvcc. Only the passes for the device run, so host code is parsed, and
 * neither built nor run. */
#include "gpu/cuda/compilers.h"

#include <sys/stat.h>

/* Many of the others make nvcc run a program, or the source. */
static const char *const safe_options[] = {"-std=",
                                           "-use_fast_math",
                                           "-lineinfo",
                                           "-generate-line-info",
                                           "-maxrregcount=",
                                           "-fmad=",
                                           "-ftz=",
                                           "-prec-div=",
                                           "-prec-sqrt=",
                                           "-restrict",
                                           "-expt-relaxed-constexpr",
                                           "-extended-lambda",
                                           "-expt-extended-lambda",
                                           "-extra-device-vectorization",
                                           "-diag-suppress=",
                                           "-disable-warnings",
                                           "-w",
                                           "-DNDEBUG",
                                           "-I/"};

static char *program(void)
{
    return getenv("GPUFS_NVCC") ?: GPUFS_CUDA_HOME "/bin/nvcc";
}

void nvcc_identify(FILE *out)
{
    struct stat status;
    if (stat(program(), &status) == 0)
        fprintf(out, " %s %jd %jd", program(), (intmax_t)status.st_size, (intmax_t)status.st_mtime);
}

/* nvcc pastes values into the lines that it gives a shell. It quotes only folders, and with double quotes. */
static bool is_safe(const char *option)
{
    option += after_prefix(option, "--") != NULL;
    for (size_t i = 0; i < COUNT(safe_options); i++) {
        const char *value = after_prefix(option, safe_options[i]);
        if (!value)
            continue;
        if (value[-1] == '/')
            return !strpbrk(value, "\"$`\\,");
        if (!value[value[-1] == '=' ? strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789+,") : 0])
            return true;
    }
    return false;
}

int nvcc_check(const struct sources *sources)
{
    if (access(program(), X_OK) < 0)
        return fail(
            ENOTSUP,
            "see NVRTC's words above. A file with host code or the host's headers needs nvcc, which is "
            "not at %s: install the whole CUDA Toolkit",
            program());
    for (size_t i = 0; i < sources->option_count; i++)
        if (!is_safe(sources->options[i]))
            return fail(ENOTSUP, "see NVRTC's words above. gpufs does not give nvcc the option \"%s\"",
                        sources->options[i]);
    return 0;
}

static int run_pass(int architecture, const struct sources *sources, char *const *pass, FILE *log)
{
    AUTO_FREE char *target = format("-arch=sm_%d", architecture);
    AUTO_FREE char **words = NULL;
    size_t count = 0;
    *APPEND(words, count) = program();
    *APPEND(words, count) = target;
    *APPEND(words, count) = "-Wno-deprecated-gpu-targets";
    if (!names_standard(sources))
        *APPEND(words, count) = "-std=c++17";
    for (size_t i = 0; i < sources->option_count; i++)
        *APPEND(words, count) = sources->options[i];
    while (*pass)
        *APPEND(words, count) = *pass++;
    *APPEND(words, count) = NULL;
    return scratch_run(words, log);
}

/* nvcc has no call that gives a symbol, so this reads `… gpufs_addresses[2] = {KERNEL, generic(VARIABLE)};`.
 * It blanks the line, since the module has no use for it. */
static int take_symbols(char *ptx, struct compiled *compiled)
{
    char *line = strstr(ptx, " " UNIT_ADDRESSES "["), *list = line ? strchr(line, '{') : NULL;
    if (!list)
        return fail(EIO, "nvcc did not name the kernel's symbol");
    compiled->entry = must(strndup(list + 1, strcspn(list + 1, ",}")));
    for (const char *at = list; *(at += strcspn(at, ",}")) == ',';) {
        at += strspn(at, ", ");
        at = after_prefix(at, "generic(") ?: at;
        compiled_add_variable(compiled, at, strcspn(at, "),}"));
    }
    while (line > ptx && line[-1] != '\n')
        line--;
    memset(line, ' ', strcspn(line, "\n"));
    return 0;
}

/* A file may hold hundreds of kernels, and only one is wanted. */
static int assemble(int architecture, const struct sources *sources, struct compiled *compiled, FILE *log)
{
    TRY(scratch_write("unit.ptx", compiled->assembly));
    AUTO_FREE char *only = format("-Xptxas=--entry=%s", compiled->entry);
    /* nvcc's shell would expand a dollar sign. */
    char *const pass[] = {"-cubin", "unit.ptx", strchr(only, '$') ? NULL : only, NULL};
    TRY(run_pass(architecture, sources, pass, log));
    return scratch_read("unit.cubin", &compiled->image);
}

int nvcc_compile(struct architecture architecture, const struct sources *sources, const char *kernel,
                 struct compiled *compiled, FILE *log)
{
    AUTO(scratch_leave) struct scratch scratch = {0};
    TRY(scratch_enter(&scratch));
    for (size_t i = 0; i < sources->count; i++)
        TRY(scratch_write(sources->names[i], sources->texts[i]));
    AUTO_FREE char *unit = unit_whole(sources, kernel, "__device__");
    TRY(scratch_write("unit.cu", unit));
    if (sources->debug) {
        TRY(run_pass(architecture.number, sources, (char *[]){"-G", "-cubin", "unit.cu", NULL}, log));
        return scratch_read("unit.cubin", &compiled->image);
    }
    TRY(run_pass(architecture.number, sources, (char *[]){"-ptx", "unit.cu", NULL}, log));
    struct blob ptx;
    TRY(scratch_read("unit.ptx", &ptx));
    if (!*kernel) {
        compiled->image = ptx;
        return 0;
    }
    compiled->assembly = ptx.bytes;
    TRY(take_symbols(ptx.bytes, compiled));
    compiled->symbols = list_entries(ptx.bytes);
    if (!architecture.ptx)
        return assemble(architecture.number, sources, compiled, log);
    compiled->image = (struct blob){copy_text(ptx.bytes), ptx.size};
    return 0;
}
