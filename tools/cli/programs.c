/* The compiler, the console, the decoder, the importer and the viewer are programs of their own, so that only
 * they load their libraries. `gpufs` carries them inside itself: a copy of it is complete, and a server that
 * outlives an upgrade of the files goes on starting workers of its own release. */
#include "tools/cli/cli.h"
#include "tools/mount/mount.h"

#include <getopt.h>

/* The Makefile defines the folder, and names the files as dependencies. */
#define CARRY(name)                                                                                          \
    __asm__(".pushsection .rodata\n.globl " #name "_start, " #name "_end\n" #name                            \
            "_start:\n.incbin \"" PROGRAMS_FOLDER "/" #name ".stripped\"\n" #name "_end:\n.popsection");     \
    extern const char name##_start[], name##_end[]

CARRY(compiler);
CARRY(console);
CARRY(decoder);
CARRY(importer);
CARRY(viewer);

const struct worker_program carried_workers[] = {
    {"compile", compiler_start, compiler_end},
    {"decode", decoder_start, decoder_end},
    {"h5decode", importer_start, importer_end},
    {0},
};

static int become(const char *what, const char *start, const char *end, char *const words[])
{
    int fd = memfd_of(start, address_of(end) - address_of(start));
    TRY(fd);
    fexecve(fd, words, environ);
    return fail_errno("cannot start the %s", what);
}

int become_importer(char *const words[])
{
    return become("importer", importer_start, importer_end, words);
}

int become_prompt(char *directory)
{
    return become("console", console_start, console_end, (char *[]){"gpufs", "ctl", directory, NULL});
}

int cli_show(int count, char **words)
{
    int first = 1;
    while (first < count && strcmp(words[first], "--watch") == 0)
        first++;
    /* The command's own name comes before the words. */
    return first == count ? EXIT_USAGE : become("console", console_start, console_end, words - 1);
}

static int become_viewer(const char *directory, char *port)
{
    char root[PATH_MAX];
    TRY(config_default_directory(&directory));
    TRY(mountpoint_server(directory));
    /* A working directory in the mount would keep it busy. */
    if (!realpath(directory, root) || chdir("/") < 0)
        return fail_errno("%s", directory);
    return become("viewer", viewer_start, viewer_end,
                  (char *[]){"gpufs", "view", root, "--port", port, NULL});
}

int cli_view(int count, char **words)
{
    static const struct option options[] = {{"port", required_argument, NULL, 'p'}, {0}};
    char *port = "0";
    for (int letter; (letter = getopt_long(count, words, "", options, NULL)) != -1; port = optarg) {
        uint64_t number;
        if (letter == '?')
            return EXIT_USAGE;
        if (parse_count("port", optarg, &number) < 0 || number > UINT16_MAX)
            return fail(EINVAL, "bad port \"%s\": expected a number up to %u", optarg, UINT16_MAX);
    }
    return count - optind > 1 ? EXIT_USAGE : become_viewer(words[optind], port);
}
