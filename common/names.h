/* The names that every directory of a mount has, and that no stored file may take. */
#pragma once

#include "common/base.h"

static inline bool name_is_reserved(const char *name)
{
    static const char *const names[] = {".ctl", ".log", ".info", ".as", ".", ".."};
    for (size_t i = 0; name[0] == '.' && i < COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}
