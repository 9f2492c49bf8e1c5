/* The top of the mount, and each directory's reserved names. */
#include "fs/status/status.h"

#include "fs/control/control.h"
#include "fs/restart/restart.h"
#include "fs/status/log_file.h"
#include "fs/status/metrics.h"
#include "fs/status/options.h"
#include "fs/status/processes.h"
#include "fs/tree/directory.h"
#include "fs/tree/file.h"
#include "fs/tree/removal.h"
#include "fs/tree/user_state.h"
#include "fs/views/views.h"
#include "gpu/operations/runner.h"
#include "gpu/order/looks.h"

#include <unistd.h>

static int print_devices(struct node *directory, uid_t uid, FILE *out)
{
    (void)directory, (void)uid;
    devices_print(out);
    return 0;
}

static int print_metrics(struct node *directory, uid_t uid, FILE *out)
{
    (void)directory, (void)uid;
    metrics_print(out);
    return 0;
}

static int print_options(struct node *directory, uid_t uid, FILE *out)
{
    (void)directory, (void)uid;
    options_print(out);
    return 0;
}

static int print_help(struct node *directory, uid_t uid, FILE *out)
{
    (void)directory, (void)uid;
    fputs("gpufs " GPUFS_VERSION "\n\n"
          "A file is a buffer in its device's memory, and a directory is a stream. Every directory has:\n"
          "  .ctl    write commands to it, one a line\n"
          "  .log    your recent errors, replies and kernel output\n"
          "  .info   the stream's state, and the device's properties\n"
          "  .as/    the buffers in other formats\n",
          out);
    views_print_help(out);
    fputs("\nThe top of the mount also has `metrics`, for Prometheus.\n\nCommands:\n", out);
    commands_print(out);
    return 0;
}

static void print_device(struct device *device, FILE *out)
{
    const struct device_facts *facts = &device->facts;
    uint64_t spare = device_free_bytes(device);
    fprintf(out, "device %s\nname %s\n", device->id, facts->name);
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {
        {"memory", facts->memory},
        {"size", device->limit},
        {"used", device->used},
        {"free", spare},
        {"bytes_in", device->bytes_in},
        {"bytes_out", device->bytes_out},
        {"bytes_copied", device->bytes_copied},
        {"launches", device->launches},
        {"faults", device->faults},
        {"processors", (uint64_t)facts->processors},
        {"max_threads", (uint64_t)facts->max_threads},
        {"max_shared", (uint64_t)facts->max_shared},
    };
    for (size_t i = 0; i < COUNT(counts); i++)
        fprintf(out, "%s %" PRIu64 "\n", counts[i].key, counts[i].value);
    const int *block = facts->max_block, *grid = facts->max_grid;
    const int(*array)[3] = facts->max_array;
    fprintf(out, "max_block %dx%dx%d\nmax_grid %dx%dx%d\n", block[0], block[1], block[2], grid[0], grid[1],
            grid[2]);
    fprintf(out, "max_array_1d %d\nmax_array_2d %dx%d\nmax_array_3d %dx%dx%d\n", array[0][0], array[1][0],
            array[1][1], array[2][0], array[2][1], array[2][2]);
    fprintf(out, "spilled %" PRIu64 "\n", device->spilled);
}

static const char *state_name(const struct user_state *mine)
{
    if (mine && mine->stream->fault)
        return "failed";
    if (mine && mine->capture)
        return "capturing";
    return mine && mine->stream->pending ? "busy" : "idle";
}

static int print_info(struct node *directory, uid_t uid, FILE *out)
{
    const struct user_state *mine = user_state_find(directory, uid);
    unsigned pending = mine ? mine->stream->pending : 0;
    fprintf(out, "state %s\npending %u\n", state_name(mine), pending);
    const struct worker *runner = runner_find(directory->device, uid);
    pid_t worker = runner ? runner->pid : 0;
    fprintf(out, worker ? "worker %d\n" : "worker -\n", worker);
    names_print(directory->device, uid, out);
    print_device(directory->device, out);
    restart_print(out);
    progress_print(mine ? mine->stream->ops : NULL, out);
    return 0;
}

static int open_text(struct handle *handle)
{
    if ((handle->flags & O_ACCMODE) != O_RDONLY)
        return fail(EACCES, "the file is for reading");
    FILE *out = blob_open(&handle->text);
    int result = handle->node->print(handle->node->parent, handle->user->uid, out);
    TRY(blob_close(out));
    return result;
}

static int code_text_file(struct coder *coder, struct node *node)
{
    /* Records hold these numbers. */
    static int (*const printers[])(struct node *, uid_t, FILE *) = {
        [0] = print_devices, [1] = print_help, [2] = print_info, [3] = print_metrics, [4] = print_options};
    size_t place = 0;
    while (node->print && printers[place] != node->print)
        place++;
    CODE(coder, place);
    if (place >= COUNT(printers))
        return fail(EPROTO, "the records have a status file that this release does not");
    if (coder->reading)
        node->print = printers[place];
    return 0;
}

const struct kind text_kind = {.per_lookup = true,
                               .unstored = true,
                               .measure = file_measure_text,
                               .open = open_text,
                               .code = code_text_file};

static const struct reserved {
    const char *name;
    const struct kind *kind;
    mode_t mode;
    int (*print)(struct node *, uid_t, FILE *);
} reserved_files[] = {
    /* Anyone may write commands, since each is checked against its writer's rights. */
    {".ctl", &control_kind, S_IFREG | 0666, NULL},
    {".log", &log_kind, S_IFREG | 0444, NULL},
    {".info", &text_kind, S_IFREG | 0444, print_info},
};

/* Like reserved names, these are not listed: a script may take all that it finds at the top for a device. */
static const struct reserved top_files[] = {
    {"metrics", &text_kind, S_IFREG | 0444, print_metrics},
    {".options", &text_kind, S_IFREG | 0444, print_options},
    {".processes", &processes_kind, S_IFREG | 0444, NULL},
};

static struct node *find_reserved(struct node *directory, const char *name)
{
    bool top = directory == tree_root;
    if (!top && strcmp(name, ".as") == 0)
        return views_of(directory, COUNT(reserved_files) + 1);
    for (unsigned i = 0; i < (top ? COUNT(top_files) : COUNT(reserved_files)); i++) {
        const struct reserved *file = top ? &top_files[i] : &reserved_files[i];
        if (strcmp(name, file->name) == 0) {
            struct node *node = node_beside(file->kind, directory, directory, i + 1, file->mode);
            node->print = file->print;
            return node;
        }
    }
    return NULL;
}

static struct node *add_at_top(const char *name, const struct kind *kind, mode_t mode)
{
    struct node *node = node_new(kind, tree_root, mode, geteuid(), getegid());
    directory_add(tree_root, name, node);
    node_unref(node);
    return directory_find(tree_root, name);
}

void tree_build(const char *mountpoint, bool shared)
{
    directory_reserved = find_reserved;
    device_collect = tree_collect;
    tree_mountpoint = mountpoint;
    if (tree_root)
        return;
    tree_root = node_new(&directory_kind, NULL, S_IFDIR | 0755, geteuid(), getegid());
    tree_root->links = 2;
    add_at_top("devices", &text_kind, S_IFREG | 0444)->print = print_devices;
    add_at_top("help", &text_kind, S_IFREG | 0444)->print = print_help;
    for (size_t i = 0; i < device_count; i++)
        add_at_top(devices[i]->id, &directory_kind, S_IFDIR | (shared ? 01777 : 0755))->device = devices[i];
    add_at_top("default", &symlink_kind, S_IFLNK | 0777)->target = copy_text(devices[0]->id);
}
