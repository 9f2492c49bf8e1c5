/* Gathering a source and its headers. The server reads them from its own buffers, since a compiler that
 * opened them later could see another version. */
#include "fs/control/source.h"

#include "gpu/records/lock.h"
#include "gpu/worker/options.h"

#include <ctype.h>
#include <strings.h>
#include <unistd.h>

#define REMEMBERED_MAX (64 * KIB)

static const char *const extensions[] = {"cu", "cuh", "ptx", "cubin", "fatbin"};

/* Each header gets a flat name, by its place here, and each #include is rewritten to match. */
struct bundle {
    struct call *call;
    struct file {
        struct path path;
        char *spelling;
    } files[HEADERS_MAX + 1];
    size_t count;
    uint64_t bytes;
    struct path folders[FOLDERS_MAX]; /* those of -I that are in the mount */
    size_t folder_count;
};

/* Small sources by their generation, so that launching a kernel does not wait for the device. */
static struct remembered {
    uint64_t generation;
    struct blob text;
} remembered[64];

const char *source_name_end(const char *text)
{
    for (const char *dot = text; (dot = strchr(dot, '.')); dot++)
        for (size_t i = 0; i < COUNT(extensions); i++) {
            size_t length = strlen(extensions[i]);
            if (strncasecmp(dot + 1, extensions[i], length) == 0 && dot[1 + length] == ':')
                return dot + 1 + length;
        }
    return strchr(text, ':');
}

static struct blob copy_of(const char *bytes, size_t size)
{
    return (struct blob){memcpy(must(malloc(size + 1)), bytes, size + 1), size};
}

static int read_content(const struct content *content, struct blob *text)
{
    uint64_t size = form_bytes(&content->form), generation = content->storage->generation;
    bool settled =
        !storage_uses(content->storage) && !content->storage->attached && !content->storage->faults;
    struct remembered *known = &remembered[generation % COUNT(remembered)];
    if (settled && known->generation == generation && known->text.size == size) {
        *text = copy_of(known->text.bytes, size);
        return 0;
    }
    TRY(host_allocate(size, &text->bytes));
    text->size = size;
    TRY(content_read(content, 0, size, text->bytes));
    if (settled && size <= REMEMBERED_MAX && content->storage->generation == generation) {
        blob_clear(&known->text);
        *known = (struct remembered){generation, copy_of(text->bytes, size)};
    }
    return 0;
}

static int read_file(const struct call *call, struct node *node, const char *name, uint64_t room,
                     uint64_t limit, struct blob *text)
{
    if (!node_allows(node, call->user, R_OK))
        return fail(EACCES, "no permission to read \"%s\"", name);
    if (node->cached)
        tree_notify(node, NULL);
    if (node->emptied)
        return fail(ERESTART, "\"%s\" was replaced meanwhile", name);
    if (form_bytes(&node->buffer.content.form) > room)
        return fail(EFBIG, "\"%s\" passes the limit of %" PRIu64 " MiB for a kernel's files", name,
                    limit / MIB);
    struct content content = content_ref(&node->buffer.content);
    int result = read_content(&content, text);
    content_clear(&content);
    return result;
}

/* Returns the header's place, or 0 if it is not in the mount and so is the compiler's to find. */
static int find_header(struct bundle *bundle, struct node *directory, const char *spelling)
{
    struct path path = {0};
    int result = path_resolve(bundle->call->user, directory, spelling, &path), place = 0;
    if (result == 0 && path.node && path.node->kind == &buffer_kind) {
        for (place = 1; (size_t)place < bundle->count && bundle->files[place].path.node != path.node;)
            place++;
        if (place > HEADERS_MAX) {
            place = fail(E2BIG, "a source is limited to %d headers from the mount", HEADERS_MAX);
        } else if ((size_t)place == bundle->count) {
            bundle->files[bundle->count++] = (struct file){path, copy_text(spelling)};
            return place;
        }
    }
    path_clear(&path);
    return result == -EACCES ? result : place;
}

static int search_for_header(struct bundle *bundle, struct node *directory, const char *spelling)
{
    int place = find_header(bundle, directory, spelling);
    for (size_t i = 0; place == 0 && i < bundle->folder_count; i++)
        place = find_header(bundle, bundle->folders[i].node, spelling);
    return place;
}

/* An absolute path that is no folder of the mount is left to the compiler. */
static int add_folder(struct bundle *bundle, const char *name)
{
    struct path path = {0};
    int result = path_resolve(bundle->call->user, bundle->files[0].path.directory, name, &path);
    bool found = result == 0 && path.node && S_ISDIR(path.node->mode);
    if (found && bundle->folder_count < FOLDERS_MAX) {
        bundle->folders[bundle->folder_count++] = path;
        return 0;
    }
    path_clear(&path);
    if (found)
        return fail(E2BIG, "-I is limited to %d folders in the mount", FOLDERS_MAX);
    if (*name == '/' || result == -EACCES)
        return result == -EACCES ? result : 0;
    return fail(
        EINVAL,
        "-I%s names no folder in the mount: headers are looked for as %s/NAME, from the source's folder",
        name, name);
}

static int add_folders(struct bundle *bundle, const char *source)
{
    struct options options;
    int result = options_parse(source, &options);
    for (size_t i = 0; result == 0 && i < options.folder_count; i++)
        result = add_folder(bundle, options.folders[i]);
    options_clear(&options);
    return result;
}

/* Prints a line up to a header's name, which may come next after `at`, and the name. Moves the line past
 * both. */
