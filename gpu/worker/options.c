/* Reading a source's options. Words are quoted as in a command. */
#include "gpu/worker/options.h"

#include "gpu/base/words.h"

static void print_macro(FILE *out, char kind, const char *setting)
{
    int length = (int)strcspn(setting, "=");
    if (kind == 'U')
        fprintf(out, "#undef %s\n", setting);
    else
        fprintf(out, "#define %.*s %s\n\n", length, setting, setting[length] ? setting + length + 1 : "1");
}

static void add_folder(struct options *options, const char *folder)
{
    *APPEND(options->folders, options->folder_count) = copy_text(folder);
    if (*folder == '/')
        *APPEND(options->others, options->count) = format("-I%s", folder);
}

/* `rest` is the rest of the line, whose next word is the value of a bare -D, -U or -I. */
static int take_option(struct options *options, FILE *macros, const char *text, const char **rest)
{
    char kind = (char)(text[0] == '-' ? text[1] : '\0');
    if (!kind || !strchr("DUI", kind)) {
        /* Both compilers always optimise. */
        if (kind != 'O')
            *APPEND(options->others, options->count) = copy_text(text);
        return 0;
    }
    struct word next = {0};
    if (!text[2])
        TRY(word_next(rest, "", &next));
    const char *value = next.text ? next.text : text + 2;
    int result = 0;
    if (!*value)
        result = fail(EINVAL, "the option -%c lacks its value", kind);
    else if (kind == 'D' && after_prefix(value, "NDEBUG") && strcspn(value, "=") == strlen("NDEBUG"))
        *APPEND(options->others, options->count) =
            copy_text("-DNDEBUG"); /* assert is built in, and comes first */
    else if (kind != 'I')
        print_macro(macros, kind, value);
    else
        add_folder(options, value);
    free(next.text);
    return result;
}

static int take_line(struct options *options, FILE *macros, const char *rest)
{
    for (rest += strspn(rest, " \t\r"); *rest && !after_prefix(rest, "//");) {
        struct word word;
        TRY(word_next(&rest, "", &word));
        int result = word.text ? take_option(options, macros, word.text, &rest) : 0;
        free(word.text);
        TRY(result);
    }
    return 0;
}

int options_parse(const char *source, struct options *options)
{
    *options = (struct options){0};
    FILE *macros = blob_open(&options->macros);
    fputs("#line 1 \"the options\"\n", macros);
    int result = 0;
    for (const char *line = source; line && result == 0; line = strchr(line, '\n')) {
        line += strspn(line, " \t\r\n");
        const char *rest = after_prefix(line, "//");
        rest = rest ? after_prefix(rest + strspn(rest, " \t"), "gpufs:") : NULL;
        char *copy = rest ? must(strndup(rest, strcspn(rest, "\n"))) : NULL;
        result = copy ? take_line(options, macros, copy) : 0;
        free(copy);
    }
    fclose(macros);
    return result < 0 ? fail(-result, "in the source's \"// gpufs:\" line: %s", error_text()) : 0;
}

void options_clear(struct options *options)
{
    while (options->count > 0)
        free(options->others[--options->count]);
    while (options->folder_count > 0)
        free(options->folders[--options->folder_count]);
    free(options->others);
    free(options->folders);
    blob_clear(&options->macros);
}
