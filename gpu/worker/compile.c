/* The compiler process: from a source or a module, and a kernel's name, to an image and a signature. */
#include "gpu/device/compiling.h"
#include "gpu/kernels/embedded.h"
#include "gpu/worker/cache.h"
#include "gpu/worker/layout.h"
#include "gpu/worker/options.h"
#include "gpu/worker/self.h"
#include "gpu/worker/signature.h"
#include "gpu/worker/symbols.h"
#include "gpu/worker/traits.h"

#include <assert.h>
#include <unistd.h>

#define COMPILER_MEMORY (4 * GIB)

enum { ENTRY, SIGNATURE, WORDS, TRAITS, ANSWER_TEXTS };

/* The parts of an answer. The first four are streams while it is being made. The traits are a number, the
 * name of any function that only the host has, and the lines of any layouts. */
struct answer {
    FILE *entry, *signature, *words, *traits;
    struct blob texts[ANSWER_TEXTS], image;
};

static struct sources unpack(struct sources sources, const struct blob *source)
{
    for (const char *name = source->bytes; name < source->bytes + source->size;) {
        const char *text = name + strlen(name) + 1;
        sources_add(&sources, name, text);
        name = text + strlen(text) + 1;
    }
    for (const struct embedded *header = embedded_headers; header->name; header++)
        sources_add(&sources, header->name, header->text);
    assert(sources.count > 0);
    return sources;
}

static int compile_quietly(const struct sources *sources, const char *kernel, struct compiled *compiled)
{
    struct blob words;
    FILE *log = blob_open(&words);
    int result = self.backend->toolchain->compile(self.target, sources, kernel, compiled, log);
    fclose(log);
    blob_clear(&words);
    return result;
}

static char *probed_parameters(char *symbols)
{
    char *parameters = NULL;
    for (char *line; !parameters && (line = strsep(&symbols, "\n"));)
        parameters = symbol_probed(line);
    return parameters;
}

/* A C name has no types in it, so they take another compile. */
static void print_kernel(FILE *out, const struct sources *sources, const char *mangled)
{
    struct symbol symbol = symbol_parse(mangled);
    struct compiled probed = {0};
    if (!symbol.parameters && compile_quietly(sources, symbol.name, &probed) == 0)
        symbol.parameters = probed_parameters(probed.symbols);
    fprintf(out, "%s(%s)\n", symbol.name, symbol.parameters ? symbol.parameters : "?");
    compiled_clear(&probed);
    symbol_clear(&symbol);
}

/* Tells a wrong name from a wrong source, which the compiler's words do not. Unless it is the name, the
 * message is `otherwise`. */
static int explain_failure(const struct sources *sources, const char *kernel, const char *otherwise)
{
    struct compiled all = {0};
    char *stem = must(strndup(kernel, strcspn(kernel, "<")));
    const char *last = strrchr(stem, ':') ? strrchr(stem, ':') + 1 : stem;
    bool good = *kernel && !is_built_in(kernel) && compile_quietly(sources, "", &all) == 0;
    int result = fail(EINVAL, "%s", otherwise);
    if (good) {
        struct blob names;
        FILE *out = blob_open(&names);
        int listed = 0;
        for (char *rest = all.symbols, *line; (line = strsep(&rest, "\n")) && *line;) {
            struct symbol symbol = symbol_parse(line);
            fprintf(out, "%s%s", line == all.symbols ? "" : ", ", symbol.name);
            listed += same_name(symbol.name, kernel);
            symbol_clear(&symbol);
        }
        fclose(out);
        if (listed > 1)
            result = fail(EINVAL, "%d kernels are named \"%s\": give each a name of its own", listed, kernel);
        if (!listed && !strchr(kernel, '<'))
            result = fail(
                ENOENT, "no kernel \"%s\"%s; the source has %s", kernel,
                strstr(sources->texts[0], last) ? " (a template needs its arguments, as in name<float>)" : "",
                names.size ? names.bytes : "no plain kernels");
        blob_clear(&names);
    }
    compiled_clear(&all);
    free(stem);
    return result;
}

/* What a compiler says of a kernel of gpufs's own is mostly about templates that the user never wrote. So
 * these two leave one line of it. */
static int keep_first_error(struct answer *answer)
{
    const char *words = answer->texts[WORDS].bytes, *line = strstr(words, "error: ") ?: words;
    while (line > words && line[-1] != '\n')
        line--;
    if (*line)
        error_set("%.*s", (int)strcspn(line, "\n"), line);
    rewind(answer->words);
    return -EINVAL;
}

