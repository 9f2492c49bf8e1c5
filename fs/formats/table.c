/* Reading a table of numbers from text, a row a line. */
#include "fs/formats/table.h"

#include "common/parallel.h"
#include "gpu/base/reserve.h"

#include <ctype.h>
#include <iconv.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* A semicolon if there is one. Otherwise a tab or a blank if such lie between two values with no comma beside
 * them, and else a comma. */
char table_separator_of(struct span row)
{
    if (find(row, ';'))
        return ';';
    char separator = ',';
    bool quoted = false;
    for (const char *at = row.start; at < row.end && separator != ' '; at++) {
        quoted ^= *at == '"';
        if (quoted || !is_blank(*at))
            continue;
        struct span gap = {at, trimmed((struct span){at, row.end}).start};
        if (gap.start[-1] != ',' && *gap.end != ',')
            separator = find(gap, '\t') ? '\t' : ' ';
        at = gap.end - 1;
    }
    return separator;
}

/* Moves past a cell and its separator. Any number of blanks are one separator, but each tab is one. */
static struct span next_cell(struct span *row, char separator)
{
    const char *at = row->start;
    bool blanks = is_blank(separator), quoted = false;
    while (at < row->end && *at != '\t' && is_blank(*at))
        at++;
    for (; at < row->end; at++) {
        /* No separator or quote comes between these two. */
        if (*at >= '-' && *at <= '9')
            continue;
        if (!quoted && (blanks ? is_blank(*at) : *at == separator))
            break;
        quoted ^= *at == '"';
    }
    struct span cell = trimmed((struct span){row->start, at});
    while (at < row->end && *at != '\t' && is_blank(*at))
        at++;
    if (at < row->end && *at == (blanks ? '\t' : separator))
        at++;
    row->start = at;
    return cell;
}

/* Whether a row of commas reads better as numbers that each have one, as "1,5, 2,5" does. */
static bool looks_paired(struct span row)
{
    size_t commas = 0;
    for (const char *at = row.start; at < row.end; at++)
        if (*at == '.' || *at == '"' || (*at == ',' && is_blank(at[1]) != (commas++ % 2 == 1)))
            return false;
    return commas >= 3 && commas % 2 == 1;
}

/* Whether a row could be one number with its commas, and has a zero that no cell would start with, as "1,05"
 * and "1,200,000.5" do. */
static bool looks_padded(struct span row)
{
    char text[SHOWN_MAX + 1] = "";
    memcpy(text, row.start, MIN(length_of(row), SHOWN_MAX));
    const char *first = skip_sign(text), *at = skip_digits(first);
    if (*at != ',' || (*first == '0' && at > first + 1))
        return false;
    if (at[1] == '0' && isdigit((unsigned char)at[2]) && !*skip_digits(at + 1))
        return true;
    bool padded = false;
    for (bool short_start = at - first <= 3; short_start && *at == ',' && skip_digits(at + 1) == at + 4;
         at += 4)
        padded = padded || at[1] == '0';
    return padded && !*skip_digits(at + (*at == '.'));
}

/* Moves past digits that `mark` may group in thousands. */
static const char *skip_grouped(const char *first, char mark)
{
    const char *at = skip_digits(first);
    if (at > first && at - first <= 3 && *first != '0')
        while (*at == mark && skip_digits(at + 1) == at + 4)
            at += 4;
    return at;
}

/* Whether a line of commas could be one number, as "1,5", "1.234,5" and "1,234,567.8" could. */
static bool looks_single(struct span line)
{
    char text[SHOWN_MAX + 1] = "";
    if (length_of(line) > SHOWN_MAX)
        return false;
    memcpy(text, line.start, length_of(line));
    for (const char *marks = ",.,"; marks[1]; marks++) {
        const char *first = skip_sign(text), *at = skip_grouped(first, marks[0]);
        if (*at == marks[1] && isdigit((unsigned char)at[1]))
            at = skip_digits(at + 1);
        if (*at == 'e' || *at == 'E')
            at = skip_digits(skip_sign(at + 1));
        if (!*at)
            return true;
    }
    return false;
}

