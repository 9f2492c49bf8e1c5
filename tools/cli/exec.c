/* `gpufs exec` becomes the command, with the library of tools/preload loaded into it and its children. */
#include "common/mounts.h"
#include "common/names.h"
#include "common/program.h"
#include "tools/cli/cli.h"
#include "tools/mount/mount.h"
#include "tools/preload/settings.h"

#include <getopt.h>
#include <libgen.h>
#include <sys/random.h>

#define LIBRARY "libgpufs-exec.so"
#define NAME_LONGEST (sizeof((struct gpufs_joining *)NULL)->name - 1)
#define COMMAND_NAME_MAX 200

/* As env and timeout have them, so that the command's own statuses are left to it. */
enum { EXIT_NOT_STARTED = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

struct wishes {
    const char *name; /* or NULL */
    bool keep;
    double idle;
    uint64_t least;
};

static int take_option(int letter, const char *value, struct wishes *wishes)
{
    if (letter == 'k')
        wishes->keep = true;
    if (letter == 'i' && !(config_parse_seconds(value, &wishes->idle) && wishes->idle >= 0.001))
        return fail(EINVAL, "bad --idle \"%s\": expected a number of seconds, of at least 0.001", value);
    if (letter == 'l' && strcmp(value, "0") == 0)
        value = "1";
    if (letter == 'l' && !config_parse_size(value, &wishes->least))
        return fail(EINVAL, "bad --least \"%s\": expected a size such as 64K or 1G", value);
    if (letter != 'n')
        return 0;
    if (!*value || strchr(value, '/') || strlen(value) > NAME_LONGEST || name_is_reserved(value))
        return fail(EINVAL,
                    "bad --name \"%s\": expected a directory's name of up to %zu bytes, with no slash", value,
                    NAME_LONGEST);
    wishes->name = value;
    return 0;
}

/* The server hears of a program's end a moment after its parent does, and only then removes its directory. */
static bool is_taken(const char *path)
{
    AUTO_FREE char *info = join_path(path, ".info");
    for (uint64_t deadline = clock_now() + SECOND; clock_now() < deadline; usleep(10 * 1000)) {
        AUTO_FREE char *text = text_at(info);
        if (!strstr(text, "\nprocesses "))
            break;
    }
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* Returns how many GPUs the mount has, or EEXIST if one of them has the name. */
static int survey(const char *mount, const char *name)
{
    AUTO(dirents_clear) struct dirents top = {0};
    if (!dirents_read(AT_FDCWD, mount, &top))
        return fail_errno("%s", mount);
    int gpus = 0;
    for (int i = 0; i < top.count; i++) {
        const char *id = top.entries[i]->d_name;
        if (id[strspn(id, "0123456789")])
            continue;
        AUTO_FREE char *path = format("%s/%s/%s", mount, id, name);
        if (is_taken(path))
            return fail(EEXIST, "%s exists: remove it, or choose another --name", path);
        gpus++;
    }
    return gpus;
}

/* A directory that was kept may have the same pid, as in each run of a container. */
static char *default_name(const char *mount, const char *command)
{
    const char *slash = strrchr(command, '/');
    AUTO_FREE char *stem = format("%.*s.%d", COMMAND_NAME_MAX, slash ? slash + 1 : command, getpid());
    char *name = copy_text(stem);
    for (unsigned number = 2; survey(mount, name) == -EEXIST; number++) {
        free(name);
        name = format("%s.%u", stem, number);
    }
    return name;
}

/* It is beside the program in the build folder, and in ../lib/gpufs once installed. */
static char *library_folder(void)
{
    static const char *const places[] = {".", "../lib/gpufs"};
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    const char *here = program ? dirname(program) : ".";
    for (size_t i = 0; program && i < COUNT(places); i++) {
        AUTO_FREE char *folder = join_path(here, places[i]), *path = join_path(folder, LIBRARY);
        if (access(path, R_OK) == 0)
            return realpath(folder, NULL);
    }
    return NULL;
}

/* The user's own come first, as a sanitizer's runtime must. */
static void add_to_list(const char *variable, const char *item)
{
    const char *before = getenv(variable) ?: "";
    AUTO_FREE char *list = format("%s%s%s", before, *before ? ":" : "", item);
    setenv(variable, list, true);
}

static int preload(void)
{
    if (strstr(getenv("LD_PRELOAD") ?: "", LIBRARY))
        return 0;
    AUTO_FREE char *folder = library_folder();
    if (!folder)
        return fail(ENOENT, "%s is missing: build gpufs with the CUDA Toolkit, and install it whole",
                    LIBRARY);
    if (strpbrk(folder, ":;$"))
        return fail(EINVAL, "the loader cannot take a library from %s: install gpufs elsewhere", folder);
    /* LD_PRELOAD has no way to hold a blank. */
    bool has_blank = strchr(folder, ' ');
    if (has_blank)
        add_to_list("LD_LIBRARY_PATH", folder);
    AUTO_FREE char *path = join_path(folder, LIBRARY);
    /* AddressSanitizer would refuse to start after another library, though this one leaves malloc() alone. */
    add_to_list("ASAN_OPTIONS", "verify_asan_link_order=0");
    add_to_list("LD_PRELOAD", has_blank ? LIBRARY : path);
    return 0;
}

static int run_as_it_is(const char *why, const char *command)
{
    error_set("%s, so %s runs as it is", why, command);
    complain();
    return 0;
}

static int find_mount(char **mount)
{
    const char *given = getenv("GPUFS_MOUNT");
    if (given && *given)
        return mountpoint_top(given, mount);
    AUTO(mounts_clear) struct mounts mounts = mounts_read(OWN_MOUNTS, SIZE_MAX);
    AUTO_FREE char *here = NULL;
    const struct mount *found = mountpoint_top(".", &here) == 0 ? mounts_gpufs_at(&mounts, here) : NULL;
    /* Whoever runs the server can read and change the program's memory. */
    if (found && (found->uid == 0 || found->uid == geteuid()))
        return mountpoint_top(here, mount);
    AUTO(config_free) struct mount_options options = {0};
    TRY(config_load(&options, ""));
    mountpoint_resolve(&options.mountpoint); /* It need not exist. */
    bool chosen = mounts_choose(&mounts, options.mountpoint, geteuid(), &found) == 0;
    return mountpoint_top(chosen ? found->point : options.mountpoint, mount);
}

static int prepare(const struct wishes *wishes, const char *command)
{
    AUTO_FREE char *mount = NULL;
    int found = find_mount(&mount);
    if (found < 0) {
        AUTO_FREE char *cause = copy_text(error_text());
        if (!gpu_backend || gpu_backend->count() <= 0)
            return run_as_it_is("there is no GPU, and no mount (`gpufs mount` makes one)", command);
        return fail(-found, "%s: make a mount with `gpufs mount`, or name one in GPUFS_MOUNT", cause);
    }
    AUTO_FREE char *name = wishes->name ? copy_text(wishes->name) : default_name(mount, command);
    int gpus = survey(mount, name);
    TRY(gpus);
    if (gpus == 0)
        return run_as_it_is("the mount has no GPU", command);
    uint64_t run[2];
    if (getentropy(run, sizeof run) < 0)
        return fail_errno("cannot get a random number");
    AUTO_FREE char *settings = format(SETTINGS_FORMAT "%s%s", run[0], run[1], wishes->keep,
                                      (uint64_t)(wishes->idle * SECOND), wishes->least, name, mount);
    setenv(SETTINGS_VARIABLE, settings, true);
    return preload();
}

int cli_exec(int count, char **words)
{
    static const struct option options[] = {{"name", required_argument, NULL, 'n'},
                                            {"keep", no_argument, NULL, 'k'},
                                            {"idle", required_argument, NULL, 'i'},
                                            {"least", required_argument, NULL, 'l'},
                                            {0}};
    struct wishes wishes = {.least = MIB};
    int result = 0;
    for (int letter; result == 0 && (letter = getopt_long(count, words, "+", options, NULL)) != -1;) {
        if (letter == '?')
            return EXIT_USAGE;
        result = take_option(letter, optarg, &wishes);
    }
    if (result == 0 && optind == count)
        return EXIT_USAGE;
    if (result < 0 || prepare(&wishes, words[optind]) < 0) {
        complain();
        return EXIT_NOT_STARTED;
    }
    execvp(words[optind], words + optind);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    error_set_errno("cannot run %s", words[optind]);
    complain();
    return status;
}
