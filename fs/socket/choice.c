/* Choosing what an attach holds, and getting it where the user may map it. */
#include "fs/socket/choice.h"

#include "fs/formats/container.h"
#include "fs/tree/lend.h"
#include "fs/tree/origin.h"
#include "gpu/base/lock.h"
#include "gpu/data/tidy.h"

#include <unistd.h>

int choice_add(struct choice *choice, struct node *node, const struct content *content, struct listed *listed)
{
    size_t entry_at = choice->entries.size, count = choice->count;
    listed->entry.kind = GPUFS_BUFFER;
    int number = entries_add(&choice->entries, listed);
    TRY(number);
    *APPEND(choice->contents, count) = content_ref(content);
    *APPEND(choice->chosen, choice->count) =
        (struct chosen){node ? node_ref(node) : NULL, node ? node->buffer.version : 0, entry_at};
    return number;
}

enum access choice_access(const struct choice *choice)
{
    return choice->wants & (GPUFS_WANT_READONLY | GPUFS_WANT_COPY) ? READ : UPDATE;
}

static void end_uses(struct choice *choice)
{
    uses_end(choice->uses, choice->uses ? choice->count : 0);
    free(choice->uses);
    choice->uses = NULL;
}

void choice_clear(struct choice *choice)
{
    end_uses(choice);
    for (size_t i = 0; i < choice->count; i++) {
        node_unref(choice->chosen[i].node);
        content_clear(&choice->contents[i]);
    }
    free(choice->chosen);
    free(choice->contents);
    entries_clear(&choice->entries);
    *choice = (struct choice){.user = choice->user, .wants = choice->wants, .device = choice->device};
}

/* A plain buffer grows with no new version, so its form is read again. */
static int look_again(struct choice *choice)
{
    for (size_t i = 0; i < choice->count; i++) {
        const struct node *node = choice->chosen[i].node;
        if (node && node->buffer.version != choice->chosen[i].version)
            return 1;
        if (node)
            choice->contents[i].form = node->buffer.content.form;
    }
    for (size_t i = 0; i < choice->count; i++)
        TRY(storage_check_readable(choice->contents[i].storage));
    return 0;
}

int choice_begin(struct choice *choice, enum access access)
{
    for (size_t i = 0; i < choice->count; i++)
        if (choice->chosen[i].node && choice->chosen[i].node->cached)
            tree_notify(choice->chosen[i].node, NULL);
    struct use *uses;
    TRY(host_allocate(choice->count * sizeof *uses, &uses));
    for (size_t i = 0; i < choice->count; i++)
        uses[i] = (struct use){.storage = choice->contents[i].storage, .access = access, .end = ALL_BYTES};
    int result = (choice->wants & GPUFS_WANT_COPY ? uses_begin : uses_begin_on_device)(uses, choice->count);
    if (result < 0)
        free(uses);
    else
        choice->uses = uses;
    return result < 0 ? result : look_again(choice);
}

static bool may_stay(const struct choice *choice, const struct node *node)
{
    const struct block *block = &node->buffer.content.storage->block;
    return !block->slab || choice->wants & GPUFS_WANT_COPY ||
           (!(choice->wants & WANT_ALONE) && node_pack_reach(node, choice->user) == ALL_OF_PACK);
}

/* Waits. */
static void close_holes_for(const struct choice *choice, const struct node *node)
{
    if (choice->wants & (GPUFS_WANT_COPY | WANT_ALONE) ||
        node_pack_reach(node, choice->user) != ALL_BUT_HOLES)
        return;
    struct storage *storage = storage_ref(node->buffer.content.storage);
    tidy_holes(storage);
    storage_unref(storage);
}

