/* Debian builds lodepng as C++, so C reaches its functions through these, which are the same but for the
 * name. */
#pragma once

#include <lodepng.h>

/* clang-format off */
#define LODEPNG_FUNCTIONS(X) \
    X(state_init) X(state_cleanup) X(inspect) X(decode) X(convert) X(error_text) X(get_bpp) \
    X(can_have_alpha) X(is_greyscale_type)
/* clang-format on */

#define LODEPNG_MEMBER(name) __typeof__(lodepng_##name) *name;
struct lodepng_functions {
    LODEPNG_FUNCTIONS(LODEPNG_MEMBER)
};

#ifdef __cplusplus
extern "C" const struct lodepng_functions lode;
#else
extern const struct lodepng_functions lode;
#endif
