/* libjpeg leaves a call that fails by a long jump, so all that must be freed afterwards comes from its own
 * pools, or belongs to the caller of setjmp(). */
#pragma once

#include "common/base.h"

#include <jpeglib.h>
#include <setjmp.h>

struct escape {
    struct jpeg_error_mgr errors;
    jmp_buf to;
    volatile int result;
};

struct jpeg_error_mgr *jpeg_errors_of(struct escape *escape);
_Noreturn void jpeg_leave(j_common_ptr jpeg, int result);
