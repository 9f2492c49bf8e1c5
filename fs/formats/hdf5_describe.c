/* Writing HDF5 files, as the "HDF5 File Format Specification" has them. Every dataset is contiguous, so all
 * but the elements goes in a header, and they stream from the buffers. The server runs no libhdf5, which
 * could only write the whole file at once anyway. */
#include "fs/formats/manifest.h"

#include "gpu/base/reserve.h"

#define SUPERBLOCK_SIZE 96
#define NO_ADDRESS UINT64_MAX
/* An object's header counts its messages in 16 bits. */
#define NAMES_MAX 65000

enum message {
    DATASPACE = 1,
    LINK_INFO = 2,
    DATATYPE = 3,
    FILL_VALUE = 5,
    LINK = 6,
    LAYOUT = 8,
    GROUP_INFO = 10
};
enum class { INTEGER_CLASS = 0, FLOAT_CLASS = 1, COMPOUND_CLASS = 6, ENUM_CLASS = 8 };

/* One for each part. */
struct object {
    uint64_t address;
    uint32_t names, members;
    uint32_t first_member, next_member; /* 0 for none */
};

struct writing {
    struct manifest *manifest;
    struct object *objects;
    char *bytes; /* NULL while the header is only measured */
    uint64_t at;
};

static void put_bytes(struct writing *out, const void *bytes, size_t size)
{
    if (out->bytes)
        memcpy(out->bytes + out->at, bytes, size);
    out->at += size;
}

static void put(struct writing *out, uint64_t value, size_t size)
{
    put_bytes(out, &value, size);
}

/* Both a message and an object's header give the size of what follows. */
static void put_size_at(struct writing *out, uint64_t at, uint64_t start, size_t size)
{
    out->at = round_up(out->at, 8);
    if (out->bytes)
        memcpy(out->bytes + at, &(uint64_t){out->at - start}, size);
}

/* Returns what end_message() takes. */
static uint64_t begin_message(struct writing *out, enum message message)
{
    put(out, message, 8);
    return out->at;
}

static void end_message(struct writing *out, uint64_t start)
{
    put_size_at(out, start - 6, start, 2);
}

static void put_class(struct writing *out, enum class class, uint32_t bits, unsigned size)
{
    put(out, 1 << 4 | class, 1);
    put(out, bits, 3);
    put(out, size, 4);
}

static void put_integer(struct writing *out, unsigned size, bool is_signed)
{
    put_class(out, INTEGER_CLASS, is_signed ? 8 : 0, size);
    put(out, 0, 2);
    put(out, 8 * (uint64_t)size, 2);
}

static void put_float(struct writing *out, unsigned size)
{
    static const unsigned exponents[] = {[2] = 5, [4] = 8, [8] = 11};
    const unsigned implied_one = 0x20, bits = 8 * size, mantissa = bits - 1 - exponents[size];
    put_class(out, FLOAT_CLASS, implied_one | (bits - 1) << 8, size);
    put(out, 0, 2);
    put(out, bits, 2);
    put_bytes(out, (uint8_t[]){(uint8_t)mantissa, (uint8_t)exponents[size], 0, (uint8_t)mantissa}, 4);
    put(out, (1U << (exponents[size] - 1)) - 1, 4);
}

/* Booleans and complex numbers are as h5py stores them. */
static void put_type(struct writing *out, const struct scalar_facts *scalar)
{
    if (scalar->family == FLOATING) {
        put_float(out, scalar->size);
    } else if (scalar->family == BOOLEAN) {
        put_class(out, ENUM_CLASS, 2, 1);
        put_integer(out, 1, true);
        put_bytes(out, "FALSE\0\0\0TRUE\0\0\0\0\0\1", 18);
    } else if (scalar->family == COMPLEX) {
        put_class(out, COMPOUND_CLASS, 2, scalar->size);
        for (unsigned half = 0; half < 2; half++) {
            put(out, half ? 'i' : 'r', 8);
            put(out, half * scalar->size / 2, 4);
            put_bytes(out, (char[28]){0}, 28); /* it is no array */
            put_float(out, scalar->size / 2);
        }
    } else {
        put_integer(out, scalar->size, scalar->family == SIGNED);
    }
}

