/* From nodes to entries. */
#include "fs/transfer/capture.h"

#include "fs/formats/saved.h"
#include "gpu/records/lock.h"

struct walk {
    struct capture *capture;
    capture_rule *rule;
    void *context;
    uint64_t number;
};

static struct gpufs_time time_of(struct timespec time)
{
    return (struct gpufs_time){time.tv_sec, (uint64_t)time.tv_nsec};
}

void describe_node(struct gpufs_entry *entry, const struct node *node)
{
    entry->mode = node->mode;
    entry->kept.uid = node->uid;
    entry->kept.gid = node->gid;
    entry->kept.accessed = time_of(node->accessed);
    entry->kept.modified = time_of(node->modified);
}

void describe_content(struct gpufs_entry *entry, const struct content *content)
{
    struct form form = content->form;
    form.managed = content->storage->managed;
    saved_set_form(entry, &form);
}

static int add_buffer(struct capture *capture, struct listed *listed, struct node *node,
                      const struct content *content)
{
    listed->entry.kind = GPUFS_BUFFER;
    int number = entries_add(&capture->entries, listed);
    TRY(number);
    struct captured *buffer = APPEND(capture->buffers, capture->count);
    *buffer = (struct captured){.number = (uint32_t)number, .content = content_ref(content)};
    if (node) {
        buffer->node = node_ref(node);
        buffer->version = node->buffer.version;
    }
    return number;
}

/* Returns the entry's number. */
static int take(struct capture *capture, struct listed *listed, struct node *node)
{
    struct gpufs_entry *entry = &listed->entry;
    if (node->kind == &buffer_kind)
        return add_buffer(capture, listed, node, &node->buffer.content);
    if (node->kind == &directory_kind) {
        entry->kind = GPUFS_DIRECTORY;
        entry->kept.loaded = node->directory.loaded;
        listed->text = node->directory.metadata;
    } else if (node->kind == &symlink_kind) {
        entry->kind = GPUFS_SYMLINK;
        listed->text = node->target;
    } else {
        entry->kind = GPUFS_SPECIAL;
        entry->kept.special = (uint32_t)node->special;
    }
    entry->text_size = listed->text ? (uint32_t)strlen(listed->text) : 0;
    return entries_add(&capture->entries, listed);
}

static int blame(const struct capture *capture, const struct listed *listed, int error)
{
    if (!listed->entry.parent)
        return error;
    char *path = saved_tensor_name(capture->entries.listed, listed);
    error_set("%.300s: %s", path, error_text());
    free(path);
    return error;
}

static int visit(struct walk *walk, struct node *node, struct listed *listed, unsigned depth)
{
    struct capture *capture = walk->capture;
    if (node->walk == walk->number) {
        listed->entry.kind = GPUFS_LINK;
        listed->entry.link = node->walk_entry;
        return entries_add(&capture->entries, listed);
    }
    int verdict = walk->rule ? walk->rule(walk->context, node, depth) : TAKE;
    if (verdict < 0)
        return blame(capture, listed, verdict);
    if (verdict == LEAVE_OUT)
        return 0;
    describe_node(&listed->entry, node);
    if (verdict == NAME_ONLY) {
        listed->entry.kind = GPUFS_APART;
        if (node->kind == &buffer_kind) {
            struct form bytes = form_plain(form_bytes(&node->buffer.content.form));
            saved_set_form(&listed->entry, &bytes);
        }
        return entries_add(&capture->entries, listed);
    }
    int number = take(capture, listed, node);
    TRY(number);
    node->walk = walk->number;
    node->walk_entry = (uint32_t)number;
    if (node->kind != &directory_kind)
        return 0;
    for (const struct entry *entry = node->directory.entries; entry; entry = entry->hh.next) {
        struct listed below = listed_as(entry->name, entry->original, (uint32_t)number);
        below.entry.kept.imported = entry->imported;
        TRY(visit(walk, entry->node, &below, depth + 1));
    }
    return 0;
}

int capture_tree(struct capture *capture, struct node *top, capture_rule *rule, void *context)
{
    lock_assert_held();
    TRY(visit(&(struct walk){capture, rule, context, node_new_walk()}, top, &(struct listed){0}, 0));
    return 0;
}

int capture_content(struct capture *capture, const struct content *content)
{
    TRY(add_buffer(capture, &(struct listed){0}, NULL, content));
    return 0;
}

void capture_let_go(struct capture *capture)
{
    for (size_t i = 0; i < capture->count; i++) {
        node_unref(capture->buffers[i].node);
        content_clear(&capture->buffers[i].content);
    }
    free(capture->buffers);
    capture->buffers = NULL;
    capture->count = 0;
}

void capture_clear(struct capture *capture)
{
    capture_let_go(capture);
    entries_clear(&capture->entries);
}
