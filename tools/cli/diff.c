/* `gpufs diff`: pairs buffers by name, and has the server compare each pair. */
#include "common/names.h"
#include "gpu/operations/difference.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/place.h"

#include <getopt.h>

enum verdict { SAME, DIFFERENT, TROUBLE };

static enum verdict verdict;
static int control;
static double relative, absolute;

/* Two files, as the user would spell them, and as the directory of the `.ctl` reaches them. */
struct pair {
    char *shown[2], *sent[2];
};

static void pair_clear(struct pair *pair)
{
    for (size_t i = 0; i < 2; i++) {
        free(pair->shown[i]);
        free(pair->sent[i]);
    }
}

static void note_result(int result)
{
    fflush(stdout);
    if (result < 0) {
        complain();
        verdict = TROUBLE;
    }
}

/* Takes over a line of the report. */
static void report(char *line)
{
    print_escaped(stdout, line, strlen(line));
    putchar('\n');
    free(line);
    verdict = MAX(verdict, DIFFERENT);
}

static char *quoted(const char *word)
{
    struct blob text;
    FILE *out = blob_open(&text);
    for (; *word; word++)
        if (*word == '\'')
            fputs("'\"'\"'", out);
        else
            fputc(*word, out);
    fclose(out);
    return text.bytes;
}

static int compare_buffers(const struct pair *pair)
{
    AUTO_FREE char *a = quoted(pair->sent[0]), *b = quoted(pair->sent[1]);
    if (strchr(a, '\n') || strchr(b, '\n'))
        return fail(EINVAL, "%s: a command cannot hold a name with a newline", pair->shown[0]);
    AUTO_FREE char *line = format("diff '%s' '%s' rtol=%.17g atol=%.17g\n", a, b, relative, absolute);
    AUTO(blob_clear) struct blob reply = {0};
    FILE *out = blob_open(&reply);
    int result = control_send(control, line, out);
    fclose(out);
    if (result < 0) {
        /* A write that fails ends the use of its handle until a flush. */
        close(dup(control));
        /* The server's words name the paths as they were sent. */
        return *error_text() ? result
                             : fail(EIO, "cannot compare %s with %s", pair->shown[0], pair->shown[1]);
    }
    const char *colon = strrchr(trim(reply.bytes), ':');
    if (colon)
        report(format("%s %s differ%s", pair->shown[0], pair->shown[1], colon));
    return 0;
}

static int compare_directories(const struct pair *pair);

/* A symlink to a directory may make a loop, so two of them are compared as text. */
static int compare_entries(const struct pair *above, const char *name)
{
    AUTO(pair_clear) struct pair pair = {0};
    char targets[2][PATH_MAX] = {"", ""};
    int directories = 0, links = 0;
    for (size_t i = 0; i < 2; i++) {
        pair.shown[i] = join_path(above->shown[i], name);
        pair.sent[i] = join_path(above->sent[i], name);
        directories += is_directory(pair.shown[i]);
        links += readlink(pair.shown[i], targets[i], PATH_MAX - 1) > 0;
    }
    if (directories == 0)
        return compare_buffers(&pair);
    if (directories == 2 && links < 2)
        return compare_directories(&pair);
    if (directories == 1)
        report(format("%s %s differ: only one is a directory", pair.shown[0], pair.shown[1]));
    else if (strcmp(targets[0], targets[1]) != 0)
        report(format("%s %s differ: they are symlinks to other directories", pair.shown[0], pair.shown[1]));
    return 0;
}

/* Merges their sorted listings. */
static int compare_directories(const struct pair *pair)
{
    AUTO(dirents_clear) struct dirents left = {0}, right = {0};
    if (!dirents_read(AT_FDCWD, pair->shown[0], &left))
        return fail_errno("%s", pair->shown[0]);
    if (!dirents_read(AT_FDCWD, pair->shown[1], &right))
        return fail_errno("%s", pair->shown[1]);
    for (int a = 0, b = 0; a < left.count || b < right.count;) {
        int order = a < left.count ? -1 : 1;
        if (a < left.count && b < right.count)
            order = name_compare(left.entries[a]->d_name, right.entries[b]->d_name);
        const char *name = (order > 0 ? right.entries[b] : left.entries[a])->d_name;
        a += order <= 0;
        b += order >= 0;
        if (order == 0)
            note_result(compare_entries(pair, name));
        else
            report(format("Only in %s: %s", pair->shown[order > 0], name));
    }
    return 0;
}

/* For absolute directories with no symlinks. The server may know the mount by another path than this
 * process does, so an absolute one would not do. */
static char *path_from(const char *from, const char *to, const char *name)
{
    AUTO_FREE char *start = format("%s/", from), *end = format("%s/", to);
    size_t common = 0;
    for (size_t i = 0; start[i] && start[i] == end[i]; i++)
        common = start[i] == '/' ? i + 1 : common;
    struct blob path;
    FILE *out = blob_open(&path);
    for (const char *rest = start + common; *rest; rest++)
        fputs(*rest == '/' ? "../" : "", out);
    fprintf(out, "%s%s", end + common, name);
    fclose(out);
    return path.bytes;
}

/* As in diff, a directory beside a file stands for what has that name in it. */
static int compare_operands(char **paths)
{
    AUTO(pair_clear) struct pair pair = {0};
    struct place places[2];
    struct stat status[2];
    bool directory[2] = {is_directory(paths[0]), is_directory(paths[1])}, both = directory[0] && directory[1];
    for (size_t i = 0; i < 2; i++) {
        pair.shown[i] =
            directory[i] && !both ? join_path(paths[i], basename(paths[1 - i])) : copy_text(paths[i]);
        AUTO_FREE char *inside = both ? join_path(paths[i], ".") : copy_text(pair.shown[i]);
        TRY(place_of(inside, &places[i]));
        if (places[i].view)
            return fail(EINVAL, "%s is a view: name the buffer", paths[i]);
        if (stat(places[i].directory, &status[i]) < 0)
            return fail_errno("%s", paths[i]);
        pair.sent[i] = path_from(places[0].directory, places[i].directory, places[i].name);
    }
    if (status[0].st_dev != status[1].st_dev)
        return fail(EXDEV, "%s and %s are in different mounts", paths[0], paths[1]);
    TRY(control = control_open(places[0].directory));
    return both ? compare_directories(&pair) : compare_buffers(&pair);
}

int cli_diff(int count, char **words)
{
    static const struct option options[] = {
        {"rtol", required_argument, NULL, 'r'}, {"atol", required_argument, NULL, 'a'}, {0}};
    for (int letter; (letter = getopt_long(count, words, "", options, NULL)) != -1;) {
        if (letter == '?')
            return EXIT_USAGE;
        note_result(letter == 'r' ? tolerance_parse("--rtol", optarg, &relative)
                                  : tolerance_parse("--atol", optarg, &absolute));
    }
    if (count - optind != 2 || verdict == TROUBLE)
        return EXIT_USAGE;
    note_result(compare_operands(words + optind));
    if (ferror(stdout))
        note_result(fail_errno("standard output"));
    /* Returned, the status for trouble would pass for misuse. */
    exit((int)verdict);
}
