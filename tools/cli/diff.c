/* `gpufs diff`: pairs buffers by name, and has the server compare each pair. */
#include "gpu/operations/difference.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/place.h"
#include "tools/mount/mountpoint.h"

#include <dirent.h>
#include <getopt.h>
#include <sys/stat.h>
#include <unistd.h>

enum verdict { SAME, DIFFERENT, TROUBLE };

/* A file, as the user would spell it, and as the directory of the `.ctl` reaches it. */
struct side {
    char *shown, *sent;
};

struct differ {
    int control;
    struct tolerance tolerance;
    enum verdict verdict;
};

static void conclude(struct differ *differ, enum verdict verdict)
{
    differ->verdict = MAX(differ->verdict, verdict);
}

static void note_result(struct differ *differ, int result)
{
    fflush(stdout);
    if (result < 0) {
        complain();
        conclude(differ, TROUBLE);
    }
}

static void print_name(const char *name, const char *after)
{
    print_escaped(stdout, name, strlen(name));
    fputs(after, stdout);
}

static void report(struct differ *differ, const struct side sides[2], const char *how)
{
    print_name(sides[0].shown, " ");
    print_name(sides[1].shown, " differ: ");
    fputs(how, stdout);
    conclude(differ, DIFFERENT);
}

static void print_quoted(FILE *out, const char *before, const char *word)
{
    fprintf(out, "%s'", before);
    for (; *word; word++)
        *word == '\'' ? fputs("'\"'\"'", out) : fputc(*word, out);
    fputc('\'', out);
}

static int compare_buffers(struct differ *differ, const struct side sides[2])
{
    struct blob line, reply;
    FILE *out = blob_open(&line);
    print_quoted(out, "diff ", sides[0].sent);
    print_quoted(out, " ", sides[1].sent);
    fprintf(out, " rtol=%.17g atol=%.17g\n", differ->tolerance.relative, differ->tolerance.absolute);
    fclose(out);
    out = blob_open(&reply);
    int result = strcspn(line.bytes, "\n") + 1 < line.size
                     ? fail(EINVAL, "%s: a command cannot hold a name with a newline", sides[0].shown)
                     : control_send(differ->control, line.bytes, line.size, out);
    fclose(out);
    /* A write that fails ends the use of its handle until a flush. */
    if (result != 0)
        close(dup(differ->control));
    const char *colon = strrchr(reply.bytes, ':');
    if (result == 0 && colon)
        report(differ, sides, colon + 2);
    blob_clear(&line);
    blob_clear(&reply);
    /* The server's words name the paths as they were sent. */
    return result > 0 ? fail(EIO, "cannot compare %s with %s", sides[0].shown, sides[1].shown) : result;
}

static struct side side_below(const struct side *side, const char *name)
{
    return (struct side){join_path(side->shown, name), join_path(side->sent, name)};
}

static void clear_sides(struct side sides[2])
{
    for (size_t i = 0; i < 2; i++) {
        free(sides[i].shown);
        free(sides[i].sent);
    }
}

static int compare_directories(struct differ *differ, const struct side sides[2]);

/* A symlink to a directory may make a loop, so two of them are compared as text. */
static int compare_entries(struct differ *differ, const struct side sides[2])
{
    char targets[2][PATH_MAX] = {"", ""};
    int directories = 0, links = 0;
    for (size_t i = 0; i < 2; i++) {
        directories += is_directory(sides[i].shown);
        links += readlink(sides[i].shown, targets[i], PATH_MAX - 1) > 0;
    }
    if (directories == 0)
        return compare_buffers(differ, sides);
    if (directories == 2 && links < 2)
        return compare_directories(differ, sides);
    if (directories == 1)
        report(differ, sides, "only one is a directory\n");
    else if (strcmp(targets[0], targets[1]) != 0)
        report(differ, sides, "they are symlinks to other directories\n");
    return 0;
}

