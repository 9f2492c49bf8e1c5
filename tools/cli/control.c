/* Talking to a directory's `.ctl`, and `gpufs ctl`. */
#include "tools/cli/control.h"

#include "common/protocol.h"
#include "tools/cli/cli.h"
#include "tools/cli/prompt.h"
#include "tools/mount/mountpoint.h"

#include <fcntl.h>
#include <unistd.h>

int control_open_as(const char *directory, int access)
{
    TRY(mountpoint_server(directory));
    char *path = join_path(directory, ".ctl");
    int control = open(path, access | O_CLOEXEC);
    if (control < 0 && errno == ENOENT)
        control = fail(ENOENT, "%s is not on a device: name a directory such as /gpu/default", directory);
    else if (control < 0)
        control = fail_errno("%s", path);
    free(path);
    return control;
}

int control_open(const char *directory)
{
    return control_open_as(directory, O_WRONLY);
}

static void fetch_replies(int control, struct blob *text)
{
    struct gpufs_replies replies;
    FILE *out = blob_open(text);
    for (replies.size = 0; ioctl(control, GPUFS_IOC_REPLIES, &replies) == 0 && replies.size > 0;)
        fwrite(replies.text, 1, MIN(replies.size, sizeof replies.text), out);
    fclose(out);
}

/* Returns whether an error was among them. */
static bool print_replies(int control, FILE *out)
{
    struct blob text;
    bool any_error = false;
    fetch_replies(control, &text);
    for (char *rest = text.bytes; rest && *rest; fflush(out)) {
        const char *line = strsep(&rest, "\n");
        bool error = after_prefix(line, "error:");
        fprintf(error ? stderr : out, "%s\n", line);
        any_error |= error;
    }
    blob_clear(&text);
    return any_error;
}

int control_report(int control, int result, FILE *out)
{
    /* What comes before an error is a compiler's output. */
    bool explained = print_replies(control, result < 0 ? stderr : out);
    if (result < 0)
        return explained ? EXIT_FAILURE : fail(-result, "the command failed: %s", strerror(-result));
    return 0;
}

int control_send(int control, const char *text, size_t size, FILE *out)
{
    return control_report(control, write_all(control, text, size), out);
}

static int send_words(int control, char **words)
{
    struct blob line;
    FILE *out = blob_open(&line);
    for (; *words; words++)
        fprintf(out, "%s%c", *words, words[1] ? ' ' : '\n');
    fclose(out);
    int result = control_send(control, line.bytes, line.size, stdout);
    blob_clear(&line);
    return result;
}

/* A line at a time, so that replies come as they are made, and are not taken for part of a later error. */
static int send_input(int control)
{
    char piece[4096];
    size_t size = 0;
    for (int letter; (letter = getchar()) != EOF;) {
        piece[size++] = (char)letter;
        if (letter != '\n' && size < sizeof piece - 1)
            continue;
        int result = control_send(control, piece, size, stdout);
        if (result != 0)
            return result;
        size = 0;
    }
    if (ferror(stdin))
        return fail_errno("standard input");
    piece[size++] = '\n';
    return control_send(control, piece, size, stdout);
}

int cli_ctl(int count, char **words)
{
    if (count < 2)
        return EXIT_USAGE;
    int control = control_open(words[1]);
    TRY(control);
    int result = count > 2                                       ? send_words(control, words + 2)
                 : isatty(STDIN_FILENO) && isatty(STDERR_FILENO) ? prompt_run(words[1], control)
                                                                 : send_input(control);
    close(control);
    return result;
}
