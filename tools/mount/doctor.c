/* What this machine has and lacks, with no mount: `gpufs devices` and `gpufs doctor`. */
#include "gpu/records/lock.h"
#include "gpu/worker/confine.h"
#include "tools/mount/mount.h"

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <sys/utsname.h>

static struct mount_options options;

int cli_devices(int count, char **words)
{
    (void)words;
    if (count > 1)
        return EXIT_USAGE;
    TRY(config_load(&options, "devices=all"));
    TRY(devices_open(&options.device));
    lock_take();
    devices_print(stdout);
    lock_drop();
    return 0;
}

static int need_program(const char *name, const char *purpose, const char *package)
{
    AUTO_FREE char *folders = copy_text(getenv("PATH") ?: "/usr/bin:/bin");
    for (char *rest = folders; rest;) {
        AUTO_FREE char *file = join_path(strsep(&rest, ":"), name);
        if (access(file, X_OK) == 0)
            return 0;
    }
    return fail(ENOENT, "%s is missing, which %s: install the %s package", name, purpose, package);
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
    if (state == UNMOUNTED)
        return mountpoint_check(path);
    if (state == STALE)
        return fail(ENOTCONN, "the server of %s has gone: run `gpufs mount` again", path);
    if (mountpoint_keeper(path, false) == 0)
        return fail(ESRCH,
                    "%s is unguarded, since its keeper has gone: a crash of the server would lose the data, "
                    "so save that and mount again",
                    path);
    return 0;
}

static int check_helper(void)
{
    if (access("/sbin/mount.gpufs", X_OK) < 0)
        return fail(ENOENT, "/sbin/mount.gpufs is missing, which fstab needs: run `make install` as root");
    return 0;
}

/* Takes a value out of /etc/os-release, or leaves `value` alone. */
static void read_release(const char *key, char value[static 32])
{
    AUTO_FREE char *text = text_at("/etc/os-release");
    struct line_value quoted = value_after(text, key, "");
    sscanf(quoted.text + strspn(quoted.text, "\"'"), "%31[^\"']", value);
}

/* Other distributions, and releases with no number, are judged by their parts alone. */
static int check_distribution(void)
{
    static const struct {
        const char *id, *number;
    } oldest[] = {{"debian", "12"}, {"ubuntu", "24.04"}};
    char id[32] = "", number[32] = "";
    read_release("ID=", id);
    read_release("VERSION_ID=", number);
    for (size_t i = 0; i < COUNT(oldest); i++)
        if (strcmp(id, oldest[i].id) == 0 && *number && strverscmp(number, oldest[i].number) < 0)
            return fail(ENOTSUP, "%s %s is older than gpufs supports: upgrade to %s or later", id, number,
                        oldest[i].number);
    return 0;
}

static int check_linux(void)
{
    struct utsname system;
    if (uname(&system) < 0)
        return fail_errno("uname");
    if (strverscmp(system.release, "5.10") < 0)
        return fail(ENOTSUP, "Linux %s is older than gpufs supports: boot 5.10 or later", system.release);
    if (strverscmp(system.release, "6.6") < 0)
        return fail(
            ENOTSUP,
            "Linux %s cannot map a buffer with MAP_SHARED unless it is open for writing too, because its "
            "FUSE maps only cached files: boot 6.6 or later",
            system.release);
    return 0;
}

static int check_libfuse(void)
{
    if (strverscmp(fuse_pkgversion(), "3.10") < 0)
        return fail(ENOTSUP, "libfuse %s is older than gpufs supports: install 3.10 or later",
                    fuse_pkgversion());
    return 0;
}

static int check_compiler(void)
{
    TRY(need_program("g++", "the cpu device needs to compile kernels", "g++"));
    return need_program("nm", "the cpu device needs to list kernels", "binutils");
}

static int check_confinement(void)
{
    if (confine_check() < 0)
        return fail(ENOTSUP, "kernels and imports will be refused from a container: %s", error_text());
    return 0;
}

static int check_gpus(void)
{
    if (!gpu_backend)
        return fail(ENODEV, "this gpufs was built with no CUDA Toolkit: install one and build again");
    return gpu_backend->check_devices();
}

static int check_nvrtc(void)
{
    if (!gpu_backend)
        return fail(ENODEV, "kernels run on cpu alone, until gpufs is built with the CUDA Toolkit");
    return gpu_backend->check_compiler();
}

static const struct check {
    const char *subject;
    int (*run)(void);
    bool vital; /* nothing mounts without it */
} checks[] = {
    {"mount.conf", check_options, true},         {"devices", check_devices, true},
    {"FUSE device", fuse_device_check, true},    {"fusermount3", check_fusermount, false},
    {"mountpoint", check_mountpoint, false},     {"mount helper", check_helper, false},
    {"distribution", check_distribution, false}, {"Linux", check_linux, false},
    {"libfuse", check_libfuse, false},           {"cpu compiler", check_compiler, false},
    {"containers", check_confinement, false},    {"GPU", check_gpus, false},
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
