/* The files' names for tensors, whose own names may be any text. A name that a file can have is kept. Any
 * other is spelled anew, and since that spelling could be another tensor's name, it is recorded and never
 * decoded. */
#include "fs/formats/manifest.h"

#include "common/names.h"

#include <limits.h>
#include <uthash.h>

/* A name that needs a number is cut here, which leaves room for a view's extension too. */
#define NUMBERED_MAX 200

int part_set_original(struct part *part, const char *name, size_t size, const struct shape *shape)
{
    part->original = calloc(1, sizeof *part->original + size + 1);
    if (!part->original)
        return fail(ENOMEM, "no host memory for a tensor's name");
    if (shape)
        part->original->shape = *shape;
    part->original->name_size = size;
    memcpy(part->original->name, name, size);
    return 0;
}

/* One for each part. */
struct member {
    UT_hash_handle hh;
    struct member *inside; /* of a directory: the set of the names in it */
    size_t last_number;    /* that one of those was given */
};

/* Returns false if the name is there already. */
static bool add(struct member *directory, struct member *member, const char *name, size_t size)
{
    const struct member *other;
    HASH_FIND(hh, directory->inside, name, size, other);
    if (!other)
        HASH_ADD_KEYPTR(hh, directory->inside, name, size, member);
    return !other;
}

static bool suits_a_file(const struct original *original)
{
    return original->name_size > 0 && original->name_size <= NAME_MAX &&
           strcspn(original->name, "/") == original->name_size && !name_is_reserved(original->name);
}

/* Spells as much as fits, or a little more, and returns its length. */
static size_t spell(const struct original *original, char text[NAME_MAX + 4])
{
    bool reserved = strlen(original->name) == original->name_size && name_is_reserved(original->name);
    size_t length = 0;
    for (size_t i = 0; i < original->name_size && length <= NAME_MAX; i++) {
        unsigned char byte = (unsigned char)original->name[i];
        bool escaped = byte == '/' || byte == '\0' || (i == 0 && reserved);
        length += (size_t)snprintf(text + length, 4, escaped ? "%%%02X" : "%c", byte);
    }
    return length ? length : (size_t)snprintf(text, 2, "%%");
}

/* No number is tried twice, so the work stays in proportion however the names were chosen. */
static char *name_anew(const struct original *original, struct member *directory, struct member *member)
{
    char text[NAME_MAX + 4];
    size_t length = spell(original, text), cut = MIN(length, NUMBERED_MAX);
    while (((unsigned char)text[cut] & 0xC0) == 0x80 && cut > 0)
        cut--;
    HASH_DEL(directory->inside, member);
    char *name = length <= NAME_MAX ? copy_text(text) : NULL;
    while (!name || !add(directory, member, name, strlen(name))) {
        free(name);
        name = format("%.*s~%zu", (int)cut, text, ++directory->last_number);
    }
    return name;
}

static int name_files(struct manifest *manifest, struct member *members)
{
    for (size_t i = 1; i < manifest->count; i++) {
        struct part *part = &manifest->parts[i];
        if (!part->original)
            TRY(part_set_original(part, part->name, strlen(part->name), NULL));
        if (!add(&members[part->parent], &members[i], part->original->name, part->original->name_size))
            return fail(EINVAL, "the tensor \"%.300s\" is there twice", part->original->name);
    }
    for (size_t i = 1; i < manifest->count; i++) {
        struct part *part = &manifest->parts[i];
        free(part->name);
        if (suits_a_file(part->original))
            part->name = copy_text(part->original->name);
        else
            part->name = name_anew(part->original, &members[part->parent], &members[i]);
    }
    return 0;
}

int manifest_name_files(struct manifest *manifest)
{
    struct member *members = calloc(manifest->count, sizeof *members);
    if (!members)
        return fail(ENOMEM, "no host memory for the tensors' names");
    int result = name_files(manifest, members);
    for (size_t i = 0; i < manifest->count; i++) {
        struct part *part = &manifest->parts[i];
        HASH_CLEAR(hh, members[i].inside);
        if (part->original && suits_a_file(part->original) && part->original->shape.axes == 0) {
            free(part->original);
            part->original = NULL;
        }
    }
    free(members);
    return result;
}
