/* Picking names and numbers out of JSON, for a library that may depend on nothing but libc. What is passed
 * over is only checked for where it ends. */
#pragma once

#include "common/base.h"

/* The text ends in a NUL, and its strings are decoded in place. */
struct scan {
    char *at;
    unsigned newlines; /* so far */
};

/* In the text. It has a NUL after it, and may hold others. */
struct scanned {
    const char *bytes;
    size_t size;
};

/* The next character but for blanks. */
char scan_peek(struct scan *scan);
int scan_mark(struct scan *scan, char mark);
int scan_string(struct scan *scan, struct scanned *string);
int scan_size(struct scan *scan, uint64_t *size);
int scan_past_value(struct scan *scan);
/* Reads an object. `member` reads each value. */
int scan_object(struct scan *scan, int (*member)(struct scan *, struct scanned key, void *context),
                void *context);