/* Returns 1 to be tried again. */
static int try_buffer(struct choice *choice, struct node *node)
{
    enum access access = may_stay(choice, node) ? choice_access(choice) : UPDATE;
    choice->device = node->buffer.device;
    TRY(choice_add(choice, node, &node->buffer.content, &(struct listed){0}));
    int result = choice_begin(choice, access);
    if (result != 0 || may_stay(choice, node))
        return result;
    if (access != UPDATE)
        return 1;
    struct storage *storage = choice->contents[0].storage;
    if (storage->attached)
        return fail(EBUSY, "another process has the buffer attached as part of a pack, and %s",
                    choice->wants & WANT_ALONE ? "this program's gpufs library is too old to share one"
                                               : "you have no right to all of that: attach a copy");
    TRY(pack_step_out(storage));
    return look_again(choice);
}

int choose_buffer(struct choice *choice, struct node *node)
{
    close_holes_for(choice, node);
    int result;
    while ((result = try_buffer(choice, node)) > 0)
        choice_clear(choice);
    return result;
}

struct walk {
    struct choice *choice;
    uint64_t number;
    const struct node *first; /* of the pack that is taken, or was refused */
    bool refused;
};

static const struct region *region_of(const struct node *node)
{
    return node->buffer.content.storage->block.region;
}

/* A buffer that is left out is attached by its path, and that explains any refusal. */
static bool comes_along(struct walk *walk, const struct node *node)
{
    const struct choice *choice = walk->choice;
    const struct content *content = &node->buffer.content;
    bool copy = choice->wants & GPUFS_WANT_COPY;
    if (!node_allows(node, choice->user, copy ? R_OK : R_OK | W_OK) || content->form.pinned ||
        node->buffer.device != choice->device)
        return false;
    if (copy || !region_of(node))
        return true;
    if (!block_is_packed(&content->storage->block))
        return false;
    if (!walk->first) {
        walk->first = node;
        walk->refused = node_pack_reach(node, choice->user) != ALL_OF_PACK;
    }
    return !walk->refused && region_of(node) == region_of(walk->first);
}

static struct listed listed_from(const struct entry *entry, int parent)
{
    const struct original *original = entry->original;
    uint32_t length = (uint32_t)strlen(entry->name);
    return (struct listed){.entry = {.kind = GPUFS_APART,
                                     .parent = (uint32_t)parent,
                                     .name_size = original ? (uint32_t)original->name_size : length,
                                     .file_size = original ? length : 0},
                           .name = original ? original->name : entry->name,
                           .file = entry->name};
}

static int list_buffer(struct walk *walk, struct node *node, struct listed *listed)
{
    if (node->walk == walk->number) {
        listed->entry.kind = GPUFS_LINK;
        listed->entry.link = node->walk_entry;
    } else if (comes_along(walk, node)) {
        int number = choice_add(walk->choice, node, &node->buffer.content, listed);
        node->walk = walk->number;
        node->walk_entry = (uint32_t)number;
        return number;
    }
    return entries_add(&walk->choice->entries, listed);
}

/* Another load's directory has another pack, and so is left for a listing of its own. */
static int list_directory(struct walk *walk, const struct node *directory, int parent, unsigned depth)
{
    struct choice *choice = walk->choice;
    for (const struct entry *entry = directory->directory.entries; entry; entry = entry->hh.next) {
        struct node *node = entry->node;
        struct listed listed = listed_from(entry, parent);
        if (node->kind == &directory_kind && !(choice->wants & GPUFS_WANT_RECURSIVE))
            continue;
        bool enters = node->kind == &directory_kind && !node->directory.loaded && depth < LOADED_DEPTH_MAX &&
                      node_allows(node, choice->user, R_OK | X_OK);
        listed.entry.kind = enters ? GPUFS_DIRECTORY : GPUFS_APART;
        int number = node->kind == &buffer_kind ? list_buffer(walk, node, &listed)
                                                : entries_add(&choice->entries, &listed);
        TRY(number);
        TRY(enters ? list_directory(walk, node, number, depth + 1) : 0);
    }
    return 0;
}

