/* Compilers' answers on disk. A file is named for its key, and ends with its own digest. */
#include "gpu/worker/compile.h"

#include "gpu/worker/messages.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#define CACHE_BYTES_MAX (256 * MIB)
#define PRUNE_EVERY 64
#define NAME_LENGTH 32

struct cached_file {
    char name[NAME_LENGTH + 1];
    time_t used;
    uint64_t size;
};

static int open_folder(void)
{
    const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (!base && !home)
        return -1;
    AUTO_FREE char *parent = base ? copy_text(base) : format("%s/.cache", home);
    AUTO_FREE char *path = format("%s/gpufs", parent);
    mkdir(parent, 0700);
    mkdir(path, 0700);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* What is in it gets run, so it must be the user's alone. */
    struct stat status;
    if (folder >= 0 && (fstat(folder, &status) < 0 || status.st_uid != geteuid() || status.st_mode & 022)) {
        close(folder);
        return -1;
    }
    return folder;
}

static char *name_for(struct digest key)
{
    return format("%016" PRIx64 "%016" PRIx64, key.high, key.low);
}

bool cache_load(struct digest key, struct blob *answer)
{
    AUTO_FREE char *name = name_for(key);
    AUTO_CLOSE int folder = open_folder();
    AUTO_CLOSE int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && blob_read(answer, fd, IMAGE_MAX) == 0 && answer->size > sizeof key) {
        futimens(fd, NULL);
        answer->size -= sizeof key;
        digest_add(&key, answer->bytes, answer->size);
        if (memcmp(&key, answer->bytes + answer->size, sizeof key) == 0)
            return true;
    }
    blob_clear(answer);
    return false;
}

static int newest_first(const void *a, const void *b)
{
    time_t left = ((const struct cached_file *)a)->used, right = ((const struct cached_file *)b)->used;
    return (left < right) - (left > right);
}

static void prune(int folder)
{
    DIR *listing = fdopendir(dup(folder));
    struct cached_file *files = NULL;
    size_t count = 0;
    struct stat status;
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (strlen(entry->d_name) == NAME_LENGTH && fstatat(folder, entry->d_name, &status, 0) == 0) {
            struct cached_file *file = APPEND(files, count);
            *file = (struct cached_file){.used = status.st_mtime, .size = (uint64_t)status.st_size};
            memcpy(file->name, entry->d_name, NAME_LENGTH);
        }
    if (count > 0)
        qsort(files, count, sizeof *files, newest_first);
    for (uint64_t i = 0, total = 0; i < count; i++)
        if ((total += files[i].size) > CACHE_BYTES_MAX)
            unlinkat(folder, files[i].name, 0);
    free(files);
    if (listing)
        closedir(listing);
}

/* A file that is cut short, or written by two processes at once, fails its digest and is compiled again. */
void cache_store(struct digest key, const struct blob *answer)
{
    static unsigned stores;
    AUTO_FREE char *name = name_for(key);
    AUTO_CLOSE int folder = open_folder();
    if (folder < 0)
        return;
    AUTO_CLOSE int fd = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    digest_add(&key, answer->bytes, answer->size);
    if (fd >= 0 && (write_all(fd, answer->bytes, answer->size) < 0 || write_all(fd, &key, sizeof key) < 0))
        unlinkat(folder, name, 0);
    if (stores++ % PRUNE_EVERY == 0)
        prune(folder);
}
