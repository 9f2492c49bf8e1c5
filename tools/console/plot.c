/* Plotting in a terminal. Where a column stands for many elements it spans them all, so no spike is lost. */
#include "gpu/kernels/gpufs_paint.h"
#include "tools/console/terminal.h"

#include <math.h>

#define LABEL 11 /* letters for a value */
#define ROWS_MAX 20
#define ACROSS 2 /* dots in a cell */
#define DOWN 4

struct plot {
    struct cells size;
    struct range range;
    bool inverted, erases;
    struct cell {
        unsigned char dots, channel;
    } * cells; /* with one more row, for the axis, where a dot marks what is not finite */
};

static struct cells plot_size(void)
{
    struct cells all = terminal_size();
    return (struct cells){MAX(all.columns, LABEL + 4) - LABEL - 2, MIN(MAX(all.rows, 4) - 2, ROWS_MAX)};
}

unsigned plot_columns(void)
{
    return MIN(plot_size().columns * ACROSS, FIT_MAX);
}

/* In dots from the top. A flat line runs through the middle. */
static double depth_of(const struct plot *plot, double value)
{
    double level = plot->range.low < plot->range.high ? range_level(&plot->range, value) : 0.5;
    return (plot->inverted ? level : 1 - level) * (plot->size.rows * DOWN - 1);
}

static void stroke(struct plot *plot, unsigned x, double from, double to, unsigned channel)
{
    static const unsigned char braille[DOWN][ACROSS] = {{1, 8}, {2, 16}, {4, 32}, {64, 128}};
    for (long y = lround(fmin(from, to)); y <= lround(fmax(from, to)); y++) {
        struct cell *cell = &plot->cells[y / DOWN * plot->size.columns + x / ACROSS];
        *cell = (struct cell){cell->dots | braille[y % DOWN][x % ACROSS], (unsigned char)channel};
    }
}

/* Rows 0, 1 and 2 are the least, the greatest and the mean, which are one if nothing was shrunk. */
static double value_at(const struct gpufs_values *outline, size_t row, size_t column, size_t channel)
{
    size_t first = row % (size_t)outline->height * (size_t)outline->width;
    return outline->values[(first + column) * (size_t)outline->channels + channel];
}

static void trace(struct plot *plot, const struct gpufs_values *outline, unsigned channel)
{
    unsigned dots = plot->size.columns * ACROSS;
    double last = NAN;
    for (unsigned x = 0; x < dots; x++) {
        double place = x * (outline->width - 1) / (dots - 1), share = place - floor(place);
        size_t nearest = (size_t)lround(place);
        double low = value_at(outline, 0, nearest, channel), high = value_at(outline, 1, nearest, channel);
        double before = value_at(outline, 2, (size_t)place, channel),
               after = value_at(outline, 2, (size_t)ceil(place), channel);
        double line = isfinite(before) && isfinite(after)
                          ? depth_of(plot, before) * (1 - share) + depth_of(plot, after) * share
                          : NAN;
        if (!isfinite(value_at(outline, 2, nearest, channel)))
            plot->cells[plot->size.rows * plot->size.columns + x / ACROSS].dots = 1;
        if (!isnan(line))
            stroke(plot, x, line, isnan(last) ? line : last, channel);
        /* A value's own dot, which the line may pass by or not reach. */
        if (isfinite(low) && isfinite(high) &&
            2 * fabs(place - (double)nearest) * (dots - 1) <= outline->width - 1)
            stroke(plot, x, depth_of(plot, low), depth_of(plot, high), channel);
        last = line;
    }
}

static void print_row(const struct plot *plot, unsigned row, bool coloured)
{
    static const char *const colours[] = {"\033[31m", "\033[32m", "\033[34m", "\033[39m"};
    bool unicode = terminal_has_unicode();
    double label = (row == 0) != plot->inverted ? plot->range.high : plot->range.low;
    if ((row == 0 || row + 1 == plot->size.rows) && isfinite(label))
        printf("%*.5g %s", LABEL, label, unicode ? "\u2524" : "+");
    else
        printf("%*s %s", LABEL, "", unicode ? "\u2502" : "|");
    const struct cell *cell = plot->cells + (size_t)row * plot->size.columns,
                      *end = cell + plot->size.columns;
    while (!plot->erases && end > cell && !end[-1].dots)
        end--;
    for (; cell < end; cell++)
        if (!cell->dots)
            putchar(' ');
        else if (unicode)
            printf("%s\xe2%c%c", coloured ? colours[cell->channel] : "", 0xA0 | cell->dots >> 6,
                   0x80 | (cell->dots & 63));
        else
            printf("%s*", coloured ? colours[cell->channel] : "");
    puts(coloured ? "\033[0m" : "");
}

static void print_axis(const struct plot *plot, uint64_t first, uint64_t count)
{
    bool unicode = terminal_has_unicode();
    printf("%*s %s", LABEL, "", unicode ? "\u2514" : "+");
    const char *dash = unicode ? "\u2500" : "-";
    for (unsigned x = 0; x < plot->size.columns; x++)
        fputs(plot->cells[plot->size.rows * plot->size.columns + x].dots ? "x" : dash, stdout);
    int used = printf("\n%*s%" PRIu64, LABEL + 2, "", first);
    printf(" %*" PRIu64 "\n", MAX((int)plot->size.columns + LABEL + 2 - used, 0), first + count - 1);
}

void plot_draw(const struct gpufs_values *outline, const struct picture_options *options, uint64_t count,
               bool erases)
{
    struct plot plot = {
        plot_size(), {outline->low, outline->high, options->log}, options->invert, erases, NULL};
    plot.cells = must(calloc((size_t)plot.size.columns * (plot.size.rows + 1), sizeof *plot.cells));
    for (unsigned channel = 0; channel < outline->channels; channel++)
        trace(&plot, outline, channel);
    for (unsigned row = 0; row < plot.size.rows; row++)
        print_row(&plot, row, outline->channels > 1);
    print_axis(&plot, options->crop_offset[0], count);
    free(plot.cells);
}
