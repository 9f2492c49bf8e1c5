/* A digest of a tree's names and of its buffers' generations stands for its contents. */
#include "fs/tree/origin.h"

#include "gpu/base/digest.h"

struct survey {
    uint64_t digest;
    bool changing; /* something is writing to it, or it has what no import made */
    bool mapped;   /* a process has had its memory with the right to write, and would have left no trace */
};

static void mix(struct survey *survey, const void *bytes, size_t size)
{
    survey->digest = digest_short(survey->digest, bytes, size);
}

static void survey_node(struct survey *survey, const struct node *node, unsigned depth)
{
    if (node->kind == &buffer_kind) {
        const struct buffer *buffer = &node->buffer;
        const struct storage *storage = buffer->content.storage;
        uint64_t facts[] = {storage->generation, buffer->revision, form_bytes(&buffer->content.form)};
        mix(survey, facts, sizeof facts);
        survey->changing = survey->changing || storage_writers(storage);
        survey->mapped = survey->mapped || (storage->block.region && storage->block.region->shared);
    }
    if (node->kind != &directory_kind)
        return;
    survey->changing = survey->changing || depth > LOADED_DEPTH_MAX;
    for (const struct entry *entry = node->directory.entries; entry && !survey->changing;
         entry = entry->hh.next) {
        mix(survey, entry->name, strlen(entry->name));
        mix(survey, &entry->node->number, sizeof entry->node->number);
        survey->changing = !entry->imported;
        survey_node(survey, entry->node, depth + 1);
    }
}

static struct survey survey_of(const struct node *node)
{
    struct survey survey = {0};
    survey_node(&survey, node, 0);
    return survey;
}

void origin_record(struct node *directory)
{
    struct directory *top = &directory->directory;
    record_touch(directory->id);
    top->loader = directory->uid;
    struct survey survey = survey_of(directory);
    top->digest = survey.digest;
    if (survey.changing || survey.mapped)
        top->origin = (struct gpufs_origin){0};
}

bool origin_holds(const struct node *directory, struct gpufs_origin origin, uid_t uid)
{
    if (directory->kind != &directory_kind || memcmp(&origin, &(struct gpufs_origin){0}, sizeof origin) == 0)
        return false;
    const struct directory *top = &directory->directory;
    if (memcmp(&origin, &top->origin, sizeof origin) != 0 || (top->loader != uid && top->loader != 0))
        return false;
    struct survey survey = survey_of(directory);
    return !survey.changing && !survey.mapped && survey.digest == top->digest;
}

bool origin_is_unchanged(const struct node *directory)
{
    struct survey survey = survey_of(directory);
    return !survey.changing && survey.digest == directory->directory.digest;
}

void stamp_record(struct node *node, uint32_t format)
{
    node->stamp = (struct stamp){format, format ? survey_of(node).digest : 0};
    record_touch(node->id);
}

/* A stamp guards against a loss, so what only might have been written keeps it. */
bool stamp_holds(const struct node *node)
{
    if (!node->stamp.format)
        return false;
    struct survey survey = survey_of(node);
    return !survey.changing && survey.digest == node->stamp.digest;
}
