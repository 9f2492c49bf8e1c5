/* Telling from g++'s complaints what a source uses that the cpu device lacks. */
#include "gpu/cpu/cpu.h"

#include <regex.h>

#define TOOLKIT_HEADER                                                                                       \
    "((cuda|cub/|thrust/|cooperative_groups|cublas|curand|cufft|cusparse|cusolver|cudnn|nvtx)[^:]*)"

/* A pattern's first group goes between the two halves of its description. */
static const struct {
    const char *pattern, *before, *after;
    bool in_host_code;
} lacks[] = {
    {"error: .*the cpu device cannot run ([[:alnum:]_./]+)", "", "", false},
    {"error: " TOOLKIT_HEADER ": No such", "", "", false},
    /* Where the Toolkit is on g++'s own path, its headers are found, and clash with the prelude. */
    {"/include/" TOOLKIT_HEADER ":[0-9]", "", "", false},
    {"error: [^']*'((cuda|cu)[A-Z][[:alnum:]_]*)' (was not declared|does not name|has not been)", "CUDA's ",
     "", true},
    {"error: expected primary-expression before '(<)' token", "launches with <<", ">>>", true},
};

int cpu_explain_lack(const char *words, const struct sources *sources)
{
    bool launches = false;
    for (size_t i = 0; i < sources->count; i++)
        launches |= strstr(sources->texts[i], "<<<") != NULL;
    for (size_t i = 0; i < COUNT(lacks); i++) {
        regex_t pattern;
        regmatch_t parts[2];
        regcomp(&pattern, lacks[i].pattern, REG_EXTENDED | REG_NEWLINE);
        bool found = regexec(&pattern, words, COUNT(parts), parts, 0) == 0;
        regfree(&pattern);
        if (found && (launches || !*lacks[i].after))
            return fail(ENOTSUP, "the cpu device lacks %s%.*s%s: run the file on a GPU%s", lacks[i].before,
                        (int)(parts[1].rm_eo - parts[1].rm_so), words + parts[1].rm_so, lacks[i].after,
                        lacks[i].in_host_code ? ", or put its host code inside #ifndef __CUDACC_RTC__" : "");
    }
    return 0;
}
