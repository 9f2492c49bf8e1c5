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
    AUTO_FREE char *value = next.text ?: copy_text(text + 2);
    if (!*value)
        return fail(EINVAL, "the option -%c lacks its value", kind);
    /* assert is built in, and comes before the macros. */
    if (kind == 'D' && after_prefix(value, "NDEBUG") && strcspn(value, "=") == strlen("NDEBUG"))
        *APPEND(options->others, options->count) = copy_text("-DNDEBUG");
    else if (kind != 'I')
        print_macro(macros, kind, value);
    else
        add_folder(options, value);
    return 0;
}

static int take_line(struct options *options, FILE *macros, const char *line)
{
    const char *rest = after_prefix(line, "//");
    if (!rest || !(rest = after_prefix(rest + strspn(rest, " \t"), "gpufs:")))
        return 0;
    AUTO_FREE char *words = format("%.*s", (int)strcspn(rest, "\n"), rest);
    for (rest = words + strspn(words, " \t\r"); *rest && !after_prefix(rest, "//");) {
        struct word word;
        TRY(word_next(&rest, "", &word));
        AUTO_FREE char *text = word.text;
        if (text)
            TRY(take_option(options, macros, text, &rest));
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
        result = take_line(options, macros, line);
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
