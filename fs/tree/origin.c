/* A digest of a tree's names and of its buffers' generations stands for its contents. */
#include "fs/tree/origin.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

static void mix(uint64_t *digest, const void *bytes, size_t size)
{
    *digest = XXH3_64bits_withSeed(bytes, size, *digest);
}

/* A process that has mapped a pack for writing may have written to any of it, and left no trace. */
static bool mix_buffer(uint64_t *digest, const struct buffer *buffer)
{
    const struct storage *storage = buffer->content.storage;
    uint64_t facts[] = {storage->generation, buffer->version, form_bytes(&buffer->content.form)};
    mix(digest, facts, sizeof facts);
    return !storage_writers(storage) && !(storage->block.region && storage->block.region->shared);
}

/* Returns false if no digest could vouch for the tree. */
static bool mix_tree(uint64_t *digest, const struct node *directory, unsigned depth)
{
    for (const struct entry *entry = directory->directory.entries; entry; entry = entry->hh.next) {
        const struct node *node = entry->node;
        mix(digest, entry->name, strlen(entry->name));
        mix(digest, &node->number, sizeof node->number);
        if (!entry->imported || (node->kind == &buffer_kind && !mix_buffer(digest, &node->buffer)))
            return false;
        if (node->kind == &directory_kind &&
            (depth == LOADED_DEPTH_MAX || !mix_tree(digest, node, depth + 1)))
            return false;
    }
    return true;
}

void origin_record(struct node *directory)
{
    struct directory *top = &directory->directory;
    record_touch(directory->id);
    top->loader = directory->uid;
    top->digest = 0;
    if (!mix_tree(&top->digest, directory, 0))
        top->origin = (struct gpufs_origin){0};
}

bool origin_holds(const struct node *directory, struct gpufs_origin origin, uid_t uid)
{
    if (directory->kind != &directory_kind || memcmp(&origin, &(struct gpufs_origin){0}, sizeof origin) == 0)
        return false;
    const struct directory *top = &directory->directory;
    uint64_t digest = 0;
    return memcmp(&origin, &top->origin, sizeof origin) == 0 && (top->loader == uid || top->loader == 0) &&
           mix_tree(&digest, directory, 0) && digest == top->digest;
}

static bool digest_node(const struct node *node, uint64_t *digest)
{
    *digest = 0;
    return node->kind == &buffer_kind ? mix_buffer(digest, &node->buffer) : mix_tree(digest, node, 0);
}

void stamp_record(struct node *node, uint32_t format)
{
    node->stamp = (struct stamp){.format = format};
    if (format)
        digest_node(node, &node->stamp.digest);
    record_touch(node->id);
}

bool stamp_holds(const struct node *node)
{
    uint64_t digest;
    return node->stamp.format && digest_node(node, &digest) && digest == node->stamp.digest;
}
