/* The top of the mount, and each directory's reserved names. */
#include "fs/status/status.h"

#include "fs/control/control.h"
#include "fs/tree/directory.h"
#include "fs/tree/file.h"
#include "fs/tree/program_files.h"
#include "fs/tree/removal.h"
#include "fs/tree/user_state.h"
#include "fs/views/views.h"
#include "gpu/operations/runner.h"
#include "gpu/order/looks.h"
#include "keeper/line.h"

/* Records hold these numbers. */
enum status_file { DEVICES = 0, HELP = 1, INFO = 2, METRICS = 3, OPTIONS = 4 };

struct mount_options *live_options;

static void print_help(FILE *out)
{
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

static void print_pid(const char *key, pid_t pid, FILE *out)
{
    fprintf(out, pid ? "%s %d\n" : "%s -\n", key, pid);
}

static void print_info(struct node *directory, uid_t uid, FILE *out)
{
    const struct user_state *mine = user_state_find(directory, uid);
    const struct worker *runner = runner_find(directory->device, uid);
    fprintf(out, "state %s\npending %u\n", state_name(mine), mine ? mine->stream->pending : 0);
    print_pid("worker", runner ? runner->pid : 0, out);
    names_print(directory->device, uid, out);
    print_device(directory->device, out);
    print_pid("server", getpid(), out);
    print_pid("keeper", keeper_pid(), out);
    fprintf(out, "restarts %" PRIu64 "\n", restart_count);
    program_print(directory, out);
    /* print_device() waits, and the state may have gone meanwhile. */
    mine = user_state_find(directory, uid);
    progress_print(mine ? mine->stream->ops : NULL, out);
    fprintf(out, "version %" PRIu64 "\n", directory->directory.version);
}

/* The kernel's flags are left out, since they may change without the server's hearing of it. */
static void print_options(FILE *out)
{
    struct mount_options shown = *live_options;
    shown.kernel_options = NULL;
    shown.print(&shown, out);
}

static int open_text(struct handle *handle)
{
    static void (*const printers[])(FILE *) = {
        [DEVICES] = devices_print, [HELP] = print_help, [METRICS] = metrics_print, [OPTIONS] = print_options};
    FILE *out = blob_open(&handle->text);
    if (handle->node->status == INFO)
        print_info(handle->node->parent, handle->user->uid, out);
    else
        printers[handle->node->status](out);
    return blob_close(out);
}

static int code_text_file(struct coder *coder, struct node *node)
{
    CODE(coder, node->status);
    if (node->status > OPTIONS)
        return fail(EPROTO, "the records have a status file that this release does not");
    return 0;
}

const struct kind text_kind = {.per_lookup = true,
                               .unstored = true,
                               .measure = file_measure_text,
                               .open = open_text,
                               .code = code_text_file};

/* None of these is listed: a script may take all that it finds at the top for a device. */
static const struct reserved {
    const char *name;
    bool at_top;
    const struct kind *kind;
    mode_t mode;
    enum status_file status;
} reserved_files[] = {
    /* Anyone may write commands, since each is checked against its writer's rights. */
    {".ctl", false, &control_kind, S_IFREG | 0666, 0},
    {".log", false, &log_kind, S_IFREG | 0444, 0},
    {".info", false, &text_kind, S_IFREG | 0444, INFO},
    {"metrics", true, &text_kind, S_IFREG | 0444, METRICS},
    {".options", true, &text_kind, S_IFREG | 0444, OPTIONS},
    {".processes", true, &processes_kind, S_IFREG | 0444, 0},
};

int tree_lookup(struct node *directory, const char *name, const struct caller *caller, struct node **found)
{
    int result = directory->kind->lookup(directory, name, caller, found);
    if (result != -ENOENT || directory->kind != &directory_kind)
        return result;
    struct node *current = directory_current(directory);
    if (current != tree_root && (!name_is_reserved(name) || current->links == 0))
        return -ENOENT;
    TRY(reserve_check(URGENT));
    if (strcmp(name, ".as") == 0 && current != tree_root)
        *found = views_of(directory, COUNT(reserved_files) + 1);
    for (unsigned i = 0; i < COUNT(reserved_files); i++) {
        const struct reserved *file = &reserved_files[i];
        if (file->at_top == (current == tree_root) && strcmp(name, file->name) == 0) {
            *found = node_beside(file->kind, current, current, i + 1, file->mode);
            (*found)->status = file->status;
        }
    }
    return *found ? 0 : -ENOENT;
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
    device_collect = tree_collect;
    tree_mountpoint = mountpoint;
    if (tree_root)
        return;
    tree_root = node_new(&directory_kind, NULL, S_IFDIR | 0755, geteuid(), getegid());
    tree_root->links = 2;
    add_at_top("devices", &text_kind, S_IFREG | 0444)->status = DEVICES;
    add_at_top("help", &text_kind, S_IFREG | 0444)->status = HELP;
    for (size_t i = 0; i < device_count; i++)
        add_at_top(devices[i]->id, &directory_kind, S_IFDIR | (shared ? 01777 : 0755))->device = devices[i];
    add_at_top("default", &symlink_kind, S_IFLNK | 0777)->target = copy_text(devices[0]->id);
}
