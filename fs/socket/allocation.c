/* A member's allocations: making them as numbered files, handing them over, and freeing them. The process may
 * repeat a request that has taken effect, and is then answered as if for the first time. */
#include "fs/socket/member.h"

#include "common/wire.h"
#include "fs/tree/directory.h"
#include "fs/tree/program_files.h"
#include "gpu/order/residence.h"
#include "gpu/records/lock.h"

int allocation_find(const struct member *member, uint64_t number, struct allocation **found)
{
    HASH_FIND(hh, member->allocations, &number, sizeof number, *found);
    return *found ? 0 : fail(ENOENT, "no such allocation");
}

/* For one that has its member, number and slot. */
static void enrol(struct allocation *allocation, struct storage *storage)
{
    struct member *member = allocation->member;
    loan_begin(&allocation->loan, &member->sleeper, storage);
    charge_force(&allocation->charge, member->uid, QUOTA_MEMORY, sizeof *allocation);
    HASH_ADD(hh, member->allocations, number, sizeof allocation->number, allocation);
}

static struct allocation *allocation_new(const struct exchange *exchange, struct storage *storage)
{
    struct allocation *allocation = NEW(struct allocation);
    *allocation = (struct allocation){.id = record_new(ALLOCATION_RECORD, allocation),
                                      .member = exchange->member,
                                      .number = exchange->request.hold,
                                      .slot = exchange->request.wish.slot};
    enrol(allocation, storage);
    return allocation;
}

/* A link that the user has made elsewhere stays, even if the file does not. */
static void drop_file(struct allocation *allocation, bool stays, struct notices *notices)
{
    const struct node *directory = allocation->member->directories[allocation->slot];
    struct node *node = allocation->node;
    if (!node)
        return;
    for (struct entry *entry = node->names, *next; entry && !stays && !allocation->imported; entry = next) {
        next = entry->next;
        if (entry->directory == directory)
            notices_drop_name(notices, entry);
    }
    if (node->must_withdraw)
        *APPEND(notices->detached, notices->detached_count) = node_ref(node);
    allocation->node = NULL;
    node_unref(node);
    record_touch(allocation->id);
}

static void allocation_end(struct allocation *allocation)
{
    assert(!allocation->node);
    HASH_DEL(allocation->member->allocations, allocation);
    loan_end(&allocation->loan);
    charge_clear(&allocation->charge);
    record_drop(&allocation->id);
    free(allocation);
}

void allocations_end(struct member *member, struct notices *notices)
{
    struct allocation *allocation, *next;
    HASH_ITER (hh, member->allocations, allocation, next) {
        if (!member->sleeper.asleep)
            allocation->loan.claim.storage->where.abandoned = true;
        drop_file(allocation, member->directories[allocation->slot]->directory.program.keep, notices);
    }
    allocations_end_vacant(member);
}

void allocations_end_vacant(struct member *member)
{
    struct allocation *allocation, *next;
    HASH_ITER (hh, member->allocations, allocation, next)
        if (!allocation->node)
            allocation_end(allocation);
}

/* Waits. One that sleeps is given no descriptors. They are copied first, since it may fall asleep meanwhile.
 */
static int hand_over(struct exchange *exchange, const struct allocation *allocation)
{
    const struct region *region = allocation->loan.claim.storage->block.region;
    const struct node *node = allocation->node;
    struct gpufs_reply *reply = &exchange->reply;
    *reply = (struct gpufs_reply){.last = true, .hold = node ? node->number : 0, .mapped = region->size};
    if (exchange->member->sleeper.asleep)
        return 0;
    struct exported *chunks = must(calloc(region->chunk_count, sizeof *chunks));
    int result = 0;
    for (const struct chunk *chunk = region->chunks; result == 0 && reply->chunks < region->chunk_count;
         chunk++) {
        int fd = fcntl(chunk->fd, F_DUPFD_CLOEXEC, 0);
        chunks[reply->chunks++] = (struct exported){{chunk->size}, fd};
        result = fd < 0 ? fail_errno("cannot share the memory") : 0;
    }
    lock_drop();
    if (result == 0)
        result = chunks_send(exchange->client->socket, reply, -1, chunks);
    while (reply->chunks > 0)
        close_if_open(chunks[--reply->chunks].fd);
    free(chunks);
    lock_take();
    exchange->answered = result == 0;
    return result;
}

