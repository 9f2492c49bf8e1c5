/* Reading a large table on several threads. Each share of it starts and ends with a row, so nothing carries
 * over from one to the next, and it can be surveyed as a table of its own. */
#include "fs/formats/table.h"

#include "common/parallel.h"

#define SHARE_MIN (256 * KIB)

static bool starts_row(const char *at, const char *end)
{
    while (at < end && (*at == ' ' || *at == '"' || *at == '-' || *at == '+' || *at == '.'))
        at++;
    return at < end && *at >= '0' && *at <= '9';
}

/* Gives the start of the first row after `at` that follows another, or else `end`. */
static const char *find_cut(const char *at, const char *end)
{
    for (bool follows_row = false; (at = memchr(at, '\n', (size_t)(end - at)));) {
        bool is_row = starts_row(++at, end);
        if (is_row && follows_row)
            return at;
        struct span rest = {at, end};
        follows_row = is_row && table_after_line(rest, table_first_line(rest).end)[-1] == '\n';
    }
    return end;
}

void shares_cut(struct shares *shares, struct span text, unsigned most)
{
    most = (unsigned)MIN(MIN(most, SHARES_MAX), divide_up(length_of(text), SHARE_MIN));
    shares->count = 0;
    do {
        const char *end = text.end;
        if (shares->count + 1 < most)
            end = find_cut(text.start + length_of(text) / (most - shares->count), text.end);
        shares->each[shares->count++].text = (struct span){text.start, end};
        text.start = end;
    } while (text.start < text.end);
}

/* The threads work on copies, which share no cache line. */
static int take_share(void *argument, uint64_t index)
{
    struct share *share = &((struct shares *)argument)->each[index];
    struct table table = share->table;
    int result = table_take_lines(&table, share->text, true);
    share->table = table;
    if (result == 0 && table.room != 0)
        return fail(EIO, "the file changed while it was being decoded");
    return result;
}

static void merge_marks(struct mark *all, const struct mark *later)
{
    if (!all->first.line)
        all->first = later->first;
    all->is_decimal |= later->is_decimal;
}

/* Adds what a later share was found to be. Returns false if the two disagree. */
static bool merge(struct table *all, const struct table *later)
{
    all->rows += later->rows;
    all->paired_rows += later->paired_rows;
    all->single_rows += later->single_rows;
    all->has_float |= later->has_float;
    all->has_negative |= later->has_negative;
    all->has_large |= later->has_large;
    merge_marks(&all->point, &later->point);
    merge_marks(&all->comma, &later->comma);
    all->sheet.values += later->sheet.values;
    all->sheet.inner_blank_lines += later->sheet.inner_blank_lines;
    all->sheet.most.cells = MAX(all->sheet.most.cells, later->sheet.most.cells);
    all->sheet.least.cells = MIN(all->sheet.least.cells, later->sheet.least.cells);
    return all->columns == later->columns && all->separator == later->separator &&
           all->sheet.least.cells >= all->sheet.most.cells;
}

int shares_survey(struct shares *shares, const struct table *start, struct table *all)
{
    for (unsigned i = 0; i < shares->count; i++)
        shares->each[i].table = *start;
    TRY(parallel_for(shares->count, shares->count, take_share, shares));
    *all = shares->each[0].table;
    for (unsigned i = 1; i < shares->count; i++)
        if (!merge(all, &shares->each[i].table))
            return fail(EINVAL, "the table's rows are not alike");
    return 0;
}

int shares_store(struct shares *shares, struct table start, const uint64_t rows[SHARES_MAX])
{
    for (unsigned i = 0; i < shares->count; i++) {
        start.room = (int64_t)(rows[i] * start.columns);
        shares->each[i].table = start;
        start.next += start.room * scalars[start.scalar].size;
    }
    return parallel_for(shares->count, shares->count, take_share, shares);
}
