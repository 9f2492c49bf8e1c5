/* A quicker strtod(), from C++'s library. */
#pragma once

#ifdef __cplusplus
extern "C"
#endif
    double
    parse_double(const char *text, const char *end);
