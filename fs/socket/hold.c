/* Holds: a client's claims on the buffers in one region, which it has mapped. */
#include "common/wire.h"
#include "fs/socket/choice.h"
#include "fs/tree/rights.h"
#include "gpu/base/list.h"
#include "gpu/memory/pack.h"
#include "gpu/memory/spill.h"
#include "gpu/records/lock.h"

/* A user who maps another's pack keeps all of it alive, and so claims all of it, once for all their holds. */
struct visit {
    const struct region *region;
    uid_t uid;
    size_t holds, count;
    struct claim *claims;
    struct charge charge;
    struct visit *prev, *next;
};

struct hold {
    uint32_t id; /* 0 until a client has it */
    struct client *client;
    uint64_t number; /* by which that knows it */
    bool writable;
    size_t count;
    struct held {
        struct node *node; /* or NULL */
        struct claim claim;
    } * buffers;
    struct visit *visit;
    struct charge charge;
    UT_hash_handle hh;
};

struct grant {
    struct hold *hold;
    struct gpufs_reply reply;
    int entries; /* a descriptor, or -1 */
    struct exported *chunks;
    struct charge descriptors;
};

static struct visit *visits;

static bool is_stranger(uid_t uid, const struct storage *storage)
{
    return uid != 0 && uid != storage->account->uid;
}

static int visit_begin(const struct storage *storage, uid_t uid, struct visit **begun)
{
    struct visit *visit = visits;
    while (visit && (visit->region != storage->block.region || visit->uid != uid))
        visit = visit->next;
    if (!visit) {
        size_t most = pack_count(storage->pack);
        struct claim *claims;
        TRY(quota_check(quota_of(uid), QUOTA_MEMORY, most * sizeof *claims));
        TRY(host_allocate(most * sizeof *claims, &claims));
        visit = NEW(struct visit);
        *visit = (struct visit){.region = storage->block.region, .uid = uid, .claims = claims};
        charge_force(&visit->charge, uid, QUOTA_MEMORY, most * sizeof *claims);
        for (struct storage *member = storage->pack->members; member; member = pack_next(member))
            if (member->block.region == visit->region) {
                storage_expose(member);
                claim_begin(&claims[visit->count++], member, uid);
            }
        DL_APPEND(visits, visit);
    }
    visit->holds++;
    *begun = visit;
    return 0;
}

static void visit_end(struct visit *visit)
{
    if (!visit || --visit->holds > 0)
        return;
    DL_DELETE(visits, visit);
    while (visit->count > 0)
        claim_end(&visit->claims[--visit->count]);
    charge_clear(&visit->charge);
    free(visit->claims);
    free(visit);
}

/* Waits. */
static void hold_free(struct hold *hold)
{
    lock_assert_held();
    record_drop(&hold->id);
    for (size_t i = 0; i < hold->count; i++) {
        struct held *held = &hold->buffers[i];
        struct storage *storage = held->claim.storage;
        storage->attached--;
        storage_note_use(storage);
        if (hold->writable)
            storage_new_generation(storage);
        if (storage->pack)
            pack_disturb(storage->pack);
        claim_end(&held->claim);
    }
    visit_end(hold->visit);
    for (size_t i = 0; i < hold->count; i++) {
        struct held *held = &hold->buffers[i];
        if (held->node)
            node_detached(held->node);
        node_unref(held->node);
    }
    charge_clear(&hold->charge);
    free(hold->buffers);
    free(hold);
}

/* One of the storages that are in the choice's region, or NULL. */
static const struct storage *mapped_by(const struct choice *choice)
{
    for (const struct part *part = NULL; (part = manifest_next(&choice->manifest, part));)
        if (part->content.storage->block.region)
            return part->content.storage;
    return NULL;
}

static uint64_t cost_of_hold(size_t count)
{
    return sizeof(struct hold) + count * sizeof(struct held);
}

static void hold_add(struct hold *hold, struct node *node, struct storage *storage, uid_t uid)
{
    struct held *held = &hold->buffers[hold->count++];
    held->node = node ? node_ref(node) : NULL;
    claim_begin(&held->claim, storage, uid);
    storage->attached++;
    if (is_stranger(uid, storage))
        storage_expose(storage);
}

