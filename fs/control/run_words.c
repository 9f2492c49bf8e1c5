/* Telling apart the words of `run`: arguments, variables to fill, and a flag. A buffer's name wins over each.
 */
#include "fs/control/run_words.h"

#include <ctype.h>

static int take_constant(struct run_words *words, const char *text, FILE *symbols)
{
    int length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == ':')
        length++;
    if (length == 0 || text[length] != '=')
        return fail(EINVAL, "bad \"constant:%s\": expected constant:SYMBOL=NAME", text);
    for (size_t i = 0; i < words->constant_count; i++)
        if (strncmp(words->constants[i], text, (size_t)length + 1) == 0)
            return fail(EINVAL, "the variable \"%.*s\" is filled twice", length, text);
    if (words->constant_count == VARIABLES_MAX)
        return fail(E2BIG, "a launch is limited to filling %d variables", VARIABLES_MAX);
    *APPEND(words->constants, words->constant_count) = copy_text(text);
    fprintf(symbols, ";%.*s", length, text);
    return 0;
}

/* Braces may have blanks in them, as they do in C. Moves `place` to their last word. */
static int take_argument(const struct call *call, struct run_words *words, size_t *place)
{
    const char *first = call->words[*place];
    bool braced = *first == '{' && !call_names_slice(call, first);
    struct blob text;
    FILE *out = blob_open(&text);
    int depth = 0;
    for (;; ++*place, fputc(' ', out)) {
        for (const char *at = call->words[*place]; braced && *at; at++)
            depth += (*at == '{') - (*at == '}');
        fputs(call->words[*place], out);
        if (depth <= 0 || *place + 1 == call->word_count)
            break;
    }
    fclose(out);
    *APPEND(words->arguments, words->argument_count) = text.bytes;
    return depth == 0 ? 0 : fail(EINVAL, "the braces of \"%s\" do not match", text.bytes);
}

int run_words_sort(const struct call *call, struct run_words *words)
{
    *words = (struct run_words){0};
    FILE *symbols = blob_open(&words->symbols);
    int result = 0;
    for (size_t i = 1; i < call->word_count && result == 0; i++) {
        const char *constant = after_prefix(call->words[i], "constant:");
        if (constant && !call_names_buffer(call, call->words[i]))
            result = take_constant(words, constant, symbols);
        else
            result = take_argument(call, words, &i);
    }
    fclose(symbols);
    return result;
}

void run_words_take_flag(const struct call *call, struct run_words *words, size_t param_count)
{
    for (size_t i = 0; i < words->argument_count && !words->cooperative; i++) {
        char **word = &words->arguments[i];
        if (strcmp(*word, "cooperative") != 0 ||
            (words->argument_count <= param_count && call_names_buffer(call, *word)))
            continue;
        words->cooperative = true;
        free(*word);
        memmove(word, word + 1, (--words->argument_count - i) * sizeof *word);
    }
}

void run_words_clear(struct run_words *words)
{
    while (words->argument_count > 0)
        free(words->arguments[--words->argument_count]);
    while (words->constant_count > 0)
        free(words->constants[--words->constant_count]);
    free(words->arguments);
    free(words->constants);
    blob_clear(&words->symbols);
}
