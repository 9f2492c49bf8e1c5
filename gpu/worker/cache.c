/* Compilers' answers on disk. A file is named for the hash of its key, and starts with its own hash. */
#include "gpu/worker/cache.h"

#include "gpu/worker/messages.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#define CACHE_BYTES_MAX (256 * MIB)
#define PRUNE_EVERY 64

struct cached_file {
    char name[40];
    time_t used;
    uint64_t size;
};

static int open_folder(void)
{
    const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (!base && !home)
        return -1;
    char *parent = base ? copy_text(base) : format("%s/.cache", home), *path = format("%s/gpufs", parent);
    mkdir(parent, 0700);
    mkdir(path, 0700);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(parent);
    free(path);
    /* What is in it gets run, so it must be the user's alone. */
    struct stat status;
    if (folder >= 0 && (fstat(folder, &status) < 0 || status.st_uid != geteuid() || status.st_mode & 022)) {
        close(folder);
        return -1;
    }
    return folder;
}

static char *name_for(const struct blob *key)
{
    XXH128_hash_t hash = XXH3_128bits(key->bytes, key->size);
    return format("%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64, (uint64_t)hash.low64);
}

bool cache_load(const struct blob *key, struct blob *answer)
{
    int folder = open_folder();
    if (folder < 0)
        return false;
    char *name = name_for(key);
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
    free(name);
    close(folder);
    if (fd < 0)
        return false;
    uint64_t hash;
    bool good = blob_read(answer, fd, IMAGE_MAX) == 0 && answer->size > sizeof hash;
    futimens(fd, NULL);
    close(fd);
    if (good) {
        memcpy(&hash, answer->bytes, sizeof hash);
        answer->size -= sizeof hash;
        memmove(answer->bytes, answer->bytes + sizeof hash, answer->size);
        good = hash == XXH3_64bits(answer->bytes, answer->size);
    }
    if (!good)
        blob_clear(answer);
    return good;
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
        if (strlen(entry->d_name) == 32 && fstatat(folder, entry->d_name, &status, 0) == 0) {
            struct cached_file *file = APPEND(files, count);
            *file = (struct cached_file){.used = status.st_mtime, .size = (uint64_t)status.st_size};
            memcpy(file->name, entry->d_name, 32);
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

/* A file that is cut short, or written by two processes at once, fails its hash and is compiled again. */
void cache_store(const struct blob *key, const struct blob *answer)
{
    static unsigned stores;
    int folder = open_folder();
    if (folder < 0)
        return;
    char *name = name_for(key);
    uint64_t hash = XXH3_64bits(answer->bytes, answer->size);
    int fd = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0) {
        if (write_all(fd, &hash, sizeof hash) < 0 || write_all(fd, answer->bytes, answer->size) < 0)
            unlinkat(folder, name, 0);
        close(fd);
    }
    if (stores++ % PRUNE_EVERY == 0)
        prune(folder);
    free(name);
    close(folder);
}
