/* CSV and TSV, as spreadsheets save them. A spreadsheet writes every cell that was ever touched, so the rows
 * and the columns that come after the last value are left out. */
#include "fs/formats/table.h"

#include "fs/formats/columns.h"

#include <math.h>

/* Gives what follows a cell's quotes, or the cell's start if it has none. */
static const char *skip_quotes(const char *start, const char *end)
{
    const char *at = start;
    while (at < end && *at == ' ')
        at++;
    if (at == end || *at != '"')
        return start;
    while (at < end && *at == '"') {
        const char *closing = find((struct span){at + 1, end}, '"');
        at = closing ? closing + 1 : end;
    }
    return at;
}

/* Gives the next cell, and returns false after the last. The row's start is NULL by then. */
static bool next_cell(struct span *row, char separator, struct span *cell)
{
    if (!row->start)
        return false;
    const char *end = skip_quotes(row->start, row->end);
    end = find((struct span){end, row->end}, separator) ?: row->end;
    *cell = trimmed((struct span){row->start, end});
    row->start = end < row->end ? end + 1 : NULL;
    return true;
}

static bool is_empty(struct span cell)
{
    return length_of(trimmed(unquoted(cell))) == 0;
}

/* A header's cells may have line breaks within their quotes. Its separator is a semicolon or else a tab, if
 * it has one outside them, since the files that those separate leave commas unquoted. */
static struct span first_row(struct span text, char *separator)
{
    const char *at = skip_quotes(text.start, text.end);
    for (*separator = ','; at < text.end && *at != '\n' && *at != '\r';) {
        char letter = *at++;
        if (letter == ';' || (letter == '\t' && *separator != ';'))
            *separator = letter;
        if (letter == ';' || letter == '\t' || letter == ',')
            at = skip_quotes(at, text.end);
    }
    return (struct span){text.start, at};
}

/* As R, people and spreadsheets say so. */
static bool is_missing(struct span cell)
{
    cell = unquoted(cell);
    return spells(cell, "NA") || spells(cell, "N/A") || spells(cell, "#N/A");
}

/* Whether it was meant as numbers, well written or not. */
static bool is_numeric(struct span cell)
{
    cell = unquoted(cell);
    for (struct span word = cell; word.start < cell.end; word.start = word.end + 1) {
        for (word.end = word.start; word.end < cell.end && !is_blank(*word.end) && *word.end != ',';)
            word.end++;
        if (length_of(word) > 0 && !is_missing(word) && !word_is_error(word) && !word_is_number(word))
            return false;
        if (word.end == cell.end)
            break;
    }
    return true;
}

/* What the cells of a row that are not empty look like. */
struct look {
    uint64_t cells, used; /* the second is up to the last such */
    struct span first;
    bool has_number, has_name;
};

static struct look look_at(struct span row, char separator)
{
    struct look look = {0};
    for (struct span cell; next_cell(&row, separator, &cell); look.cells++) {
        if (is_empty(cell))
            continue;
        if (look.used == 0)
            look.first = cell;
        look.used = look.cells + 1;
        look.has_name = look.has_name || !is_numeric(cell);
        look.has_number = look.has_number || (is_numeric(cell) && !is_missing(cell));
    }
    return look;
}

/* A header that has numbers starts with a name. "1O" beside numbers is more likely a slip, and is refused as
 * one. */
static bool is_header(struct look look)
{
    if (!look.has_number)
        return look.has_name;
    return !is_numeric(look.first) && !strchr("0123456789+-.", *unquoted(look.first).start);
}

/* "#" alone is a name. */
static bool is_comment(struct span row)
{
    row = trimmed(row);
    if (length_of(row) > 0 && table_find_comment(row) == row.start)
        return length_of(row) == 1 || !strchr(",;\t", row.start[1]);
    return false;
}

static uint64_t count_lines(struct span text)
{
    uint64_t count = 0;
    for (; text.start < text.end; count++)
        text.start = table_after_line(text, table_first_line(text).end);
    return count;
}

static void skip_to(struct table *table, struct span *text, const char *end)
{
    const char *next = table_after_line(*text, end);
    table->line += count_lines((struct span){text->start, next});
    text->start = next;
}

/* Empty rows before the first value are the table's, unless a title or a header follows them. */
bool sheet_begin(struct table *table, struct span *text)
{
    struct sheet *sheet = &table->sheet;
    struct span row = table_first_line(*text);
    /* Excel's way to state it. */
    if (length_of(row) == 5 && memcmp(row.start, "sep=", 4) == 0 && strchr(",;\t|", row.start[4])) {
        table->separator = row.start[4];
        skip_to(table, text, row.end);
    }
    for (struct span rest = *text; rest.start < rest.end; rest.start = table_after_line(rest, row.end)) {
        char separator;
        if (is_comment(row = table_first_line(rest))) {
            skip_to(table, text, row.end);
            continue;
        }
        row = first_row(rest, &separator);
        separator = table->separator ?: separator;
        struct look look = look_at(row, separator);
        if (look.used == 0)
            continue;
        if (is_header(look) && !find(row, '\0')) {
            skip_to(table, text, row.end);
            sheet->header = row;
            sheet->least = (struct width){table->line, look.cells};
            sheet->most = (struct width){table->line, look.used};
        } else if (!table->separator && (separator == ',' || find(row, ','))) {
            separator = table_separator_of(trimmed(row));
        }
        table->separator = separator;
        return row.end < text->end;
    }
    table->separator = table->separator ?: ',';
    return false;
}

