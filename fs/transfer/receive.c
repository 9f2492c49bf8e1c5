/* What becomes of an import's bytes. A header is gathered on the host and parsed, and then each byte of the
 * body goes straight to the device. Memory is taken as the bytes arrive, and never on a header's word alone.
 */
#include "fs/transfer/import.h"

#include "fs/formats/checksum.h"
#include "gpu/records/lock.h"

#include <unistd.h>

/* Host memory for each byte of a header as it is gathered and parsed, and for each part after that. */
#define HEADER_COST 12
#define PART_COST 512
/* For each byte of a file of entries: that, the manifest with room to double, and the nodes. */
#define ENTRIES_COST 5

static int charge_for(struct import *import, uint64_t bytes)
{
    return charge_set(&import->charge, import->install.user->uid, QUOTA_MEMORY, bytes);
}

int receive_plain_bytes(struct import *import, const struct form *old)
{
    struct form form = old->plain ? form_plain(import->size) : *old;
    if (form_bytes(&form) != import->size)
        return fail(EINVAL, "the file has %" PRIu64 " bytes, but \"%s\" is %s of %s, which has %" PRIu64,
                    import->size, import->install.name, shape_name(&form.shape).text,
                    type_name(form.type).text, form_bytes(&form));
    struct part *part = APPEND(import->manifest.parts, import->manifest.count);
    part->size = import->manifest.size = import->size;
    form.managed = import->install.managed;
    import->state.stage = IN_BODY;
    return content_create(import->install.device, import->install.owner, &form, &part->content);
}

static int receive_entries(struct import *import, int fd)
{
    int size = entries_measure(fd);
    TRY(size);
    TRY(charge_for(import, ENTRIES_COST * (uint64_t)size));
    lock_drop();
    int result =
        manifest_receive(&import->manifest, fd, size) ?: install_vet(&import->install, &import->manifest);
    lock_take();
    TRY(result);
    TRY(install_lay_out(&import->install, &import->manifest));
    import->size = import->manifest.size;
    import->state.stage = IN_BODY;
    return 0;
}

int import_lay_out(struct import *import, int entries)
{
    return import_fail(import, receive_entries(import, entries));
}

static int append_to_header(struct import *import, const char *bytes, size_t size)
{
    struct blob *header = &import->header;
    if (header->size + size > import->header_room) {
        size_t room = header->size + size + header->size / 2;
        TRY(charge_for(import, room * HEADER_COST));
        char *larger = realloc(header->bytes, room);
        if (!larger)
            return fail(ENOMEM, "no host memory for the file");
        header->bytes = larger;
        import->header_room = room;
    }
    if (import->id && pwrite(import->spool.fd, bytes, size, (off_t)header->size) != (ssize_t)size)
        return fail(ENOMEM, "no host memory for the file");
    memcpy(header->bytes + header->size, bytes, size);
    import->state.header_size = header->size += size;
    import->state.received += size;
    return 0;
}

int receive_prepare(struct import *import)
{
    const struct install *install = &import->install;
    uint64_t span = 0;
    for (struct part *part = NULL; (part = manifest_next(&import->manifest, part));) {
        TRY(install_begin_buffer(install, part, install->owner));
        span = size_add(span, form_span(&part->content.form));
    }
    return install->managed ? 0 : account_check(device_account(install->device, install->owner), span);
}

/* A file that cannot fit is refused now, before its writer has sent it all. */
static int begin_body(struct import *import)
{
    struct manifest *manifest = &import->manifest;
    if (import->size != SIZE_UNKNOWN && import->size != manifest->size)
        return fail(EINVAL, "the file is too %s: it has %" PRIu64 " bytes, and its header describes %" PRIu64,
                    import->size < manifest->size ? "short" : "long", import->size, manifest->size);
    TRY(charge_for(import, import->header.size + manifest->count * PART_COST));
    TRY(receive_prepare(import));
    blob_clear(&import->header);
    import->state.stage = IN_BODY;
    return 0;
}

static int64_t parse_header(struct import *import)
{
    return import->format->parse(import->header.size ? import->header.bytes : "", import->header.size,
                                 &import->manifest);
}

int receive_again(struct import *import)
{
    struct blob *header = &import->header;
    import->header_room = header->size = import->state.header_size;
    TRY(host_allocate(header->size, &header->bytes));
    if (pread(import->spool.fd, header->bytes, header->size, 0) != (ssize_t)header->size)
        return fail(EIO, "cannot read the header of an import");
    bool parsed = import->state.stage == IN_BODY;
    if (parsed)
        TRY((int)parse_header(import));
    charge_force(&import->charge, import->install.user->uid, QUOTA_MEMORY,
                 parsed ? header->size + import->manifest.count * PART_COST : header->size * HEADER_COST);
    if (parsed)
        blob_clear(header);
    return 0;
}

/* The parser says how much of the file it needs, and gets no more, so the body never passes through the
 * header. Moves `bytes` and `size` past what it took. */
