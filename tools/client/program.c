/* A process's allocations: asking for them, and mapping them. */
#include "tools/client/member.h"

#include "tools/client/driver.h"
#include "tools/client/mapping.h"

/* What the server rounds an allocation up to. */
#define GRANULARITY (2 * MIB)
/* Freed memory stays mapped and *vacant* for a moment, since new memory takes ten times as long to get. */
#define VACANT_MAX 32
#define VACANT_BYTES_MAX (256 * MIB)
#define VACANT_LASTS SECOND

struct allocation {
    struct program_allocation seen;
    uint64_t number, file; /* by which the server knows it, and its file */
    uint64_t span;
    bool own_addresses, mapped;
    uint64_t freed_at;              /* of one that is vacant */
    struct allocation *prev, *next; /* in a ring */
};

struct handle {
    char magic[8];
    struct gpufs_origin run;
    uint8_t uuid[16]; /* zeros on `cpu` */
    uint64_t file, size;
};
_Static_assert(sizeof(struct handle) <= PROGRAM_HANDLE_SIZE, "a handle must fit");
static const char magic[8] = "gpufs:1";

static struct allocation live = {.prev = &live, .next = &live}, vacant = {.prev = &vacant, .next = &vacant};
static uint64_t last_number;

static void ring_add(struct allocation *ring, struct allocation *allocation)
{
    allocation->prev = ring->prev;
    allocation->next = ring;
    ring->prev = ring->prev->next = allocation;
}

static struct allocation *ring_remove(struct allocation *allocation)
{
    allocation->prev->next = allocation->next;
    allocation->next->prev = allocation->prev;
    return allocation;
}

void allocations_forget(void)
{
    live.prev = live.next = &live;
    vacant.prev = vacant.next = &vacant;
}

/* These are under `memory`. */

static int map(struct allocation *allocation, const struct answer *answer)
{
    if (!allocation->seen.address || allocation->mapped)
        return 0;
    if (answer->reply.mapped != allocation->span || answer->chunks.count == 0)
        return fail(EPROTO, "the server gave other memory than was asked for");
    TRY(range_map(allocation->seen.device, allocation->seen.address, allocation->span, &answer->chunks));
    allocation->mapped = true;
    return 0;
}

static int unmap(struct allocation *allocation)
{
    if (allocation->mapped)
        TRY(range_unmap(allocation->seen.device, allocation->seen.address, allocation->span));
    allocation->mapped = false;
    return 0;
}

static void destroy(struct allocation *allocation)
{
    unmap(ring_remove(allocation));
    if (allocation->own_addresses)
        range_free(allocation->seen.device, allocation->seen.address, allocation->span);
    free(allocation);
}

/* The server lets go of the vacant ones when it hears of the sleep. */
int allocations_unmap(void)
{
    for (struct allocation *each = vacant.next, *next; each != &vacant; each = next) {
        next = each->next;
        destroy(each);
    }
    for (struct allocation *each = live.next; each != &live; each = each->next)
        TRY(unmap(each));
    return 0;
}

static struct gpufs_request request_about(enum gpufs_verb verb, const struct allocation *allocation)
{
    return (struct gpufs_request){.verb = verb,
                                  .hold = allocation->number,
                                  .at = allocation->seen.address,
                                  .wish.slot = slot_of(allocation->seen.device)};
}

int allocations_map(void)
{
    for (struct allocation *each = live.next; each != &live; each = each->next) {
        if (each->mapped || !each->seen.address)
            continue;
        AUTO(answer_clear) struct answer answer = NO_ANSWER;
        TRY(member_ask(request_about(GPUFS_MAP, each), &answer));
        TRY(map(each, &answer));
    }
    return 0;
}

/* These are under `requests`. */

/* One that fell asleep meanwhile maps it when it wakes, which it cannot do before this is over. */
static int ask_and_map(struct gpufs_request request, struct allocation *allocation)
{
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    TRY(member_ask(request, &answer));
    allocation->file = answer.reply.hold;
    HOLD(memory);
    return membership.asleep ? 0 : map(allocation, &answer);
}

/* Returns whether the server keeps it vacant. */
static bool tell_freed(struct gpufs_request request, bool stays_vacant)
{
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    request.size = stays_vacant;
    return member_ask(request, &answer) == 0 && answer.reply.done;
}

/* Keeps the calling thread's error. */
static void release(struct allocation *allocation)
{
    struct gpufs_request request = request_about(GPUFS_FREE, allocation);
    char cause[ERROR_MAX];
    error_copy(cause, sizeof cause, error_text());
    pthread_mutex_lock(&membership.memory);
    destroy(allocation);
    pthread_mutex_unlock(&membership.memory);
    tell_freed(request, false);
    error_set("%s", cause);
}

