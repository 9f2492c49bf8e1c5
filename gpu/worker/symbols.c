/* Taking demangled symbols apart. */
#include "gpu/worker/symbols.h"

#include "gpu/base/text.h"

/* From the C++ runtime, whose header is not C. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
char *__cxa_demangle(const char *mangled, char *buffer, size_t *length, int *status);

static char *demangle(const char *mangled)
{
    int status;
    return after_prefix(mangled, "_Z") ? __cxa_demangle(mangled, NULL, NULL, &status) : NULL;
}

/* Cuts the last bracketed list off `text`, and returns a copy of what was inside. */
static char *cut_last_list(char *text)
{
    char *close = strrchr(text, ')');
    int depth = 0;
    for (char *at = close; at && at >= text; at--) {
        depth += (*at == ')') - (*at == '(');
        if (depth == 0) {
            *at = *close = '\0';
            return copy_text(at + 1);
        }
    }
    return NULL;
}

struct symbol symbol_parse(const char *mangled)
{
    char *text = demangle(mangled);
    if (!text)
        return (struct symbol){copy_text(mangled), NULL};
    char *parameters = cut_last_list(text);
    const char *name = after_prefix(text, "void ");
    struct symbol symbol = {copy_text(name ? name : text), parameters};
    free(text);
    return symbol;
}

char *symbol_probed(const char *mangled)
{
    struct symbol probe = symbol_parse(mangled);
    char *parameters = after_prefix(probe.name, "gpufs_probe<void (*)(") ? cut_last_list(probe.name) : NULL;
    symbol_clear(&probe);
    return parameters;
}

void symbol_clear(struct symbol *symbol)
{
    free(symbol->name);
    free(symbol->parameters);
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
