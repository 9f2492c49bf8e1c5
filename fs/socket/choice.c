/* Choosing what an attach holds, and getting it where the user may map it. */
#include "fs/socket/choice.h"

#include "fs/tree/lend.h"
#include "fs/tree/origin.h"
#include "gpu/data/tidy.h"
#include "gpu/memory/leftover.h"
#include "gpu/records/lock.h"

static enum access choice_access(const struct choice *choice)
{
    return choice->wants & (GPUFS_WANT_READONLY | GPUFS_WANT_COPY) ? READ : EXCLUSIVE;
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
    capture_clear(&choice->manifest);
}

/* A plain buffer grows with no new revision, so its form is read again. */
static int look_again(struct choice *choice)
{
    for (struct part *part = NULL; (part = manifest_next(&choice->manifest, part));) {
        if (!part->node)
            continue;
        if (part->node->buffer.revision != part->revision)
            return 1;
        part->content.form = part->node->buffer.content.form;
    }
    for (size_t i = 0; i < choice->count; i++)
        TRY(storage_check_readable(choice->uses[i].storage));
    return 0;
}

/* Waits for the work on what was captured. Returns 1 if a buffer changed meanwhile. */
static int choice_begin(struct choice *choice, enum access access)
{
    lock_assert_held();
    struct use *uses;
    TRY(host_allocate(choice->manifest.count * sizeof *uses, &uses));
    choice->count = 0;
    for (const struct part *part = NULL; (part = manifest_next(&choice->manifest, part));) {
        if (part->node && part->node->cached)
            tree_notify(part->node, NULL);
        uses[choice->count++] =
            (struct use){.storage = part->content.storage, .access = access, .end = ALL_BYTES};
    }
    int result = (choice->wants & GPUFS_WANT_COPY ? uses_begin : uses_begin_on_device)(uses, choice->count);
    if (result < 0) {
        free(uses);
        return result;
    }
    choice->uses = uses;
    for (size_t i = 0; i < choice->count && !(choice->wants & GPUFS_WANT_COPY); i++)
        leftover_forget(uses[i].storage->block.region);
    return look_again(choice);
}

static bool may_stay(const struct choice *choice, const struct node *node)
{
    const struct block *block = &node->buffer.content.storage->block;
    return !block->slab || choice->wants & GPUFS_WANT_COPY ||
           node_pack_reach(node, choice->user) == ALL_OF_PACK;
}

/* Waits. */
static void close_holes_for(const struct choice *choice, const struct node *node)
{
    if (choice->wants & GPUFS_WANT_COPY || node_pack_reach(node, choice->user) != ALL_BUT_HOLES)
        return;
    struct storage *storage = storage_ref(node->buffer.content.storage);
    tidy_holes(storage);
    storage_unref(storage);
}

