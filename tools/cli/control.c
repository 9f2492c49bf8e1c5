/* Talking to a directory's `.ctl`. */
#include "tools/cli/control.h"

#include "common/protocol.h"
#include "tools/base/files.h"
#include "tools/base/report.h"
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