/* Merges two sorted lists. */
static void compare_lists(struct differ *differ, const struct side sides[2], struct dirent **lists[2],
                          const int counts[2])
{
    for (int a = 0, b = 0; a < counts[0] || b < counts[1];) {
        int order = a == counts[0]   ? 1
                    : b == counts[1] ? -1
                                     : strverscmp(lists[0][a]->d_name, lists[1][b]->d_name);
        const char *name = (order > 0 ? lists[1][b] : lists[0][a])->d_name;
        a += order <= 0;
        b += order >= 0;
        if (order == 0) {
            struct side below[2] = {side_below(&sides[0], name), side_below(&sides[1], name)};
            note_result(differ, compare_entries(differ, below));
            clear_sides(below);
        } else {
            fputs("Only in ", stdout);
            print_name(sides[order > 0].shown, ": ");
            print_name(name, "\n");
            conclude(differ, DIFFERENT);
        }
    }
}

static int compare_directories(struct differ *differ, const struct side sides[2])
{
    struct dirent **lists[2] = {NULL, NULL};
    int counts[2] = {0, 0}, result = 0;
    for (size_t i = 0; i < 2 && result == 0; i++)
        if ((counts[i] = scandir(sides[i].shown, &lists[i], is_not_dots, versionsort)) < 0)
            result = fail_errno("%s", sides[i].shown);
    if (result == 0)
        compare_lists(differ, sides, lists, counts);
    for (size_t i = 0; i < 2; i++) {
        for (int k = 0; k < counts[i]; k++)
            free(lists[i][k]);
        free(lists[i]);
    }
    return result;
}

/* For absolute directories with no symlinks. The server may know the mount by another path than this
 * process does, so an absolute one would not do. */
static char *path_from(const char *from, const char *to, const char *name)
{
    char *start = format("%s/", from), *end = format("%s/", to);
    size_t common = 0;
    for (size_t i = 0; start[i] && start[i] == end[i]; i++)
        common = start[i] == '/' ? i + 1 : common;
    struct blob path;
    FILE *out = blob_open(&path);
    for (const char *rest = start + common; *rest; rest++)
        fputs(*rest == '/' ? "../" : "", out);
    fprintf(out, "%s%s", end + common, name);
    fclose(out);
    free(start);
    free(end);
    return path.bytes;
}

/* As in diff, a directory beside a file stands for what has that name in it. */
static int compare_operands(struct differ *differ, char **paths, struct side sides[2])
{
    struct place places[2];
    struct stat status[2];
    bool directory[2] = {is_directory(paths[0]), is_directory(paths[1])}, both = directory[0] && directory[1];
    for (size_t i = 0; i < 2; i++) {
        sides[i].shown =
            directory[i] && !both ? join_path(paths[i], basename(paths[1 - i])) : copy_text(paths[i]);
        char *inside = both ? join_path(paths[i], ".") : copy_text(sides[i].shown);
        int result = place_of(inside, &places[i]);
        free(inside);
        TRY(result);
        if (places[i].view)
            return fail(EINVAL, "%s is a view: name the buffer", paths[i]);
        TRY(stat(places[i].directory, &status[i]) < 0 ? fail_errno("%s", paths[i]) : 0);
        sides[i].sent = path_from(places[0].directory, places[i].directory, places[i].name);
    }
    if (status[0].st_dev != status[1].st_dev)
        return fail(EXDEV, "%s and %s are in different mounts", paths[0], paths[1]);
    TRY(differ->control = control_open(places[0].directory));
    return both ? compare_directories(differ, sides) : compare_buffers(differ, sides);
}

int cli_diff(int count, char **words)
{
    static const struct option options[] = {
        {"rtol", required_argument, NULL, 'r'}, {"atol", required_argument, NULL, 'a'}, {0}};
    struct differ differ = {0};
    for (int letter; (letter = getopt_long(count, words, "", options, NULL)) != -1;) {
        if (letter == '?')
            return EXIT_USAGE;
        note_result(&differ, letter == 'r' ? tolerance_parse("--rtol", optarg, &differ.tolerance.relative)
                                           : tolerance_parse("--atol", optarg, &differ.tolerance.absolute));
    }
    if (count - optind != 2 || differ.verdict == TROUBLE)
        return EXIT_USAGE;
    struct side sides[2] = {{0}};
    note_result(&differ, compare_operands(&differ, words + optind, sides));
    clear_sides(sides);
    note_result(&differ, fflush(stdout) != 0 || ferror(stdout) ? fail_errno("standard output") : 0);
    /* Returned, the status for trouble would pass for misuse. */
    exit((int)differ.verdict);
}
