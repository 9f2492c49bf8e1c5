/* A kernel's arguments: checking each word against its parameter, and adding it to the call's job. */
#pragma once

#include "fs/control/call.h"

/* Waits. */
int arguments_add(struct call *call, const struct program *program, char **words, size_t count);
