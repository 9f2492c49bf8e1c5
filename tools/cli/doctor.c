/* `gpufs doctor`: what this machine lacks, and how to mend it. */
#include "fs/fuse/fuse.h"
#include "gpu/worker/confine.h"
#include "tools/cli/cli.h"
#include "tools/mount/config.h"
#include "tools/mount/mountpoint.h"
#include "tools/mount/serve.h"

#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

static struct mount_options options;

static int need_program(const char *name, const char *purpose, const char *package)
{
    const char *path = getenv("PATH");
    char *folders = copy_text(path ? path : "/usr/bin:/bin");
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
    if (state == SERVING && mount_keeper(path, false) == 0)
        return fail(ESRCH,
                    "%s is unguarded, since its keeper has gone: a crash of the server would lose the data, "
                    "so save that and mount again",
                    path);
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

/* Takes a value out of /etc/os-release, or leaves `value` alone. */
static void read_release(const char *key, char value[static 32])
{
    char line[256];
    FILE *in = fopen("/etc/os-release", "re");
    while (in && fgets(line, sizeof line, in)) {
        const char *rest = after_prefix(line, key);
        if (rest)
            sscanf(rest + strspn(rest, "\"'"), "%31[^\"'\n]", value);
    }
    if (in)
        fclose(in);
}

/* Other distributions, and releases with no number, are judged by their parts alone. */
static int check_distribution(void)
{
    static const struct {
        const char *id, *version;
    } oldest[] = {{"debian", "12"}, {"ubuntu", "22.04"}};
    char id[32] = "", version[32] = "";
    read_release("ID=", id);
    read_release("VERSION_ID=", version);
    for (size_t i = 0; i < COUNT(oldest); i++)
        if (strcmp(id, oldest[i].id) == 0 && *version && strverscmp(version, oldest[i].version) < 0)
            return fail(ENOTSUP, "%s %s is older than gpufs supports: upgrade to %s or later", id, version,
                        oldest[i].version);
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