static int receive_header(struct import *import, const char **bytes, size_t *size)
{
    for (;;) {
        lock_drop();
        int64_t needed = parse_header(import);
        lock_take();
        if (needed <= 0)
            return needed < 0 ? (int)needed : begin_body(import);
        size_t more = MIN((size_t)needed - import->header.size, *size);
        if (more == 0)
            return 0;
        TRY(append_to_header(import, *bytes, more));
        *bytes += more;
        *size -= more;
    }
}

/* The parts of a file that is all there get their memory at once. Otherwise it follows the bytes. */
static int grow_part(const struct import *import, const struct part *part, uint64_t end,
                     struct content *grown)
{
    struct storage *storage = part->content.storage;
    uint64_t span = form_span(&part->content.form);
    bool is_all_there = import->size != SIZE_UNKNOWN || import->format->decoded;
    uint64_t wanted = is_all_there ? span : MIN(MAX(end, GRANULE), span);
    /* Until it has all of its memory, a part is just a run of bytes. */
    *grown = (struct content){wanted == span ? part->content.form : form_plain(wanted), storage};
    if (storage->block.size >= wanted)
        return 0;
    struct use use;
    TRY(use_begin(&use, storage, UPDATE, 0, ALL_BYTES));
    int result = storage_grow(storage, wanted, span);
    use_end(&use);
    return result;
}

/* With a slot, the upload is left in flight. */
static int store_in_part(const struct import *import, const struct part *part, uint64_t offset,
                         const char *bytes, uint64_t size, struct slot *slot)
{
    struct content grown;
    TRY(grow_part(import, part, offset + size, &grown));
    if (!slot)
        return content_write(&grown, offset, size, bytes);
    struct use use;
    TRY(use_begin(&use, grown.storage, WRITE, offset, offset + size));
    int result = content_upload(&grown, offset, size, bytes, slot);
    use_end(&use);
    return result;
}

/* A slot can have one upload in flight, so of the parts that its bytes fall in, only the last is not waited
 * for. */
int receive_store(const struct import *import, uint64_t offset, const char *bytes, size_t size,
                  struct slot *slot)
{
    lock_assert_held();
    for (uint64_t end = offset + size, length; offset < end; offset += length, bytes += length) {
        const struct part *part = manifest_find(&import->manifest, offset);
        length = MIN(end, part->offset + part->size) - offset;
        TRY(store_in_part(import, part, offset - part->offset, bytes, length,
                          offset + length == end ? slot : NULL));
    }
    return 0;
}

static int receive_body(struct import *import, uint64_t offset, const char *bytes, size_t size,
                        struct slot *slot)
{
    assert(import->state.stage == IN_BODY);
    if (size > import->manifest.size - offset)
        return fail(EINVAL, "the file is longer than the %" PRIu64 " bytes that its header describes",
                    import->manifest.size);
    TRY(receive_store(import, offset, bytes, size, slot));
    import->state.received += size;
    return 0;
}

int import_place(struct import *import, uint64_t offset, const char *bytes, size_t size, struct slot *slot)
{
    return import_fail(import, receive_body(import, offset, bytes, size, slot));
}

int receive_next(struct import *import, const char *bytes, size_t size)
{
    if (import->state.stage == IN_HEADER)
        TRY(receive_header(import, &bytes, &size));
    return import->state.stage == IN_BODY ? receive_body(import, import->state.received, bytes, size, NULL)
                                          : 0;
}

uint64_t import_cut(const struct import *import, uint64_t offset)
{
    const struct part *part = manifest_find(&import->manifest, offset);
    return part ? offset - (offset - part->offset) % CHECKSUM_BLOCK : offset;
}

void import_sum(const struct import *import, uint64_t offset, const unsigned char *bytes, size_t size)
{
    for (uint64_t end = offset + size, length; offset < end; offset += length, bytes += length) {
        struct part *part = manifest_find(&import->manifest, offset);
        length = MIN(end, part->offset + part->size) - offset;
        __atomic_fetch_sub(&part->kept.checksum, checksum_of(bytes, length, offset - part->offset),
                           __ATOMIC_RELAXED);
    }
}

bool received_whole(const struct import *import)
{
    /* What a client has laid out may be filled through a mapping. */
    return import->state.stage == IN_BODY &&
           (import->format->laid_out || import->state.received == import->manifest.size);
}

int receive_finish(struct import *import)
{
    for (struct part *part = NULL; (part = manifest_next(&import->manifest, part));) {
        if (part->kept.checksum != 0) {
            AUTO_FREE char *path = manifest_path(&import->manifest, part);
            return fail(EBADMSG, "the file is damaged: the bytes of \"%.255s\" do not match their checksum",
                        path);
        }
        TRY(storage_report_lost_upload(part->content.storage, false));
        if (part->big_endian && !part->column_major)
            import_checkpoint_unrepeatable(import);
        TRY(part_normalise(part, import->install.device, import->install.owner));
    }
    return 0;
}
