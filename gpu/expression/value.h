/* What is known of each value in an expression before it runs. fit.c walks the expression, value.c has the
 * rule for each operation, pitfalls.c refuses spellings that mislead, and numbers.c picks the literals that
 * become arguments. */
#pragma once

#include "gpu/expression/expression.h"

#define COMPARISONS "< > <= >= == !="

/* What the walk does not know, such as a variable or a cast, is FOREIGN and keeps C's rules. */
enum sort { FOREIGN, INTEGER, FLOAT };

struct value {
    long double low, high; /* of an integer */
    double number;         /* of a float that is a constant, roughly; NaN if it is not known */
    struct token *first, *last;
    enum sort sort;
    unsigned width;   /* of its C type, in bits; 0 for a float of the expression's own precision */
    bool is_unsigned; /* a literal that C takes so */
    bool is_complex;
    bool varies, loaded;            /* it depends on a coordinate or a buffer; on a buffer */
    bool picks, scales_pick;        /* it is a choice with a constant arm; such a choice times a constant */
    bool divides;                   /* it has a quotient of constants in it */
    uint64_t mask;                  /* every bit of the widest unsigned buffer in it */
    const struct token *comparison; /* the operator that gave it, unless brackets are around it */
    /* A ~ that made an unsigned buffer's value negative, and what it applied to. */
    struct {
        const struct token *first, *last;
        uint64_t mask;
    } complement;
    unsigned cut_shifts; /* see shift_left() */
};

struct fitter {
    struct expression *expression;
    const struct form *out;
    bool search;
    struct token *at;
    unsigned nesting;
    int result;
    bool met_foreign;
    bool full_shifts;    /* see shift_left() */
    unsigned cut_shifts; /* those not yet known to be right */
};

struct value value_of_element(const struct fitter *fitter, const struct form *form);
struct value value_of_coordinate(const struct fitter *fitter, char letter);
struct value value_of_literal(struct fitter *fitter, const struct token *token);
struct value value_of_decimal(struct token *token);
long double value_magnitude(const struct value *value);
double value_number(const struct value *constant);
bool value_is_truth(const struct value *value);

/* The walk goes on after a refusal, and only the first is kept. */
#define refuse(fitter, ...) ((fitter)->result = (fitter)->result ?: fail(EINVAL, __VA_ARGS__))

/* Each may refuse. */
void check_operands(struct fitter *fitter, const struct token *mark, const struct value pair[2]);
void check_complement(struct fitter *fitter, const struct value *value);
void check_commas(struct fitter *fitter, const struct value *values, size_t count);

/* Each gives the result, and marks the tokens of the operands with the casts that it needs. */
struct value apply_unary(struct fitter *fitter, const struct token *mark, struct value operand);
struct value apply_binary(struct fitter *fitter, struct token *mark, struct value pair[2]);
struct value apply_choice(struct fitter *fitter, const struct value *condition, struct value arms[2]);
struct value apply_function(struct fitter *fitter, const struct token *name, struct value *values,
                            size_t count);

/* The first four mark literals that must stay in the source. The last lists the others, after the walk. */
void keep_numbers(struct token *first, const struct token *last);
void numbers_in_operation(const struct fitter *fitter, struct token *mark, const struct value pair[2],
                          struct value *result);
void numbers_in_choice(const struct fitter *fitter, const struct value *condition, const struct value arms[2],
                       struct value *result);
void numbers_in_call(const struct fitter *fitter, const struct token *name, const struct value *values,
                     size_t count);
void numbers_collect(struct expression *expression);
