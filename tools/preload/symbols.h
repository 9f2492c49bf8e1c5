/* Finding the real dlsym() and the real driver, which this library stands in front of, and matching names. */
#pragma once

#include "common/base.h"

#define DRIVER_NAME "libcuda.so.1"

typedef void *symbol_finder(void *library, const char *name);
symbol_finder *libc_dlsym(void);

/* NULL until the program has loaded a driver that has all of `cuda`'s functions. */
void *loaded_driver(void);

/* `names` are patterns as in bash's extglob, with "|" between them. */
bool matches(const char *names, const char *name);
