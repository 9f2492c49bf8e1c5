/* `gpufs doctor`: what this machine lacks, and how to mend it. */
#include "tools/cli/cli.h"
#include "tools/cli/config.h"
#include "tools/cli/mountpoint.h"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

static struct mount_options options;

static int need_program(const char *name, const char *purpose, const char *package)
{
    const char *path = getenv("PATH");
    char *folders = COPY_TEXT(path ? path : "/usr/bin:/bin");
    bool found = false;
    for (char *rest = folders; rest && !found;) {
        char *file = format("%s/%s", strsep(&rest, ":"), name);
        found = access(file, X_OK) == 0;
        free(file);
    }
    free(folders);
    return found ? 0
                 : fail(ENOENT, "%s is missing, which %s: install the %s package", name, purpose, package);
}

static int check_options(void)
{
    return config_load(&options, "");
}

static int check_devices(void)
{
    return strcmp(options.device.devices, "all") == 0 ? 0 : devices_open(&options.device);
}

static int check_fusermount(void)
{
    return need_program("fusermount3", "users other than root need to mount", "fuse3");
}

static int check_mountpoint(void)
{
    bool exists = mountpoint_resolve(&options.mountpoint) == 0;
    const char *path = options.mountpoint;
    enum mount_state state = exists ? mountpoint_state(path) : UNMOUNTED;
    struct stat status;
    if (state == UNMOUNTED && stat(path, &status) == 0 && !S_ISDIR(status.st_mode))
        return fail(ENOTDIR, "%s is not a directory: name another mountpoint", path);
    if (state == STALE)
        return fail(ENOTCONN, "the server of %s has gone: run `gpufs mount` again", path);
    if (state == UNMOUNTED && geteuid() != 0 && access(path, W_OK) < 0)
        return fail(EACCES, "you may not write to %s: mount as root, or run `gpufs mount ~/gpu`", path);
    return 0;
}

static int check_helper(void)
{
    if (access("/sbin/mount.gpufs", X_OK) < 0)
        return fail(ENOENT, "/sbin/mount.gpufs is missing, which fstab needs: run `make install` as root");
    return 0;
}

static int check_linux(void)
{
    struct utsname system;
    if (uname(&system) == 0 && strverscmp(system.release, "6.6") < 0)
        return fail(ENOTSUP, "Linux %s cannot map a buffer with MAP_SHARED: boot 6.6 or later",
                    system.release);
    return 0;
}

static int check_compiler(void)
{
    TRY(need_program("g++", "the cpu device needs to compile kernels", "g++"));
    return need_program("nm", "the cpu device needs to list kernels", "binutils");
}

static int check_gpus(void)
{
    if (!gpu_backend)
        return fail(ENODEV, "this gpufs was built with no CUDA Toolkit: install one and build again");
    TRY(gpu_backend->count());
    return 0;
}

static int check_nvrtc(void)
{
    if (!gpu_backend)
        return fail(ENODEV, "kernels run on cpu alone, until gpufs is built with the CUDA Toolkit");
    struct blob version;
    FILE *out = blob_open(&version);
    int result = gpu_backend->toolchain->identify(out);
    fclose(out);
    blob_clear(&version);
    return MIN(result, 0);
}

static const struct check {
    const char *subject;
    int (*run)(void);
    bool vital; /* nothing mounts without it */
} checks[] = {
    {"mount.conf", check_options, true},
    {"devices", check_devices, true},
    {"FUSE device", fuse_device_check, true},
    {"fusermount3", check_fusermount, false},
    {"mountpoint", check_mountpoint, false},
    {"mount helper", check_helper, false},
    {"Linux", check_linux, false},
    {"cpu compiler", check_compiler, false},
    {"GPU", check_gpus, false},
    {"GPU compiler", check_nvrtc, false},
};

int cli_doctor(int count, char **words)
{
    (void)words;
    if (count > 1)
        return EXIT_USAGE;
    int status = 0;
    for (const struct check *check = checks; check < checks + COUNT(checks); check++) {
        if (check->run() == 0) {
            printf("ok       %s\n", check->subject);
            continue;
        }
        printf("%-8s %s: ", check->vital ? "error" : "warning", check->subject);
        print_escaped(stdout, error_text(), strlen(error_text()));
        putchar('\n');
        status |= check->vital;
    }
    return status;
}
