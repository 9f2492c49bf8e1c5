/* Writing and reading files of entries. */
#include "common/entries.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

static int too_long(void)
{
    return fail(EFBIG, "a directory's list of tensors is limited to %" PRIu64 " bytes", ENTRIES_MAX);
}

static size_t size_of(const struct gpufs_entry *entry)
{
    return sizeof *entry + entry->original_size + entry->name_size + entry->text_size;
}

static int make_room(struct entries *entries, size_t room)
{
    char *larger = realloc(entries->bytes, MAX(room, 1));
    if (!larger)
        return fail(ENOMEM, "no host memory for the list of tensors");
    entries->bytes = larger;
    entries->room = room;
    return 0;
}

/* The source may be NULL if there is nothing to copy. */
static void append(struct entries *entries, const void *bytes, size_t size)
{
    if (size > 0)
        memcpy(entries->bytes + entries->size, bytes, size);
    entries->size += size;
}

int entries_add(struct entries *entries, const struct listed *listed)
{
    const struct gpufs_entry *entry = &listed->entry;
    size_t end = entries->size + size_of(entry);
    if (end > ENTRIES_MAX)
        return too_long();
    if (end > entries->room)
        TRY(make_room(entries, 2 * end));
    append(entries, entry, sizeof *entry);
    append(entries, listed->original, entry->original_size);
    append(entries, listed->name, entry->name_size);
    append(entries, listed->text, entry->text_size);
    return 0;
}

int entries_next(struct entries *entries, struct listed *listed)
{
    struct gpufs_entry *entry = &listed->entry;
    size_t left = entries->size - entries->cursor;
    if (left == 0)
        return 0;
    memcpy(entry, entries->bytes + entries->cursor, MIN(left, sizeof *entry));
    if (left < sizeof *entry || left < size_of(entry) || entry->kind > GPUFS_SPECIAL ||
        MAX(entry->form.axes, entry->stated_axes) > COUNT(entry->form.size))
        return fail(EPROTO, "the list of tensors is damaged");
    entry->form.scalar[sizeof entry->form.scalar - 1] = '\0';
    entry->kept.library.name[sizeof entry->kept.library.name - 1] = '\0';
    listed->original = entries->bytes + entries->cursor + sizeof *entry;
    listed->name = listed->original + entry->original_size;
    listed->text = listed->name + entry->name_size;
    entries->cursor += size_of(entry);
    return 1;
}

void entries_clear(struct entries *entries)
{
    free(entries->bytes);
    *entries = (struct entries){0};
}

int entries_save(const struct entries *entries)
{
    int fd = memfd_create("gpufs-entries", MFD_CLOEXEC);
    if (fd >= 0 && write(fd, entries->bytes, entries->size) == (ssize_t)entries->size)
        return fd;
    int result = fail_errno("cannot keep the list of tensors");
    close_at(&fd);
    return result;
}

/* Only memory has seals, and reading it cannot hang. */
int entries_measure(int fd)
{
    struct stat status;
    if (fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &status) < 0)
        return fail(EPROTO, "the list of tensors is missing");
    return (uint64_t)status.st_size > ENTRIES_MAX ? too_long() : (int)status.st_size;
}

int entries_load(struct entries *entries, int fd, int size)
{
    TRY(size);
    entries->size = (size_t)size;
    TRY(make_room(entries, entries->size));
    return pread(fd, entries->bytes, entries->size, 0) == size ? 0
                                                               : fail(EIO, "cannot read the list of tensors");
}
