/* A kernel's parameters, from the text of their types. */
#pragma once

#include "gpu/type.h"

enum param_kind {
    PARAM_NUMBER,  /* a scalar or a vector, of `type` */
    PARAM_POINTER, /* to `type`, if that has any channels */
    PARAM_LIST,    /* a pointer to pointers */
    PARAM_UNTYPED, /* of a module with no source: only `size` is known */
    PARAM_OTHER,
};

struct param {
    enum param_kind kind;
    struct type type;
    unsigned size;
    bool constant; /* what it finally points to */
    char text[80];
};

/* Parses types as the demangler spells them, or "N bytes", with commas between. Returns an array to free. */
struct param *signature_parse(const char *text, size_t *count);