static void store_missing(struct table *table, uint64_t count)
{
    for (; table->next && table->room >= 0 && count > 0; count--)
        table_store(table, &(double){NAN});
}

/* Before a row's first value. */
static void begin_row(struct table *table)
{
    struct sheet *sheet = &table->sheet;
    store_missing(table,
                  (sheet->empty_rows + (table->columns == 1 ? sheet->blank_lines : 0)) * table->columns);
    table->rows += sheet->empty_rows;
    sheet->inner_blank_lines += sheet->blank_lines;
    sheet->empty_rows = sheet->blank_lines = 0;
}

int sheet_take_line(struct table *table, struct span line)
{
    struct sheet *sheet = &table->sheet;
    char separator = table->separator;
    struct span row = line;
    uint64_t cells = 0;
    if (length_of(row) > 0 && may_start_number(*row.start)) {
        begin_row(table);
        TRY(table_take_bare_cells(table, &row, separator, &cells));
        sheet->values += cells;
        if (row.start == row.end)
            row.start = NULL;
    }
    uint64_t used = cells;
    for (struct span cell; next_cell(&row, separator, &cell); cells++) {
        if (is_empty(cell))
            continue;
        if (used == 0)
            begin_row(table);
        store_missing(table, cells - used);
        used = cells + 1;
        if (is_missing(cell)) {
            store_missing(table, 1);
        } else {
            TRY(table_take_cell(table, cell, separator != ','));
            sheet->values++;
        }
    }
    if (used == 0) {
        sheet->empty_rows += cells > 1;
        sheet->blank_lines += cells == 1;
        return 0;
    }
    store_missing(table, table->columns - used);
    table->rows++;
    if (used > sheet->most.cells)
        sheet->most = (struct width){table->line, used};
    if (cells < sheet->least.cells || !sheet->least.line)
        sheet->least = (struct width){table->line, cells};
    if (sheet->least.cells >= sheet->most.cells)
        return 0;
    return sheet->most.line == table->line ? table_refuse_width(sheet->most, sheet->least)
                                           : table_refuse_width(sheet->least, sheet->most);
}

static void print_name(struct span cell, FILE *out)
{
    struct span name = unquoted(cell);
    if (length_of(name) > 0 && *name.start == '\'' && starts_formula(name.start, name.end))
        name.start++;
    for (const char *at = name.start; at < name.end; at++) {
        fputc(*at == BETWEEN_COLUMNS ? ' ' : *at, out);
        if (*at == '"' && is_quoted(cell) && at + 1 < name.end && at[1] == '"')
            at++;
    }
}

static int take_names(const struct table *table, char **names)
{
    struct span row = table->sheet.header, cell;
    if (length_of(row) > COLUMNS_TEXT_MAX)
        return fail(EFBIG, "a table's header is limited to %" PRIu64 " bytes", COLUMNS_TEXT_MAX);
    struct blob text;
    int result = 0;
    FILE *out = blob_open(&text);
    for (uint64_t column = 0; column < table->columns && next_cell(&row, table->separator, &cell); column++) {
        if (!is_quoted(cell) && (find(cell, '\n') || find(cell, '\r')))
            result = fail(EINVAL, "a quote in the header is not closed");
        if (column > 0)
            fputc(BETWEEN_COLUMNS, out);
        print_name(cell, out);
    }
    result = blob_close(out) ?: result;
    *names = text.bytes;
    return result;
}

int sheet_finish(struct table *table, struct decoding *decoding, char **names)
{
    struct sheet *sheet = &table->sheet;
    table->columns = sheet->most.cells;
    table->rows = table_count_rows(table, table->columns);
    if (sheet->values != size_mul(table->rows, table->columns) || table->rows == 0)
        table->has_float = true;
    if (!sheet->header.start)
        return 0;
    struct span header = trimmed(sheet->header);
    if (table->columns == 1 && table->comma.first.line && !is_quoted(header) && find(header, ','))
        return table_refuse(table->comma.first,
                            "has an ambiguous comma, since the header has one too: name the file .csv if its "
                            "commas separate columns, or else put the header in quotes");
    if (look_at(sheet->header, table->separator).has_number)
        decoding_warn(decoding, "the first row is taken as the header, though it has numbers too");
    return take_names(table, names);
}
