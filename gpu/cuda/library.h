/* CUDA's libraries, opened at run time so that one program runs with or without them. */
#pragma once

#include "common/base.h"

/* Headers define many names as macros for a versioned one, which these expand first. */
#define SYMBOL_TEXT(name) #name
#define DECLARE_FUNCTION(name) __typeof__(name) *(name);
#define NAME_FUNCTION(name) SYMBOL_TEXT(name),

/* Fills a structure of function pointers, which are in the order of `names`. */
int library_bind(void *library, void *table, const char *const *names, size_t count);

/* Likewise, from one of the Toolkit's libraries, of the version that this was built for. */
int toolkit_bind(const char *stem, void *table, const char *const *names, size_t count);
