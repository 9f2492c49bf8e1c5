/* The names of a table's columns, which a buffer keeps from the header of a CSV or TSV file. They are one
 * text, with a unit separator between each two. */
#pragma once

#include "common/base.h"

#define BETWEEN_COLUMNS '\x1f'
#define COLUMNS_TEXT_MAX (256 * KIB)

uint64_t columns_count(const char *names);
/* Whether a spreadsheet would take a cell that starts so for a formula. An apostrophe before it makes it
 * text. Those that it has already are passed over, so that an import can take off the one that an export
 * adds. */
bool starts_formula(const char *start, const char *end);
/* Writes the header's line, which takes no more than COLUMNS_PRINTED_MAX() bytes. */
void columns_print(const char *names, char separator, FILE *out);
#define COLUMNS_PRINTED_MAX(names) (4 * strlen(names) + 8)
