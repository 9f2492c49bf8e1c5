/* Building, escaping and taking apart text. */
#pragma once

#include "common/base.h"

/* Bytes that their holder frees. */
struct blob {
    char *bytes;
    size_t size;
};

/* A stream whose output is in `blob`, with a NUL after it, once it is closed. */
FILE *blob_open(struct blob *blob);
/* Closes it. Output of a size that users choose must end this way, since the host may have had no room. */
int blob_close(FILE *out);
void blob_clear(struct blob *blob);

/* Reads all of a file, from its start, and puts a NUL after it. EFBIG past `limit`. */
int blob_read(struct blob *blob, int fd, size_t limit);
/* The text of a file, to free. It is empty if the file cannot be read. */
char *text_at(const char *path);
int write_all(int fd, const void *bytes, size_t size);
/* Returns a new memfd that holds the bytes. */
int memfd_of(const void *bytes, size_t size);

/* Writes users' text with whatever a terminal would act on spelled as \xNN. */
void print_escaped(FILE *out, const char *text, size_t length);

/* Drops a byte-order mark and surrounding blanks, in place. */
char *trim(char *line);

/* Returns what follows `prefix`, or NULL if `text` starts otherwise. */
const char *after_prefix(const char *text, const char *prefix);
bool has_extension(const char *name, const char *extension);

/* Reads decimal digits at the cursor and moves past them. False with none, or too many. */
bool scan_count(const char **cursor, uint64_t *value);
int parse_count(const char *what, const char *text, uint64_t *value);
