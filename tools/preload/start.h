/* The options that this process was started with. */
#pragma once

#include "common/base.h"

/* False if it has the library but not the settings. Every call then goes straight to the driver. */
bool started(void);

/* --least and --keep */
extern uint64_t least_size;
extern bool keeps_files;

/* Prints "gpufs: WHAT: error_text()" on standard error, unless that was the last thing said. */
void say_once(const char *what);
