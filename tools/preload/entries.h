/* The three ways in which a program comes by the driver's functions: dlsym(), cuGetProcAddress(), and
 * linking. Each gives it an *entry*, which makes the call by its rule. */
#pragma once

#include "tools/preload/calls.h"

/* Prepares a call that a linked program makes for the first time. False if the driver lacks it. */
bool entry_bind(struct call *call);

int hook_get_address(const char *name, void **function, int version, uint64_t flags, void *status);
