/* FUSE requests about open directories, which are listed in the kernel's own format. */
#include "fs/fuse/fuse.h"

#include "fs/tree/directory.h"
#include "gpu/records/lock.h"

struct recorder {
    struct listing listing;
    fuse_req_t request;
    FILE *out;
    size_t size;
};

static void add_record(struct listing *listing, const char *name, uint64_t number, mode_t mode)
{
    struct recorder *recorder = CONTAINER(listing, struct recorder, listing);
    _Alignas(8) char record[2 * NAME_MAX];
    size_t size = fuse_add_direntry(recorder->request, NULL, 0, name, NULL, 0);
    recorder->size += size;
    fuse_add_direntry(recorder->request, record, sizeof record, name,
                      &(struct stat){.st_ino = number, .st_mode = mode}, (off_t)recorder->size);
    fwrite(record, 1, size, recorder->out);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    if (reserve_check(URGENT) < 0) {
        fuse_reply_err(request, ENOMEM);
        return;
    }
    lock_take();
    if (!receipt()->handle) {
        struct open_directory *opened = NEW(struct open_directory);
        receipt_amend()->handle = opened->id = record_new(LISTING_RECORD, opened);
    }
    file->fh = receipt()->handle;
    lock_drop();
    fuse_reply_open(request, file);
}

static int list_records(fuse_req_t request, struct node *directory, struct open_directory *opened)
{
    blob_clear(&opened->records);
    struct recorder recorder = {{add_record}, request, blob_open(&opened->records), 0};
    add_record(&recorder.listing, ".", directory->number, S_IFDIR);
    add_record(&recorder.listing, "..", (directory->parent ? directory->parent : directory)->number, S_IFDIR);
    directory->kind->list(directory, &recorder.listing);
    int result = blob_close(recorder.out);
    if (result == 0)
        result = charge_set(&opened->charge, lock_context()->uid, QUOTA_OPEN, opened->records.size);
    if (result < 0)
        blob_clear(&opened->records);
    opened->kept = result == 0 && records_check_room(opened->records.size / 256) == 0;
    record_touch(opened->id);
    return result;
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                       struct fuse_file_info *file)
{
    struct open_directory *opened = record_object((uint32_t)file->fh);
    const struct blob *records = &opened->records;
    request_begin(request);
    int result = offset == 0 || !records->bytes ? list_records(request, node_of(id), opened) : 0;
    /* The kernel may release the directory before the reply has returned. */
    size_t start = MIN((size_t)offset, records->size);
    size = MIN(size, records->size - start);
    char *part = result < 0 ? NULL : memcpy(must(malloc(size + 1)), records->bytes + start, size);
    if (request_end(request, result, node_of(id), "ls"))
        fuse_reply_buf(request, part, size);
    free(part);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    lock_take();
    if (!receipt()->closed) {
        struct open_directory *opened = record_object((uint32_t)file->fh);
        blob_clear(&opened->records);
        charge_clear(&opened->charge);
        record_drop(&opened->id);
        free(opened);
    }
    reply_done(request, receipt_close(0), NULL, NULL);
}

void listing_operations(struct fuse_lowlevel_ops *operations)
{
    operations->opendir = on_opendir;
    operations->readdir = on_readdir;
    operations->releasedir = on_releasedir;
}
