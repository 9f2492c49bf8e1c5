/* Taking a line of words apart. */
#pragma once

#include "gpu/base/text.h"

struct word {
    char *text;
    bool quoted; /* so never an option */
};

/* Takes the next word, and moves the cursor past it. `text` is to be freed, and NULL at the end of the line.
 * A word also ends at any of `stops`, outside quotes. */
int word_next(const char **cursor, const char *stops, struct word *word);

/* Whether the text starts with a bracket that holds nothing but what an index may. Gives its length, or 0. */
size_t slice_index_length(const char *text);

/* Parses "+X", "+X+Y" and so on. */
int offsets_parse(const char *text, uint64_t *offsets, unsigned most);
