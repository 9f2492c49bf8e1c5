/* `gpufs load` and `gpufs restore`: tells the server what a model or a saved tree holds, and then hands it
 * each file to read. */
#include "common/entries.h"
#include "common/request.h"
#include "common/wire.h"
#include "fs/formats/saved.h"
#include "tools/cli/cli.h"
#include "tools/cli/control.h"
#include "tools/cli/model.h"
#include "tools/cli/place.h"
#include "tools/cli/progress.h"
#include "tools/mount/mountpoint.h"

#include <getopt.h>
#include <signal.h>
#include <unistd.h>

#define FILES "files"

struct load {
    const struct model *model;
    int server;
    struct progress progress;
    struct entries entries;
    uint64_t *starts;     /* of the bytes that are wanted from each file */
    json_t *homes;        /* the shard of each tensor so far */
    bool restores, saved; /* the second once its one file is found to be more than safetensors */
};

static volatile sig_atomic_t caught;
static int managed;

static void note_signal(int number)
{
    caught = number;
}

static int watch(void *progress, uint64_t done)
{
    return caught ? fail(EINTR, "interrupted") : progress_watch(progress, done);
}

static int ask(struct load *load, const struct gpufs_request *request, int fd, struct gpufs_reply *reply)
{
    TRY(watch(&load->progress, 0));
    /* A commit that has been sent takes effect, whatever signal comes. */
    struct watcher watcher = {watch, &load->progress};
    return request_ask(load->server, request, fd, request->verb == GPUFS_LOAD_COMMIT ? NULL : &watcher, reply,
                       NULL);
}

/* Returns where the tensors start. */
static int64_t read_header(const struct load *load, int fd, uint64_t size, struct container *container)
{
    char *head = NULL;
    int64_t have = 0, needed;
    while ((needed = (load->restores ? saved_parse : safetensors_parse)(head ? head : "", (size_t)have,
                                                                        container)) > 0) {
        free(head);
        head = must(malloc((size_t)needed));
        if ((have = pread(fd, head, (size_t)needed, 0)) != needed) {
            needed = have < 0 ? fail_errno("cannot read it")
                              : fail(EINVAL, "the file is too short: it ends in its header");
            break;
        }
    }
    free(head);
    if (needed == 0 && size != container->size)
        return fail(EINVAL, "the file is too %s: it has %" PRIu64 " bytes, and its header describes %" PRIu64,
                    size < container->size ? "short" : "long", size, container->size);
    return needed < 0 ? needed : have;
}

static struct listed named(enum gpufs_entry_kind kind, uint32_t parent, const char *name, size_t size)
{
    return (struct listed){
        .entry = {.kind = kind, .parent = parent, .mode = ACCESSPERMS, .name_size = (uint32_t)size},
        .name = name};
}

/* Those who may not read the source may not read the buffers. Their owner can always attach them. */
static struct listed buffer_from(const struct model_file *file, uint32_t parent, const char *name,
                                 size_t size, const struct form *form)
{
    struct listed listed = named(GPUFS_BUFFER, parent, name, size);
    listed.entry.mode = (file->status.st_mode & DEFFILEMODE) | S_IRUSR | S_IWUSR;
    listed.entry.plain = form->plain;
    listed.entry.managed = (uint16_t)managed;
    listed.entry.form = form_to_send(form);
    return listed;
}

static int add_tensor(struct load *load, const struct model_file *shard, const struct part *part)
{
    const struct original *original = part->original;
    const char *name = original ? original->name : part->name;
    size_t size = original ? original->name_size : strlen(name);
    const char *home = json_string_value(json_object_getn(load->homes, name, size));
    if (home)
        return fail(EINVAL, "the tensor \"%s\" is in two shards, %s and %s", name, home, shard->name);
    if (load->model->folder && size == strlen(FILES) && strcmp(name, FILES) == 0)
        return fail(EINVAL, "a tensor is named \"" FILES "\", as the folder's other files are: load %s alone",
                    shard->path);
    json_object_setn_new_nocheck(load->homes, name, size, json_string_nocheck(shard->name));
    struct listed listed = buffer_from(shard, 1, name, size, &part->content.form);
    if (original) {
        listed.entry.stated_axes = original->shape.axes;
        memcpy(listed.entry.stated, original->shape.size, sizeof listed.entry.stated);
    }
    return entries_add(&load->entries, &listed);
}