/* Moves a vacant one among the live, where a sleep leaves it its addresses. A `span` of 0 is any. */
static struct allocation *take_vacant(uint64_t freed_before, int device, uint64_t span)
{
    HOLD(memory);
    for (struct allocation *each = vacant.next; each != &vacant; each = each->next)
        if (each->freed_at < freed_before && (!span || (each->span == span && each->seen.device == device))) {
            ring_add(&live, ring_remove(each));
            return each;
        }
    return NULL;
}

/* Returns whether there was any. */
static bool release_vacant(uint64_t freed_before)
{
    bool any = false;
    for (struct allocation *each; (each = take_vacant(freed_before, 0, 0)); any = true)
        release(each);
    return any;
}

static bool has_room_for_vacant(const struct allocation *allocation)
{
    HOLD(memory);
    uint64_t count = 1, bytes = allocation->span;
    for (const struct allocation *each = vacant.next; each != &vacant; each = each->next, count++)
        bytes += each->span;
    return count <= VACANT_MAX && bytes <= VACANT_BYTES_MAX && allocation->own_addresses &&
           allocation->mapped && !allocation->seen.imported;
}

static bool keep_vacant(struct allocation *allocation)
{
    if (!has_room_for_vacant(allocation) || !tell_freed(request_about(GPUFS_FREE, allocation), true))
        return false;
    HOLD(memory);
    if (membership.asleep)
        return false;
    allocation->freed_at = clock_now();
    ring_add(&vacant, ring_remove(allocation));
    return true;
}

static int make(int device, uint64_t size, bool own_addresses, struct allocation **made)
{
    uint64_t address = 0, span = round_up(size, GRANULARITY);
    if (own_addresses)
        TRY(range_reserve(device, span, &address));
    if (!(*made = malloc(sizeof **made))) {
        if (own_addresses)
            range_free(device, address, span);
        return fail(ENOMEM, "out of host memory");
    }
    **made = (struct allocation){
        {address, size, device, false}, ++last_number, .span = span, .own_addresses = own_addresses};
    HOLD(memory);
    ring_add(&live, *made);
    return 0;
}

static int ask_for(const struct program_wish *wish, struct allocation *allocation, uint64_t reused)
{
    struct gpufs_request request = request_about(GPUFS_ALLOCATE, allocation);
    request.size = wish->size;
    request.wish.width = wish->width;
    request.wish.pitch = wish->pitch;
    request.wish.other = reused;
    snprintf(request.wish.caller, sizeof request.wish.caller, "%s", wish->caller ? wish->caller : "");
    return ask_and_map(request, allocation);
}

static int reuse_vacant(const struct program_wish *wish, struct allocation **made)
{
    uint64_t span = round_up(wish->size, GRANULARITY);
    if (wish->unplaced || !(*made = take_vacant(UINT64_MAX, wish->device, span)))
        return -ENOENT;
    uint64_t reused = (*made)->number;
    (*made)->number = ++last_number;
    (*made)->seen.size = wish->size;
    int result = ask_for(wish, *made, reused);
    if (result < 0) {
        release(*made);
        tell_freed((struct gpufs_request){.verb = GPUFS_FREE, .hold = reused}, false);
    }
    return result;
}

/* CUDA's error has no room for the cause, which lies outside the program and can be put right. */
static int tell_why_crowded(void)
{
    static bool said;
    if (!said)
        dprintf(STDERR_FILENO, "gpufs: %s is out of memory: %s\n", membership.options.name, error_text());
    said = true;
    return -ENOSPC;
}

/* The server answers EBUSY in place of ENOSPC if the process would have fitted by itself. */
static int allocate_afresh(const struct program_wish *wish, struct allocation **made)
{
    TRY(make(wish->device, wish->size, !wish->unplaced, made));
    int result = ask_for(wish, *made, 0);
    if ((result == -ENOSPC || result == -EBUSY) && release_vacant(UINT64_MAX))
        result = ask_for(wish, *made, 0);
    if (result < 0)
        release(*made);
    return result == -EBUSY ? tell_why_crowded() : result;
}

/* The rest take the locks themselves. */

/* Memory is asked for in the process's own turn, and not at the cost of another's. */
static int take_turn(void)
{
    TRY(program_enter());
    program_leave();
    return 0;
}

/* ESTALE if it fell asleep meanwhile, and the server cannot tell whether all of its memory would fit. */
static int allocate_in_turn(const struct program_wish *wish, const struct program_allocation **allocation)
{
    TRY(take_turn());
    HOLD(requests);
    TRY(member_join_device(wish->device));
    struct allocation *made;
    int result = reuse_vacant(wish, &made) == 0 ? 0 : allocate_afresh(wish, &made);
    if (result == 0)
        *allocation = &made->seen;
    return result;
}

