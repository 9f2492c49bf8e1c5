/* Paths, listings and small text files. */
#include "tools/base/files.h"

#include "common/names.h"

void strip_slashes(char *path)
{
    for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';)
        path[--end] = '\0';
}

char *join_path(const char *directory, const char *name)
{
    int length = (int)strlen(directory);
    while (length > 0 && directory[length - 1] == '/')
        length--;
    return format("%.*s/%s", length, directory, name);
}

char *join_words(char *const *words, const char *between, const char *end)
{
    struct blob text;
    FILE *out = blob_open(&text);
    for (; *words; words++)
        fprintf(out, "%s%s", *words, words[1] ? between : end);
    fclose(out);
    return text.bytes;
}

bool is_directory(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;
    return stat(path, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static int is_not_dots(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int compare_entries(const struct dirent **a, const struct dirent **b)
{
    return name_compare((*a)->d_name, (*b)->d_name);
}

bool dirents_read(int at, const char *path, struct dirents *listing)
{
    listing->count = scandirat(at, path, &listing->entries, is_not_dots, compare_entries);
    return listing->count >= 0;
}

void dirents_clear(struct dirents *listing)
{
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

char *text_read(int fd)
{
    char piece[4096];
    ssize_t size;
    struct blob text;
    FILE *out = blob_open(&text);
    while ((size = read(fd, piece, sizeof piece)) > 0)
        fwrite(piece, 1, (size_t)size, out);
    if (size < 0)
        error_set_errno("read");
    if (blob_close(out) < 0 || size < 0)
        blob_clear(&text);
    return text.bytes;
}

struct line_value value_after(const char *text, const char *key, const char *otherwise)
{
    while (*text && !after_prefix(text, key)) {
        text = strchrnul(text, '\n');
        text += *text == '\n';
    }
    const char *rest = after_prefix(text, key) ?: otherwise;
    struct line_value value;
    snprintf(value.text, sizeof value.text, "%.*s", (int)strcspn(rest, "\n"), rest);
    return value;
}
