/* Paths, listings and small text files. What returns a `char *` gives it to the caller to free. */
#pragma once

#include "gpu/base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

/* Takes them off the end of any path but "/". */
void strip_slashes(char *path);
/* DIRECTORY/NAME, with one slash between them. */
char *join_path(const char *directory, const char *name);
/* Of a list that ends with NULL. `end` follows the last word. */
char *join_words(char *const *words, const char *between, const char *end);
/* These follow symlinks. */
bool is_directory(const char *path);
bool is_same_file(const char *path, const char *other);

/* A directory's entries but for "." and "..", in the order of name_compare(). */
struct dirents {
    struct dirent **entries;
    int count;
};
/* `at` is as for openat(). False with errno. */
bool dirents_read(int at, const char *path, struct dirents *listing);
void dirents_clear(struct dirents *listing);

/* The rest of a file, which may have no size, as those in /proc have none; or NULL with an error. */
char *text_read(int fd);

/* The rest of the first line that starts with `key`. */
struct line_value {
    char text[PATH_MAX];
};
struct line_value value_after(const char *text, const char *key, const char *otherwise);
