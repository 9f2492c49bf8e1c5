/* Gathering a source and its headers. The server reads them from its own buffers, since a compiler that
 * opened them later could see other bytes. */
#include "fs/control/launch.h"

#include "gpu/records/lock.h"
#include "gpu/worker/options.h"

#include <strings.h>

#define SOURCE_MAX (4 * MIB)
#define MODULE_MAX (64 * MIB)
#define HEADERS_MAX 64
#define FOLDERS_MAX 16
#define REMEMBERED_MAX (64 * KIB)

static const char *const extensions[] = {"cu", "cuh", "ptx", "cubin", "fatbin"};

/* Each header gets a flat name, by its place here, and each #include is rewritten to match. */
struct bundle {
    struct call *call;
    struct file {
        struct node *directory, *node; /* with references */
        const char *spelling;
    } files[HEADERS_MAX + 1];
    size_t count;
    uint64_t bytes;
    struct node *folders[FOLDERS_MAX]; /* those of -I that are in the mount */
    size_t folder_count;
    bool names_host; /* it has an absolute path of a header or a folder that is not in the mount */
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

static int read_file(const struct bundle *bundle, const struct file *file, uint64_t limit, struct blob *text)
{
    if (!node_allows(file->node, bundle->call->user, R_OK))
        return fail(EACCES, "no permission to read \"%s\"", file->spelling);
    TRY(buffer_settle(file->node, file->spelling));
    AUTO(content_clear) struct content content = content_ref(&file->node->buffer.content);
    if (form_bytes(&content.form) > limit - bundle->bytes)
        return fail(EFBIG, "\"%s\" passes the limit of %" PRIu64 " MiB for a kernel's files", file->spelling,
                    limit / MIB);
    return read_content(&content, text);
}

static void add_file(struct bundle *bundle, const struct path *path, const char *spelling)
{
    bundle->files[bundle->count++] = (struct file){node_ref(path->directory), node_ref(path->node),
                                                   call_keep(bundle->call, copy_text(spelling))};
}

static void bundle_clear(struct bundle *bundle)
{
    for (size_t i = 0; i < bundle->count; i++) {
        node_unref(bundle->files[i].directory);
        node_unref(bundle->files[i].node);
    }
    for (size_t i = 0; i < bundle->folder_count; i++)
        node_unref(bundle->folders[i]);
}

/* Returns the header's place, or 0 if it is not in the mount and so is the compiler's to find. */
static int find_header(struct bundle *bundle, struct node *directory, const char *spelling)
{
    AUTO(path_clear) struct path path = {0};
    int result = path_resolve(bundle->call->user, directory, spelling, &path);
    if (result < 0 || !path.node || path.node->kind != &buffer_kind)
        return result == -EACCES ? result : 0;
    size_t place = 1;
    while (place < bundle->count && bundle->files[place].node != path.node)
        place++;
    if (place > HEADERS_MAX)
        return fail(E2BIG, "a source is limited to %d headers from the mount", HEADERS_MAX);
    if (place == bundle->count)
        add_file(bundle, &path, spelling);
    return (int)place;
}

static int search_for_header(struct bundle *bundle, struct node *directory, const char *spelling)
{
    int place = find_header(bundle, directory, spelling);
    for (size_t i = 0; place == 0 && i < bundle->folder_count; i++)
        place = find_header(bundle, bundle->folders[i], spelling);
    return place;
}

/* An absolute path that is no folder of the mount is left to the compiler. */
static int add_folder(struct bundle *bundle, const char *name)
{
    AUTO(path_clear) struct path path = {0};
    int result = path_resolve(bundle->call->user, bundle->files[0].directory, name, &path);
    bool found = result == 0 && path.node && S_ISDIR(path.node->mode);
    if (result == -EACCES)
        return result;
    if (!found && *name != '/')
        return fail(
            EINVAL,
            "-I%s names no folder in the mount: headers are looked for as %s/NAME, from the source's folder",
            name, name);
    if (found && bundle->folder_count == FOLDERS_MAX)
        return fail(E2BIG, "-I is limited to %d folders in the mount", FOLDERS_MAX);
    if (found)
        bundle->folders[bundle->folder_count++] = node_ref(path.node);
    else
        bundle->names_host = true;
    return 0;
}

static int add_folders(struct bundle *bundle, const char *source)
{
    AUTO(options_clear) struct options options = {0};
    TRY(options_parse(source, &options));
    for (size_t i = 0; i < options.folder_count; i++)
        TRY(add_folder(bundle, options.folders[i]));
    return 0;
}

/* Prints a line up to a header's name, which may come next after `at`, and the name. Moves the line past
 * both. */
static int print_header(struct bundle *bundle, struct node *directory, const char **line, const char *at,
                        FILE *out)
{
    at += strspn(at, " \t(");
    const char *end = *at == '"' || *at == '<' ? strchr(at + 1, *at == '"' ? '"' : '>') : NULL;
    AUTO_FREE char *spelling = end ? format("%.*s", (int)(end - at - 1), at + 1) : NULL;
    int place = 0;
    /* <limits> is the compiler's, even beside a buffer of that name. */
    if (spelling && (*at == '"' || strchr(spelling, '.')))
        place = search_for_header(bundle, directory, spelling);
    if (spelling && *spelling == '/' && place == 0)
        bundle->names_host = true;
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
    if (at)
        TRY(print_header(bundle, directory, &line, at, out));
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
    if (place == 0 && strstr(rest, "gpufs:"))
        TRY(add_folders(bundle, rest));
    for (char *line; (line = strsep(&rest, "\n"));)
        TRY(print_line(bundle, file->directory, line, out));
    fputc('\0', out);
    return 0;
}

static int print_bundle(struct bundle *bundle, FILE *out)
{
    for (size_t place = 0; place < bundle->count; place++) {
        AUTO(blob_clear) struct blob text = {0};
        TRY(read_file(bundle, &bundle->files[place], SOURCE_MAX, &text));
        TRY(print_text(bundle, place, &text, out));
        bundle->bytes += text.size;
    }
    return 0;
}

static int gather(struct call *call, const char *name, enum source_kind kind, struct blob *source)
{
    AUTO(path_clear) struct path path = {0};
    TRY(path_resolve(call->user, call->directory, name, &path));
    if (!path.node || path.node->kind != &buffer_kind)
        return fail(path.node ? EINVAL : ENOENT, "no file \"%s\": copy it into the mount first", name);
    AUTO(bundle_clear) struct bundle bundle = {.call = call};
    add_file(&bundle, &path, name);
    if (kind == SOURCE_MODULE)
        return read_file(&bundle, &bundle.files[0], MODULE_MAX, source);
    FILE *out = blob_open(source);
    int result = print_bundle(&bundle, out);
    TRY(blob_close(out) ?: result);
    return bundle.names_host ? program_note_host_headers(call->stream, source) : 0;
}

int source_program(struct call *call, const char *name, const char *kernel, struct program **program)
{
    bool module = has_extension(name, "ptx") || has_extension(name, "cubin") || has_extension(name, "fatbin");
    enum source_kind kind = module ? SOURCE_MODULE : SOURCE_TEXT;
    AUTO(blob_clear) struct blob source = {0};
    TRY(gather(call, name, kind, &source));
    /* It is held here, and in a memfd for the compiler. */
    AUTO(charge_clear) struct charge charge = {0};
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it does not see what AUTO releases */
    TRY(charge_set(&charge, call->user->uid, QUOTA_MEMORY, 2 * source.size));
    return program_get(call_requester(call), kind, &source, kernel, program);
}
