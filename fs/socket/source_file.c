/* Reading a client's file, through the page cache or past it. */
#include "fs/socket/source_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Files in /proc and /sys answer by who reads them, which here would be the server. */
int source_examine(int fd, struct source_file *file)
{
    struct stat status;
    struct statfs filesystem;
    if (fstat(fd, &status) < 0 || fstatfs(fd, &filesystem) < 0)
        return fail_errno("cannot read the file");
    if (!S_ISREG(status.st_mode) || filesystem.f_type == PROC_SUPER_MAGIC || filesystem.f_type == SYSFS_MAGIC)
        return fail(EINVAL, "put takes a regular file: use cat for anything else");
    *file = (struct source_file){fd,
                                 (uint64_t)status.st_size,
                                 status.st_mode & ACCESSPERMS,
                                 status.st_mtim,
                                 filesystem.f_type != TMPFS_MAGIC && filesystem.f_type != FUSE_MAGIC,
                                 filesystem.f_type == FUSE_MAGIC};
    return 0;
}

/* Another program might never answer a fault, and this mount's own would wait for the server. */
bool source_can_be_mapped(const struct source_file *file)
{
    void *mapping = file->on_fuse ? MAP_FAILED : mmap(NULL, 1, PROT_READ, MAP_SHARED, file->fd, 0);
    return mapping != MAP_FAILED && munmap(mapping, 1) == 0;
}

static bool lacks_page(char *mapping, uint64_t offset)
{
    unsigned char state;
    return mincore(mapping + offset - offset % (uint64_t)getpagesize(), 1, &state) == 0 && !(state & 1);
}

/* A block is judged by its ends, since asking about every page would slow the put of a cached file. To one
 * who may not write a file and does not own it, Linux says that all of it is cached. */
void source_find_uncached(const struct source_file *file, uint64_t offset, uint64_t step, uint64_t count,
                          bool *lacking)
{
    char *mapping = file->on_disk ? mmap(NULL, file->size, PROT_NONE, MAP_SHARED, file->fd, 0) : MAP_FAILED;
    if (mapping == MAP_FAILED)
        return;
    for (uint64_t i = 0; i < count; i++, offset += step)
        lacking[i] = lacks_page(mapping, offset) || lacks_page(mapping, MIN(offset + step, file->size) - 1);
    munmap(mapping, file->size);
}

/* The flag is the client's too, who is waiting. Opening the file again would be with the server's rights. */
void source_set_direct(const struct source_file *file, bool direct)
{
    fcntl(file->fd, F_SETFL, (fcntl(file->fd, F_GETFL) & ~O_DIRECT) | (direct ? O_DIRECT : 0));
}

/* A filesystem may take O_DIRECT, and then want a wider alignment, or refuse this memory. A server that died
 * may also have left the flag on. */
static int read_at_least(const struct source_file *file, uint64_t offset, uint64_t least, uint64_t most,
                         unsigned char *to)
{
    for (uint64_t done = 0; done < least;) {
        ssize_t got = pread(file->fd, to + done, most - done, (off_t)(offset + done));
        if (got < 0 && (errno == EINVAL || errno == EFAULT)) {
            source_set_direct(file, false);
            got = pread(file->fd, to + done, most - done, (off_t)(offset + done));
        }
        if (got <= 0)
            return got < 0 ? fail_errno("cannot read the file")
                           : fail(EIO, "the file shrank while it was being read");
        done += (uint64_t)got;
    }
    return 0;
}

int source_read(const struct source_file *file, uint64_t offset, uint64_t size, unsigned char *to)
{
    return read_at_least(file, offset, size, size, to);
}

int source_read_aligned(const struct source_file *file, uint64_t offset, uint64_t size, unsigned char *to)
{
    uint64_t before = offset % DIRECT_ALIGNMENT;
    return read_at_least(file, offset - before, before + size, round_up(before + size, DIRECT_ALIGNMENT), to);
}
