/* A manifest's parts, and their places in a file. */
#include "fs/formats/manifest.h"

const struct scalar_facts *part_widen(struct part *part)
{
    const struct form *form = &part->content.form;
    part->widened = form->type.scalar == BF16 || form->type.scalar > C128;
    const struct scalar_facts *scalar = &scalars[part->widened ? F32 : form->type.scalar];
    part->size = shape_count(&form->shape) * form->type.channels * scalar->size;
    return scalar;
}

struct shape_name part_shape(const struct part *part)
{
    const struct form *form = &part->content.form;
    struct shape_name name = form->shape.axes ? shape_numpy(&form->shape) : (struct shape_name){""};
    size_t length = strlen(name.text);
    if (form->type.channels > 1)
        snprintf(name.text + length, sizeof name.text - length, "%s%u", length ? "," : "",
                 form->type.channels);
    return name;
}

int part_alignment(const struct part *part)
{
    unsigned size = scalars[part->content.form.type.scalar].size;
    return (int)(size & -size);
}

struct part *manifest_add(struct manifest *manifest, struct part part)
{
    return memcpy(APPEND(manifest->parts, manifest->count), &part, sizeof part);
}

struct part *manifest_next(const struct manifest *manifest, const struct part *after)
{
    for (size_t i = after ? (size_t)(after - manifest->parts) + 1 : 0; i < manifest->count; i++)
        if (manifest->parts[i].kind == GPUFS_BUFFER && !manifest->parts[i].kept.failed)
            return &manifest->parts[i];
    return NULL;
}

char *manifest_path(const struct manifest *manifest, const struct part *part)
{
    const struct part *top = manifest->parts;
    size_t size = 0;
    for (const struct part *step = part; step != top; step = &top[step->parent])
        size += strlen(step->name) + (step != part);
    char *path = must(calloc(size + 1, 1)), *start = path + size;
    for (const struct part *step = part; step != top; step = &top[step->parent]) {
        if (step != part)
            *--start = '/';
        start -= strlen(step->name);
        memcpy(start, step->name, strlen(step->name)); /* NOLINT(bugprone-not-null-terminated-result) */
    }
    return path;
}

int manifest_blame(const struct manifest *manifest, const struct part *part, int error)
{
    char *path = manifest_path(manifest, part);
    if (*path)
        error_set("%.300s: %s", path, error_text());
    free(path);
    return error;
}

static int by_offset(const void *a, const void *b)
{
    const struct part *left = a, *right = b;
    uint64_t x = left->offset == right->offset ? left->size : left->offset;
    uint64_t y = left->offset == right->offset ? right->size : right->offset;
    return (x > y) - (x < y);
}

void manifest_sort(struct manifest *manifest)
{
    struct part *parts = manifest->parts;
    for (uint32_t i = 0; i < manifest->count; i++)
        parts[i].unsorted = i;
    qsort(parts + 1, manifest->count - 1, sizeof *parts, by_offset);
    uint32_t *sorted = must(calloc(manifest->count, sizeof *sorted));
    for (uint32_t i = 0; i < manifest->count; i++)
        sorted[parts[i].unsorted] = i;
    for (struct part *part = parts; part < parts + manifest->count; part++) {
        part->parent = sorted[part->parent];
        if (part->kind == GPUFS_LINK)
            part->link = sorted[part->link];
    }
    free(sorted);
}

void manifest_place(struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->count; i++) {
        manifest->parts[i].offset = manifest->size;
        manifest->size = size_add(manifest->size, manifest->parts[i].size);
    }
}

struct part *manifest_find(const struct manifest *manifest, uint64_t offset)
{
    size_t low = 0, high = manifest->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (manifest->parts[middle].offset + manifest->parts[middle].size > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low < manifest->count ? &manifest->parts[low] : NULL;
}

void manifest_clear(struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->count; i++) {
        free(manifest->parts[i].name);
        free(manifest->parts[i].original);
        free(manifest->parts[i].text);
        content_clear(&manifest->parts[i].content);
    }
    free(manifest->parts);
    blob_clear(&manifest->header);
    *manifest = (struct manifest){0};
}