/* A pitch that no buffer can have shows as a part of each row. */
static int form_wished(const struct gpufs_request *request, struct form *form)
{
    uint64_t size = request->size, width = request->wish.width, pitch = request->wish.pitch;
    if (size == 0 || (pitch && (width == 0 || width > pitch || size % pitch != 0)))
        return fail(EINVAL, "an allocation needs a size, and a pitched one whole rows");
    if (size > BYTES_MAX)
        return fail(ENOSPC, "a buffer is limited to %" PRIu64 " bytes", BYTES_MAX);
    struct shape shape = shape_of(1, &size);
    bool padded = pitch && pitch % PITCH_ALIGNMENT == 0;
    if (pitch) {
        shape = shape_of(2, (uint64_t[]){pitch, size / pitch});
        shape.as_extent = true;
    }
    *form = form_make((struct type){U8, 1}, &shape, padded ? PITCHED : LINEAR);
    if (padded)
        form->shape.size[0] = width;
    return 0;
}

/* What has been evicted of one that fell asleep while it waited must have room to come back. Others'
 * moves may hide that room for a moment, so the process asks again once it is awake. */
static int check_all_fits(const struct member *member)
{
    AUTO(member_uses_clear) struct member_uses list = {0};
    TRY(member_list_uses(member, &list));
    if (!residence_will_fit(list.uses, list.count))
        return fail(ESTALE, "there may be no room on the device beside the process's other memory");
    return 0;
}

/* Waits. One that has had others evicted is given a turn in which to use the room. */
static int make_memory(struct member *member, struct device *device, struct content *content)
{
    uint64_t evictions = device->evictions;
    struct storage *storage = content->storage = storage_new(device, member->uid);
    storage->managed = storage->alone = true;
    TRY(block_allocate(storage->account, NULL, form_span(&content->form), true, &storage->block));
    storage_recount(storage);
    if (device->evictions != evictions && !member->sleeper.due)
        member->sleeper.turn_began = clock_now();
    return 0;
}

static int take_vacant(struct member *member, const struct gpufs_wish *wish, struct content *content)
{
    struct allocation *vacant;
    TRY(allocation_find(member, wish->other, &vacant));
    struct storage *storage = vacant->loan.claim.storage;
    if (vacant->node || vacant->slot != wish->slot || storage->block.size < form_span(&content->form))
        return fail(EINVAL, "that is no vacant allocation of the size");
    content->storage = storage_ref(storage);
    allocation_end(vacant);
    return 0;
}

static int check_new(const struct exchange *exchange, struct node **directory)
{
    struct allocation *twin;
    TRY(member_directory(exchange, directory));
    if (allocation_find(exchange->member, exchange->request.hold, &twin) == 0)
        return fail(EEXIST, "the allocation was made meanwhile");
    return quota_check(quota_of(exchange->member->uid), QUOTA_MEMORY, sizeof *twin);
}

/* Takes over the content. The user may have given a file a number that was still to come. */
static int make_file(const struct exchange *exchange, struct node *directory, struct content *content,
                     struct node **node)
{
    const struct member *member = exchange->member;
    const struct gpufs_request *request = &exchange->request;
    char name[24];
    record_touch(directory->id);
    do
        snprintf(name, sizeof name, "%" PRIu64, ++directory->directory.program.last_number);
    while (directory_find(directory, name));
    TRY(directory_check_new(directory, name));
    TRY(directory_check_files(member->uid, 1));
    *node = node_new_buffer(directory, S_IRUSR | S_IWUSR, member->uid, directory->gid, content);
    provenance_set(*node, member->sleeper.pid, request->at, request->wish.caller);
    directory_add(directory, name, *node);
    tree_forget_attributes(directory);
    return 0;
}

/* ENOSPC would tell the program that the GPU is full, when the driver can still serve it. */
static int check_quotas(uid_t uid)
{
    if (directory_check_files(uid, 1) < 0 || quota_check(quota_of(uid), QUOTA_DESCRIPTORS, 1) < 0 ||
        quota_check(quota_of(uid), QUOTA_MEMORY, sizeof(struct allocation)) < 0)
        return -EDQUOT;
    return 0;
}

static int allocate(const struct exchange *exchange, struct allocation **made)
{
    struct member *member = exchange->member;
    const struct gpufs_wish *wish = &exchange->request.wish;
    struct node *directory, *node = NULL;
    AUTO(content_clear) struct content content = {0};
    TRY(check_quotas(member->uid));
    TRY(check_new(exchange, &directory));
    TRY(form_wished(&exchange->request, &content.form));
    if (wish->other)
        TRY(take_vacant(member, wish, &content));
    else
        TRY(make_memory(member, directory->device, &content));
    TRY(check_new(exchange, &directory));
    *made = allocation_new(exchange, content.storage);
    int result = member->sleeper.asleep ? check_all_fits(member) : 0;
    if (result == 0)
        result = make_file(exchange, directory, &content, &node);
    if (result < 0)
        allocation_end(*made);
    else
        (*made)->node = node;
    return result;
}

