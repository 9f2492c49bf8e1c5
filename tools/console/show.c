/* `gpufs show`: fetches a buffer's picture or outline for the terminal to draw, once or at each change. */
#include "fs/formats/png.h"
#include "gpu/base/threads.h"
#include "tools/base/info.h"
#include "tools/cli/place.h"
#include "tools/client/wait.h"
#include "tools/console/console.h"
#include "tools/console/terminal.h"

#include <signal.h>

#define FRAME_TIME (100 * MILLISECOND) /* the least */
#define PIXELS_FOR_A_DOT 4             /* along each side, that a watch fetches */
#define EVICTED (-ENOMEDIUM)
#define SIGNATURE_AS_TEXT "137\n80\n78\n71\n13\n10\n26\n10\n"

struct show {
    const char *path;
    struct place place, info;
    char *buffer; /* the path of what is shown, or of a view's subject */
    char *words;
    struct picture_options options;
    bool watching;
    char *facts; /* the `.info` of what is on the screen, or NULL if that must be drawn afresh */
    struct blob frame;
};

static volatile sig_atomic_t drawing, ended;

/* If the buffer cannot be opened either, that is the plainer error. */
static int open_info(const struct show *show)
{
    int fd = place_open(&show->info, O_RDONLY);
    if (fd != -ENOENT && fd != -EACCES)
        return fd;
    AUTO_CLOSE int buffer = place_open(&show->place, O_RDONLY);
    TRY(buffer);
    /* A watch hears of a removal before the kernel does, and so may still open what was removed. */
    struct statx facts;
    if (statx(buffer, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_NLINK, &facts) == 0 &&
        facts.stx_nlink == 0)
        return fail(ENOENT, "%s: %s", show->path, strerror(ENOENT));
    return fail(-fd, "%s is not a buffer", show->path);
}

/* Reading the bytes would wait for the end of a replay. */
static bool holds_png(int info, const char *facts)
{
    AUTO(blob_clear) struct blob start = {0};
    return strcmp(value_after(facts, "type ", "").text, "u8") == 0 &&
           look_fetch(info, GPUFS_LOOK_TEXT, "crop=8x1", &start) == 0 &&
           strcmp(start.bytes, SIGNATURE_AS_TEXT) == 0;
}

/* Gives a PNG file, or with a `count` of elements, their outline. */
static int fetch(const struct show *show, int info, const char *facts, struct blob *frame, uint64_t *count)
{
    struct line_value shape = value_after(facts, "shape ", "");
    bool one_axis = !strpbrk(shape.text, ",(");
    if (show->place.view || (one_axis && holds_png(info, facts))) {
        if (*show->words)
            return fail(EINVAL, "options are for a buffer, and this is a picture already");
        AUTO_CLOSE int fd = place_open(&show->place, O_RDONLY);
        TRY(fd);
        return blob_read(frame, fd, INT_MAX);
    }
    if (one_axis) {
        *count = show->options.crop_size[0] ?: strtoull(shape.text, NULL, 10);
        AUTO_FREE char *words = format("fit=%ux1 %s", plot_columns(), show->words);
        return look_fetch(info, GPUFS_LOOK_OUTLINE, words, frame);
    }
    struct cells room = terminal_size();
    AUTO_FREE char *fitted = format("fit=%ux%u %s", MIN(room.columns * PIXELS_FOR_A_DOT, FIT_MAX),
                                    MIN(2 * room.rows * PIXELS_FOR_A_DOT, FIT_MAX), show->words);
    return look_fetch(info, GPUFS_LOOK_PNG, show->watching ? fitted : show->words, frame);
}

/* A watch draws over the last frame, since clearing the screen would flicker. */
static int draw(const struct show *show, const char *facts, uint64_t count)
{
    struct raster raster = {0};
    AUTO_FREE unsigned char *pixels = NULL;
    if (count == 0)
        TRY(png_decode_rgba8(&show->frame, &raster, &pixels));
    /* The type and the shape come first. */
    const char *end = strstr(facts, "\nlayout ");
    bool same_form = end && show->facts && strncmp(facts, show->facts, (size_t)(end - facts) + 1) == 0;
    if (show->watching)
        fputs(same_form ? "\033[H" : "\033[2J\033[H", stdout);
    if (count > 0)
        plot_draw((const struct gpufs_values *)show->frame.bytes, &show->options, count, show->watching);
    else
        terminal_draw(pixels, raster.width, raster.height);
    return 0;
}

