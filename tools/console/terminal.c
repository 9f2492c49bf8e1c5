/* Drawing a picture in coloured characters. A cell is two dots, one above the other. */
#include "tools/console/terminal.h"

#include <math.h>

#define PROMPT_ROWS 2
#define BACKDROP 64 /* the gray behind what is transparent */

enum ground { FOREGROUND = 30, BACKGROUND = 40 };

struct dot {
    unsigned x, y;
    int rgb[3];
};

struct canvas {
    const unsigned char *pixels;
    unsigned picture_width, picture_height;
    unsigned width, height; /* in dots */
    bool unicode;
    void (*paint)(enum ground, const struct dot *);
};

static void paint_exactly(enum ground ground, const struct dot *dot)
{
    printf("\033[%d;2;%d;%d;%dm", ground + 8, dot->rgb[0], dot->rgb[1], dot->rgb[2]);
}

/* The nearer of xterm's cube of 6x6x6 colours and its ramp of 24 grays. */
static void paint_in_256(enum ground ground, const struct dot *dot)
{
    int gray = MIN(MAX((dot->rgb[0] + dot->rgb[1] + dot->rgb[2]) / 3 - 3, 0) / 10, 23);
    int cube = 0, cube_error = 0, gray_error = 0;
    for (int channel = 0; channel < 3; channel++) {
        int value = dot->rgb[channel], step = value < 48 ? 0 : MAX((value - 35) / 40, 1);
        cube = cube * 6 + step;
        cube_error += abs(value - (step ? 55 + 40 * step : 0));
        gray_error += abs(value - (8 + 10 * gray));
    }
    printf("\033[%d;5;%dm", ground + 8, gray_error < cube_error ? 232 + gray : 16 + cube);
}

/* Ordered dithering stands in for the shades that are missing. */
static void paint_in_8(enum ground ground, const struct dot *dot)
{
    static const int bayer[4][4] = {{0, 8, 2, 10}, {12, 4, 14, 6}, {3, 11, 1, 9}, {15, 7, 13, 5}};
    int threshold = bayer[dot->y % 4][dot->x % 4] * 16 + 8, colour = 0;
    for (int channel = 0; channel < 3; channel++)
        colour |= (dot->rgb[channel] > threshold) << channel;
    printf("\033[%dm", ground + colour);
}

/* The mean of the pixels under a dot. */
static struct dot dot_at(const struct canvas *canvas, unsigned x, unsigned y)
{
    uint64_t width = canvas->picture_width, height = canvas->picture_height, sum[3] = {0};
    uint64_t left = x * width / canvas->width, right = MAX((x + 1) * width / canvas->width, left + 1);
    uint64_t top = y * height / canvas->height, bottom = MAX((y + 1) * height / canvas->height, top + 1);
    for (uint64_t row = top; row < bottom; row++)
        for (uint64_t column = left; column < right; column++) {
            const unsigned char *pixel = canvas->pixels + 4 * (row * width + column);
            for (int channel = 0; channel < 3; channel++)
                sum[channel] += pixel[channel] * pixel[3] + BACKDROP * (255 - pixel[3]);
        }
    struct dot dot = {.x = x, .y = y};
    for (int channel = 0; channel < 3; channel++)
        dot.rgb[channel] = (int)(sum[channel] / (255 * (right - left) * (bottom - top)));
    return dot;
}

static void draw_row(const struct canvas *canvas, unsigned y)
{
    for (unsigned x = 0; x < canvas->width; x++) {
        struct dot dot = dot_at(canvas, x, y);
        canvas->paint(canvas->unicode ? FOREGROUND : BACKGROUND, &dot);
        if (canvas->unicode && y + 1 < canvas->height) {
            dot = dot_at(canvas, x, y + 1);
            canvas->paint(BACKGROUND, &dot);
        }
        fputs(canvas->unicode ? "\u2580" : " ", stdout);
    }
    puts("\033[0m");
}

static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

bool terminal_has_unicode(void)
{
    return strcasestr(variable("LC_ALL", variable("LC_CTYPE", variable("LANG", ""))), "utf");
}

struct cells terminal_size(void)
{
    struct winsize size = {0};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0 || !size.ws_col || !size.ws_row) {
        size.ws_col = (unsigned short)strtoul(variable("COLUMNS", "80"), NULL, 10);
        size.ws_row = (unsigned short)strtoul(variable("LINES", "24"), NULL, 10);
    }
    return (struct cells){MAX(size.ws_col, 1), MAX(size.ws_row - PROMPT_ROWS, 1)};
}

void terminal_draw(const unsigned char *pixels, unsigned width, unsigned height)
{
    struct cells size = terminal_size();
    double scale = fmin((double)size.columns / width, 2.0 * size.rows / height);
    const char *colours = variable("COLORTERM", "");
    struct canvas canvas = {
        .pixels = pixels,
        .picture_width = width,
        .picture_height = height,
        .width = (unsigned)fmax(round(width * scale), 1),
        .height = (unsigned)fmax(round(height * scale), 1),
        .unicode = terminal_has_unicode(),
        .paint = strstr(variable("TERM", ""), "256") ? paint_in_256 : paint_in_8,
    };
    if (strcmp(colours, "truecolor") == 0 || strcmp(colours, "24bit") == 0)
        canvas.paint = paint_exactly;
    for (unsigned y = 0; y < canvas.height; y += 2)
        draw_row(&canvas, y);
}