/* Whether a blank may group thousands, as in "1 234". */
static bool has_blank_group(struct span row)
{
    for (const char *at = row.start + 1; row.end - at > 3; at++) {
        char next[5] = "";
        if (*at != ' ' || !isdigit((unsigned char)at[-1]))
            continue;
        memcpy(next, at + 1, MIN((size_t)(row.end - at - 1), sizeof next - 1));
        if (skip_digits(next) == next + 3)
            return true;
    }
    return false;
}

/* Refuses a row that may be divided in another way than `separator` does. `line` has its margins too. The
 * first pass does this for both. */
static int check_separator(struct table *table, struct span line, struct span row, char separator)
{
    if (table->next)
        return 0;
    struct sighting seen = {table->line, trimmed(line)};
    struct span indent = {line.start, row.start}, margin = {row.end, line.end};
    if (find(indent, '\t') && (separator == '\t' || !find(row, ' ')))
        return table_refuse_empty(table->line);
    if (separator == ' ' && find(row, '\t') && has_blank_group(row))
        return table_refuse(seen,
                            "has an ambiguous blank: leave out separators of thousands, and keep to one "
                            "separator of columns");
    const char *comma = find(row, ',');
    if (separator != ',' || !comma)
        return 0;
    bool may_be_decimal = !find(row, '.') && !find(row, '"') && !find((struct span){comma + 1, row.end}, ',');
    bool ends_otherwise = find(margin, ';') || (find(margin, '\t') && !find(row, ' '));
    if (may_be_decimal && (ends_otherwise || (table->rows > 0 && table->separator != ',')))
        return table_refuse_comma(seen);
    if (looks_padded(row))
        return table_refuse_comma(seen);
    if (looks_paired(row) && table->paired_rows++ == 0)
        table->pair = seen;
    /* The name of a CSV file says what its commas are. */
    if (!table->is_sheet && table->single_rows == table->rows && looks_single(seen.text) &&
        table->single_rows++ == 0)
        table->single = seen;
    return 0;
}

/* A spreadsheet saves an empty row as its separators, which for a single column are none. */
static int check_gap(const struct table *table, char separator)
{
    struct span gap = table->gap.text;
    if (table->gap.line &&
        (table->columns == 1 || find(gap, ',') || find(gap, ';') || (separator == '\t' && find(gap, '\t'))))
        return table_refuse_empty(table->gap.line);
    return 0;
}

int table_refuse_width(struct width row, struct width other)
{
    return fail(EINVAL, "line %" PRIu64 " has %" PRIu64 " value%s, but line %" PRIu64 " has %" PRIu64,
                row.line, row.cells, row.cells == 1 ? "" : "s", other.line, other.cells);
}

static int take_row(struct table *table, struct span line, struct span row)
{
    char separator = table_separator_of(row);
    TRY(check_separator(table, line, row, separator));
    uint64_t columns = 0;
    TRY(table_take_bare_cells(table, &row, separator, &columns));
    for (; row.start < row.end; columns++)
        TRY(table_take_cell(table, next_cell(&row, separator), separator == ';' || separator == '\t'));
    if (table->rows++ == 0) {
        table->columns = columns;
        table->first_line = table->line;
        table->separator = separator;
    }
    if (columns != table->columns)
        return table_refuse_width((struct width){table->line, columns},
                                  (struct width){table->first_line, table->columns});
    TRY(check_gap(table, separator));
    table->gap = (struct sighting){0};
    return 0;
}

static bool ends_cell(char letter)
{
    return is_blank(letter) || letter == ',' || letter == ';';
}

/* "###" is a number that was too wide for its column, or else a ruler between comments. */
static bool is_hashes(struct span word)
{
    return length_of(word) >= 3 && memcmp(word.start, word.start + 1, length_of(word) - 1) == 0 &&
           *word.start == '#';
}

