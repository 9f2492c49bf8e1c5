/* The files' names for tensors, whose own names may be any text. A name that a file can have is kept. Any
 * other is spelled anew, and since that spelling could be another tensor's name, it is recorded and never
 * decoded. */
#include "fs/formats/container.h"

#include "fs/tree/directory.h"

#include <limits.h>

/* A name that needs a number is cut here, which leaves room for a view's extension too. */
#define NUMBERED_MAX 200

struct original *original_new(const char *name, size_t size)
{
    struct original *original = calloc(1, sizeof *original + size + 1);
    if (original) {
        original->name_size = size;
        memcpy(original->name, name, size);
    }
    return original;
}

int original_of(const struct listed *listed, struct original **original)
{
    *original = original_new(listed->name, listed->entry.name_size);
    if (!*original)
        return fail(ENOMEM, "no host memory for a tensor's name");
    (*original)->shape = shape_of(listed->entry.stated_axes, listed->entry.stated);
    return 0;
}

void original_list(const struct original *original, struct listed *listed)
{
    if (!original)
        return;
    listed->name = original->name;
    listed->entry.name_size = (uint32_t)original->name_size;
    listed->entry.kept.renamed = true;
    listed->entry.stated_axes = original->shape.axes;
    memcpy(listed->entry.stated, original->shape.size, sizeof listed->entry.stated);
}

struct listed listed_as(const char *file, const struct original *original, uint32_t parent)
{
    struct listed listed = {.entry = {.parent = parent, .file_size = (uint32_t)strlen(file)}, .file = file};
    original_list(original, &listed);
    return listed;
}

/* A set of names that others own, with room for one for each part. */
struct name_set {
    struct member {
        UT_hash_handle hh;
    } * room, *members;
};

/* Returns false if the name is there already. */
static bool add(struct name_set *set, const char *name, size_t size)
{
    struct member *member;
    HASH_FIND(hh, set->members, name, size, member);
    if (member)
        return false;
    member = &set->room[HASH_COUNT(set->members)];
    HASH_ADD_KEYPTR(hh, set->members, name, size, member);
    return true;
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
static char *name_anew(const struct original *original, struct name_set *taken, size_t *last_number)
{
    char text[NAME_MAX + 4];
    size_t length = spell(original, text), cut = MIN(length, NUMBERED_MAX);
    while (((unsigned char)text[cut] & 0xC0) == 0x80 && cut > 0)
        cut--;
    char *name = length <= NAME_MAX ? copy_text(text) : NULL;
    while (!name || !add(taken, name, strlen(name))) {
        free(name);
        name = format("%.*s~%zu", (int)cut, text, ++*last_number);
    }
    return name;
}

static int check_distinct(struct container *container, struct name_set *seen)
{
    for (size_t i = 0; i < container->part_count; i++) {
        struct part *part = &container->parts[i];
        if (!part->original)
            part->original = must(original_new(part->name, strlen(part->name)));
        if (!add(seen, part->original->name, part->original->name_size))
            return fail(EINVAL, "the tensor \"%.300s\" is there twice", part->original->name);
    }
    return 0;
}

static void name_files(struct container *container, struct name_set *taken)
{
    for (size_t i = 0; i < container->part_count; i++) {
        struct part *part = &container->parts[i];
        free(part->name);
        part->name = suits_a_file(part->original) ? copy_text(part->original->name) : NULL;
        if (part->name)
            add(taken, part->name, strlen(part->name));
        if (part->name && part->original->shape.axes == 0) {
            free(part->original);
            part->original = NULL;
        }
    }
    size_t last_number = 0;
    for (size_t i = 0; i < container->part_count; i++)
        if (!container->parts[i].name)
            container->parts[i].name = name_anew(container->parts[i].original, taken, &last_number);
}

int container_name_files(struct container *container)
{
    struct name_set set = {calloc(container->part_count + 1, sizeof *set.room), NULL};
    int result =
        set.room ? check_distinct(container, &set) : fail(ENOMEM, "no host memory for the tensors' names");
    HASH_CLEAR(hh, set.members);
    if (result == 0)
        name_files(container, &set);
    HASH_CLEAR(hh, set.members);
    free(set.room);
    return result;
}
