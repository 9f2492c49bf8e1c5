/* `gpufs show`: fetches a buffer's picture, for the terminal to draw. */
#include "fs/formats/png.h"
#include "tools/cli/cli.h"
#include "tools/cli/place.h"
#include "tools/cli/terminal.h"

#include <fcntl.h>
#include <unistd.h>

/* Opens the file if it holds a PNG already, as the `png` command leaves one, and otherwise its view. */
static int open_picture(struct place *place)
{
    int fd = place_open(place, O_RDONLY);
    TRY(fd);
    char start[sizeof PNG_SIGNATURE] = "";
    ssize_t size = pread(fd, start, strlen(PNG_SIGNATURE), 0);
    if (size < 0)
        size = place_fail(place);
    if (place->view || strcmp(start, PNG_SIGNATURE) == 0)
        return fd;
    close(fd);
    TRY((int)size);
    size_t length = strlen(place->name);
    if (length + strlen(".png") > NAME_MAX)
        return fail(ENAMETOOLONG, "%s: the name is too long to have a view", place->name);
    memcpy(place->name + length, ".png", sizeof ".png");
    place->view = true;
    return place_open(place, O_RDONLY);
}

int cli_show(int count, char **words)
{
    if (count != 2)
        return EXIT_USAGE;
    struct place place;
    TRY(place_of(words[1], &place));
    int fd = open_picture(&place);
    TRY(fd);
    struct blob file = {0};
    struct picture picture = {0};
    int result = blob_read(&file, fd, INT_MAX);
    close(fd);
    if (result == 0)
        result = png_decode_rgba8(file.bytes, file.size, &picture.pixels, &picture.width, &picture.height);
    blob_clear(&file);
    if (result < 0)
        return fail(-result, "%s: %s", words[1], error_text());
    terminal_draw(&picture);
    free(picture.pixels);
    return 0;
}