/* With the device to itself, the process would have had the memory. */
static bool others_are_in_the_way(const struct exchange *exchange)
{
    struct node *directory;
    if (member_directory(exchange, &directory) < 0)
        return false;
    uint64_t bytes = exchange->request.size;
    for (const struct loan *loan = exchange->member->sleeper.loans; loan; loan = loan->next)
        if (storage_device(loan->claim.storage) == directory->device)
            bytes = size_add(bytes, loan->claim.storage->block.size);
    return bytes <= BYTES_MAX &&
           !account_is_outgrown(device_account(directory->device, exchange->member->uid), bytes);
}

int allocation_make(struct exchange *exchange)
{
    struct gpufs_wish *wish = &exchange->request.wish;
    struct allocation *allocation;
    wish->caller[sizeof wish->caller - 1] = '\0';
    int result = allocation_find(exchange->member, exchange->request.hold, &allocation);
    if (result < 0)
        result = allocate(exchange, &allocation);
    if (result == -ENOSPC && others_are_in_the_way(exchange))
        return -EBUSY;
    TRY(result);
    return hand_over(exchange, allocation);
}

/* Knowing the run is the right to its buffers, for the same user. */
static struct node *find_exported(const struct exchange *exchange, const struct device *device)
{
    const struct gpufs_request *request = &exchange->request;
    for (const struct member *member = members; member; member = member->next)
        for (const struct allocation *each = member->allocations; each; each = each->hh.next) {
            const struct node *directory = member->directories[each->slot];
            if (each->node && each->node->number == request->wish.other && !each->imported &&
                member->uid == exchange->member->uid && directory->device == device &&
                memcmp(&directory->directory.program.run, &request->origin, sizeof request->origin) == 0)
                return each->node;
        }
    return NULL;
}

static int import(const struct exchange *exchange, struct allocation **made)
{
    struct node *directory, *found;
    TRY(check_new(exchange, &directory));
    if (!(found = find_exported(exchange, directory->device)))
        return fail(EINVAL, "the handle names no live allocation of yours");
    AUTO_NODE struct node *node = node_ref(found);
    AUTO(use_end)
    struct use use = {.storage = node->buffer.content.storage, .access = READ, .end = ALL_BYTES};
    TRY(uses_begin_on_device(&use, 1));
    if (storage_is_evicted(use.storage))
        return fail(ENOSPC, "the buffer is too large for its device");
    TRY(check_new(exchange, &directory));
    *made = allocation_new(exchange, use.storage);
    (*made)->node = node_ref(node);
    (*made)->imported = true;
    return 0;
}

int allocation_import(struct exchange *exchange)
{
    struct allocation *allocation;
    if (allocation_find(exchange->member, exchange->request.hold, &allocation) < 0)
        TRY(import(exchange, &allocation));
    return hand_over(exchange, allocation);
}

int allocation_map(struct exchange *exchange)
{
    struct allocation *allocation;
    TRY(allocation_find(exchange->member, exchange->request.hold, &allocation));
    struct node *node = allocation->imported ? NULL : allocation->node;
    if (node && node->provenance->address != exchange->request.at) {
        node->provenance->address = exchange->request.at;
        record_touch(node->id);
    }
    return hand_over(exchange, allocation);
}

/* Its next bytes must be out of reach of all who could see its last. */
static bool may_stay_vacant(const struct allocation *allocation)
{
    const struct storage *storage = allocation->loan.claim.storage;
    return !allocation->member->sleeper.asleep && !allocation->imported && storage->refs == 1 &&
           !storage->exposed && !storage->faults && !storage->traffic.lost_upload;
}

int allocation_free(struct exchange *exchange)
{
    struct allocation *allocation;
    if (allocation_find(exchange->member, exchange->request.hold, &allocation) < 0)
        return 0;
    AUTO(notices_send) struct notices notices = {0};
    drop_file(allocation, false, &notices);
    exchange->reply.done = exchange->request.size && may_stay_vacant(allocation);
    if (!exchange->reply.done) {
        allocation_end(allocation);
        residence_announce_chance();
    }
    return 0;
}

static int code_allocation(struct coder *coder, void *object)
{
    struct allocation *allocation = object;
    struct storage *storage = allocation->loan.claim.storage;
    CODE_ID(coder, allocation->member);
    CODE(coder, allocation->number);
    CODE(coder, allocation->slot);
    CODE_REFERENCE(coder, allocation->node);
    CODE(coder, allocation->imported);
    CODE_ID(coder, storage);
    if (coder->reading) {
        allocation->id = coder->id;
        enrol(allocation, storage);
    }
    return 0;
}

const struct record_kind allocation_records = {ALLOCATION_RECORD, sizeof(struct allocation), false,
                                               code_allocation, NULL};