static void keep_first_warning(struct answer *answer)
{
    const char *found = strstr(answer->texts[WORDS].bytes, ": warning"),
               *text = found ? strchr(found + 1, ':') : NULL;
    char *line = text ? format("warning%.*s\n", (int)strcspn(text, "\n"), text) : NULL;
    rewind(answer->words);
    fputs(line ?: "", answer->words);
    free(line);
}

/* Gives 0 unless it is a variable that keeps the kernel from compiling. */
static int blame_variable(struct sources sources, const char *kernel)
{
    char **variables = sources.variables;
    size_t count = sources.variable_count, good = 0;
    struct compiled compiled = {0};
    for (; good < count; good++) {
        sources.variable_count = good;
        int result = compile_quietly(&sources, kernel, &compiled);
        compiled_clear(&compiled);
        if (result < 0)
            break;
    }
    return good == 0 ? 0
                     : fail(ENOENT, "the source has no __constant__ or __device__ variable \"%s\"",
                            variables[good - 1]);
}

/* A struct or an enum takes another compile. */
static int print_layouts(struct sources sources, const char *kernel, const char *parameters, FILE *out)
{
    struct signature signature = signature_parse(parameters);
    struct compiled described = {0};
    sources.debug = true;
    int result = 0;
    if (signature_lacks_layout(&signature) && !is_built_in(kernel))
        result = compile_quietly(&sources, kernel, &described) ?: layout_print(&described.image, out);
    compiled_clear(&described);
    free(signature.parts);
    return result < 0 ? fail(-result, "cannot learn the layout of the kernel's parameters: %s", error_text())
                      : 0;
}

/* `result` is the toolchain's failure. */
static int explain(const struct sources *sources, const char *kernel, int result, struct answer *answer)
{
    if (result != -EINVAL && result != -ENOTSUP)
        return result;
    const char *missed = host_function_missed(answer->texts[WORDS].bytes);
    if (*missed)
        return fail(EINVAL, HOST_FUNCTION_ADVICE, missed);
    if (result == -EINVAL && is_built_in(kernel))
        return keep_first_error(answer);
    char *cause = copy_text(result == -ENOTSUP ? error_text() : "see the compiler's words above");
    result = blame_variable(*sources, kernel) ?: explain_failure(sources, kernel, cause);
    free(cause);
    if (result == -ENOENT)
        rewind(answer->words);
    return result;
}

/* Takes over the image. */
static int describe(const struct sources *sources, const char *kernel, struct compiled *compiled,
                    struct answer *answer)
{
    fprintf(answer->traits, "%u%s", traits_of(compiled->assembly, compiled->entry),
            self.backend->host ? host_function_in(&compiled->image) : "");
    if (is_built_in(kernel))
        keep_first_warning(answer);
    if (!*kernel) {
        for (char *rest = compiled->symbols, *line; (line = strsep(&rest, "\n")) && *line;)
            print_kernel(answer->signature, sources, line);
        return 0;
    }
    char *parameters = probed_parameters(compiled->symbols);
    if (!parameters)
        return fail(EINVAL, "\"%s\" is not a kernel, which is a __global__ function that returns void",
                    kernel);
    int result = print_layouts(*sources, kernel, parameters, answer->traits);
    fprintf(answer->entry, "%s%s", compiled->entry, compiled->variables ?: "");
    fputs(parameters, answer->signature);
    free(parameters);
    answer->image = compiled->image;
    compiled->image = (struct blob){0};
    return result;
}

static int answer_source(const struct sources *sources, const char *kernel, struct answer *answer)
{
    struct compiled compiled = {0};
    int result = self.backend->toolchain->compile(self.target, sources, kernel, &compiled, answer->words);
    fflush(answer->words);
    if (result < 0)
        result = explain(sources, kernel, result, answer);
    else
        result = describe(sources, kernel, &compiled, answer);
    compiled_clear(&compiled);
    return result;
}

static int answer_text(const struct blob *source, const char *kernel, const struct sources *wanted,
                       struct answer *answer)
{
    struct sources sources = unpack(*wanted, source);
    struct options options;
    int result = options_parse(sources.texts[0], &options);
    sources_add(&sources, MACROS_FILE, options.macros.bytes);
    sources.options = options.others;
    sources.option_count = options.count;
    if (result == 0)
        result = answer_source(&sources, kernel, answer);
    options_clear(&options);
    free(sources.names);
    free(sources.texts);
    return result;
}

