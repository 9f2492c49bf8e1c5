/* Taking demangled symbols apart. */
#include "gpu/worker/compile.h"

/* From the C++ runtime, whose header is not C. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
char *__cxa_demangle(const char *mangled, char *buffer, size_t *length, int *status);

/* Cuts the last bracketed list off `text`, and returns what was inside. */
static char *cut_last_list(char *text)
{
    char *close = strrchr(text, ')');
    int depth = 0;
    for (char *at = close; at && at >= text; at--) {
        depth += (*at == ')') - (*at == '(');
        if (depth == 0) {
            *at = *close = '\0';
            return at + 1;
        }
    }
    return NULL;
}

char *symbol_name(const char *mangled, const char **parameters)
{
    int status;
    char *name = after_prefix(mangled, "_Z") ? __cxa_demangle(mangled, NULL, NULL, &status) : NULL;
    *parameters = NULL;
    if (!name)
        return copy_text(mangled);
    const char *rest = after_prefix(name, "void ") ?: name;
    memmove(name, rest, strlen(rest) + 1);
    *parameters = cut_last_list(name);
    return name;
}

char *symbols_probed(char *symbols)
{
    for (const char *line, *own; (line = strsep(&symbols, "\n"));) {
        AUTO_FREE char *name = symbol_name(line, &own);
        const char *parameters = after_prefix(name, "gpufs_probe<void (*)(") ? cut_last_list(name) : NULL;
        if (parameters)
            return copy_text(parameters);
    }
    return NULL;
}

bool same_name(const char *a, const char *b)
{
    for (;; a++, b++) {
        a += strspn(a, " ");
        b += strspn(b, " ");
        if (*a != *b || !*a)
            return *a == *b;
    }
}
