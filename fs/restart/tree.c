/* The records of nodes, names, and what the kernel has open. Each kind of node adds its own fields. */
#include "fs/restart/restart.h"

#include "fs/control/control.h"
#include "fs/formats/original.h"
#include "fs/tree/directory.h"
#include "fs/tree/file.h"
#include "fs/tree/removal.h"
#include "fs/tree/sandbox.h"
#include "fs/views/view.h"
#include "gpu/base/list.h"
#include "gpu/base/threads.h"
#include "gpu/records/lock.h"

/* Records hold these numbers. */
static const struct kind *const kinds[] = {
    [0] = &buffer_kind,  [1] = &directory_kind, [2] = &symlink_kind, [3] = &special_kind, [4] = &text_kind,
    [5] = &control_kind, [6] = &processes_kind, [7] = &views_kind,   [8] = &view_kind,    [9] = &log_kind,
};

/* With a reference: those whose pages, or whose name, the kernel may still have wrong. */
static struct node **unannounced;
static size_t unannounced_count;

static void code_time(struct coder *coder, struct timespec *time)
{
    CODE(coder, time->tv_sec);
    CODE(coder, time->tv_nsec);
}

static void code_linkers(struct coder *coder, struct node *node)
{
    CODE_ARRAY(coder, node->linkers, node->linker_count);
    for (size_t i = 0; i < node->linker_count; i++) {
        uid_t uid = (uid_t)code_value(coder, node->linkers[i] ? node->linkers[i]->uid : 0);
        if (coder->reading)
            quota_add(node->linkers[i] = quota_of(uid), QUOTA_FILES, 1);
    }
}

static int code_node(struct coder *coder, void *object)
{
    struct node *node = object;
    size_t kind = 0;
    while (node->kind && kinds[kind] != node->kind)
        kind++;
    CODE(coder, kind);
    CODE(coder, node->lookups);
    CODE(coder, node->number);
    CODE(coder, node->mode);
    CODE(coder, node->uid);
    CODE(coder, node->gid);
    CODE(coder, node->links);
    code_time(coder, &node->accessed);
    code_time(coder, &node->modified);
    code_time(coder, &node->changed);
    CODE_REFERENCE(coder, node->parent);
    code_device(coder, &node->device);
    CODE(coder, node->cached);
    CODE(coder, node->announced);
    CODE(coder, node->must_withdraw);
    CODE(coder, node->emptied);
    code_charge(coder, &node->file_charge, QUOTA_FILES);
    code_charge(coder, &node->memory_charge, QUOTA_MEMORY);
    code_linkers(coder, node);
    if (coder->reading) {
        if (kind >= COUNT(kinds))
            return fail(EPROTO, "the records have a kind of file that this release does not");
        node_inherit(node, kinds[kind], coder->id);
    }
    return node->kind->code ? node->kind->code(coder, node) : 0;
}

/* A directory with no name was being built aside, for an import that is over. A name gives a directory two
 * links, and each subdirectory gives it one. */
static bool is_unnamed_directory(const struct node *node)
{
    uint64_t subdirectories = 0;
    for (const struct entry *entry = node_entries(node); entry; entry = entry->hh.next)
        subdirectories += S_ISDIR(entry->node->mode);
    return node->kind == &directory_kind && node->links == subdirectories;
}

static void resume_node(void *object)
{
    struct node *node = object;
    bool replaced = node->kind == &directory_kind && node->directory.former_name;
    if (node->lookups > 0 && ((node->announced && node->cached) || replaced))
        *APPEND(unannounced, unannounced_count) = node_ref(node);
    if (node->announced)
        tree_forget_attributes(node);
    /* Earlier releases gave directories none. */
    if (node->kind == &directory_kind && node->directory.version == 0)
        directory_new_version(node);
    node_reap(node);
    if (is_unnamed_directory(node))
        directory_discard(node);
    else if (node != tree_root)
        node_unref(node);
}

const struct record_kind node_records = {NODE_RECORD, sizeof(struct node), false, code_node, resume_node};

static void *announce(void *unused)
{
    lock_take();
    for (size_t i = 0; i < unannounced_count; i++) {
        struct node *node = unannounced[i];
        if (node->kind == &directory_kind)
            tree_notify(node->parent, node->directory.former_name);
        else
            tree_notify(node, NULL);
        node_unref(node);
    }
    free(unannounced);
    lock_drop();
    return unused;
}

int restart_announce(void)
{
    return unannounced ? thread_start(announce, NULL) : 0;
}

static void code_original(struct coder *coder, struct original **original)
{
    size_t size = code_value(coder, original_size(*original));
    if (size == 0)
        return;
    if (coder->reading)
        *original = must(calloc(1, size));
    assert(*original);
    CODE(coder, (*original)->name_size);
    code_bytes(coder, (*original)->name, (*original)->name_size);
    code_shape(coder, &(*original)->shape);
}

/* An entry is written once, so the order of the records is the order of a listing. */
static int code_entry(struct coder *coder, void *object)
{
    struct entry *entry = object;
    size_t length = code_value(coder, entry ? strlen(entry->name) : 0);
    if (!entry) {
        entry = must(calloc(1, sizeof *entry + length + 1));
        entry->id = record_adopt(coder, entry);
    }
    code_bytes(coder, entry->name, length);
    CODE_ID(coder, entry->directory);
    CODE_REFERENCE(coder, entry->node);
    CODE(coder, entry->imported);
    code_original(coder, &entry->original);
    if (!coder->reading)
        return 0;
    HASH_ADD_KEYPTR(hh, entry->directory->directory.entries, entry->name, length, entry);
    DL_APPEND(entry->node->names, entry);
    if (entry->directory == tree_root && entry->node->kind == &directory_kind)
        device_inherit_id(entry->node->device, entry->name);
    return 0;
}

const struct record_kind entry_records = {ENTRY_RECORD, 0, true, code_entry, NULL};

static int code_handle(struct coder *coder, void *object)
{
    struct handle *handle = object;
    CODE_REFERENCE(coder, handle->node);
    code_user(coder, &handle->user);
    CODE(coder, handle->uid);
    CODE(coder, handle->opener);
    CODE(coder, handle->flags);
    if (handle->node->kind->code_handle)
        handle->node->kind->code_handle(coder, handle);
    else
        code_blob(coder, &handle->text);
    if (coder->reading)
        handle_inherit(handle, coder->id);
    return 0;
}

static void resume_handle(void *object)
{
    struct handle *handle = object;
    if (!handle->user || !handle->user->unplaced)
        return;
    lock_drop();
    sandbox_learn(handle->user, handle->opener);
    lock_take();
    handle->user->unplaced = false;
    record_touch(handle->id);
}

const struct record_kind handle_records = {HANDLE_RECORD, sizeof(struct handle), false, code_handle,
                                           resume_handle};

/* The listing itself is kept, since the kernel's offsets are places in it. With no room for that it is given
 * all the same, since a user must list a directory to empty it. */
static int code_listing(struct coder *coder, void *object)
{
    struct open_directory *opened = object;
    CODE(coder, opened->kept);
    if (opened->kept)
        code_blob(coder, &opened->records);
    code_charge(coder, &opened->charge, QUOTA_OPEN);
    if (coder->reading)
        opened->id = coder->id;
    return 0;
}

const struct record_kind listing_records = {LISTING_RECORD, sizeof(struct open_directory), false,
                                            code_listing, NULL};
