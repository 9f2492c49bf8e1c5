/* What the toolchains share. */
#include "gpu/device/compiling.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#define OUTPUT_MAX MIB
#define FILE_MAX (64 * MIB)

char *unit_includes(const struct sources *sources)
{
    return format("#include \"gpufs_probe.cuh\"\n#include \"" MACROS_FILE "\"\n#include \"%s\"\n",
                  sources->names[0]);
}

char *unit_probe(const struct sources *sources, const char *address)
{
    if (sources->variable_count == 0)
        return format("gpufs_probe<decltype(%s)>", address);
    struct blob text;
    FILE *out = blob_open(&text);
    fprintf(out, "gpufs_probe<gpufs_with<decltype(%s)", address);
    for (size_t i = 0; i < sources->variable_count; i++)
        fprintf(out, ", decltype(%s)", sources->variables[i]);
    fputs(">::type>", out);
    fclose(out);
    return text.bytes;
}

char *unit_whole(const struct sources *sources, const char *kernel, const char *specifiers)
{
    if (!*kernel)
        return unit_includes(sources);
    AUTO_FREE char *includes = unit_includes(sources);
    AUTO_FREE char *address = format("gpufs_kernel(&%s)", kernel);
    AUTO_FREE char *probe = unit_probe(sources, address);
    struct blob text;
    FILE *out = blob_open(&text);
    fprintf(out,
            "%s#line 1 \"the kernel's name\"\ntemplate __global__ void %s(); %s void *" UNIT_ADDRESSES
            "[] = {(void *)%s",
            includes, probe, specifiers, address);
    for (size_t i = 0; i < sources->variable_count; i++)
        fprintf(out, ", (void *)&%s", sources->variables[i]);
    fputs("}; ", out);
    fclose(out);
    return text.bytes;
}

void sources_clear(struct sources *sources)
{
    free(sources->names);
    free(sources->texts);
}

void compiled_add_variable(struct compiled *compiled, const char *symbol, size_t length)
{
    AUTO_FREE char *earlier = compiled->variables;
    compiled->variables = format("%s %.*s", earlier ?: "", (int)length, symbol);
}

void compiled_clear(struct compiled *compiled)
{
    blob_clear(&compiled->image);
    free(compiled->entry);
    free(compiled->variables);
    free(compiled->symbols);
    free(compiled->assembly);
    *compiled = (struct compiled){0};
}

/* A worker is killed with its whole process group, so the sweeper has a session of its own. Compilers inherit
 * the lifeline, which therefore closes only when nothing can write to the folder any more. */
static int start_sweeper(struct scratch *scratch, char *folder)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("pipe");
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
    posix_spawnattr_t settings;
    posix_spawnattr_init(&settings);
    posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSID);
    char *words[] = {"sh", "-c", "read -r _; command -p rm -rf -- \"$0\"", folder, NULL};
    int code = posix_spawn(&scratch->sweeper, "/bin/sh", &files, &settings, words, environ);
    posix_spawnattr_destroy(&settings);
    posix_spawn_file_actions_destroy(&files);
    close(ends[0]);
    if (code) {
        close(ends[1]);
        return fail(EIO, "cannot run /bin/sh: %s", strerror(code));
    }
    scratch->lifeline = ends[1];
    fcntl(ends[1], F_SETFD, 0);
    return 0;
}

int scratch_enter(struct scratch *scratch)
{
    AUTO_FREE char *folder = format("%s/gpufs-XXXXXX", getenv("TMPDIR") ?: P_tmpdir);
    if (!mkdtemp(folder))
        return fail(EIO, "cannot make the folder %s: %s", folder, strerror(errno));
    int result = start_sweeper(scratch, folder);
    if (result < 0)
        rmdir(folder);
    else if (chdir(folder) < 0)
        return fail(EIO, "cannot enter the folder %s: %s", folder, strerror(errno));
    return result;
}

void scratch_leave(struct scratch *scratch)
{
    if (!scratch->sweeper)
        return;
    if (chdir("/") < 0)
        abort();
    close(scratch->lifeline);
    waitpid(scratch->sweeper, NULL, 0);
}

int scratch_write(const char *name, const char *text)
{
    AUTO_CLOSE int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0 || write_all(fd, text, strlen(text)) < 0)
        return fail(EIO, "cannot write a temporary file: %s", strerror(errno));
    return 0;
}

int scratch_read(const char *name, struct blob *bytes)
{
    AUTO_CLOSE int fd = open(name, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail(EIO, "cannot read the compiled kernel: %s", strerror(errno));
    return blob_read(bytes, fd, FILE_MAX);
}

/* A compiler's own temporary files go with the folder, and its words are those that gpufs looks for. */
static char **compiler_environment(void)
{
    char **list = NULL;
    size_t count = 0;
    *APPEND(list, count) = "TMPDIR=.";
    *APPEND(list, count) = "LC_ALL=C";
    for (char **entry = environ; *entry; entry++)
        if (!after_prefix(*entry, "TMPDIR=") && !after_prefix(*entry, "LC_ALL="))
            *APPEND(list, count) = *entry;
    *APPEND(list, count) = NULL;
    return list;
}

int scratch_run(char *const *words, FILE *out)
{
    int ends[2], status;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("pipe");
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDERR_FILENO);
    pid_t pid;
    AUTO_FREE char **environment = compiler_environment();
    int code = posix_spawnp(&pid, words[0], &files, NULL, words, environment);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    char text[4096];
    size_t total = 0;
    for (ssize_t size; (size = read(ends[0], text, sizeof text)) > 0; total += (size_t)size)
        if (total < OUTPUT_MAX)
            fwrite(text, 1, (size_t)size, out);
    close(ends[0]);
    if (code)
        return fail(EIO, "%s cannot be run (%s)", words[0], strerror(code));
    return waitpid(pid, &status, 0) == pid && status == 0 ? 0 : fail(EINVAL, "%s failed", words[0]);
}