/* Returns 1 to be tried again. */
static int try_buffer(struct choice *choice, struct node *node)
{
    enum access access = may_stay(choice, node) ? choice_access(choice) : EXCLUSIVE;
    choice->device = node->buffer.device;
    TRY(capture_tree(&choice->manifest, node, NULL, NULL));
    int result = choice_begin(choice, access);
    if (result != 0 || may_stay(choice, node))
        return result;
    if (access != EXCLUSIVE)
        return 1;
    struct storage *storage = choice->manifest.parts->content.storage;
    if (storage->attached)
        return fail(EBUSY, "another process has the buffer attached as part of a pack, and you have no right "
                           "to all of that: attach a copy");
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

/* A lone buffer that is small lies in a slab, among others' bytes. */
int choose_parts(struct choice *choice, const struct manifest *body)
{
    for (const struct part *part = NULL; (part = manifest_next(body, part));)
        manifest_add(&choice->manifest, (struct part){.content = content_ref(&part->content)});
    if (choice->manifest.count == 0)
        return fail(EINVAL, "there is nothing to attach");
    struct storage *first = choice->manifest.parts->content.storage;
    choice->device = storage_device(first);
    TRY(choice_begin(choice, EXCLUSIVE));
    return first->block.slab && !block_in_pack(&first->block) ? pack_step_out(first) : 0;
}

struct walk {
    struct choice *choice;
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
    if (!block_in_pack(&content->storage->block))
        return false;
    if (!walk->first) {
        walk->first = node;
        walk->refused = node_pack_reach(node, choice->user) != ALL_OF_PACK;
    }
    return !walk->refused && region_of(node) == region_of(walk->first);
}

/* Of the directories inside a load's, only those that a publish made have metadata. */
static bool is_nested(const struct node *directory)
{
    while (directory->directory.metadata && !directory->directory.loaded && directory->parent)
        directory = directory->parent;
    return directory->directory.loaded;
}

static bool wants_directory(const struct choice *choice, const struct node *directory)
{
    if (choice->wants & GPUFS_WANT_RECURSIVE)
        return true;
    return choice->wants & GPUFS_WANT_NESTED && !directory->directory.loaded && is_nested(directory);
}

/* Another load's directory has another pack, and so is left for a listing of its own. */
static int judge_node(void *context, struct node *node, unsigned depth, uint64_t cost)
{
    struct walk *walk = context;
    const struct choice *choice = walk->choice;
    if (cost > ENTRIES_MAX)
        return fail(EFBIG, "there are too many files to attach at once");
    if (depth == 0)
        return TAKE;
    if (node->kind == &buffer_kind)
        return comes_along(walk, node) ? TAKE : NAME_ONLY;
    if (node->kind != &directory_kind)
        return NAME_ONLY;
    if (!wants_directory(choice, node))
        return LEAVE_OUT;
    bool enters =
        !node->directory.loaded && depth <= LOADED_DEPTH_MAX && node_allows(node, choice->user, R_OK | X_OK);
    return enters ? TAKE : NAME_ONLY;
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

/* A buffer may have stepped out during the wait, or been given memory, or its rights may have changed. */
static bool is_one_region(const struct walk *walk)
{
    const struct choice *choice = walk->choice;
    const struct region *region = walk->first && !walk->refused ? region_of(walk->first) : NULL;
    for (size_t i = 0; i < choice->count; i++) {
        const struct block *block = &choice->uses[i].storage->block;
        if (block->region && (block->region != region || !block_in_pack(block)))
            return false;
    }
    return !region || node_pack_reach(walk->first, choice->user) == ALL_OF_PACK;
}

/* Returns 1 to be tried again. */
static int try_listing(struct choice *choice, struct node *directory, struct gpufs_origin origin,
                       bool first_try)
{
    struct walk walk = {.choice = choice};
    choice->device = directory->device;
    TRY(check_directory(choice, directory, origin));
    TRY(capture_tree(&choice->manifest, directory, judge_node, &walk));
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

static int copy_contents(const struct content *to, const struct manifest *manifest)
{
    struct lane *lane;
    TRY(lane_borrow(storage_device(to->storage), &lane));
    int result = 0;
    for (const struct part *part = NULL; result == 0 && (part = manifest_next(manifest, part)); to++) {
        const struct content *from = &part->content;
        uint64_t size = MIN(form_span(&from->form), from->storage->block.size);
        if (size > 0)
            result =
                lane_copy_bytes(lane, storage_address(to->storage), storage_address(from->storage), size);
    }
    return lane_finish(lane, result);
}

int choice_copy(struct choice *choice)
{
    if (choice->count == 0)
        return 0;
    AUTO_FREE struct content *copies = NULL;
    TRY(host_allocate(choice->count * sizeof *copies, &copies));
    struct content *copy = copies;
    for (const struct part *part = NULL; (part = manifest_next(&choice->manifest, part)); copy++) {
        const struct storage *storage = part->content.storage;
        *copy = (struct content){part->content.form, storage_new(storage_device(storage), choice->user->uid)};
        copy->storage->pinned_for = storage->pinned_for;
        copy->storage->managed = false;
    }
    uses_pause(choice->uses, choice->count);
    int result = pack_fill(copies, choice->count) ?: uses_resume(choice->uses, choice->count);
    if (result == 0) {
        lock_drop_for_long();
        result = copy_contents(copies, &choice->manifest);
        lock_take();
    }
    end_uses(choice);
    copy = copies;
    for (struct part *part = NULL; (part = manifest_next(&choice->manifest, part)); copy++) {
        capture_let_go(part);
        content_clear(&part->content);
        part->content = *copy;
    }
    return result < 0 ? fail(-result, "cannot make a private copy: %s", error_text()) : 0;
}
