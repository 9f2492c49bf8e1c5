/* Files' names: which are reserved, and how they are ordered. */
#pragma once

#include "common/base.h"

/* Like strcmp(), but each run of digits counts as a number, however it is padded. Neither is a whole path. */
int name_compare(const char *left, const char *right);

/* Whether every directory of a mount has this name, so that no stored file may take it. */
static inline bool name_is_reserved(const char *name)
{
    static const char *const names[] = {".ctl", ".log", ".info", ".as", ".", ".."};
    for (size_t i = 0; name[0] == '.' && i < COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}
