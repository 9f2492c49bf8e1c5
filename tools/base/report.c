/* How the subcommands word errors and sizes. */
#include "tools/base/report.h"

int complain(void)
{
    fflush(stdout);
    if (!*error_text())
        return EXIT_FAILURE;
    fputs("gpufs: ", stderr);
    print_escaped(stderr, error_text(), strlen(error_text()));
    fputc('\n', stderr);
    return EXIT_FAILURE;
}

struct size_name size_name(uint64_t bytes)
{
    struct size_name name;
    const char *unit = "KMGTPE";
    double amount = (double)bytes / KIB;
    for (; amount >= KIB; unit++)
        amount /= KIB;
    if (bytes < KIB)
        snprintf(name.text, sizeof name.text, "%" PRIu64 " B", bytes);
    else
        snprintf(name.text, sizeof name.text, "%.1f %ciB", amount, *unit);
    return name;
}

int exit_status(int result)
{
    if (result == 0 && (fflush(stdout) != 0 || ferror(stdout)))
        result = fail_errno("standard output");
    return result < 0 ? complain() : result;
}