static int print_header(struct bundle *bundle, struct node *directory, const char **line, const char *at,
                        FILE *out)
{
    at += strspn(at, " \t(");
    const char *end = *at == '"' || *at == '<' ? strchr(at + 1, *at == '"' ? '"' : '>') : NULL;
    char *spelling = end ? must(strndup(at + 1, (size_t)(end - at - 1))) : NULL;
    /* <limits> is the compiler's, even beside a buffer of that name. */
    int place = spelling && (*at == '"' || strchr(spelling, '.'))
                    ? search_for_header(bundle, directory, spelling)
                    : 0;
    free(spelling);
    fwrite(*line, 1, (size_t)(at - *line), out);
    if (place > 0)
        fprintf(out, "\"file%d\"", place);
    *line = place > 0 ? end + 1 : at;
    return MIN(place, 0);
}

static int print_line(struct bundle *bundle, struct node *directory, const char *line, FILE *out)
{
    const char *at = line + strspn(line, " \t");
    at = *at == '#' ? after_prefix(at + 1 + strspn(at + 1, " \t"), "include") : NULL;
    TRY(at ? print_header(bundle, directory, &line, at, out) : 0);
    while ((at = strstr(line, "__has_include")))
        TRY(print_header(bundle, directory, &line, at + strlen("__has_include"), out));
    fprintf(out, "%s\n", line);
    return 0;
}

static int print_text(struct bundle *bundle, size_t place, struct blob *text, FILE *out)
{
    const struct file *file = &bundle->files[place];
    if (strlen(text->bytes) != text->size)
        return fail(EINVAL, "\"%s\" has NUL bytes: save it as UTF-8 text", file->spelling);
    fprintf(out, "file%zu%c#line 1 \"", place, '\0');
    for (const unsigned char *letter = (const unsigned char *)file->spelling; *letter; letter++)
        fputc(*letter < ' ' || strchr("\"\\?\x7f", *letter) ? '_' : *letter, out);
    fputs("\"\n", out);
    char *rest = text->bytes + (after_prefix(text->bytes, "\xef\xbb\xbf") ? 3 : 0);
    TRY(place == 0 && strstr(rest, "gpufs:") ? add_folders(bundle, rest) : 0);
    for (char *line; (line = strsep(&rest, "\n"));)
        TRY(print_line(bundle, file->path.directory, line, out));
    fputc('\0', out);
    return 0;
}

static int print_bundle(struct bundle *bundle, FILE *out)
{
    for (size_t place = 0; place < bundle->count; place++) {
        const struct file *file = &bundle->files[place];
        struct blob text = {0};
        int result = read_file(bundle->call, file->path.node, file->spelling, SOURCE_MAX - bundle->bytes,
                               SOURCE_MAX, &text);
        result = result < 0 ? result : print_text(bundle, place, &text, out);
        bundle->bytes += text.size;
        blob_clear(&text);
        TRY(result);
    }
    return 0;
}

static int gather(struct bundle *bundle, enum source_kind kind, struct blob *source)
{
    const struct file *first = &bundle->files[0];
    if (!first->path.node || first->path.node->kind != &buffer_kind)
        return fail(first->path.node ? EINVAL : ENOENT, "no file \"%s\": copy it into the mount first",
                    first->spelling);
    if (kind == SOURCE_MODULE)
        return read_file(bundle->call, first->path.node, first->spelling, MODULE_MAX, MODULE_MAX, source);
    FILE *out = blob_open(source);
    int result = print_bundle(bundle, out);
    return blob_close(out) ?: result;
}

static int check_kernel_name(const char *kernel)
{
    for (const char *at = kernel; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_:<>,- *&", *at))
            return fail(EINVAL, "bad kernel name \"%s\": expected a name such as blur or tiled<float,16>",
                        kernel);
    if (strchr(kernel, '<') && !strchr(kernel, '>'))
        return fail(EINVAL, "the kernel name \"%s\" is cut short: leave out its blanks, or quote it", kernel);
    return 0;
}

int source_program(struct call *call, const char *name, const char *kernel, const char *variables,
                   struct program **program)
{
    TRY(check_kernel_name(kernel));
    bool module = has_extension(name, "ptx") || has_extension(name, "cubin") || has_extension(name, "fatbin");
    enum source_kind kind = module ? SOURCE_MODULE : SOURCE_TEXT;
    struct path path;
    TRY(path_resolve(call->user, call->directory, name, &path));
    struct bundle *bundle = must(malloc(sizeof *bundle));
    bundle->call = call;
    bundle->files[0] = (struct file){path, copy_text(name)};
    bundle->count = 1;
    bundle->bytes = bundle->folder_count = 0;
    struct blob source = {0};
    int result = gather(bundle, kind, &source);
    for (size_t i = 0; i < bundle->count; i++) {
        path_clear(&bundle->files[i].path);
        free(bundle->files[i].spelling);
    }
    for (size_t i = 0; i < bundle->folder_count; i++)
        path_clear(&bundle->folders[i]);
    free(bundle);
    /* It is held here, and in a memfd for the compiler. */
    struct charge charge = {0};
    result = result < 0 ? result : charge_set(&charge, call->user->uid, QUOTA_MEMORY, 2 * source.size);
    char *wanted = format("%s%s", kernel, variables);
    result = result < 0 ? result : program_get(call_requester(call), kind, &source, wanted, program);
    free(wanted);
    charge_clear(&charge);
    blob_clear(&source);
    return result;
}
