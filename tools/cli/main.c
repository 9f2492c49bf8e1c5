/* The `gpufs` command: a table of subcommands, which also yields --help. */
#include "tools/cli/cli.h"
#include "tools/mount/mount.h"

#include <locale.h>

static const struct subcommand {
    const char *name, *arguments, *purpose;
    int (*run)(int count, char **words);
} subcommands[] = {
    {"mount", " [DIR] [-o OPTION,...] [-f]", "serve the devices at DIR; -f stays in the foreground",
     cli_mount},
    {"umount", " [DIR] [-o OPTION,...]", "unmount, and wait for the server to exit", cli_umount},
    {"restart", " [DIR] [-o OPTION,...]", "replace the server with the installed program, and lose nothing",
     cli_restart},
    {"config", " [-o OPTION,...]", "print the options that a mount would have", cli_config},
    {"devices", "", "list the devices, with no mount", cli_devices},
    {"ctl", " DIR [WORD...]", "send a command, or standard input, to DIR/.ctl", cli_ctl},
    {"ls", " [-l] [-R] [DIR]", "list buffers with their type, shape, layout and size", cli_ls},
    {"ps", " [DIR]", "list the attached processes and the workers", cli_ps},
    {"show", " [--watch] BUFFER [OPTION...]", "draw or plot a buffer in the terminal", cli_show},
    {"view", " [DIR] [--port N]", "serve a live page on DIR, and print its address", cli_view},
    {"wait", " PATH [--after VERSION] [--timeout SECONDS]", "wait for a change, and print the new version",
     cli_wait},
    {"put", " [-r] [-L] FILE... DEST", "copy files into the mount at the speed of the bus", cli_put},
    {"get", " [-r] [-L] BUFFER... DEST", "copy buffers or views out of the mount", cli_get},
    {"import", " [--sparse] FILE[:DATASET][INDEX] DEST",
     "make a buffer from HDF5, a TIFF's pages or another format", cli_import},
    {"load", " [--managed] SOURCE DIR", "make DIR from a model's folder or a safetensors file", cli_load},
    {"save", " DIR FILE", "write DIR and all below it to one host file", cli_save},
    {"restore", " FILE DIR", "make DIR from what was saved", cli_restore},
    {"diff", " [--rtol R] [--atol A] A B", "compare two buffers or directories on the device", cli_diff},
    {"pipe", " IN OUT COMMAND...", "run the commands on each frame of standard input", cli_pipe},
    {"exec", " [--name NAME] [--keep] [--idle SECONDS] [--least SIZE] [--] COMMAND...",
     "run a CUDA program with its GPU memory in the mount", cli_exec},
    {"doctor", "", "say what this machine lacks, and how to mend it", cli_doctor},
};

static void print_help(FILE *out)
{
    fputs("usage: gpufs COMMAND [ARGUMENT...]\n\nGPU memory as a filesystem.\n\n", out);
    for (const struct subcommand *row = subcommands; row < subcommands + COUNT(subcommands); row++)
        fprintf(out, "  gpufs %s%-*s  %s\n", row->name, 34 - (int)strlen(row->name), row->arguments,
                row->purpose);
    fputs("  gpufs --help\n  gpufs --version\n\nThe file `help` in a mount lists what .ctl takes.\n", out);
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

static int run(const struct subcommand *row, int count, char **words)
{
    bool helps = count > 1 && asks_for_help(words[1]);
    int result = helps ? 0 : row->run(count, words);
    if (helps || result == EXIT_USAGE)
        fprintf(helps ? stdout : stderr, "usage: gpufs %s%s\n%s\n", row->name, row->arguments, row->purpose);
    return result;
}

static int dispatch(int count, char **words)
{
    if (asks_for_help(words[0]) || strcmp(words[0], "help") == 0) {
        print_help(stdout);
        return 0;
    }
    if (strcmp(words[0], "--version") == 0) {
        puts("gpufs " GPUFS_VERSION);
        return 0;
    }
    for (size_t i = 0; i < COUNT(subcommands); i++)
        if (strcmp(words[0], subcommands[i].name) == 0)
            return run(&subcommands[i], count, words);
    error_set("unknown command \"%s\": `gpufs --help` lists the commands", words[0]);
    complain();
    return EXIT_USAGE;
}

/* Otherwise the next file to be opened, which may be a .ctl, would get what is meant for a closed stream. */
static void keep_closed_streams_closed(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int count, char **words)
{
    /* Whatever the user's locale, text is UTF-8 and numbers have a decimal point. */
    setlocale(LC_CTYPE, "C.UTF-8");
    keep_closed_streams_closed();
    if (count > 1 && strcmp(words[1], "worker") == 0)
        return cli_worker();
    if (count > 1 && strcmp(words[1], "serve") == 0)
        return cli_serve(count - 1, words + 1);
    if (after_prefix(program_invocation_short_name, "mount."))
        return mount_helper(count, words);
    if (count < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    return exit_status(dispatch(count - 1, words + 1));
}