static int check_directory(const struct choice *choice, const struct node *directory,
                           struct gpufs_origin origin)
{
    if (directory->links == 0)
        return fail(ENOENT, "the directory was removed");
    if (!node_allows(directory, choice->user, R_OK | X_OK))
        return fail(EACCES, "no permission to list the directory");
    if (choice->wants & GPUFS_WANT_ORIGIN && !origin_holds(directory, origin, choice->user->uid))
        return fail(ESTALE, "the directory is not as it was loaded from that source");
    return 0;
}

static int add_metadata(struct choice *choice, const char *metadata)
{
    struct listed listed = {.entry = {.kind = GPUFS_METADATA, .name_size = (uint32_t)strlen(metadata)},
                            .name = metadata};
    return entries_add(&choice->entries, &listed);
}

/* A buffer may have stepped out during the wait, or been given memory, or its rights may have changed. */
static bool is_one_region(const struct walk *walk)
{
    const struct choice *choice = walk->choice;
    const struct region *region = walk->first && !walk->refused ? region_of(walk->first) : NULL;
    for (size_t i = 0; i < choice->count; i++) {
        const struct block *block = &choice->contents[i].storage->block;
        if (block->region && (block->region != region || !block_is_packed(block)))
            return false;
    }
    return !region || node_pack_reach(walk->first, choice->user) == ALL_OF_PACK;
}

/* Returns 1 to be tried again. */
static int try_listing(struct choice *choice, struct node *directory, struct gpufs_origin origin,
                       bool first_try)
{
    struct walk walk = {.choice = choice, .number = node_new_walk()};
    choice->device = directory->device;
    TRY(check_directory(choice, directory, origin));
    if (choice->wants & GPUFS_WANT_ORIGIN && directory->directory.metadata)
        TRY(add_metadata(choice, directory->directory.metadata));
    TRY(list_directory(&walk, directory, 0, 0));
    if (walk.refused && first_try) {
        close_holes_for(choice, walk.first);
        return 1;
    }
    int result = choice_begin(choice, choice_access(choice));
    if (result != 0)
        return result;
    TRY(check_directory(choice, directory, origin));
    return !(choice->wants & GPUFS_WANT_COPY) && !is_one_region(&walk);
}

int choose_listing(struct choice *choice, struct node *directory, struct gpufs_origin origin)
{
    int result;
    for (bool first_try = true; (result = try_listing(choice, directory, origin, first_try)) > 0;
         first_try = false)
        choice_clear(choice);
    return result;
}

static int copy_contents(const struct content *to, const struct content *from, size_t count)
{
    struct lane *lane;
    TRY(lane_borrow(storage_device(from->storage), &lane));
    int result = 0;
    for (size_t i = 0; result == 0 && i < count; i++) {
        uint64_t size = MIN(form_span(&from[i].form), from[i].storage->block.size);
        if (size > 0)
            result =
                lane_copy_bytes(lane, storage_address(to[i].storage), storage_address(from[i].storage), size);
    }
    return lane_finish(lane, result);
}

int choice_copy(struct choice *choice)
{
    struct content *copies, *originals = choice->contents;
    if (choice->count == 0)
        return 0;
    TRY(host_allocate(choice->count * sizeof *copies, &copies));
    for (size_t i = 0; i < choice->count; i++) {
        const struct storage *storage = originals[i].storage;
        copies[i] =
            (struct content){originals[i].form, storage_new(storage_device(storage), choice->user->uid)};
        copies[i].storage->pinned_for = storage->pinned_for;
        copies[i].storage->managed = false;
    }
    uses_pause(choice->uses, choice->count);
    int result = pack_fill(copies, choice->count) ?: uses_resume(choice->uses, choice->count);
    if (result == 0) {
        lock_drop_for_long();
        result = copy_contents(copies, originals, choice->count);
        lock_take();
    }
    end_uses(choice);
    for (size_t i = 0; i < choice->count; i++) {
        node_unref(choice->chosen[i].node);
        choice->chosen[i].node = NULL;
        content_clear(&originals[i]);
    }
    free(originals);
    choice->contents = copies;
    return result < 0 ? fail(-result, "cannot make a private copy: %s", error_text()) : 0;
}