static int hold_fill(struct hold *hold, struct choice *choice, const struct storage *mapped)
{
    uid_t uid = choice->user->uid;
    hold->writable = !(choice->wants & GPUFS_WANT_READONLY);
    TRY(charge_set(&hold->charge, uid, QUOTA_MEMORY, cost_of_hold(choice->count)));
    TRY(host_allocate(choice->count * sizeof *hold->buffers, &hold->buffers));
    if (mapped && mapped->block.slab && is_stranger(uid, mapped))
        TRY(visit_begin(mapped, uid, &hold->visit));
    if (mapped && hold->writable)
        region_set_shared(mapped->block.region, true);
    for (struct part *part = NULL; (part = manifest_next(&choice->manifest, part));) {
        struct storage *storage = part->content.storage;
        assert(!storage->block.region || (mapped && storage->block.region == mapped->block.region));
        assert(!storage->block.slab || block_in_pack(&storage->block));
        hold_add(hold, part->node, storage, uid);
        part->offset = storage->block.offset;
    }
    return 0;
}

static enum gpufs_memory memory_of(const struct choice *choice, const struct region *region)
{
    if (choice->count == 0 || choice->device->backend->host)
        return GPUFS_HOST;
    if (manifest_next(&choice->manifest, NULL)->content.form.pinned ||
        (region && region->account->device->home))
        return GPUFS_PINNED;
    return GPUFS_DEVICE;
}

static struct gpufs_reply describe(const struct choice *choice, const struct region *region)
{
    struct gpufs_reply reply = {.last = true, .memory = memory_of(choice, region)};
    memcpy(reply.uuid, choice->device->facts.uuid, sizeof reply.uuid);
    if (region) {
        reply.done = region->serial;
        reply.chunks = region->chunk_count;
        reply.mapped = region->size;
    }
    return reply;
}

/* The descriptors are made while the memory cannot change, and sent after, when a slow client holds up no
 * one. */
static int export(struct grant *grant, const struct choice *choice, const struct region *region)
{
    size_t count = grant->reply.chunks;
    TRY(charge_set(&grant->descriptors, choice->user->uid, QUOTA_DESCRIPTORS, count + 1));
    grant->chunks = must(calloc(count + 1, sizeof *grant->chunks));
    lock_drop();
    int result = grant->entries = manifest_send(&choice->manifest);
    for (size_t i = 0; region && i < count; i++) {
        if (result >= 0)
            result = region_export(region, i);
        grant->chunks[i] = (struct exported){{region->chunks[i].size}, result};
    }
    lock_take();
    return MIN(result, 0);
}

static int grant_make(struct choice *choice, struct grant **made)
{
    lock_assert_held();
    const struct storage *mapped = mapped_by(choice);
    const struct region *region = mapped ? mapped->block.region : NULL;
    struct grant *grant = NEW(struct grant);
    *grant = (struct grant){.hold = NEW(struct hold), .reply = describe(choice, region), .entries = -1};
    int result = hold_fill(grant->hold, choice, mapped) ?: export(grant, choice, region);
    /* Ending a hold may move a buffer, which waits for the choice's uses. */
    choice_clear(choice);
    if (result < 0)
        grant_free(grant);
    else
        *made = grant;
    return result;
}

int grant_node(struct node *node, struct user *user, const struct gpufs_pass *wanted, struct grant **grant)
{
    AUTO(choice_clear) struct choice choice = {.user = user, .wants = wanted->wants};
    if (choice.wants & GPUFS_WANT_LISTING)
        TRY(choose_listing(&choice, node, wanted->origin));
    else
        TRY(choose_buffer(&choice, node));
    if (choice.wants & GPUFS_WANT_COPY)
        TRY(choice_copy(&choice));
    return grant_make(&choice, grant);
}

int grant_parts(const struct manifest *manifest, struct user *user, struct grant **grant)
{
    AUTO(choice_clear) struct choice choice = {.user = user};
    TRY(choose_parts(&choice, manifest));
    return grant_make(&choice, grant);
}

