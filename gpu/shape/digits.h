/* Numbers as text, by the C++ library, which is many times as fast as printf(). Each function returns the end
 * of what it wrote, which is at most DIGITS_MAX bytes, with no NUL. */
#pragma once

#include <stdint.h>

#define DIGITS_MAX 24

#ifdef __cplusplus
extern "C" {
#endif

char *digits_of_signed(char *to, int64_t number);
char *digits_of_unsigned(char *to, uint64_t number);
/* These are as %g, with the digits that a person would have typed if those give the number back, and
 * otherwise with all. */
char *digits_of_float(char *to, float number);
char *digits_of_double(char *to, double number);

#ifdef __cplusplus
}
#endif
