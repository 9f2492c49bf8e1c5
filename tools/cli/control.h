/* Talking to a directory of a mount through its `.ctl`. */
#pragma once

#include "common/base.h"

/* Returns a descriptor. */
int control_open(const char *directory);
int control_open_as(const char *directory, int access);

/* Writes the text, and prints what answers it: replies on `out`, and errors on standard error. Where the
 * server's own words have explained a failure, error_text() is empty. */
int control_send(int control, const char *text, FILE *out);
/* The same, for a write that has been made, and that gave `result`. */
int control_report(int control, int result, FILE *out);
