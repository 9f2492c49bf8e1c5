/* What the files that read a table of numbers share. One pass finds the shape and the type, and a second
 * stores the values. Nothing is dropped that would move a value to another row or column.
 *
 *   table.c        the lines of a text, and their separators
 *   table_cells.c  a number in a cell
 *   table_sheet.c  what CSV and TSV add: a header, one separator throughout, and cells that may be empty
 *   table_shares.c  spreading both passes over threads */
#pragma once

#include "fs/formats/decoding.h"

#include <strings.h>

#define SHOWN_MAX 40

struct span {
    const char *start, *end;
};

/* The first text of some kind. Line 0 is none. */
struct sighting {
    uint64_t line;
    struct span text;
};

/* The numbers that have a point, or those that have a comma. */
struct mark {
    struct sighting first;
    bool is_decimal; /* one of them shows that it does not group thousands */
};

/* A row that has a value, in a sheet. */
struct width {
    uint64_t line, cells;
};

struct sheet {
    struct span header;       /* its start is NULL if there is none */
    struct width most, least; /* up to the last value, and up to the end of the line */
    uint64_t values;
    uint64_t empty_rows, blank_lines; /* since the last value */
    uint64_t inner_blank_lines;       /* before it, each of which is a row if there is just one column */
};

struct table {
    uint64_t line, rows, columns, first_line;
    char separator; /* of the first row */
    bool has_float, has_negative, has_large, has_comment;
    enum scalar scalar; /* in the second pass, as are the next two */
    unsigned char *next;
    int64_t room; /* for more values. It goes below 0 if the file has changed since the first pass */

    struct sighting gap; /* the lines without values since the last row */
    struct mark point, comma;
    struct sighting pair; /* a row such as "1,5, 2,5" */
    uint64_t paired_rows;
    struct sighting single; /* a row such as "1,234" */
    uint64_t single_rows;   /* before the first that is not */

    bool is_sheet;
    struct sheet sheet;
};

static inline bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t' || letter == '\f' || letter == '\v';
}

static inline size_t length_of(struct span span)
{
    return (size_t)(span.end - span.start);
}

static inline const char *find(struct span span, char letter)
{
    return memchr(span.start, letter, length_of(span));
}

static inline struct span trimmed(struct span span)
{
    while (span.start < span.end && is_blank(*span.start))
        span.start++;
    while (span.start < span.end && is_blank(span.end[-1]))
        span.end--;
    return span;
}

static inline bool is_quoted(struct span cell)
{
    return length_of(cell) >= 2 && *cell.start == '"' && cell.end[-1] == '"';
}

static inline struct span unquoted(struct span cell)
{
    return is_quoted(cell) ? (struct span){cell.start + 1, cell.end - 1} : cell;
}

/* In either case. */
static inline bool spells(struct span span, const char *word)
{
    return length_of(span) == strlen(word) && strncasecmp(span.start, word, strlen(word)) == 0;
}

static inline const char *skip_sign(const char *text)
{
    return text + (*text == '+' || *text == '-');
}

static inline const char *skip_digits(const char *text)
{
    while (*text >= '0' && *text <= '9')
        text++;
    return text;
}

static inline bool may_start_number(char letter)
{
    return (letter >= '0' && letter <= '9') || letter == '-';
}

/* After the first pass. */
static inline uint64_t table_count_rows(const struct table *table, uint64_t columns)
{
    return table->rows + (columns == 1 ? table->sheet.inner_blank_lines : 0);
}

int table_refuse(struct sighting seen, const char *why);
int table_refuse_comma(struct sighting seen);
/* After the first pass: that no point or comma could be read in two ways. */
int table_check_marks(const struct table *table);
int table_refuse_empty(uint64_t line);
int table_refuse_width(struct width row, struct width other);

/* In the second pass. */
static inline void table_store(struct table *table, const void *value)
{
    if (table->room-- > 0)
        table->next = mempcpy(table->next, value, sizeof(uint64_t));
}

/* As any country writes one, even if it is then refused. */
bool word_is_number(struct span word);
/* Whether it is what a spreadsheet shows for a number that it lacks. */
bool word_is_error(struct span word);
/* Surveys or stores a number. It may have a decimal comma if it `takes_comma`, or is in quotes. */
int table_take_cell(struct table *table, struct span cell, bool takes_comma);
/* Does the same more quickly for the bare numbers that start a row, and moves past them and their separators.
 */
int table_take_bare_cells(struct table *table, struct span *row, char separator, uint64_t *count);

/* Where the line that starts a text ends, and what follows that. */
struct span table_first_line(struct span text);
const char *table_after_line(struct span text, const char *end);
const char *table_find_comment(struct span line);
/* Unless the text is `whole`, its last line may be only a part of one. */
int table_take_lines(struct table *table, struct span text, bool whole);
/* Of a row with no margins. */
char table_separator_of(struct span row);

/* Moves past what comes before the first row, and sets the separator unless it is set. Returns false if no
 * line break ends that row, so that more of the text could change both. */
bool sheet_begin(struct table *table, struct span *text);
int sheet_take_line(struct table *table, struct span line);
/* After the first pass. Sets the rows and the columns, and gives the header's names, if any, to free. */
int sheet_finish(struct table *table, struct decoding *decoding, char **names);

#define SHARES_MAX 16

struct shares {
    unsigned count;
    struct share {
        struct span text;
        struct table table;
    } each[SHARES_MAX];
};

/* Each pass begins every share as `start`. With more than one, a refusal may name the wrong line, and a table
 * that mixes its separators may be refused. */
void shares_cut(struct shares *shares, struct span text, unsigned most);
int shares_survey(struct shares *shares, const struct table *start, struct table *all);
int shares_store(struct shares *shares, struct table start, const uint64_t rows[SHARES_MAX]);
