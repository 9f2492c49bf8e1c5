/* Reading NumPy's .npz, a zip of .npy files, through libzip. */
#include "fs/formats/decoding.h"

#include <libdeflate.h>
#include <zip.h>

#define SUFFIX ".npy"
#define NPY_START_MAX (NPY_HEADER_MAX + 12)

static int zip_failure(zip_error_t *error)
{
    return fail(zip_error_code_zip(error) == ZIP_ER_MEMORY ? ENOMEM : EINVAL, "%s",
                zip_error_strerror(error));
}

static int read_exactly(zip_file_t *member, void *to, uint64_t size)
{
    while (size > 0) {
        zip_int64_t got = zip_fread(member, to, MIN(size, GIB));
        if (got < 0)
            return zip_failure(zip_file_get_error(member));
        if (got == 0)
            return fail(EINVAL, "it is too short to be a .npy file");
        to = (char *)to + got;
        size -= (uint64_t)got;
    }
    return 0;
}

struct archive {
    struct decoding *decoding;
    zip_source_t *source;
    zip_t *zip;
};

/* libzip reads no more of a member that is not compressed than it is asked for, so the source stands at the
 * elements. They are summed where they lie. */
static int take_stored(const struct archive *archive, const zip_stat_t *status, uint64_t size,
                       unsigned char *to)
{
    const struct decoding *decoding = archive->decoding;
    uint64_t at = (uint64_t)zip_source_tell(archive->source), start = at - (status->size - size);
    if (start > at || size_add(at, size) > decoding->size ||
        libdeflate_crc32(0, decoding->bytes + start, status->size) != status->crc)
        return fail(EINVAL, "CRC error");
    decoding_copy(decoding, to, at, size);
    return 0;
}

static int read_array(const struct archive *archive, zip_file_t *member, const zip_stat_t *status, char *name)
{
    uint64_t size = status->size;
    AUTO(manifest_clear) struct manifest array = {0};
    static char header[NPY_START_MAX];
    int64_t needed;
    for (size_t have = 0; (needed = npy_parse(header, have, &array)) > 0; have = (size_t)needed)
        TRY(read_exactly(member, header + have, (size_t)needed - have));
    TRY((int)needed);
    if (array.size != size)
        return fail(EINVAL, "it has %" PRIu64 " bytes, and its header describes %" PRIu64, size, array.size);
    struct part part = *array.parts;
    unsigned char *elements;
    part.name = name;
    TRY(decoding_add(archive->decoding, &part, &elements));
    if (!elements)
        return 0;
    if (status->comp_method == ZIP_CM_STORE)
        return take_stored(archive, status, part.size, elements);
    TRY(read_exactly(member, elements, part.size));
    /* libzip compares the checksum on reaching the end. */
    zip_int64_t more = zip_fread(member, header, 1);
    if (more < 0)
        return zip_failure(zip_file_get_error(member));
    return more ? fail(EINVAL, "it is too long") : 0;
}

static int read_member(const struct archive *archive, zip_uint64_t index)
{
    zip_t *zip = archive->zip;
    zip_stat_t status;
    if (zip_stat_index(zip, index, 0, &status) < 0)
        return zip_failure(zip_get_error(zip));
    size_t length = strlen(status.name);
    /* Archivers add these: folders, and the Finder's attributes. */
    if ((length > 0 && status.name[length - 1] == '/') || after_prefix(status.name, "__MACOSX/"))
        return 0;
    if (length >= strlen(SUFFIX) && strcmp(status.name + length - strlen(SUFFIX), SUFFIX) == 0)
        length -= strlen(SUFFIX);
    AUTO_FREE char *name = format("%.*s", (int)length, status.name);
    zip_file_t *member = zip_fopen_index(zip, index, 0);
    int result = member ? read_array(archive, member, &status, name) : zip_failure(zip_get_error(zip));
    if (member)
        zip_fclose(member);
    return result < 0 ? fail(-result, "bad member \"%.300s\": %s", status.name, error_text()) : 0;
}

int decode_npz(struct decoding *decoding)
{
    if (!decoding_starts_with(decoding, "PK", 2))
        return fail(EINVAL, "this is not a .npz file, which is a zip%s",
                    decoding_starts_with(decoding, "\x93NUMPY", 6) ? ", but a .npy file" : "");
    if (decoding->step == CHECK_START)
        return 0;
    if (decoding->step == LIST_PARTS)
        TRY(part_send(&(struct part){.kind = GPUFS_DIRECTORY}, decoding->list));
    AUTO(zip_error_fini) zip_error_t error;
    zip_error_init(&error);
    zip_source_t *source = must(zip_source_buffer_create(decoding->bytes, decoding->size, 0, NULL));
    zip_t *zip = zip_open_from_source(source, ZIP_RDONLY, &error);
    if (!zip) {
        zip_source_free(source);
        /* A zip's directory is at its end. */
        return fail(zip_error_code_zip(&error) == ZIP_ER_NOZIP ? ENODATA : EINVAL, "bad .npz: %s",
                    zip_error_strerror(&error));
    }
    int result = 0;
    for (zip_int64_t i = 0; result == 0 && i < zip_get_num_entries(zip, 0); i++)
        result = read_member(&(struct archive){decoding, source, zip}, (zip_uint64_t)i);
    zip_discard(zip);
    return result;
}
