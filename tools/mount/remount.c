/* A remount: the kernel's flags go to the kernel, the sizes to the server, and any other change is refused.
 */
#include "tools/mount/mount.h"

#include <fnmatch.h>
#include <sys/mount.h>

static const struct flag {
    const char *on, *off; /* the second is a pattern */
    unsigned long bit;
} flags[] = {
    {"ro", "rw", MS_RDONLY},
    {"noexec", "exec", MS_NOEXEC},
    {"nosuid", "suid", MS_NOSUID},
    {"nodev", "dev", MS_NODEV},
    {"sync", "async", MS_SYNCHRONOUS},
    {"noatime", "?(rel|strict)atime", MS_NOATIME},
    {"dirsync", "dirsync", MS_DIRSYNC},
};

static unsigned long flags_after(unsigned long bits, const char *list)
{
    AUTO_FREE char *copy = copy_text(list ? list : "");
    for (char *rest = copy, *word; (word = strsep(&rest, ","));)
        for (const struct flag *flag = flags; flag < flags + COUNT(flags); flag++)
            if (strcasecmp(word, flag->on) == 0)
                bits |= flag->bit;
            else if (fnmatch(flag->off, word, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
                bits &= ~flag->bit;
    return bits;
}

static int set_flags(const char *path, unsigned long from, unsigned long to)
{
    if ((from ^ to) & MS_DIRSYNC)
        return fail(EINVAL, "dirsync cannot change while it is mounted: unmount, and mount again");
    /* With no word on access times, the kernel would keep noatime. */
    if (from != to &&
        mount(NULL, path, NULL, MS_REMOUNT | to | (to & MS_NOATIME ? 0 : MS_RELATIME), NULL) < 0)
        return fail_errno("the kernel refused the new flags");
    return 0;
}

static int set_sizes(const char *path, const struct device_options *wanted)
{
    struct gpufs_sizes sizes = {.size = wanted->size, .user_size = wanted->user_size, .spill = wanted->spill};
    TRY(mountpoint_ask(path, GPUFS_IOC_RESIZE, &sizes));
    return sizes.error ? fail(sizes.error, "%s", sizes.text) : 0;
}

/* mount(8) makes its list from fstab or else from the kernel's, which has user_id. Only the second is sure to
 * name the nosuid and nodev that libfuse adds to every mount. */
static unsigned long flags_kept(unsigned long now, const char *list, bool from_mount)
{
    if (!from_mount)
        return now;
    if (strstr(list, ",user_id="))
        return now & MS_DIRSYNC;
    return now & (MS_DIRSYNC | MS_NOSUID | MS_NODEV);
}

static int apply(const char *path, const struct mount_options *wanted, const char *list, bool from_mount)
{
    AUTO_FREE char *listed = mountpoint_flags(path);
    unsigned long now = flags_after(0, listed);
    /* The options have the flags of a config= file, and the list has its words on access times. */
    unsigned long next =
        flags_after(flags_after(flags_kept(now, list, from_mount), wanted->kernel_options), list);
    TRY(set_flags(path, now, next));
    int result = set_sizes(path, &wanted->device);
    if (result < 0)
        set_flags(path, next, now);
    return result;
}

static int read_options(const char *path, struct mount_options *options)
{
    AUTO_FREE char *text = NULL;
    TRY(mountpoint_read(path, ".options", &text));
    config_defaults(options);
    FILE *file = must(fmemopen(text, strlen(text), "r"));
    int result = config_parse(options, file, ".options");
    fclose(file);
    return result;
}

int remount(const char *path, const char *list, bool from_mount)
{
    if (mountpoint_state(path) != SERVING)
        return fail(EINVAL, "no gpufs is serving there");
    AUTO(config_free) struct mount_options now = {0}, wanted = {0};
    TRY(read_options(path, &now));
    TRY(read_options(path, &wanted));
    TRY(config_apply(&wanted, list));
    TRY(config_check_remount(&now, &wanted));
    return apply(path, &wanted, list, from_mount);
}
