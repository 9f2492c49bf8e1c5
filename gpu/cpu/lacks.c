/* Telling from g++'s complaints what a source uses that the cpu device lacks. */
#include "gpu/cpu/cpu.h"

#include <regex.h>

#define TOOLKIT_HEADER                                                                                       \
    "((cuda|cub/|thrust/|cooperative_groups|cublas|curand|cufft|cusparse|cusolver|cudnn|nvtx)[^:]*)"

/* g++'s note on a definition that repeats one of the prelude's. */
#define CLASH "gpufs_cpu[a-z_]*\\.cuh:[0-9:]+ note: previous"

/* A pattern's first group goes between the two halves of its description. */
static const struct {
    const char *pattern, *before, *after;
    bool in_host_code;
    const char *also; /* a pattern that must be found too, or NULL */
} lacks[] = {
    {"error: .*the cpu device cannot run ([[:alnum:]_./]+)", "", "", false, NULL},
    {"error: " TOOLKIT_HEADER ": No such", "", "", false, NULL},
    /* Where the Toolkit is on g++'s own path, its headers are found, and clash with the prelude. */
    {"/include/" TOOLKIT_HEADER ":[0-9]", "", "", false, CLASH},
    {"error: [^']*'((cuda|cu)[A-Z][[:alnum:]_]*)' (was not declared|does not name|has not been)", "CUDA's ",
     "", true, NULL},
    {"error: expected primary-expression before '(<)' token", "launches with <<", ">>>", true, NULL},
};

static bool find(const char *text, const char *words, regmatch_t parts[2])
{
    regex_t pattern;
    regcomp(&pattern, text, REG_EXTENDED | REG_NEWLINE);
    bool found = regexec(&pattern, words, 2, parts, 0) == 0;
    regfree(&pattern);
    return found;
}

int cpu_explain_lack(const char *words, const struct sources *sources)
{
    bool launches = false;
    for (size_t i = 0; i < sources->count; i++)
        if (strstr(sources->texts[i], "<<<"))
            launches = true;
    for (size_t i = 0; i < COUNT(lacks); i++) {
        regmatch_t parts[2];
        if (lacks[i].also && !find(lacks[i].also, words, parts))
            continue;
        if (find(lacks[i].pattern, words, parts) && (launches || !*lacks[i].after))
            return fail(ENOTSUP, "the cpu device lacks %s%.*s%s: run the file on a GPU%s", lacks[i].before,
                        (int)(parts[1].rm_eo - parts[1].rm_so), words + parts[1].rm_so, lacks[i].after,
                        lacks[i].in_host_code ? ", or put its host code inside #ifndef __CUDACC_RTC__" : "");
    }
    return 0;
}
