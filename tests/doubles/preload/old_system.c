/* Preloaded, this makes a program see Linux 5.10's fdinfo, which has no inode. The variables OLD_LINUX,
 * OLD_LIBFUSE and OLD_OS_RELEASE give the versions that it sees, and the file that names its distribution. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static FILE *without_inode(FILE *in)
{
    char line[256];
    FILE *copy = fmemopen(NULL, 1 << 16, "w+");
    while (fgets(line, sizeof line, in))
        if (strncmp(line, "ino:", 4) != 0)
            fputs(line, copy);
    fclose(in);
    rewind(copy);
    return copy;
}

FILE *fopen(const char *path, const char *mode)
{
    const char *release = strcmp(path, "/etc/os-release") == 0 ? getenv("OLD_OS_RELEASE") : NULL;
    FILE *in = REAL(fopen)(release ? release : path, mode);
    return in && strstr(path, "/fdinfo/") ? without_inode(in) : in;
}

int uname(struct utsname *system)
{
    int result = REAL(uname)(system);
    if (getenv("OLD_LINUX"))
        snprintf(system->release, sizeof system->release, "%s", getenv("OLD_LINUX"));
    return result;
}

const char *fuse_pkgversion(void)
{
    return getenv("OLD_LIBFUSE") ? getenv("OLD_LIBFUSE") : REAL(fuse_pkgversion)();
}
