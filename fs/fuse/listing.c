/* FUSE requests about open directories. A directory is listed once, into the kernel's own format, and an
 * offset is a place in those bytes. */
#include "fs/fuse/fuse.h"

#include "gpu/base/lock.h"

struct snapshot {
    struct listing listing;
    fuse_req_t request;
    FILE *out;
    size_t size;
};

static void add_to_snapshot(struct listing *listing, const char *name, uint64_t number, mode_t mode)
{
    struct snapshot *snapshot = CONTAINER(listing, struct snapshot, listing);
    _Alignas(8) char record[2 * NAME_MAX];
    size_t size = fuse_add_direntry(snapshot->request, NULL, 0, name, NULL, 0);
    snapshot->size += size;
    fuse_add_direntry(snapshot->request, record, sizeof record, name,
                      &(struct stat){.st_ino = number, .st_mode = mode}, (off_t)snapshot->size);
    fwrite(record, 1, size, snapshot->out);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    struct blob *records = NEW(struct blob);
    file->fh = address_of(records);
    if (fuse_reply_open(request, file) < 0)
        free(records);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
    struct blob *records = pointer_to(file->fh);
    struct node *directory = node_of(id);
    lock_take();
    if (offset == 0 || !records->bytes) {
        blob_clear(records);
        struct snapshot snapshot = {{add_to_snapshot}, request, blob_open(records), 0};
        add_to_snapshot(&snapshot.listing, ".", directory->number, S_IFDIR);
        add_to_snapshot(&snapshot.listing, "..", (directory->parent ? directory->parent : directory)->number,
                        S_IFDIR);
        directory->kind->list(directory, &snapshot.listing);
        fclose(snapshot.out);
    }
    /* The kernel may release the directory before the reply has returned. */
    size_t start = MIN((size_t)offset, records->size);
    size = MIN(size, records->size - start);
    char *part = memcpy(must(malloc(size + 1)), records->bytes + start, size);
    lock_drop();
    fuse_reply_buf(request, part, size);
    free(part);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    lock_take();
    blob_clear(pointer_to(file->fh));
    free(pointer_to(file->fh));
    lock_drop();
    fuse_reply_err(request, 0);
}

void listing_operations(struct fuse_lowlevel_ops *operations)
{
    operations->opendir = on_opendir;
    operations->readdir = on_readdir;
    operations->releasedir = on_releasedir;
}