static int add_shard(struct load *load, const struct model_file *shard, uint64_t *start)
{
    int fd = model_open(shard);
    TRY(fd);
    struct container container = {0};
    int64_t header = read_header(load, fd, (uint64_t)shard->status.st_size, &container);
    close(fd);
    int result = (int)MIN(header, 0);
    if (result < 0 && !load->restores)
        error_set("%s: %s", shard->path, error_text());
    load->saved = result == 0 && load->restores && saved_is(&container);
    if (load->saved)
        result = saved_entries(&container, &load->entries);
    *start = (uint64_t)header;
    if (result == 0 && load->entries.count == 0 && !load->saved) {
        struct listed top = named(GPUFS_DIRECTORY, 0, "", 0);
        top.text = container.metadata;
        top.entry.text_size = container.metadata ? (uint32_t)strlen(container.metadata) : 0;
        result = entries_add(&load->entries, &top);
    }
    for (size_t i = 0; result >= 0 && !load->saved && i < container.part_count; i++)
        result = add_tensor(load, shard, &container.parts[i]);
    container_clear(&container);
    return result;
}

static int check_index(const struct load *load)
{
    json_t *map = load->model->weight_map;
    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at))
        if (!json_object_get(load->homes, json_object_iter_key(at)))
            return fail(EINVAL, "%s names the tensor \"%s\", which no shard has", load->model->index.path,
                        json_object_iter_key(at));
    return 0;
}

/* `folders` has the entry of each folder that has been added, by its path. */
static int add_other(struct load *load, const struct model_file *file, json_t *folders)
{
    const char *name = file->name;
    int parent = (int)json_integer_value(json_object_get(folders, ""));
    for (const char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        size_t length = (size_t)(slash - file->name);
        struct listed folder = named(GPUFS_DIRECTORY, (uint32_t)parent, name, (size_t)(slash - name));
        parent = (int)json_integer_value(json_object_getn(folders, file->name, length));
        TRY(parent = parent ? parent : entries_add(&load->entries, &folder));
        json_object_setn_new_nocheck(folders, file->name, length, json_integer(parent));
    }
    struct form form = form_plain((uint64_t)file->status.st_size);
    struct listed listed = buffer_from(file, (uint32_t)parent, name, strlen(name), &form);
    return entries_add(&load->entries, &listed);
}

static int add_others(struct load *load)
{
    struct listed top = named(GPUFS_DIRECTORY, 1, FILES, strlen(FILES));
    int result = entries_add(&load->entries, &top);
    json_t *folders = must(json_pack("{s:i}", "", result));
    for (size_t i = 0; result >= 0 && i < load->model->file_count; i++)
        if (!load->model->files[i].shard)
            result = add_other(load, &load->model->files[i], folders);
    json_decref(folders);
    return result;
}

static int lay_out(struct load *load)
{
    const struct model *model = load->model;
    for (size_t i = 0; i < model->file_count && model->files[i].shard; i++)
        TRY(add_shard(load, &model->files[i], &load->starts[i]));
    TRY(check_index(load));
    TRY(model->folder ? add_others(load) : 0);
    int fd = entries_save(&load->entries);
    TRY(fd);
    struct gpufs_request request = {.verb = load->saved ? GPUFS_RESTORE_LAY_OUT : GPUFS_LOAD_LAY_OUT};
    int result = ask(load, &request, fd, &(struct gpufs_reply){0});
    close(fd);
    return result;
}

static int fill_from(struct load *load, const struct model_file *file, uint64_t start)
{
    int fd = model_open(file);
    TRY(fd);
    struct gpufs_request request = {.verb = GPUFS_LOAD_FILL,
                                    .at = load->progress.before,
                                    .from = start,
                                    .size = (uint64_t)file->status.st_size - start};
    int result = ask(load, &request, fd, &(struct gpufs_reply){0});
    if (result < 0 && result != -EINTR)
        result = fail(-result, "%s: %s", file->path, error_text());
    result = result < 0 ? result : model_check_unchanged(file, fd);
    load->progress.before += request.size;
    close(fd);
    return result;
}

