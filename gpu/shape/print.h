/* Values as text, with digits enough to read them back. None of this takes a packed type. */
#pragma once

#include "gpu/shape/type.h"

/* Returns the length of the text, which ends in a NUL. */
int scalar_print(enum scalar scalar, const void *value, char text[VALUE_TEXT_MAX]);

struct text_style {
    enum scalar scalar;
    uint64_t row; /* of values on a line */
    char separator;
};

/* The most bytes that a value takes, with what follows it. */
unsigned value_room(enum scalar scalar);
/* Prints `count` values, of which the first is number `first` of the table. Returns the length of the text.
 */
size_t values_to_text(struct text_style style, const char *values, uint64_t first, uint64_t count,
                      char *text);
/* Prints a whole table, with blanks. */
void values_print(enum scalar scalar, const char *values, uint64_t count, uint64_t row, FILE *out);
