/* The compiler process: from a source or a module, and a kernel's name, to an image and a signature. */
#include "gpu/worker/compile.h"

#include "gpu/device/compiling.h"
#include "gpu/kernels/embedded.h"
#include "gpu/worker/options.h"
#include "gpu/worker/self.h"
#include "gpu/worker/signature.h"
#include "gpu/worker/traits.h"

#define COMPILER_MEMORY (4 * GIB)

enum { ENTRY, SIGNATURE, WORDS, TRAITS, ANSWER_TEXTS };

/* The parts of an answer. The first four are streams while it is being made. The traits are a number, the
 * name of any function that only the host has, and the lines of any layouts. */
struct answer {
    FILE *entry, *signature, *words, *traits;
    struct blob texts[ANSWER_TEXTS], image;
};

static void unpack(struct sources *sources, const struct blob *source)
{
    for (const char *name = source->bytes; name < source->bytes + source->size;) {
        const char *text = name + strlen(name) + 1;
        sources_add(sources, name, text);
        name = text + strlen(text) + 1;
    }
    for (const struct embedded *header = embedded_headers; header->name; header++)
        sources_add(sources, header->name, header->text);
    assert(sources->count > 0);
}

static int compile_quietly(const struct sources *sources, const char *kernel, struct compiled *compiled)
{
    AUTO(blob_clear) struct blob words = {0};
    FILE *log = blob_open(&words);
    int result = self.backend->toolchain->compile(self.target, sources, kernel, compiled, log);
    fclose(log);
    return result;
}

/* A C name has no types in it, so they take another compile. */
static void print_kernel(FILE *out, const struct sources *sources, const char *mangled)
{
    const char *parameters;
    AUTO_FREE char *name = symbol_name(mangled, &parameters);
    AUTO_FREE char *probed = NULL;
    AUTO(compiled_clear) struct compiled probe = {0};
    if (!parameters && compile_quietly(sources, name, &probe) == 0)
        probed = symbols_probed(probe.symbols);
    fprintf(out, "%s(%s)\n", name, parameters ?: probed ?: "?");
}

/* Tells a wrong name from a wrong source, which the compiler's words do not. Gives 0 unless it is the name.
 */
static int blame_name(const struct sources *sources, const char *kernel)
{
    AUTO(compiled_clear) struct compiled all = {0};
    if (!*kernel || is_built_in(kernel) || compile_quietly(sources, "", &all) < 0)
        return 0;
    AUTO(blob_clear) struct blob names = {0};
    FILE *out = blob_open(&names);
    int listed = 0;
    for (char *rest = all.symbols, *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *parameters;
        AUTO_FREE char *name = symbol_name(line, &parameters);
        fprintf(out, "%s%s", line == all.symbols ? "" : ", ", name);
        listed += same_name(name, kernel);
    }
    fclose(out);
    if (listed > 1)
        return fail(EINVAL, "%d kernels are named \"%s\": give each a name of its own", listed, kernel);
    if (listed || strchr(kernel, '<'))
        return 0;
    const char *last = strrchr(kernel, ':') ? strrchr(kernel, ':') + 1 : kernel;
    return fail(ENOENT, "no kernel \"%s\"%s; the source has %s", kernel,
                strstr(sources->texts[0], last) ? " (a template needs its arguments, as in name<float>)" : "",
                names.size ? names.bytes : "no plain kernels");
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
    AUTO_FREE char *line = text ? format("warning%.*s\n", (int)strcspn(text, "\n"), text) : NULL;
    rewind(answer->words);
    fputs(line ?: "", answer->words);
}

/* Gives 0 unless it is a variable that keeps the kernel from compiling. */
static int blame_variable(struct sources sources, const char *kernel)
{
    size_t count = sources.variable_count, good = 0;
    for (; good < count; good++) {
        AUTO(compiled_clear) struct compiled compiled = {0};
        sources.variable_count = good;
        if (compile_quietly(&sources, kernel, &compiled) < 0)
            break;
    }
    if (good == 0)
        return 0;
    return fail(ENOENT, "the source has no __constant__ or __device__ variable \"%s\"",
                sources.variables[good - 1]);
}

/* A struct or an enum takes another compile. */
static int print_layouts(struct sources sources, const char *kernel, const char *parameters, FILE *out)
{
    struct signature signature = signature_parse(parameters);
    AUTO(compiled_clear) struct compiled described = {0};
    sources.debug = true;
    int result = 0;
    if (signature_lacks_layout(&signature) && !is_built_in(kernel))
        result = compile_quietly(&sources, kernel, &described) ?: layout_print(&described.image, out);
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
    AUTO_FREE char *cause = copy_text(result == -ENOTSUP ? error_text() : "see the compiler's words above");
    result = blame_variable(*sources, kernel) ?: blame_name(sources, kernel);
    if (result == -ENOENT)
        rewind(answer->words);
    return result ?: fail(EINVAL, "%s", cause);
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
    AUTO_FREE char *parameters = symbols_probed(compiled->symbols);
    if (!parameters)
        return fail(EINVAL, "\"%s\" is not a kernel, which is a __global__ function that returns void",
                    kernel);
    int result = print_layouts(*sources, kernel, parameters, answer->traits);
    fprintf(answer->entry, "%s%s", compiled->entry, compiled->variables ?: "");
    fputs(parameters, answer->signature);
    answer->image = compiled->image;
    compiled->image = (struct blob){0};
    return result;
}