static int fill(struct load *load, const char *name)
{
    const struct model *model = load->model;
    uint64_t total = 0;
    for (size_t i = 0; i < model->file_count; i++)
        total += (uint64_t)model->files[i].status.st_size - load->starts[i];
    load->progress = progress_begin(name, total);
    int result = 0;
    for (size_t i = 0; result == 0 && i < model->file_count; i++)
        result = fill_from(load, &model->files[i], load->starts[i]);
    progress_end(&load->progress, result == 0 ? total : load->progress.shown);
    load->progress.visible = false;
    return result;
}

static int converse(struct load *load, int control, const struct place *place, bool fills)
{
    struct gpufs_pass pass = {0};
    struct gpufs_reply reply;
    TRY(pass_take(control, &pass));
    TRY(load->server = pass_dial(&pass));
    struct gpufs_request request =
        pass_request(&pass, load->restores ? GPUFS_RESTORE_BEGIN : GPUFS_LOAD_BEGIN);
    snprintf(request.name, sizeof request.name, "%s", fills ? "." : place->name);
    request.origin = model_origin(load->model);
    /* The same files in another kind of memory are another load. */
    request.origin.bytes[0] ^= (uint8_t)managed;
    TRY(ask(load, &request, -1, &reply));
    if (reply.done)
        return 0;
    TRY(lay_out(load));
    TRY(fill(load, place->name));
    return ask(load, &(struct gpufs_request){.verb = GPUFS_LOAD_COMMIT}, -1, &reply);
}

static int load_into(const struct model *model, char *target, bool restores)
{
    strip_slashes(target);
    char resolved[PATH_MAX];
    struct place place = {0};
    bool exists = realpath(target, resolved);
    bool fills = restores && exists && is_directory(resolved);
    /* A directory that a container has bound has no parent in the mount. */
    if (fills)
        snprintf(place.name, sizeof place.name, "%.*s", NAME_MAX, basename(resolved));
    else
        TRY(place_of(exists ? resolved : target, &place));
    if (place.view)
        return fail(EINVAL, "it goes in a directory of its own, and not in .as");
    int control = control_open(fills ? resolved : place.directory);
    TRY(control);
    struct load load = {.model = model,
                        .restores = restores,
                        .server = -1,
                        .starts = must(calloc(model->file_count, sizeof *load.starts)),
                        .homes = must(json_object())};
    int result = converse(&load, control, &place, fills);
    entries_clear(&load.entries);
    json_decref(load.homes);
    free(load.starts);
    close_if_open(load.server);
    close(control);
    return result;
}

static int run(int count, char **words, bool restores)
{
    static const struct option options[] = {{"managed", no_argument, &managed, 1}, {0}};
    int option;
    while ((option = getopt_long(count, words, "", restores ? NULL : options, NULL)) == 0)
        continue;
    if (option != -1 || count - optind != 2)
        return EXIT_USAGE;
    const char *source = words[optind];
    char *target = words[optind + 1];
    if (signal(SIGINT, note_signal) == SIG_IGN)
        signal(SIGINT, SIG_IGN);
    struct model model;
    int result = (restores ? model_of_file : model_find)(source, &model);
    result = result < 0 ? result : load_into(&model, target, restores);
    model_clear(&model);
    if (result == 0)
        return 0;
    if (restores)
        error_set("cannot restore %s as %s: %s", source, target, error_text());
    else
        error_set("cannot load %s: %s", target, error_text());
    complain();
    /* A shell stops its script only if the signal itself ends the command. */
    if (caught && signal(caught, SIG_DFL) != SIG_ERR)
        raise(caught);
    return EXIT_FAILURE;
}

int cli_load(int count, char **words)
{
    return run(count, words, false);
}

int cli_restore(int count, char **words)
{
    return run(count, words, true);
}
