/* Telling when a source's headers on the host have changed. NVRTC cannot list what it has read, so this
 * follows every #include into each place where the source's own paths could find it. */
#include "gpu/worker/compile.h"

#include "gpu/worker/options.h"

#include <search.h>
#include <sys/stat.h>

struct search {
    struct options options;
    void *seen; /* a tree of the paths of the headers that were met */
    struct digest digest;
};

static void follow_includes(struct search *search, const char *text, const char *path);

static int compare_paths(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* With its time, so that a header that changes during a compilation never has its old digest again. */
static void add_header(struct search *search, const char *path)
{
    struct stat status;
    char *real = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? realpath(path, NULL) : NULL;
    if (!real || *(char **)must(tsearch(real, &search->seen, compare_paths)) != real) {
        free(real);
        return;
    }
    AUTO_FREE char *text = text_at(real);
    digest_add(&search->digest, real, strlen(real));
    digest_add(&search->digest, &status.st_ctim, sizeof status.st_ctim);
    digest_add(&search->digest, text, strlen(text));
    follow_includes(search, text, path);
}

/* `includer` is NULL for a file in the mount. */
static void look_for(struct search *search, const char *name, const char *includer)
{
    if (*name == '/') {
        add_header(search, name);
        return;
    }
    if (includer) {
        AUTO_FREE char *beside = format("%.*s%s", (int)(basename(includer) - includer), includer, name);
        add_header(search, beside);
    }
    for (size_t i = 0; i < search->options.folder_count; i++) {
        AUTO_FREE char *path = format("%s/%s", search->options.folders[i], name);
        if (*path == '/')
            add_header(search, path);
    }
}

static void follow_includes(struct search *search, const char *text, const char *path)
{
    for (const char *at = text; (at = strstr(at, "include"));) {
        at += strlen("include");
        at += strspn(at, " \t(");
        if (*at != '"' && *at != '<')
            continue;
        AUTO_FREE char *name = format("%.*s", (int)strcspn(at + 1, "\">\n"), at + 1);
        look_for(search, name, path);
    }
}

int host_headers_digest(const struct blob *source, struct digest *digest)
{
    struct search search = {0};
    const char *end = source->bytes + source->size, *first = source->bytes + strlen(source->bytes) + 1;
    int result = options_parse(first, &search.options);
    for (const char *text = first; result == 0 && text < end; text += strlen(text) + 1)
        follow_includes(&search, text, NULL);
    options_clear(&search.options);
    tdestroy(search.seen, free);
    *digest = search.digest;
    return result;
}
