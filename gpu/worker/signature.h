/* A kernel's parameters, from the text of their types. */
#pragma once

#include "gpu/shape/type.h"

enum param_kind {
    PARAM_NUMBER,  /* a scalar or a vector, of `type` */
    PARAM_POINTER, /* to `type`, if that has any channels */
    PARAM_LIST,    /* a pointer to pointers */
    PARAM_UNTYPED, /* of a module with no source: only `size` is known */
    PARAM_ENUM,
    PARAM_STRUCT,   /* of the `count` parts from `first` on */
    PARAM_ARRAY,    /* of `count` times the part at `first` */
    PARAM_VARIABLE, /* that a launch fills: `size` bytes, with `type` as for a pointer */
    PARAM_OTHER,
};

struct param {
    enum param_kind kind;
    struct type type;
    unsigned size;
    bool constant; /* what it finally points to */
    char text[80];
    unsigned offset; /* in its struct */
    unsigned first, count;
};

/* `parts` has the parameters, then the variables, and then what structs are made of. */
struct signature {
    struct param *parts;
    size_t param_count, variable_count, part_count;
};

#define VARIABLE_PREFIX "gpufs_variable<"

/* Parses types as the demangler spells them, or "N bytes", with commas between. The parts are to be freed. */
struct signature signature_parse(const char *text);
/* Whether a type by that name is a number or a vector. */
bool signature_knows(const char *name);
bool signature_lacks_layout(const struct signature *signature);

/* Adds what PARAM_OTHERs are made of. Each line follows a newline and reads KIND OFFSET SIZE COUNT TYPE.
 * There is one for each parameter and variable, and then one for each member or element that an earlier line
 * counts. */
enum { LAID_OUT_VALUE = 'v', LAID_OUT_ENUM = 'e', LAID_OUT_STRUCT = 's', LAID_OUT_ARRAY = 'a' };
#define LAID_OUT_MAX 1024
void signature_lay_out(struct signature *signature, const char *lines);
