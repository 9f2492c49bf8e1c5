/* Looks at a buffer, through its `.as/NAME.info`. */
#include "tools/base/info.h"

int look_fetch(int info, enum gpufs_look_kind kind, const char *options, struct blob *answer)
{
    struct gpufs_look look = {.kind = kind};
    if (snprintf(look.options, sizeof look.options, "%s", options) >= (int)sizeof look.options)
        return fail(E2BIG, "the options are limited to %zu bytes", sizeof look.options - 1);
    if (ioctl(info, GPUFS_IOC_LOOK, &look) < 0)
        return errno == ENOTTY ? fail(ENOTTY, "the server is older than this program: mount again")
                               : fail_errno("cannot look at the buffer");
    if (look.error)
        return fail(look.error, "%s", look.text);
    *answer = (struct blob){must(malloc(look.size + 1)), look.size};
    answer->bytes[look.size] = '\0';
    if (pread(info, answer->bytes, look.size, 0) != (ssize_t)look.size)
        return fail(EIO, "the answer was cut short");
    return 0;
}
