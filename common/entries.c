/* Lists of entries, and the files in which they travel. */
#include "common/entries.h"

#include "common/wire.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static int too_long(void)
{
    return fail(EFBIG, "a directory's list of tensors is limited to %" PRIu64 " bytes", ENTRIES_MAX);
}

static size_t size_of_texts(const struct gpufs_entry *entry)
{
    return (size_t)entry->name_size + entry->file_size + entry->text_size;
}

/* The source may be NULL if there is nothing to copy. */
static char *append(char *to, const void *bytes, size_t size)
{
    return size ? mempcpy(to, bytes, size) : to;
}

static int make_room(struct entries *entries)
{
    if (entries->count + 1 < entries->room)
        return 0;
    uint32_t room = 2 * (entries->count + 1);
    struct listed *larger = reallocarray(entries->listed, room, sizeof *larger);
    if (!larger)
        return fail(ENOMEM, "out of host memory");
    entries->listed = larger;
    entries->room = room;
    return 0;
}

int entries_add(struct entries *entries, const struct listed *listed)
{
    const struct gpufs_entry *entry = &listed->entry;
    if (entry->kind > GPUFS_SPECIAL || MAX(entry->parent, entry->link) > entries->count ||
        MAX(entry->form.axes, entry->stated_axes) > COUNT(entry->form.size))
        return fail(EPROTO, "the list of tensors is damaged");
    TRY(make_room(entries));
    char *name = calloc(size_of_texts(entry) + 3, 1);
    if (!name)
        return fail(ENOMEM, "out of host memory");
    char *file = append(name, listed->name, entry->name_size) + 1;
    char *text = append(file, listed->file, entry->file_size) + 1;
    append(text, listed->text, entry->text_size);
    entries->listed[++entries->count] = (struct listed){*entry, name, file, text};
    entries->size += sizeof *entry + size_of_texts(entry);
    return (int)entries->count;
}

int entries_next(struct entries *entries, struct listed *listed)
{
    if (entries->cursor == entries->count)
        return 0;
    *listed = entries->listed[++entries->cursor];
    return (int)entries->cursor;
}

void entries_clear(struct entries *entries)
{
    for (uint32_t number = 1; number <= entries->count; number++)
        free((char *)entries->listed[number].name);
    free(entries->listed);
    *entries = (struct entries){0};
}

int entries_save(const struct entries *entries)
{
    if (entries->size > ENTRIES_MAX)
        return too_long();
    char *bytes = malloc(entries->size + 1), *end = bytes;
    if (!bytes)
        return fail(ENOMEM, "out of host memory");
    for (uint32_t number = 1; number <= entries->count; number++) {
        const struct listed *listed = &entries->listed[number];
        end = append(end, &listed->entry, sizeof listed->entry);
        end = append(end, listed->name, listed->entry.name_size);
        end = append(end, listed->file, listed->entry.file_size);
        end = append(end, listed->text, listed->entry.text_size);
    }
    int fd = memfd_create("gpufs-entries", MFD_CLOEXEC), result = fd;
    if (fd < 0 || write(fd, bytes, entries->size) != (ssize_t)entries->size) {
        result = fail_errno("cannot keep the list of tensors");
        close_if_open(fd);
    }
    free(bytes);
    return result;
}

/* Only memory has seals, and reading it cannot hang. */
int64_t entries_measure(int fd)
{
    struct stat status;
    if (fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &status) < 0)
        return fail(EPROTO, "the list of tensors is missing");
    return (uint64_t)status.st_size > ENTRIES_MAX ? too_long() : status.st_size;
}

static int parse(struct entries *entries, const char *bytes, size_t size)
{
    while (entries->size < size) {
        struct listed listed;
        struct gpufs_entry *entry = &listed.entry;
        size_t left = size - entries->size;
        if (left < sizeof *entry)
            return fail(EPROTO, "the list of tensors is cut short");
        memcpy(entry, bytes + entries->size, sizeof *entry);
        if (size_of_texts(entry) > left - sizeof *entry)
            return fail(EPROTO, "the list of tensors is cut short");
        entry->form.scalar[sizeof entry->form.scalar - 1] = '\0';
        listed.name = bytes + entries->size + sizeof *entry;
        listed.file = listed.name + entry->name_size;
        listed.text = listed.file + entry->file_size;
        TRY(entries_add(entries, &listed));
    }
    return 0;
}

int entries_load(struct entries *entries, int fd, size_t size)
{
    *entries = (struct entries){0};
    char *bytes = malloc(size + 1);
    if (!bytes)
        return fail(ENOMEM, "out of host memory");
    int result = pread(fd, bytes, size, 0) == (ssize_t)size ? parse(entries, bytes, size)
                                                            : fail(EIO, "cannot read the list of tensors");
    free(bytes);
    return result;
}

int entries_receive(struct entries *entries, int fd)
{
    int64_t size = entries_measure(fd);
    return size < 0 ? (int)size : entries_load(entries, fd, (size_t)size);
}