int program_allocate(const struct program_wish *wish, const struct program_allocation **allocation)
{
    if (wish->size == 0)
        return fail(EINVAL, "an allocation needs a size");
    int result;
    do
        result = allocate_in_turn(wish, allocation);
    while (result == -ESTALE);
    return result == -ENOSPC ? -ENOMEM : result;
}

void program_free(const struct program_allocation *seen)
{
    struct allocation *allocation = CONTAINER(seen, struct allocation, seen);
    HOLD(requests);
    if (!keep_vacant(allocation))
        release(allocation);
}

void vacant_expire(void)
{
    if (pthread_mutex_trylock(&membership.requests) != 0)
        return;
    release_vacant(clock_now() - VACANT_LASTS);
    pthread_mutex_unlock(&membership.requests);
}

static int move_addresses(struct allocation *allocation, uint64_t address)
{
    HOLD(memory);
    TRY(unmap(allocation));
    allocation->seen.address = address;
    return 0;
}

int program_place(const struct program_allocation *seen, uint64_t address)
{
    struct allocation *allocation = CONTAINER(seen, struct allocation, seen);
    assert(!allocation->own_addresses);
    HOLD(requests);
    TRY(move_addresses(allocation, address));
    int result = ask_and_map(request_about(GPUFS_MAP, allocation), allocation);
    if (result < 0)
        move_addresses(allocation, 0);
    return result;
}

int program_descriptor(const struct program_allocation *seen)
{
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    HOLD(requests);
    TRY(member_ask(request_about(GPUFS_MAP, CONTAINER(seen, struct allocation, seen)), &answer));
    if (answer.chunks.count != 1)
        return fail(ENOTSUP, "the memory is not in one piece");
    answer.chunks.count = 0;
    return answer.chunks.files[0].fd;
}

int program_fill(const struct program_allocation *seen, uint64_t offset, int file, uint64_t from,
                 uint64_t size)
{
    struct gpufs_request request = request_about(GPUFS_FILL, CONTAINER(seen, struct allocation, seen));
    request.at = offset;
    request.size = size;
    request.wish.other = from;
    return member_send_file(request, file);
}

int program_export(const struct program_allocation *seen, uint8_t bytes[PROGRAM_HANDLE_SIZE])
{
    struct handle handle = {.run = membership.options.run,
                            .file = CONTAINER(seen, struct allocation, seen)->file,
                            .size = seen->size};
    if (seen->imported)
        return fail(EINVAL, "only the process that allocated memory can share it");
    memcpy(handle.magic, magic, sizeof magic);
    if (seen->device != PROGRAM_ON_CPU)
        TRY(driver_identify(seen->device, handle.uuid));
    memcpy(memset(bytes, 0, PROGRAM_HANDLE_SIZE), &handle, sizeof handle);
    return 0;
}

bool program_is_handle(const uint8_t bytes[PROGRAM_HANDLE_SIZE])
{
    return memcmp(bytes, magic, sizeof magic) == 0;
}

int program_import(const uint8_t bytes[PROGRAM_HANDLE_SIZE], const struct program_allocation **allocation)
{
    struct handle handle;
    int device = PROGRAM_ON_CPU;
    memcpy(&handle, bytes, sizeof handle);
    if (!program_is_handle(bytes) || handle.size == 0)
        return fail(EINVAL, "that is no handle of gpufs's");
    if (memcmp(handle.uuid, (uint8_t[16]){0}, sizeof handle.uuid) != 0)
        TRY(driver_index(handle.uuid, &device));
    TRY(take_turn());
    HOLD(requests);
    TRY(member_join_device(device));
    struct allocation *made;
    TRY(make(device, handle.size, true, &made));
    made->seen.imported = true;
    struct gpufs_request request = request_about(GPUFS_IMPORT, made);
    request.origin = handle.run;
    request.wish.other = handle.file;
    int result = ask_and_map(request, made);
    if (result < 0)
        release(made);
    else
        *allocation = &made->seen;
    return result == -ENOSPC ? -ENOMEM : result;
}

int program_measure(int device, uint64_t *available, uint64_t *total)
{
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    HOLD(requests);
    TRY(member_join_device(device));
    release_vacant(UINT64_MAX);
    TRY(member_ask((struct gpufs_request){.verb = GPUFS_MEASURE, .wish.slot = slot_of(device)}, &answer));
    *available = answer.reply.done;
    *total = answer.reply.mapped;
    return 0;
}

int program_make_room(int device, uint64_t bytes)
{
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    HOLD(requests);
    TRY(member_join_device(device));
    if (release_vacant(UINT64_MAX))
        return 0;
    return member_ask(
        (struct gpufs_request){.verb = GPUFS_MAKE_ROOM, .size = bytes, .wish.slot = slot_of(device)},
        &answer);
}
