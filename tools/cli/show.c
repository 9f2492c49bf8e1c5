/* `gpufs show`: fetches a buffer's picture or outline for the terminal to draw, once or at each change. */
#include "fs/formats/png.h"
#include "tools/cli/cli.h"
#include "tools/cli/info.h"
#include "tools/cli/place.h"
#include "tools/cli/plot.h"
#include "tools/cli/terminal.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#define POLL_EVERY (100 * MILLISECOND)
#define PIXELS_FOR_A_DOT 4 /* along each side, that a watch fetches */
#define SIGNATURE_AS_TEXT "137\n80\n78\n71\n13\n10\n26\n10\n"

struct show {
    const char *path;
    struct place place, info;
    char *words;
    struct picture_options options;
    bool watching;
};

/* What there is to draw: a PNG file, or with a `count` of elements, their outline. */
struct frame {
    struct blob bytes;
    uint64_t count;
};

static volatile sig_atomic_t ended;

/* If the buffer cannot be opened either, that is the plainer error. */
static int open_info(const struct show *show)
{
    int fd = place_open(&show->info, O_RDONLY);
    if (fd != -ENOENT && fd != -EACCES)
        return fd;
    int buffer = place_open(&show->place, O_RDONLY);
    TRY(buffer);
    close(buffer);
    return fail(-fd, "%s is not a buffer", show->path);
}

/* Reading the bytes would wait for the end of a replay. */
static bool holds_png(int info, const struct description *description)
{
    struct blob start = {0};
    bool holds = strcmp(description->type, "u8") == 0 &&
                 look_fetch(info, GPUFS_LOOK_TEXT, "crop=8x1", &start) == 0 &&
                 strcmp(start.bytes, SIGNATURE_AS_TEXT) == 0;
    blob_clear(&start);
    return holds;
}

static int fetch_file(const struct show *show, struct frame *frame)
{
    if (*show->words)
        return fail(EINVAL, "options are for a buffer, and this is a picture already");
    int fd = place_open(&show->place, O_RDONLY);
    TRY(fd);
    int result = blob_read(&frame->bytes, fd, INT_MAX);
    close(fd);
    return result;
}

static int fetch(const struct show *show, int info, const char *facts, struct frame *frame)
{
    struct description description = {0};
    description_parse(facts, &description);
    bool one_axis = !strpbrk(description.shape, ",(");
    if (show->place.view || (one_axis && holds_png(info, &description)))
        return fetch_file(show, frame);
    struct cells room = terminal_size();
    char *words = one_axis         ? format("fit=%ux1 %s", plot_columns(), show->words)
                  : show->watching ? format("fit=%ux%u %s", MIN(room.columns * PIXELS_FOR_A_DOT, FIT_MAX),
                                            MIN(2 * room.rows * PIXELS_FOR_A_DOT, FIT_MAX), show->words)
                                   : copy_text(show->words);
    frame->count = !one_axis ? 0 : show->options.crop_size[0] ?: strtoull(description.shape, NULL, 10);
    int result = look_fetch(info, one_axis ? GPUFS_LOOK_OUTLINE : GPUFS_LOOK_PNG, words, &frame->bytes);
    free(words);
    return result;
}

/* A watch draws over the last frame, since clearing the screen would flicker. */
static int draw(const struct show *show, const struct frame *frame)
{
    struct picture picture = {0};
    TRY(frame->count ? 0
                     : png_decode_rgba8(frame->bytes.bytes, frame->bytes.size, &picture.pixels,
                                        &picture.width, &picture.height));
    fputs(show->watching ? "\033[H" : "", stdout);
    if (frame->count)
        plot_draw((const struct gpufs_values *)frame->bytes.bytes, &show->options, frame->count,
                  show->watching);
    else
        terminal_draw(&picture);
    free(picture.pixels);
    return 0;
}

static bool same(const struct blob *a, const struct blob *b)
{
    return a->bytes && b->bytes && a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

/* The type and the shape come first. */
static bool same_form(const struct blob *facts, const struct blob *other)
{
    const char *end = strstr(facts->bytes, "\nlayout ");
    return end && other->bytes && strncmp(facts->bytes, other->bytes, (size_t)(end - facts->bytes) + 1) == 0;
}

/* What a watch has on the screen. All zeros for nothing. */
struct drawn {
    struct blob facts, frame;
};

static void replace(struct blob *old, struct blob *new)
{
    blob_clear(old);
    *old = *new;
    *new = (struct blob){0};
}

/* An attached program's stores show in no version, but only in the frame. */
static int refresh(const struct show *show, struct drawn *drawn)
{
    int info = open_info(show);
    TRY(info);
    struct blob facts;
    struct frame frame = {0};
    int result = text_read(info, &facts);
    if (result == 0 && (!same(&facts, &drawn->facts) || strstr(facts.bytes, "attached yes")))
        result = fetch(show, info, facts.bytes, &frame);
    close(info);
    if (result == 0 && frame.bytes.bytes && !same(&frame.bytes, &drawn->frame)) {
        if (show->watching && !same_form(&facts, &drawn->facts))
            fputs("\033[2J", stdout);
        result = draw(show, &frame);
        replace(&drawn->frame, &frame.bytes);
    }
    replace(&drawn->facts, &facts);
    blob_clear(&frame.bytes);
    return result < 0 ? fail(-result, "%s: %s", show->path, error_text()) : result;
}

static void forget(struct drawn *drawn)
{
    blob_clear(&drawn->facts);
    blob_clear(&drawn->frame);
}

static void on_signal(int signal)
{
    ended = signal;
}

/* Once it has drawn, it outlives a failure, since a buffer may be removed and made again. */
static int watch(const struct show *show, struct drawn *drawn)
{
    static char output[4 * MIB];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_signal}, NULL);
    struct cells size = terminal_size();
    int result = refresh(show, drawn);
    TRY(ended ? 0 : result);
    while (fflush(stdout) == 0 && !ended && usleep(POLL_EVERY / MICROSECOND) == 0) {
        struct cells before = size;
        size = terminal_size();
        if (size.columns != before.columns || size.rows != before.rows)
            forget(drawn);
        int last = result;
        result = refresh(show, drawn);
        if (result < 0)
            forget(drawn);
        if (result < 0 && result != last && !ended)
            complain();
    }
    return 0;
}

static int find(struct show *show)
{
    TRY(picture_options_parse(show->words, &show->options));
    TRY(place_of(show->path, &show->place));
    show->info = show->place;
    show->info.view = true;
    const char *name = show->place.name, *end = show->place.view ? strrchr(name, '.') : NULL;
    if (snprintf(show->info.name, sizeof show->info.name, "%.*s.info", end ? (int)(end - name) : NAME_MAX,
                 name) > NAME_MAX)
        return fail(ENAMETOOLONG, "%s: the name is too long to have a view", name);
    return 0;
}

int cli_show(int count, char **words)
{
    struct show show = {0};
    struct blob options;
    FILE *out = blob_open(&options);
    for (int i = 1; i < count; i++)
        if (strcmp(words[i], "--watch") == 0)
            show.watching = true;
        else if (!show.path)
            show.path = words[i];
        else
            fprintf(out, " %s", words[i]);
    fclose(out);
    show.words = options.bytes;
    struct drawn drawn = {0};
    int result = show.path ? find(&show) : EXIT_USAGE;
    if (result == 0)
        result = show.watching ? watch(&show, &drawn) : refresh(&show, &drawn);
    forget(&drawn);
    blob_clear(&options);
    return result;
}