static int answer_module(struct blob *module, const char *kernel, const struct sources *wanted,
                         struct answer *answer)
{
    if (!self.backend->toolchain->inspect)
        return fail(EINVAL,
                    "the cpu device cannot run .ptx, .cubin or .fatbin files: give it the .cu source");
    struct blob listing, names;
    FILE *out = blob_open(&listing);
    size_t sizes[VARIABLES_MAX];
    int result = self.backend->toolchain->inspect(self.index, module, wanted, sizes, out), matches = 0;
    fclose(out);
    out = blob_open(&names);
    for (char *rest = listing.bytes, *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *mangled = strsep(&line, " ");
        struct symbol symbol = symbol_parse(mangled);
        const char *parameters = symbol.parameters ? symbol.parameters : line;
        fprintf(out, " %s", symbol.name);
        if (!*kernel) {
            fprintf(answer->signature, "%s(%s)\n", symbol.name, parameters);
        } else if ((same_name(kernel, symbol.name) || strcmp(kernel, mangled) == 0) && matches++ == 0) {
            fputs(mangled, answer->entry);
            fputs(parameters, answer->signature);
        }
        symbol_clear(&symbol);
    }
    fclose(out);
    if (result == 0 && *kernel && matches != 1)
        result = matches ? fail(EINVAL, "%d kernels are named \"%s\": give the mangled name", matches, kernel)
                         : fail(ENOENT, "no kernel \"%s\"; the module has%s", kernel,
                                names.size ? names.bytes : " none");
    if (result == 0 && *kernel) {
        /* PTX is text. The binary kinds have a NUL in their first bytes, and tell nothing. */
        fflush(answer->entry);
        fprintf(
            answer->traits, "%u",
            traits_of(strstr(module->bytes, ".entry") ? module->bytes : NULL, answer->texts[ENTRY].bytes));
        for (size_t i = 0; i < wanted->variable_count; i++) {
            fprintf(answer->entry, " %s", wanted->variables[i]);
            fprintf(answer->signature, "%s" VARIABLE_PREFIX "%zu, void*>*",
                    ftell(answer->signature) ? ", " : "", sizes[i]);
        }
        answer->image = *module;
        *module = (struct blob){0};
    }
    blob_clear(&listing);
    blob_clear(&names);
    return result;
}

static int make_answer(const struct compile_request *request, struct blob *source, struct blob *packed)
{
    struct answer answer = {0};
    FILE **streams[] = {&answer.entry, &answer.signature, &answer.words, &answer.traits};
    for (size_t i = 0; i < COUNT(streams); i++)
        *streams[i] = blob_open(&answer.texts[i]);
    char *names = copy_text(request->kernel), *rest = names, *variables[VARIABLES_MAX];
    const char *kernel = strsep(&rest, ";");
    struct sources wanted = {.variables = variables};
    while (rest && wanted.variable_count < VARIABLES_MAX)
        variables[wanted.variable_count++] = strsep(&rest, ";");
    int result = request->kind == SOURCE_MODULE ? answer_module(source, kernel, &wanted, &answer)
                                                : answer_text(source, kernel, &wanted, &answer);
    free(names);
    FILE *out = blob_open(packed);
    for (size_t i = 0; i < COUNT(streams); i++) {
        fclose(*streams[i]);
        fprintf(out, "%.*s%c", (int)answer.texts[i].size, answer.texts[i].bytes, '\0');
        blob_clear(&answer.texts[i]);
    }
    if (answer.image.size)
        fwrite(answer.image.bytes, 1, answer.image.size, out);
    fclose(out);
    blob_clear(&answer.image);
    return result;
}

static int find_answer(const struct compile_request *request, struct blob *source, struct blob *packed)
{
    struct blob key;
    FILE *out = blob_open(&key);
    /* Without a compiler, making the answer says what is missing. */
    bool identified = self.backend->toolchain->identify(out) == 0;
    fprintf(out, " %s %d %u %s%c", GPUFS_VERSION, self.target, request->kind, request->kernel, '\0');
    for (const struct embedded *header = embedded_headers; header->name; header++)
        fputs(header->text, out);
    fwrite(source->bytes, 1, source->size, out);
    fclose(out);
    int result = 0;
    if (!identified || !cache_load(&key, packed)) {
        result = make_answer(request, source, packed);
        if (result == 0 && identified)
            cache_store(&key, packed);
    }
    blob_clear(&key);
    return result;
}

static int serve_one(const void *request, int source_fd, int answer)
{
    struct blob source = {0}, packed = {0};
    int result = blob_read(&source, source_fd, IMAGE_MAX) ?: find_answer(request, &source, &packed);
    result = write_all(answer, packed.bytes, packed.size) ?: result;
    blob_clear(&source);
    blob_clear(&packed);
    return result;
}

int serve_compiles(void)
{
    limit_memory(COMPILER_MEMORY);
    return serve_as_clerk(serve_one);
}
