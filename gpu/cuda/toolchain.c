/* Compiling CUDA C for a GPU: with NVRTC, which is quick, or else with nvcc, which takes host code too. */
#include "gpu/cuda/compilers.h"
#include "gpu/cuda/driver.h"

bool names_standard(const struct sources *sources)
{
    for (size_t i = 0; i < sources->option_count; i++)
        if (strstr(sources->options[i], "-std="))
            return true;
    return false;
}

static void copy_words(char *words, FILE *log)
{
    for (char *line; (line = strsep(&words, "\n"));)
        if (*line && !strstr(line, "detected in the compilation of"))
            fprintf(log, "%s\n", line);
}

char *list_entries(const char *ptx)
{
    struct blob names;
    FILE *out = blob_open(&names);
    for (const char *at = ptx; (at = strstr(at, ".entry "));) {
        at += strlen(".entry ");
        int length = (int)strcspn(at, "( \n");
        /* A kernel whose address is taken is declared first, and a declaration has no body. */
        if (at[strcspn(at, "{;")] == '{')
            fprintf(out, "%.*s\n", length, at);
    }
    fclose(out);
    return names.bytes;
}

static int identify(FILE *out)
{
    TRY(nvrtc_identify(out));
    nvcc_identify(out);
    return 0;
}

/* When both compilers fail, the words are those of the one that the source was written for. */
static int fall_back(struct architecture architecture, const struct sources *sources, const char *kernel,
                     struct compiled *compiled, struct blob *words)
{
    TRY(nvcc_check(sources));
    compiled_clear(compiled);
    struct blob later;
    FILE *log = blob_open(&later);
    int result = nvcc_compile(architecture, sources, kernel, compiled, log);
    fclose(log);
    if (result < 0 && strstr(sources->texts[0], "__CUDACC_RTC__")) {
        blob_clear(&later);
    } else {
        blob_clear(words);
        *words = later;
    }
    return result;
}

static int compile(int target, const struct sources *sources, const char *kernel, struct compiled *compiled,
                   FILE *log)
{
    int nearest = nvrtc_nearest_target(target);
    TRY(nearest);
    struct architecture architecture = {nearest, !*kernel || (nearest != target && !sources->debug)};
    AUTO(blob_clear) struct blob words = {0};
    int result = nvrtc_compile(architecture, sources, kernel, compiled, &words);
    if (result == -EINVAL && !is_built_in(kernel))
        result = fall_back(architecture, sources, kernel, compiled, &words);
    copy_words(words.bytes, log);
    if (result == 0 && !*kernel)
        compiled->symbols = list_entries(compiled->image.bytes);
    return result;
}

const struct toolchain cuda_toolchain = {identify, compile, cuda_inspect};
