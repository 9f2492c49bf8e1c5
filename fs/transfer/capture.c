/* From nodes to a manifest. */
#include "fs/transfer/capture.h"

#include "gpu/records/lock.h"

struct walk {
    struct manifest *manifest;
    capture_rule *rule;
    void *context;
    uint64_t number, cost;
};

static struct gpufs_time time_of(struct timespec time)
{
    return (struct gpufs_time){time.tv_sec, (uint64_t)time.tv_nsec};
}

void capture_attributes(struct part *part, const struct node *node)
{
    part->kept.mode = node->mode;
    part->kept.uid = node->uid;
    part->kept.gid = node->gid;
    part->kept.library = node->library;
    part->kept.accessed = time_of(node->accessed);
    part->kept.modified = time_of(node->modified);
}

static int take_text(struct walk *walk, struct part *part, const char *text)
{
    if (text && !(part->text = strdup(text)))
        return fail(ENOMEM, "no host memory for the metadata");
    walk->cost += strlen(text ?: "");
    return 0;
}

static int take_node(struct walk *walk, struct part *part, struct node *node)
{
    node->walk = walk->number;
    node->walk_entry = (uint32_t)(part - walk->manifest->parts);
    part->node = node_ref(node);
    if (node->kind == &buffer_kind) {
        part->content = content_ref(&node->buffer.content);
        part->revision = node->buffer.revision;
        return take_text(walk, part, node->buffer.columns);
    }
    if (node->kind == &directory_kind) {
        part->kind = GPUFS_DIRECTORY;
        part->kept.loaded = node->directory.loaded;
        return take_text(walk, part, node->directory.metadata);
    }
    if (node->kind == &symlink_kind) {
        part->kind = GPUFS_SYMLINK;
        return take_text(walk, part, node->target);
    }
    part->kind = GPUFS_SPECIAL;
    part->kept.special = (uint32_t)node->special;
    return 0;
}

static int take_name(struct walk *walk, struct part *part, const struct entry *entry)
{
    const struct original *original = entry->original;
    part->name = copy_text(entry->name);
    part->parent = entry->directory->walk_entry;
    part->kept.imported = entry->imported;
    walk->cost += sizeof *part + strlen(entry->name) + original_size(original);
    return original ? part_set_original(part, original->name, original->name_size, &original->shape) : 0;
}

/* The top has no `entry`. */
static int visit(struct walk *walk, struct node *node, const struct entry *entry, unsigned depth)
{
    bool is_link = node->walk == walk->number;
    int verdict = walk->rule && !is_link ? walk->rule(walk->context, node, depth, walk->cost) : TAKE;
    if (verdict == LEAVE_OUT)
        return 0;
    struct part *part = APPEND(walk->manifest->parts, walk->manifest->count);
    if (entry)
        TRY(take_name(walk, part, entry));
    if (verdict < 0)
        return manifest_blame(walk->manifest, part, verdict);
    if (is_link) {
        part->kind = GPUFS_LINK;
        part->link = node->walk_entry;
        return 0;
    }
    capture_attributes(part, node);
    if (verdict == NAME_ONLY) {
        part->kind = GPUFS_APART;
        part->size = node->kind == &buffer_kind ? form_bytes(&node->buffer.content.form) : 0;
        return 0;
    }
    TRY(take_node(walk, part, node));
    if (node->kind == &directory_kind)
        for (const struct entry *below = node->directory.entries; below; below = below->hh.next)
            TRY(visit(walk, below->node, below, depth + 1));
    return 0;
}

int capture_tree(struct manifest *manifest, struct node *top, capture_rule *rule, void *context)
{
    lock_assert_held();
    return visit(&(struct walk){manifest, rule, context, node_new_walk(), 0}, top, NULL, 0);
}

void capture_let_go(struct part *part)
{
    node_unref(part->node);
    part->node = NULL;
}

void capture_clear(struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->count; i++)
        capture_let_go(&manifest->parts[i]);
    manifest_clear(manifest);
}
