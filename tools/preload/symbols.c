/* Finding the real dlsym() and the real driver. */
#include "tools/preload/cuda.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdatomic.h>

struct cuda cuda;

/* An allocator may ask as it starts, before any constructor. */
symbol_finder *libc_dlsym(void)
{
    static symbol_finder *_Atomic found;
    if (!found)
        found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    return found;
}

/* cuda.h defines many names as macros for a versioned one, which this expands first. */
#define TEXT(name) #name
#define BIND(name) complete = complete && (cuda.name = libc_dlsym()(library, TEXT(name)));

/* A lock here could deadlock with the loader's. Threads that race store the same values. */
void *loaded_driver(void)
{
    static void *_Atomic driver;
    if (driver)
        return driver;
    void *library = dlopen(DRIVER_NAME, RTLD_LAZY | RTLD_NOLOAD);
    bool complete = library;
    OWN_FUNCTIONS(BIND)
    if (complete)
        driver = library;
    return driver;
}

bool matches(const char *names, const char *name)
{
    AUTO_FREE char *pattern = format("@(%s)", names);
    return fnmatch(pattern, name, FNM_EXTMATCH) == 0;
}