const char *table_find_comment(struct span line)
{
    const char *mark = find(line, '#');
    /* Windows writes "1.#INF". */
    if (!mark || (mark > line.start && mark[-1] == '.'))
        return NULL;
    struct span word = {mark, mark};
    while (word.end < line.end && !ends_cell(*word.end))
        word.end++;
    if (word_is_error(word) || (is_hashes(word) && (word.end == line.end || *word.end != ' ')))
        return NULL;
    return mark;
}

static struct span unmarked(struct span text)
{
    if (length_of(text) >= 3 && memcmp(text.start, BYTE_ORDER_MARK, 3) == 0)
        text.start += 3;
    return text;
}

static int take_line(struct table *table, struct span line)
{
    /* Files that were joined have a byte-order mark each. */
    line = unmarked(line);
    const char *comment = table_find_comment(line);
    if (comment)
        line.end = trimmed((struct span){line.start, comment}).end;
    /* Separators at the end move nothing, and a row that lacks a value there is shorter than the others. */
    struct span row = trimmed(line);
    while (row.end > row.start && ends_cell(row.end[-1]))
        row.end--;
    /* With no header to count a sheet's columns, a comma might be a decimal one. */
    if (table->is_sheet && !table->sheet.header.start && table->separator == ',')
        TRY(check_separator(table, trimmed(line), row, ','));
    if (table->is_sheet)
        return comment && length_of(line) == 0 ? 0 : sheet_take_line(table, line);
    if (row.start < row.end && !is_hashes(row))
        return take_row(table, line, row);
    if (comment)
        table->has_comment = true;
    bool has_cells = find(line, '\t') || find(line, ',') || find(line, ';');
    /* Empty lines around a title are not rows. */
    if (table->rows == 0 && table->has_comment && !has_cells)
        table->gap = (struct sighting){0};
    else if (!comment && (!table->gap.line || has_cells))
        table->gap = (struct sighting){table->line, line};
    return 0;
}

/* A stretch at a time, since a file may have no LF at all. */
struct span table_first_line(struct span text)
{
    for (struct span stretch = {text.start, text.start}; stretch.end < text.end;
         stretch.start = stretch.end) {
        const char *end = stretch.end += MIN((size_t)(text.end - stretch.end), 512);
        stretch.end = find(stretch, '\n') ?: stretch.end;
        stretch.end = find(stretch, '\r') ?: stretch.end;
        if (stretch.end < end)
            return (struct span){text.start, stretch.end};
    }
    return text;
}

/* Python's csv module ends its lines with CR CR LF on Windows, unless it is told not to. */
const char *table_after_line(struct span text, const char *end)
{
    static const char *const endings[] = {"\r\r\n", "\r\n"};
    for (size_t i = 0; i < COUNT(endings); i++)
        if ((size_t)(text.end - end) >= strlen(endings[i]) &&
            memcmp(end, endings[i], strlen(endings[i])) == 0)
            return end + strlen(endings[i]);
    return end + (end < text.end);
}

int table_take_lines(struct table *table, struct span text, bool whole)
{
    for (struct span line; text.start < text.end; text.start = table_after_line(text, line.end)) {
        line = table_first_line(text);
        table->line++;
        if (find(line, '\0'))
            return fail(EINVAL, "line %" PRIu64 " has a NUL byte, so this is not text", table->line);
        if (whole || line.end < text.end)
            TRY(take_line(table, line));
    }
    return 0;
}

static enum scalar scalar_for(const struct table *table)
{
    if (table->has_float)
        return F64;
    return table->has_large && !table->has_negative ? U64 : I64;
}

/* As in numpy.loadtxt, an axis of one is left out. But a sheet of several columns always has both. */
static struct shape shape_for(const struct table *table)
{
    if (table->columns > 1 && (table->rows > 1 || table->is_sheet))
        return shape_of(2, (uint64_t[]){table->columns, table->rows});
    uint64_t count = table->rows * table->columns;
    return shape_of(count != 1 || table->is_sheet, &count);
}

/* What the first pass finds. It is kept from the listing of a file for its unpacking. */
struct findings {
    uint64_t serial;
    struct form form;
    uint64_t columns, rows[SHARES_MAX];
    unsigned shares;
    char warning[WARNING_SIZE];
};