static int answer_text(const struct blob *source, const char *kernel, struct sources *sources,
                       struct answer *answer)
{
    AUTO(options_clear) struct options options = {0};
    AUTO(compiled_clear) struct compiled compiled = {0};
    unpack(sources, source);
    TRY(options_parse(sources->texts[0], &options));
    sources_add(sources, MACROS_FILE, options.macros.bytes);
    sources->options = options.others;
    sources->option_count = options.count;
    int result = self.backend->toolchain->compile(self.target, sources, kernel, &compiled, answer->words);
    fflush(answer->words);
    return result < 0 ? explain(sources, kernel, result, answer)
                      : describe(sources, kernel, &compiled, answer);
}

static int answer_module(struct blob *module, const char *kernel, const struct sources *wanted,
                         struct answer *answer)
{
    if (!self.backend->toolchain->inspect)
        return fail(EINVAL,
                    "the cpu device cannot run .ptx, .cubin or .fatbin files: give it the .cu source");
    AUTO(blob_clear) struct blob listing = {0};
    AUTO(blob_clear) struct blob names = {0};
    FILE *out = blob_open(&listing);
    size_t sizes[VARIABLES_MAX];
    int result = self.backend->toolchain->inspect(self.index, module, wanted, sizes, out), matches = 0;
    fclose(out);
    TRY(result);
    out = blob_open(&names);
    for (char *rest = listing.bytes, *line; (line = strsep(&rest, "\n")) && *line;) {
        const char *mangled = strsep(&line, " ");
        const char *parameters;
        AUTO_FREE char *name = symbol_name(mangled, &parameters);
        if (!parameters)
            parameters = line;
        fprintf(out, " %s", name);
        if (!*kernel) {
            fprintf(answer->signature, "%s(%s)\n", name, parameters);
        } else if ((same_name(kernel, name) || strcmp(kernel, mangled) == 0) && matches++ == 0) {
            fputs(mangled, answer->entry);
            fputs(parameters, answer->signature);
        }
    }
    fclose(out);
    if (!*kernel)
        return 0;
    if (matches == 0)
        return fail(ENOENT, "no kernel \"%s\"; the module has%s", kernel, names.size ? names.bytes : " none");
    if (matches > 1)
        return fail(EINVAL, "%d kernels are named \"%s\": give the mangled name", matches, kernel);
    /* PTX is text. The binary kinds have a NUL in their first bytes, and tell nothing. */
    const char *assembly = strstr(module->bytes, ".entry") ? module->bytes : NULL;
    fflush(answer->entry);
    fprintf(answer->traits, "%u", traits_of(assembly, answer->texts[ENTRY].bytes));
    for (size_t i = 0; i < wanted->variable_count; i++) {
        fprintf(answer->entry, " %s", wanted->variables[i]);
        fprintf(answer->signature, "%s" VARIABLE_PREFIX "%zu, void*>*", ftell(answer->signature) ? ", " : "",
                sizes[i]);
    }
    answer->image = *module;
    *module = (struct blob){0};
    return 0;
}

static int make_answer(const struct compile_request *request, struct blob *source, struct blob *whole)
{
    struct answer answer = {0};
    FILE **streams[] = {&answer.entry, &answer.signature, &answer.words, &answer.traits};
    for (size_t i = 0; i < COUNT(streams); i++)
        *streams[i] = blob_open(&answer.texts[i]);
    AUTO_FREE char *names = copy_text(request->kernel);
    char *rest = names, *variables[VARIABLES_MAX];
    const char *kernel = strsep(&rest, ";");
    AUTO(sources_clear) struct sources wanted = {.variables = variables};
    while (rest && wanted.variable_count < VARIABLES_MAX)
        variables[wanted.variable_count++] = strsep(&rest, ";");
    int result = request->kind == SOURCE_MODULE ? answer_module(source, kernel, &wanted, &answer)
                                                : answer_text(source, kernel, &wanted, &answer);
    FILE *out = blob_open(whole);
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

/* False without a compiler, and then making the answer says what is missing. */
static bool find_key(const struct compile_request *request, const struct blob *source, struct digest *key)
{
    AUTO(blob_clear) struct blob facts = {0};
    FILE *out = blob_open(&facts);
    bool identified = self.backend->toolchain->identify(out) == 0;
    fprintf(out, " %s %d %u %s", GPUFS_VERSION, self.target, request->kind, request->kernel);
    fclose(out);
    digest_add(key, facts.bytes, facts.size);
    digest_add(key, source->bytes, source->size);
    for (const struct embedded *header = embedded_headers; header->name; header++)
        digest_add(key, header->text, strlen(header->text));
    return identified;
}

static int serve_one(const void *request, int source_fd, int answer_fd)
{
    AUTO(blob_clear) struct blob source = {0};
    AUTO(blob_clear) struct blob answer = {0};
    struct digest key = {0};
    TRY(blob_read(&source, source_fd, IMAGE_MAX));
    if (((const struct compile_request *)request)->kind == SOURCE_FOR_DIGEST)
        return host_headers_digest(&source, &key) ?: write_all(answer_fd, &key, sizeof key);
    bool keyed = find_key(request, &source, &key);
    int result = 0;
    if (!keyed || !cache_load(key, &answer)) {
        result = make_answer(request, &source, &answer);
        if (result == 0 && keyed)
            cache_store(key, &answer);
    }
    return write_all(answer_fd, answer.bytes, answer.size) ?: result;
}

int serve_compiles(void)
{
    limit_memory(COMPILER_MEMORY);
    return serve_as_clerk(serve_one);
}
