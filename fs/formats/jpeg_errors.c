/* Turning libjpeg's errors and warnings into failures. */
#include "fs/formats/jpeg_errors.h"

#include <jerror.h>

_Noreturn void jpeg_leave(j_common_ptr jpeg, int result)
{
    struct escape *escape = (struct escape *)jpeg->err;
    escape->result = result;
    longjmp(escape->to, 1);
}

static void on_error(j_common_ptr jpeg)
{
    char text[JMSG_LENGTH_MAX];
    int code = jpeg->err->msg_code;
    jpeg->err->format_message(jpeg, text);
    int cause = EINVAL;
    if (code == JWRN_JPEG_EOF)
        cause = ENODATA;
    else if (code == JERR_OUT_OF_MEMORY)
        cause = ENOMEM;
    jpeg_leave(jpeg, fail(cause, "%s JPEG: %s", jpeg->is_decompressor ? "bad" : "cannot make a", text));
}

/* After most warnings, libjpeg would make up the pixels that it lacks. */
static void on_message(j_common_ptr jpeg, int level)
{
    int code = jpeg->err->msg_code;
    if (level < 0 && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR && code != JWRN_ADOBE_XFORM &&
        code != JWRN_NOT_SEQUENTIAL)
        on_error(jpeg);
}

struct jpeg_error_mgr *jpeg_errors_of(struct escape *escape)
{
    jpeg_std_error(&escape->errors);
    escape->errors.error_exit = on_error;
    escape->errors.emit_message = on_message;
    return &escape->errors;
}
