/* `gpufs ls`: a table of a directory's buffers, from their `.info` views. */
#include "tools/cli/cli.h"
#include "tools/cli/mountpoint.h"

#include <dirent.h>

#define ROW "%-8s %-18s %-8s %-13s "

struct description {
    char type[24], shape[200], extent[200], layout[24], bytes[24];
};

/* Leaves the description as it is for what has no view, or none that this user may read. */
static void describe(const char *directory, const char *name, struct description *description)
{
    char *path = format("%s/.as/%s.info", directory, name), line[256];
    FILE *info = fopen(path, "re");
    free(path);
    if (!info)
        return;
    while (fgets(line, sizeof line, info)) {
        sscanf(line, "type %23s", description->type);
        sscanf(line, "shape %199s", description->shape);
        sscanf(line, "extent %199s", description->extent);
        sscanf(line, "layout %23s", description->layout);
        sscanf(line, "bytes %23s", description->bytes);
    }
    fclose(info);
}

static void print_entry(const char *directory, const struct dirent *entry)
{
    struct description row = {"-", "-", "-", "-", "-"};
    if (entry->d_type != DT_DIR)
        describe(directory, entry->d_name, &row);
    /* Each shape is spelled in the way that gives its layout by default. */
    bool as_extent = strcmp(row.layout, "linear") != 0 && strcmp(row.extent, "-") != 0;
    printf(ROW, row.type, as_extent ? row.extent : row.shape, row.layout, row.bytes);
    print_escaped(stdout, entry->d_name, strlen(entry->d_name));
    puts(entry->d_type == DT_DIR ? "/" : "");
}

static int is_listed(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

int cli_ls(int count, char **words)
{
    if (count > 2)
        return EXIT_USAGE;
    const char *directory = count == 2 ? words[1] : ".";
    TRY(mountpoint_server(directory));
    struct dirent **entries;
    int found = scandir(directory, &entries, is_listed, versionsort);
    if (found < 0)
        return fail_errno("%s", directory);
    printf(ROW "NAME\n", "TYPE", "SHAPE", "LAYOUT", "BYTES");
    for (int i = 0; i < found; i++) {
        print_entry(directory, entries[i]);
        free(entries[i]);
    }
    free(entries);
    return 0;
}