static void put_dataset(struct writing *out, struct part *part)
{
    uint64_t sizes[AXES_MAX + 1], start = begin_message(out, DATASPACE);
    unsigned axes = form_sizes(&part->content.form, sizes);
    put(out, 1 | axes << 8, 8);
    while (axes > 0)
        put(out, sizes[--axes], 8);
    end_message(out, start);
    start = begin_message(out, DATATYPE);
    put_type(out, part_widen(part));
    end_message(out, start);
    start = begin_message(out, FILL_VALUE);
    put_bytes(out, "\2\2\2\0", 4); /* version 2, and the defaults */
    end_message(out, start);
    start = begin_message(out, LAYOUT);
    put_bytes(out, "\3\1", 2); /* version 3, contiguous */
    put(out, part->size ? part->offset : NO_ADDRESS, 8);
    put(out, part->size, 8);
    end_message(out, start);
}

/* A tensor's own name, where a link can have it. */
static const char *name_of(const struct part *part)
{
    const struct original *original = part->original;
    bool suits = original && original->name_size > 0 && original->name_size < 32 * KIB &&
                 strcspn(original->name, "/") == original->name_size && strcmp(original->name, ".") != 0;
    return suits ? original->name : part->name;
}

static void put_group(struct writing *out, const struct object *group)
{
    uint64_t start = begin_message(out, LINK_INFO);
    put(out, 0, 2);
    put(out, NO_ADDRESS, 8);
    put(out, NO_ADDRESS, 8);
    end_message(out, start);
    start = begin_message(out, GROUP_INFO);
    put(out, 0, 2);
    end_message(out, start);
    for (uint32_t i = group->first_member; i != 0; i = out->objects[i].next_member) {
        const struct part *member = &out->manifest->parts[i];
        const char *name = name_of(member);
        start = begin_message(out, LINK);
        put_bytes(out, "\1\x11\1", 3); /* version 1, with two bytes for the name's size, and in UTF-8 */
        put(out, strlen(name), 2);
        put_bytes(out, name, strlen(name));
        put(out, out->objects[member->kind == GPUFS_LINK ? member->link : i].address, 8);
        end_message(out, start);
    }
}

static void put_object(struct writing *out, struct part *part, struct object *object)
{
    bool is_group = part->kind == GPUFS_DIRECTORY;
    object->address = out->at;
    put(out, 1, 2);
    put(out, is_group ? 2 + object->members : 4, 2);
    put(out, MAX(object->names, 1), 4);
    put(out, 0, 8);
    if (is_group)
        put_group(out, object);
    else
        put_dataset(out, part);
    put_size_at(out, object->address + 8, object->address + 16, 4);
}

static void put_header(struct writing *out)
{
    struct manifest *manifest = out->manifest;
    /* Version 0 of everything, addresses and sizes of 8 bytes, and libhdf5's usual B-trees. */
    put_bytes(out, "\x89HDF\r\n\x1a\n\0\0\0\0\0\x08\x08\0\4\0\x10\0\0\0\0\0", 24);
    const uint64_t addresses[] = {0, NO_ADDRESS, manifest->size, NO_ADDRESS, 0, SUPERBLOCK_SIZE};
    put_bytes(out, addresses, sizeof addresses);
    out->at = SUPERBLOCK_SIZE;
    for (size_t i = 0; i < manifest->count; i++)
        if (manifest->parts[i].kind != GPUFS_LINK)
            put_object(out, &manifest->parts[i], &out->objects[i]);
}

static int relate(const struct manifest *manifest, struct object *objects)
{
    for (uint32_t i = (uint32_t)manifest->count - 1; i > 0; i--) {
        const struct part *part = &manifest->parts[i];
        struct object *group = &objects[part->parent];
        if (part->kind == GPUFS_BUFFER && type_check_unpacked(part->content.form.type, ".h5") < 0)
            return manifest_blame(manifest, part, -EINVAL);
        if (group->members++ == NAMES_MAX)
            return fail(EFBIG, "a directory in an HDF5 file is limited to %d names", NAMES_MAX);
        objects[i].next_member = group->first_member;
        group->first_member = i;
        objects[part->kind == GPUFS_LINK ? part->link : i].names++;
    }
    return 0;
}

/* The first pass finds every address, and the second writes. */
int hdf5_describe(struct manifest *manifest)
{
    AUTO_FREE struct object *objects = NULL;
    TRY(host_allocate(manifest->count * sizeof *objects, &objects));
    TRY(relate(manifest, objects));
    struct writing measured = {manifest, objects, NULL, 0};
    put_header(&measured);
    TRY(host_allocate(measured.at, &manifest->header.bytes));
    manifest->size = manifest->header.size = measured.at;
    manifest_place(manifest);
    put_header(&(struct writing){manifest, objects, manifest->header.bytes, 0});
    return 0;
}