static int survey(struct decoding *decoding, const struct table *start, struct shares *shares,
                  struct findings *found, char **names)
{
    struct table table;
    TRY(shares_survey(shares, start, &table));
    if (table.is_sheet)
        TRY(sheet_finish(&table, decoding, names));
    if (table.columns == 0)
        return fail(EINVAL, "the text holds no numbers");
    TRY(table_check_marks(&table));
    struct shape shape = shape_for(&table);
    *found =
        (struct findings){.serial = decoding->serial,
                          .form = form_make((struct type){(uint8_t)scalar_for(&table), 1}, &shape, LINEAR),
                          .columns = table.columns,
                          .shares = shares->count};
    for (unsigned i = 0; i < shares->count; i++)
        found->rows[i] = table_count_rows(&shares->each[i].table, table.columns);
    memcpy(found->warning, decoding->warning, WARNING_SIZE);
    return 0;
}

static int read_shares(struct decoding *decoding, struct table start, struct shares *shares)
{
    static struct findings found;
    AUTO_FREE char *names = NULL;
    if (decoding->serial && found.serial == decoding->serial && found.shares == shares->count)
        memcpy(decoding->warning, found.warning, WARNING_SIZE);
    else
        TRY(survey(decoding, &start, shares, &found, &names));
    TRY(decoding_add(decoding, &(struct part){.text = names, .content.form = found.form}, &start.next));
    if (!start.next)
        return 0;
    start.scalar = found.form.type.scalar;
    start.columns = found.columns;
    decoding_prepare(decoding, start.next, form_bytes(&found.form));
    return shares_store(shares, start, found.rows);
}

enum dialect { TEXT, CSV, TSV };

static int read_table(struct decoding *decoding, struct span text, enum dialect dialect)
{
    struct table start = {.is_sheet = dialect != TEXT, .separator = dialect == TSV ? '\t' : 0};
    text = unmarked(text);
    if (start.is_sheet && !sheet_begin(&start, &text) && decoding->step == CHECK_START)
        return 0;
    /* numpy.savetxt separates by blanks, whatever the file is called. */
    if (start.separator == ' ')
        start.is_sheet = false;
    if (decoding->step == CHECK_START)
        return table_take_lines(&start, text, false);
    struct shares shares;
    struct decoding before = *decoding;
    shares_cut(&shares, text, core_count());
    int result = read_shares(decoding, start, &shares);
    if (result == 0 || shares.count == 1)
        return result;
    /* One thread has the last word, and finds the first line that is wrong. */
    *decoding = before;
    shares_cut(&shares, text, 1);
    return read_shares(decoding, start, &shares);
}

/* Excel's "Unicode text" and Windows PowerShell's `>` are UTF-16. */
static int read_wide_table(struct decoding *decoding, enum dialect dialect)
{
    size_t left = decoding->size, room = 2 * left;
    AUTO_FREE char *text = NULL;
    TRY(host_allocate(room, &text));
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if (address_of(converter) == UINT64_MAX)
        return fail_errno("cannot read UTF-16");
    char *from = (char *)decoding->bytes, *end = text;
    iconv(converter, &from, &left, &end, &room);
    iconv_close(converter);
    if (left > 0 && decoding->step != CHECK_START)
        return fail(EINVAL, "the text starts as UTF-16, but is damaged after %zu bytes",
                    decoding->size - left);
    return read_table(decoding, (struct span){text, end}, dialect);
}

static int decode_table(struct decoding *decoding, enum dialect dialect)
{
    const char *text = (const char *)decoding->bytes;
    if (decoding_starts_with(decoding, "\xff\xfe", 2) || decoding_starts_with(decoding, "\xfe\xff", 2))
        return read_wide_table(decoding, dialect);
    return read_table(decoding, (struct span){text, text + decoding->size}, dialect);
}

int decode_text(struct decoding *decoding)
{
    return decode_table(decoding, TEXT);
}

int decode_csv(struct decoding *decoding)
{
    return decode_table(decoding, CSV);
}

int decode_tsv(struct decoding *decoding)
{
    return decode_table(decoding, TSV);
}
