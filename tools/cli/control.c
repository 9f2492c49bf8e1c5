/* Talking to a directory's `.ctl`, and `gpufs ctl`. */
#include "tools/cli/control.h"

#include "common/protocol.h"
#include "tools/cli/cli.h"
#include "tools/mount/mountpoint.h"

int control_open_as(const char *directory, int access)
{
    TRY(mountpoint_server(directory));
    AUTO_FREE char *path = join_path(directory, ".ctl");
    int control = open(path, access | O_CLOEXEC);
    if (control < 0 && errno == ENOENT)
        return fail(ENOENT, "%s is not on a device: name a directory such as /gpu/default", directory);
    return control < 0 ? fail_errno("%s", path) : control;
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

int control_report(int control, int result, FILE *out)
{
    AUTO(blob_clear) struct blob text = {0};
    fetch_replies(control, &text);
    if (result < 0)
        error_set("the command failed: %s", strerror(-result));
    for (char *rest = text.bytes; rest && *rest; fflush(out)) {
        const char *line = strsep(&rest, "\n");
        bool is_error = after_prefix(line, "error:");
        /* What comes before an error is a compiler's output. */
        fprintf(is_error || result < 0 ? stderr : out, "%s\n", line);
        if (is_error)
            error_set("%s", "");
    }
    return MIN(result, 0);
}

int control_send(int control, const char *text, FILE *out)
{
    return control_report(control, write_all(control, text, strlen(text)), out);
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
        TRY(control_report(control, write_all(control, piece, size), stdout));
        size = 0;
    }
    if (ferror(stdin))
        return fail_errno("standard input");
    piece[size++] = '\n';
    return control_report(control, write_all(control, piece, size), stdout);
}

int cli_ctl(int count, char **words)
{
    if (count < 2)
        return EXIT_USAGE;
    AUTO_CLOSE int control = control_open(words[1]);
    TRY(control);
    if (count > 2) {
        AUTO_FREE char *line = join_words(words + 2, " ", "\n");
        return control_send(control, line, stdout);
    }
    return isatty(STDIN_FILENO) && isatty(STDERR_FILENO) ? prompt_run(words[1], control)
                                                         : send_input(control);
}
