/* Importing some of a TIFF's pages. Only those are read, however large the file is. */
#include "tools/importer/upload.h"

#include "fs/transfer/decoder.h"

#include <fcntl.h>
#include <sys/mman.h>

/* The process ends soon, and the mapping with it. */
static int map_file(const char *path, struct decoding *decoding)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    off_t size = fd < 0 ? -1 : lseek(fd, 0, SEEK_END);
    if (size == 0)
        return fail(EINVAL, "it is empty");
    if (size < 0 || (decoding->bytes = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0)) == MAP_FAILED)
        return fail_errno("%s", path);
    decoding->size = (size_t)size;
    return 0;
}

int import_pages(const char *file, const char *index, struct upload *upload)
{
    struct decoding decoding = {.step = LIST_PARTS, .pages = index};
    TRY(map_file(file, &decoding));
    AUTO_CLOSE int list = memfd_of("", 0);
    AUTO_CLOSE int elements = memfd_of("", 0);
    TRY(MIN(list, elements));
    TRY(decode_into(decode_tiff, &decoding, list));
    AUTO(manifest_clear) struct manifest listed = {0};
    TRY(manifest_receive(&listed, list, entries_measure(list)));
    TRY(upload_begin(upload, &listed.parts->content.form));
    decoding.step = UNPACK_PARTS;
    decoding.room = listed.parts->size;
    TRY(decode_into(decode_tiff, &decoding, elements));
    TRY(upload_send(upload, elements, 0, 0, listed.parts->size));
    return upload_commit(upload);
}
