/* `gpufs ls`: a table of a directory's buffers, from their `.info` views. */
#include "tools/cli/cli.h"
#include "tools/cli/info.h"
#include "tools/mount/mountpoint.h"

#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <sys/stat.h>
#include <unistd.h>

struct lister {
    bool recursive, long_rows;
    size_t top_length; /* of the paths' common start, which is not printed */
    uint64_t total;
    void *counted; /* a tree of the inodes in the total that have other names */
    int status;
};

/* Leaves the description as it is for what has no view, or none that this user may read. */
static void describe(const char *directory, const char *name, struct description *description)
{
    char *path = format("%s/.as/%s.info", directory, name);
    int info = open(path, O_RDONLY | O_CLOEXEC);
    free(path);
    if (info < 0)
        return;
    struct blob text;
    if (text_read(info, &text) == 0)
        description_parse(text.bytes, description);
    blob_clear(&text);
    close(info);
}

static void print_row(const struct lister *lister, const struct description *row, const char *name,
                      bool directory)
{
    /* Each shape is spelled in the way that gives its layout by default. */
    bool as_extent = strcmp(row->layout, "linear") != 0 && strcmp(row->extent, "-") != 0;
    printf("%-8s %-18s %-8s %-13s ", row->type, as_extent ? row->extent : row->shape, row->layout,
           row->bytes);
    if (lister->long_rows)
        printf("%-8s %-8s %-8s ", row->memory, row->resident, row->attached);
    print_escaped(stdout, name, strlen(name));
    puts(directory ? "/" : "");
}

static int compare_inodes(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(ino_t));
}

/* From stat, which also knows the size of a buffer that this user may not read. */
static int add_to_total(struct lister *lister, const char *path)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return errno == ENOENT ? 0 : fail_errno("%s", path);
    if (status.st_nlink > 1) {
        if (tfind(&status.st_ino, &lister->counted, compare_inodes))
            return 0;
        ino_t *inode = NEW(ino_t);
        *inode = status.st_ino;
        (void)must(tsearch(inode, &lister->counted, compare_inodes));
    }
    lister->total += (uint64_t)status.st_size;
    return 0;
}

static int list_directory(struct lister *lister, const char *directory);

static void list_entry(struct lister *lister, const char *directory, const struct dirent *entry,
                       bool has_buffers)
{
    struct description row = {"-", "-", "-", "-", "-", "-", "-", "-"};
    char *path = join_path(directory, entry->d_name);
    if (entry->d_type != DT_DIR)
        describe(directory, entry->d_name, &row);
    print_row(lister, &row, path + lister->top_length, entry->d_type == DT_DIR);
    int result = 0;
    if (lister->recursive && entry->d_type == DT_DIR)
        result = list_directory(lister, path);
    else if (lister->recursive && entry->d_type == DT_REG && has_buffers)
        result = add_to_total(lister, path);
    if (result < 0)
        lister->status = complain();
    free(path);
}

static int list_directory(struct lister *lister, const char *directory)
{
    struct dirent **entries;
    int found = scandir(directory, &entries, is_not_dots, versionsort);
    if (found < 0)
        return fail_errno("%s", directory);
    /* The top of the mount has only status files, and no views. */
    char *views = join_path(directory, ".as");
    bool has_buffers = access(views, F_OK) == 0;
    free(views);
    for (int i = 0; i < found; i++) {
        list_entry(lister, directory, entries[i], has_buffers);
        free(entries[i]);
    }
    free(entries);
    return 0;
}

int cli_ls(int count, char **words)
{
    static const struct description headings = {"TYPE",  "SHAPE",  "-",        "LAYOUT",
                                                "BYTES", "MEMORY", "RESIDENT", "ATTACHED"};
    struct lister lister = {0};
    for (int letter; (letter = getopt(count, words, "lR")) != -1;) {
        if (letter == '?')
            return EXIT_USAGE;
        lister.long_rows |= letter == 'l';
        lister.recursive |= letter == 'R';
    }
    if (count - optind > 1)
        return EXIT_USAGE;
    const char *directory = optind < count ? words[optind] : ".";
    TRY(mountpoint_server(directory));
    char *top = join_path(directory, "");
    lister.top_length = strlen(top);
    free(top);
    print_row(&lister, &headings, "NAME", false);
    TRY(list_directory(&lister, directory));
    tdestroy(lister.counted, free);
    if (lister.recursive)
        printf("total %" PRIu64 "\n", lister.total);
    return lister.status;
}
