/* `gpufs ls`: a table of a directory's buffers, from their `.info` views. */
#include "tools/cli/cli.h"
#include "tools/mount/mountpoint.h"

#include <search.h>

struct lister {
    bool recursive, long_rows;
    size_t top_length; /* of the paths' common start, which is not printed */
    uint64_t total;
    void *counted; /* a tree of the inodes in the total that have other names */
    int status;
};

/* `info` is empty for what has no view, or none that this user may read. */
static void print_row(const struct lister *lister, const char *info, const char *name, bool directory)
{
    struct line_value layout = value_after(info, "layout ", "-"), shape = value_after(info, "extent ", "-");
    /* Each shape is spelled in the way that gives its layout by default. */
    if (strcmp(layout.text, "linear") == 0 || strcmp(shape.text, "-") == 0)
        shape = value_after(info, "shape ", "-");
    printf("%-8s %-18s %-8s %-13s ", value_after(info, "type ", "-").text, shape.text, layout.text,
           value_after(info, "bytes ", "-").text);
    if (lister->long_rows)
        printf("%-8s %-8s %-8s ", value_after(info, "memory ", "-").text,
               value_after(info, "resident ", *info ? "yes" : "-").text,
               value_after(info, "attached ", "-").text);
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

static int list_directory(struct lister *lister, const char *directory)
{
    AUTO(dirents_clear) struct dirents listing = {0};
    if (!dirents_read(AT_FDCWD, directory, &listing))
        return fail_errno("%s", directory);
    /* The top of the mount has only status files, and no views. */
    AUTO_FREE char *views = join_path(directory, ".as");
    bool has_buffers = access(views, F_OK) == 0;
    for (int i = 0; i < listing.count; i++) {
        const struct dirent *entry = listing.entries[i];
        AUTO_FREE char *path = join_path(directory, entry->d_name);
        AUTO_FREE char *view = format("%s/%s.info", views, entry->d_name);
        AUTO_FREE char *info = entry->d_type == DT_DIR ? copy_text("") : text_at(view);
        print_row(lister, info, path + lister->top_length, entry->d_type == DT_DIR);
        if (lister->recursive && entry->d_type == DT_DIR && list_directory(lister, path) < 0)
            lister->status = complain();
        if (lister->recursive && entry->d_type == DT_REG && has_buffers && add_to_total(lister, path) < 0)
            lister->status = complain();
    }
    return 0;
}

int cli_ls(int count, char **words)
{
    static const char headings[] = "type TYPE\nshape SHAPE\nlayout LAYOUT\nbytes BYTES\n"
                                   "memory MEMORY\nresident RESIDENT\nattached ATTACHED\n";
    struct lister lister = {0};
    for (int letter; (letter = getopt(count, words, "lR")) != -1;) {
        if (letter == '?')
            return EXIT_USAGE;
        if (letter == 'l')
            lister.long_rows = true;
        else
            lister.recursive = true;
    }
    if (count - optind > 1)
        return EXIT_USAGE;
    const char *directory = words[optind] ?: ".";
    TRY(mountpoint_server(directory));
    AUTO_FREE char *top = join_path(directory, "");
    lister.top_length = strlen(top);
    print_row(&lister, headings, "NAME", false);
    TRY(list_directory(&lister, directory));
    tdestroy(lister.counted, free);
    if (lister.recursive)
        printf("total %" PRIu64 "\n", lister.total);
    return lister.status;
}
