/* The expressions of `map` and `points`, as C++ for the kernel in gpu/kernels/gpufs_map.cuh. */
#pragma once

#include "gpu/base/digest.h"
#include "gpu/base/text.h"
#include "gpu/kernels/gpufs_number.h"
#include "gpu/shape/form.h"

#define EXPRESSION_MAX (8 * KIB)
#define EXPRESSION_DEPTH 64
#define INPUTS_MAX 16
#define INPUT_NAME_MAX 512
#define NUMBERS_MAX 64

struct input_use {
    char *name;              /* with its index, if it is a slice */
    const struct form *form; /* which the caller finds, before the expression is fitted */
    bool declared;           /* a variable has the name too, and what follows it in brackets is C's */
    bool here;               /* read at the element's own coordinates */
    bool elsewhere;          /* called, or sampled */
};

enum token_kind { END, MARK, NAME, INPUT, COORDINATE, WHOLE, DECIMAL, IMAGINARY };

struct token {
    enum token_kind kind;
    const char *text; /* in the user's line */
    int length;
    size_t input; /* its place among the inputs, or among the numbers that are passed */
    bool elsewhere;
    /* What expression_fit() adds. */
    bool precise;          /* a decimal that is to be a double */
    const char *suffix;    /* code that follows the token */
    unsigned closers;      /* brackets that end with it, which earlier suffixes opened */
    bool kept;             /* a literal that must stay in the source */
    bool unfused;          /* a product of constants, which is rounded before anything is added to it */
    const char *passed_as; /* the C type of a literal that is an argument of the kernel's, or NULL */
};

/* What is known of a value's range. */
struct bounds {
    bool whole; /* it is an integer from `low` to `high` */
    long double low, high;
};

struct expression {
    bool placed;            /* uses a coordinate or a random number, or reads elsewhere */
    bool heavy, statements; /* has a function call, or a lambda, so that unrolling it would not pay */
    struct token *tokens;   /* the last is END */
    size_t token_count;
    bool for_gpu; /* which the caller sets, before it is fitted */
    /* What expression_fit() adds. */
    bool small_as_int;  /* integers of 8 and 16 bits may load as int, which a GPU is much faster with */
    unsigned huge_bits; /* the size of integers past 128 bits, or 0 */
    struct {
        enum scalar natural; /* bool, or a type of 64 bits for an integer, or a float or complex type */
        const char *holder;  /* the cheapest type of a kernel's that holds it, with no _t */
        unsigned bytes;      /* of that */
        struct bounds bounds;
        bool foreign; /* only the compiler knows its type, as for a cast or a lambda */
    } value;
    unsigned margin;     /* the farthest neighbour that its source can name */
    const char *warning; /* or NULL */
    size_t number_count;
    struct gpufs_number numbers[NUMBERS_MAX];
    size_t input_count;
    struct input_use inputs[INPUTS_MAX];
};

/* `is_buffer` returns 1 or 0, or fails. `text` must outlive the expression, which starts as zeros, and which
 * the caller clears even on failure. */
int expression_parse(const char *text, int (*is_buffer)(void *context, const char *name), void *context,
                     struct expression *expression);
/* Chooses types in which no integer wraps or loses digits. With `search`, the result is a condition on `out`,
 * and is not stored. */
int expression_fit(struct expression *expression, const struct form *out, bool search);
/* Does both, for one of gpufs's own, whose inputs are `a` and perhaps `b`. */
int expression_of(struct expression *expression, const char *text, const struct form *a, const struct form *b,
                  const struct form *out);
void expression_print(const struct expression *expression, FILE *out);
/* Prints X(name, v) for each function of libmvec's that it calls, or X(name, vv) for one of two parameters.
 */
void expression_print_calls(const struct expression *expression, FILE *out);
/* Adds all that expression_print() goes by. */
void expression_digest(const struct expression *expression, struct digest *digest);
void expression_clear(struct expression *expression);

/* Fails with EINVAL, and one line. `complaint` is the compiler's first error, and may be error_text(). */
int expression_explain(const struct expression *expression, const char *complaint);
/* For a failure that an absent buffer may be behind: names the first word that looks like one. */
int expression_blame_name(const struct expression *expression, int result);

/* Takes a name in backticks, where two of them stand for one. */
int expression_unquote(const char **cursor, char name[INPUT_NAME_MAX]);

/* Whether the token is one of `words`, which have a blank between them. */
bool token_among(const struct token *token, const char *words);
/* Whether it takes the expression's precision: a decimal with no suffix, or a constant such as M_PI. */
bool token_is_real(const struct token *token);
bool token_is_type(const struct token *token);