static bool same(const struct blob *a, const struct blob *b)
{
    return a->bytes && b->bytes && a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

static int update(struct show *show, int info, const char *facts)
{
    /* A look would bring it back, and push others out. */
    if (show->watching && strcmp(value_after(facts, "resident ", "").text, "no") == 0)
        return fail(-EVICTED, "it is evicted, and will show once a prefetch or a kernel brings it back");
    AUTO(blob_clear) struct blob last = show->frame;
    uint64_t count = 0;
    show->frame = (struct blob){0};
    TRY(fetch(show, info, facts, &show->frame, &count));
    if (show->facts && same(&show->frame, &last))
        return 0;
    return draw(show, facts, count);
}

static int refresh(struct show *show)
{
    AUTO_CLOSE int info = open_info(show);
    TRY(info);
    char *facts = text_read(info);
    int result = facts ? update(show, info, facts) : -EIO;
    free(show->facts);
    show->facts = facts;
    return result < 0 ? fail(-result, "%s: %s", show->path, error_text()) : 0;
}

/* Half a frame would leave the terminal in its colours. */
static void on_interrupt(int signal)
{
    if (!drawing)
        _exit(0);
    ended = signal;
}

static void on_resize(int signal)
{
    (void)signal;
}

/* Returns early if the terminal no longer has that size. */
static int await_change(const struct show *show, struct cells size, uint64_t *seen)
{
    int result = -EINTR;
    while (result == -EINTR) {
        struct cells now = terminal_size();
        if (now.columns != size.columns || now.rows != size.rows)
            return 1;
        result = wait_for_change(show->buffer, GPUFS_WAIT_LOOK, GPUFS_FOR_EVER, seen);
    }
    return result;
}

/* Once it has drawn, it outlives a failure, since a buffer may be removed and made again. */
static int watch(struct show *show)
{
    static char output[4 * MIB];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
    sigaction(SIGWINCH, &(struct sigaction){.sa_handler = on_resize, .sa_flags = SA_RESTART}, NULL);
    struct cells size = terminal_size();
    uint64_t seen = GPUFS_NO_VERSION;
    int last = 0;
    for (bool first = true;; first = false) {
        int resized = await_change(show, size, &seen);
        TRY(resized);
        struct timespec next = timespec_of(clock_now() + FRAME_TIME);
        size = terminal_size();
        if (resized || last < 0) {
            free(show->facts);
            show->facts = NULL;
        }
        drawing = true;
        int result = refresh(show);
        bool written = fflush(stdout) == 0;
        drawing = false;
        if (ended || !written)
            return 0;
        if (result < 0 && result != EVICTED && first)
            return result;
        if (result < 0 && result != last)
            complain();
        last = result;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
}

int show_run(char **words)
{
    static struct show show;
    int kept = 0;
    for (char **word = words; *word; word++)
        if (strcmp(*word, "--watch") == 0)
            show.watching = true;
        else
            words[kept++] = *word;
    assert(kept > 0);
    words[kept] = NULL;
    show.path = words[0];
    show.words = join_words(words + 1, " ", "");
    TRY(picture_options_parse(show.words, &show.options));
    TRY(place_of(show.path, &show.place));
    show.info = show.place;
    show.info.view = true;
    const char *name = show.place.name, *end = show.place.view ? strrchr(name, '.') : NULL;
    if (snprintf(show.info.name, sizeof show.info.name, "%.*s.info", end ? (int)(end - name) : NAME_MAX,
                 name) > NAME_MAX)
        return fail(ENAMETOOLONG, "%s: the name is too long to have a view", name);
    show.buffer = format("%s/%.*s", show.place.directory, end ? (int)(end - name) : NAME_MAX, name);
    /* A slice changes with its buffer. */
    for (char *index; access(show.buffer, F_OK) < 0 && (index = strrchr(basename(show.buffer), '['));)
        *index = '\0';
    return show.watching ? watch(&show) : refresh(&show);
}
