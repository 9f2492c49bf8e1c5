/* Makes many files of 1 KiB under DIR, in numbered directories that clients fill side by side. Prints the
 * seconds that took, and then reads a sample of them back. */
#include "tools/bench/common.h"

#include <sys/stat.h>

#define CLIENTS 8
#define CHECK_EVERY 17

static const char *top;
static uint64_t files_each;

static int open_file(uint64_t directory, uint64_t file, int flags)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%" PRIu64 "/%" PRIu64, top, directory, file);
    return open_or_exit(path, flags);
}

static void fill_directory(uint64_t directory)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%" PRIu64, top, directory);
    if (mkdir(path, 0755) < 0)
        err(1, "cannot make %s", path);
    for (uint64_t file = 0; file < files_each; file++) {
        uint64_t words[KIB / 8];
        random_fill(words, directory, file * KIB, KIB);
        int fd = open_file(directory, file, O_WRONLY | O_CREAT | O_EXCL);
        write_or_exit(fd, words, KIB, 0);
        close_or_exit(fd);
    }
}

static void check_directory(uint64_t directory)
{
    for (uint64_t file = directory % CHECK_EVERY; file < files_each; file += CHECK_EVERY) {
        uint64_t words[KIB / 8];
        int fd = open_file(directory, file, O_RDONLY);
        read_or_exit(fd, words, KIB, 0);
        random_check(words, directory, file * KIB, KIB);
        close_or_exit(fd);
    }
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: bench-files DIR DIRECTORIES FILES_IN_EACH");
    top = argv[1];
    uint64_t directories = number_of(argv[2]);
    files_each = number_of(argv[3]);
    double start = seconds_now();
    spread(directories, CLIENTS, fill_directory);
    printf("%.9f\n", seconds_now() - start);
    spread(directories, CLIENTS, check_directory);
    return 0;
}
