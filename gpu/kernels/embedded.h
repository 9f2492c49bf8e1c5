/* The headers in this folder, built into the program so that it needs no files beside it. */
#pragma once

struct embedded {
    const char *name, *text;
};

/* Ends with a NULL name. */
extern const struct embedded embedded_headers[];
