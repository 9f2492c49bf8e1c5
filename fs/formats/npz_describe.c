/* Writing NumPy's .npz, a zip of .npy files. With no compression, the file has a size before it is made, and
 * streams from the buffers. libzip could only write the whole file at once. */
#include "fs/formats/manifest.h"

#include <zlib.h>

#define SUFFIX ".npy"
#define ZIP64_VERSION 45
#define UTF8_NAMES 0x800
#define FIRST_DATE 0x21 /* 1 January 1980 */

/* Sizes and offsets are always in Zip64's fields. */
struct __attribute__((packed)) member {
    uint16_t version, flags, method, time, date;
    uint32_t checksum, short_sizes[2];
    uint16_t name_size, extra_size;
};

struct __attribute__((packed)) extra {
    uint16_t id, size;
    uint64_t sizes[2], offset;
};

struct __attribute__((packed)) place {
    uint16_t comment_size, disk, internal_attributes;
    uint32_t external_attributes, short_offset;
};

struct __attribute__((packed)) long_ending {
    char magic[4];
    uint64_t size;
    uint16_t versions[2];
    uint32_t disks[2];
    uint64_t counts[2], directory_size, directory_offset;
    char locator_magic[4];
    uint32_t disk;
    uint64_t offset;
    uint32_t disk_count;
};

struct __attribute__((packed)) ending {
    char magic[4];
    uint16_t disks[2], counts[2];
    uint32_t directory_size, directory_offset;
    uint16_t comment_size;
};

/* Writes what comes before a part, and its entry in the directory. */
static int describe_member(struct manifest *manifest, struct part *part, FILE *out, FILE *directory)
{
    const struct original *original = part->original;
    const char *name =
        original && strlen(original->name) == original->name_size ? original->name : part->name;
    size_t name_size = strlen(name) + strlen(SUFFIX);
    if (name_size > UINT16_MAX || mbstowcs(NULL, name, 0) == (size_t)-1)
        return fail(EINVAL, "\"%s\" cannot be an array's name, which is UTF-8 of under 64 KiB", part->name);
    struct manifest array = {.parts = part, .count = 1};
    int result = npy_describe(&array);
    if (result < 0)
        return fail(-result, "\"%s\": %s", part->name, error_text());
    uLong checksum = crc32_z(0, (const Bytef *)array.header.bytes, array.header.size);
    struct extra extra = {1, sizeof extra.sizes, {array.size, array.size}, manifest->size};
    struct member member = {.version = ZIP64_VERSION,
                            .flags = UTF8_NAMES,
                            .date = FIRST_DATE,
                            .checksum =
                                (uint32_t)crc32_combine(checksum, part->kept.checksum, (z_off_t)part->size),
                            .short_sizes = {UINT32_MAX, UINT32_MAX},
                            .name_size = (uint16_t)name_size,
                            .extra_size = offsetof(struct extra, offset)};
    fputs("PK\3\4", out);
    fwrite(&member, sizeof member, 1, out);
    fprintf(out, "%s" SUFFIX, name);
    fwrite(&extra, member.extra_size, 1, out);
    fwrite(array.header.bytes, 1, array.header.size, out);
    part->offset += manifest->size + 4 + sizeof member + name_size + member.extra_size;
    manifest->size = part->offset + part->size;
    blob_clear(&array.header);

    extra.size += sizeof extra.offset;
    member.extra_size = sizeof extra;
    fprintf(directory, "PK\1\2%c%c", ZIP64_VERSION, 0);
    fwrite(&member, sizeof member, 1, directory);
    fwrite(&(struct place){.short_offset = UINT32_MAX}, sizeof(struct place), 1, directory);
    fprintf(directory, "%s" SUFFIX, name);
    fwrite(&extra, sizeof extra, 1, directory);
    return 0;
}

static void print_ending(FILE *out, uint64_t count, uint64_t offset, uint64_t size)
{
    struct long_ending long_ending = {.magic = {'P', 'K', 6, 6},
                                      .size = offsetof(struct long_ending, locator_magic) -
                                              offsetof(struct long_ending, versions),
                                      .versions = {ZIP64_VERSION, ZIP64_VERSION},
                                      .counts = {count, count},
                                      .directory_size = size,
                                      .directory_offset = offset,
                                      .locator_magic = {'P', 'K', 6, 7},
                                      .offset = offset + size,
                                      .disk_count = 1};
    uint16_t short_count = (uint16_t)MIN(count, UINT16_MAX);
    struct ending ending = {.magic = {'P', 'K', 5, 6},
                            .counts = {short_count, short_count},
                            .directory_size = (uint32_t)MIN(size, UINT32_MAX),
                            .directory_offset = (uint32_t)MIN(offset, UINT32_MAX)};
    /* NumPy knows an empty file by its starting with the short one. */
    fwrite(&long_ending, sizeof long_ending, count > 0, out);
    fwrite(&ending, sizeof ending, 1, out);
}

int npz_describe(struct manifest *manifest)
{
    struct blob entries;
    FILE *out = blob_open(&manifest->header), *directory = blob_open(&entries);
    int result = 0;
    for (size_t i = 1; result == 0 && i < manifest->count; i++)
        result = describe_member(manifest, &manifest->parts[i], out, directory);
    result = blob_close(directory) ?: result;
    fwrite(entries.bytes, 1, entries.size, out);
    print_ending(out, manifest->count - 1, manifest->size, entries.size);
    blob_clear(&entries);
    TRY(blob_close(out) ?: result);
    manifest->size = manifest->header.size;
    for (struct part *part = NULL; (part = manifest_next(manifest, part));) {
        part->later_header = manifest->size - part->offset;
        manifest->size += part->size;
    }
    return 0;
}
