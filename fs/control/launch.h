/* The parts of `run` and `compile`: a kernel's source, and its arguments. */
#pragma once

#include "fs/control/call.h"

/* Returns where the name of a kernel's file ends in FILE:KERNEL, or NULL. */
const char *source_name_end(const char *text);

/* The rest wait. */

/* Reads the file and its headers as they are now, with the caller's rights, and gives its kernel; or with no
 * kernel named, the list of them. The name goes on as in a struct compile_request. */
int source_program(struct call *call, const char *name, const char *kernel, struct program **program);

/* Adds a step that fills a variable from a buffer. The kernel's step must follow. */
int constant_add(struct call *call, const struct program *program, size_t index, const char *word);
/* Checks each word against its parameter, and adds it to the kernel's step. */
int arguments_add(struct call *call, const struct program *program, char *const *words, size_t count);
