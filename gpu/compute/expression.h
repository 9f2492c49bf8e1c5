/* The expressions of `map` and `points`, as C++ for the kernel in gpu/kernels/gpufs_map.cuh. */
#pragma once

#include "gpu/base/text.h"

#define EXPRESSION_MAX (8 * KIB)
#define EXPRESSION_DEPTH 64
#define INPUTS_MAX 16

struct input_use {
    char name[256];
    bool here;      /* read at the element's own coordinates */
    bool elsewhere; /* called, or sampled */
};

struct expression {
    struct input_use inputs[INPUTS_MAX];
    size_t input_count;
    bool placed;            /* uses a coordinate, or reads elsewhere */
    bool heavy, statements; /* has a function call, or a lambda, so that unrolling it would not pay */
    /* What bounds its integers: operands, products, the largest literal, and whether anything else does. */
    unsigned terms, products;
    double largest;
    bool unbounded;
    struct blob code;
};

/* `is_buffer` returns 1 or 0, or fails. It is asked about a name until it says yes, which makes the name the
 * next input. The caller clears `code`. */
int expression_parse(const char *text, int (*is_buffer)(void *context, const char *name), void *context,
                     struct expression *expression);
