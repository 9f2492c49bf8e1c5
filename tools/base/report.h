/* How a subcommand ends, and words errors and sizes.
 *
 * A subcommand gets its own name as words[0]. It returns a negative errno, which main() explains, or else an
 * exit status, having explained any failure itself. */
#pragma once

#include "gpu/base/text.h"

enum { EXIT_USAGE = 2 }; /* main() then prints the subcommand's usage */

/* Prints error_text() on standard error, unless it is empty, and returns EXIT_FAILURE. */
int complain(void);

/* Turns what a subcommand returned into an exit status, once its output is written. */
int exit_status(int result);

/* Such as "512 B" or "1.5 GiB". */
struct size_name {
    char text[24];
};
struct size_name size_name(uint64_t bytes);
