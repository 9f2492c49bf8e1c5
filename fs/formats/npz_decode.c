/* Reading NumPy's .npz, a zip of .npy files, through libzip. That is slow to inflate and to sum, and has
 * one thread. So the elements of most members are taken afterwards, from where it found them. */
#include "fs/formats/decoding.h"

#include "common/parallel.h"

#include <libdeflate.h>
#include <zip.h>
#include <zlib.h>

#define SUFFIX ".npy"
#define NPY_START_MAX (NPY_HEADER_MAX + 12)
#define THREADS_MAX 16
#define SUMMED_AT_ONCE (4 * MIB)
/* libdeflate gives a member whole, header and all, so each thread holds one aside. */
#define INFLATED_MAX (256 * MIB)
/* A smaller member is not worth a place in a list. */
#define LATER_FROM (16 * KIB)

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

struct member {
    zip_stat_t status;
    const unsigned char *bytes; /* as the file has them */
    unsigned char *elements;
    uint64_t size; /* of those */
    _Atomic uint32_t crc;
};

/* All of a member that is deflated, or a part of one that is stored. */
struct stretch {
    size_t member;
    uint64_t start, size;
};

struct archive {
    struct decoding *decoding;
    zip_source_t *source;
    zip_t *zip;
    struct member *members; /* that are left for later */
    struct stretch *stretches;
    size_t member_count, stretch_count;
};

static int blame(const zip_stat_t *status, int error)
{
    return fail(-error, "bad member \"%.300s\": %s", status->name, error_text());
}

/* libzip reads no more of a member's own bytes than it is asked for. Gives NULL unless the file has them all.
 */
static const unsigned char *find_bytes(const struct archive *archive, const zip_stat_t *status)
{
    zip_file_t *member = zip_fopen_index(archive->zip, status->index, ZIP_FL_COMPRESSED);
    if (!member)
        return NULL;
    zip_int64_t after = zip_fread(member, &(char){0}, 1) == 1 ? zip_source_tell(archive->source) : 0;
    zip_fclose(member);
    if (after <= 0 || size_add((uint64_t)after - 1, status->comp_size) > archive->decoding->size)
        return NULL;
    return archive->decoding->bytes + after - 1;
}

static bool leave_for_later(struct archive *archive, const zip_stat_t *status, unsigned char *elements,
                            uint64_t size)
{
    bool stored = status->comp_method == ZIP_CM_STORE && status->comp_size == status->size;
    bool deflated = status->comp_method == ZIP_CM_DEFLATE && status->size <= INFLATED_MAX;
    const unsigned char *bytes =
        size >= LATER_FROM && (stored || deflated) ? find_bytes(archive, status) : NULL;
    if (!bytes)
        return false;
    uint64_t step = stored ? SUMMED_AT_ONCE : status->size;
    for (uint64_t start = 0; start < status->size; start += step)
        *APPEND(archive->stretches, archive->stretch_count) =
            (struct stretch){archive->member_count, start, MIN(step, status->size - start)};
    *APPEND(archive->members, archive->member_count) = (struct member){*status, bytes, elements, size, 0};
    if (stored)
        decoding_copy(archive->decoding, elements,
                      (uint64_t)(bytes - archive->decoding->bytes) + status->size - size, size);
    return true;
}

static int inflate_member(const struct decoding *decoding, struct member *member)
{
    size_t size = member->status.size;
    AUTO_FREE unsigned char *whole = size < HUGE_PAGE ? must(malloc(size)) : huge_pages(size);
    if (!whole)
        return -ENOMEM;
    struct libdeflate_decompressor *inflater = must(libdeflate_alloc_decompressor());
    enum libdeflate_result result =
        libdeflate_deflate_decompress(inflater, member->bytes, member->status.comp_size, whole, size, NULL);
    libdeflate_free_decompressor(inflater);
    if (result != LIBDEFLATE_SUCCESS)
        return fail(EINVAL, "its compressed bytes are damaged");
    member->crc = libdeflate_crc32(0, whole, size);
    decoding_prepare(decoding, member->elements, member->size);
    memcpy(member->elements, whole + size - member->size, member->size);
    return 0;
}

/* A CRC is linear, so each stretch adds its own, moved past the bytes that follow it. */
static int take_stretch(void *argument, uint64_t index)
{
    const struct archive *archive = argument;
    struct stretch stretch = archive->stretches[index];
    struct member *member = &archive->members[stretch.member];
    if (member->status.comp_method == ZIP_CM_DEFLATE) {
        int result = inflate_member(archive->decoding, member);
        return result < 0 ? blame(&member->status, result) : 0;
    }
    uint32_t crc = libdeflate_crc32(0, member->bytes + stretch.start, stretch.size);
    member->crc ^=
        (uint32_t)crc32_combine(crc, 0, (z_off_t)(member->status.size - stretch.start - stretch.size));
    return 0;
}

static int take_the_rest(struct archive *archive)
{
    TRY(parallel_for(archive->stretch_count, MIN(core_count(), THREADS_MAX), take_stretch, archive));
    for (size_t i = 0; i < archive->member_count; i++)
        if (archive->members[i].crc != archive->members[i].status.crc)
            return blame(&archive->members[i].status, fail(EINVAL, "CRC error"));
    return 0;
}

static int read_array(struct archive *archive, zip_file_t *member, const zip_stat_t *status, char *name)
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
    if (!elements || leave_for_later(archive, status, elements, part.size))
        return 0;
    for (uint64_t at = 0, step; at < part.size; at += step) {
        step = MIN(HUGE_PAGE, part.size - at);
        decoding_prepare(archive->decoding, elements + at, step);
        TRY(read_exactly(member, elements + at, step));
    }
    /* libzip compares the checksum on reaching the end. */
    zip_int64_t more = zip_fread(member, header, 1);
    if (more < 0)
        return zip_failure(zip_file_get_error(member));
    return more ? fail(EINVAL, "it is too long") : 0;
}

static int read_member(struct archive *archive, zip_uint64_t index)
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
    return result < 0 ? blame(&status, result) : 0;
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
    struct archive archive = {.decoding = decoding, .source = source, .zip = zip};
    int result = 0;
    for (zip_int64_t i = 0; result == 0 && i < zip_get_num_entries(zip, 0); i++)
        result = read_member(&archive, (zip_uint64_t)i);
    if (result == 0)
        result = take_the_rest(&archive);
    free(archive.members);
    free(archive.stretches);
    zip_discard(zip);
    return result;
}