void grant_free(struct grant *grant)
{
    if (!grant)
        return;
    lock_drop();
    close_if_open(grant->entries);
    for (size_t i = 0; grant->chunks && i < grant->reply.chunks; i++)
        close_if_open(grant->chunks[i].fd);
    lock_take();
    charge_clear(&grant->descriptors);
    if (grant->hold)
        hold_free(grant->hold);
    free(grant->chunks);
    free(grant);
}

int chunks_send(int socket, const struct gpufs_reply *reply, int carried, const struct exported *chunks)
{
    TRY(wire_send(socket, reply, sizeof *reply, carried, 0));
    for (const struct exported *each = chunks; each < chunks + reply->chunks; each++)
        TRY(wire_send(socket, &each->chunk, sizeof each->chunk, each->fd, 0));
    return 0;
}

int grant_hand_over(struct exchange *exchange)
{
    struct client *client = exchange->client;
    struct grant *grant = exchange->grant;
    struct hold *hold = grant->hold;
    hold->client = client;
    hold->number = grant->reply.hold = ++client->last_hold;
    hold->id = record_new(HOLD_RECORD, hold);
    record_touch(client->id);
    lock_drop();
    int result = chunks_send(client->socket, &grant->reply, grant->entries, grant->chunks);
    lock_take();
    TRY(result);
    HASH_ADD(hh, client->holds, number, sizeof hold->number, hold);
    grant->hold = NULL;
    exchange->answered = true;
    return 0;
}

static int hold_end(struct client *client, uint64_t number)
{
    struct hold *hold;
    HASH_FIND(hh, client->holds, &number, sizeof number, hold);
    if (!hold)
        return fail(ENOENT, "no such attachment");
    HASH_DEL(client->holds, hold);
    hold_free(hold);
    return 0;
}

int hold_detach(struct exchange *exchange)
{
    return hold_end(exchange->client, exchange->request.hold);
}

void holds_end(struct client *client)
{
    for (const struct hold *hold; (hold = client->holds);) {
        for (size_t i = 0; hold->writable && i < hold->count; i++)
            hold->buffers[i].claim.storage->where.abandoned = true;
        hold_end(client, hold->number);
    }
}

void holds_visit(const struct client *client,
                 void (*visit)(void *context, const struct device *, const struct region *), void *context)
{
    for (const struct hold *hold = client->holds; hold; hold = hold->hh.next) {
        const struct storage *storage = NULL;
        for (size_t i = 0; i < hold->count && !(storage && storage->block.region); i++)
            storage = hold->buffers[i].claim.storage;
        if (storage)
            visit(context, storage_device(storage), storage->block.region);
    }
}

static int code_hold(struct coder *coder, void *object)
{
    struct hold *hold = object;
    CODE_ID(coder, hold->client);
    CODE(coder, hold->number);
    CODE(coder, hold->writable);
    struct quota *payer = hold->charge.quota;
    uid_t uid = (uid_t)code_value(coder, payer ? payer->uid : 0);
    bool visits_pack = code_value(coder, hold->visit != NULL);
    size_t count = code_value(coder, hold->count);
    if (coder->reading) {
        hold->id = coder->id;
        TRY(host_allocate(count * sizeof *hold->buffers, &hold->buffers));
        charge_force(&hold->charge, uid, QUOTA_MEMORY, cost_of_hold(count));
        HASH_ADD(hh, hold->client->holds, number, sizeof hold->number, hold);
    }
    for (size_t i = 0; i < count; i++) {
        struct held held = hold->buffers[i];
        CODE_ID(coder, held.node);
        CODE_ID(coder, held.claim.storage);
        if (coder->reading)
            hold_add(hold, held.node, held.claim.storage, uid);
        if (visits_pack && !hold->visit && held.claim.storage->pack)
            TRY(visit_begin(held.claim.storage, uid, &hold->visit));
    }
    return 0;
}

const struct record_kind hold_records = {HOLD_RECORD, sizeof(struct hold), false, code_hold, NULL};
