/* The memfd of request slots. */
#include "gpu/order/request_slot.h"

#include "gpu/base/list.h"
#include "gpu/records/lock.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* Two for each thread that can be active. */
#define POOLED_MAX 32
#define REQUEST_MAX (SLOT_PAYLOAD + SLOT_MARGIN)

static int file;
static uint32_t count, *vacant;
static size_t vacant_count;
static struct slot *idle;
static unsigned pooled;

int request_slots_open(int fd)
{
    struct stat status;
    file = fd;
    if (fstat(fd, &status) < 0)
        return fail_errno("the keeper's slots");
    return (int)(count = (uint32_t)((uint64_t)status.st_size / GRANULE));
}

int request_slot_peek(uint32_t index, int64_t at, void *to, size_t size)
{
    ssize_t got = pread(file, to, size, (off_t)(index * GRANULE + SLOT_MARGIN) + at);
    return got == (ssize_t)size ? 0 : fail(EIO, "cannot read a request of the last server's");
}

void request_slot_pass_over(uint32_t index)
{
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(index * GRANULE), GRANULE);
    *APPEND(vacant, vacant_count) = index;
}

static unsigned char *map_slot(uint32_t index)
{
    unsigned char *range = huge_range(GRANULE);
    if (range && mmap(range, GRANULE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
                      (off_t)(index * GRANULE)) == MAP_FAILED) {
        munmap(range, GRANULE);
        return NULL;
    }
    return range;
}

int request_slot_claim(uint32_t index, struct slot **claimed)
{
    lock_assert_held();
    unsigned char *memory = map_slot(index);
    if (!memory)
        return fail(ENOMEM, "the server has no host memory left for a request");
    struct slot *slot = *claimed = NEW(struct slot);
    *slot = (struct slot){.payload = memory + SLOT_MARGIN,
                          .pooled = pooled < POOLED_MAX,
                          .for_requests = true,
                          .index = index,
                          .thin = true};
    pooled += slot->pooled;
    if (slot->pooled) {
        lock_drop();
        make_pages_huge(memory, GRANULE);
        slot_pin(slot);
        lock_take();
    }
    return 0;
}

int request_slot_take(struct slot **slot)
{
    if ((*slot = idle)) {
        LL_DELETE(idle, *slot);
        return 0;
    }
    TRY(reserve_check(ORDINARY));
    if (vacant_count == 0 && ftruncate(file, (off_t)((count + 1) * GRANULE)) < 0)
        return fail(ENOMEM, "the server cannot make room for a request: %s", strerror(errno));
    uint32_t index = vacant_count ? vacant[--vacant_count] : count++;
    int result = request_slot_claim(index, slot);
    if (result < 0)
        request_slot_pass_over(index);
    return result;
}

void request_slot_give_back(struct slot *slot)
{
    if (!slot)
        return;
    slot_settle(slot);
    if (slot->pooled) {
        LL_PREPEND(idle, slot);
        return;
    }
    munmap(slot->payload - SLOT_MARGIN, GRANULE);
    request_slot_pass_over(slot->index);
    free(slot);
}

void request_slot_fill(struct slot *slot)
{
    volatile unsigned char *memory = slot->payload - SLOT_MARGIN;
    for (size_t at = 0; slot->thin && at < SLOT_MARGIN + REQUEST_MAX; at += SLOT_MARGIN)
        memory[at] = memory[at];
    slot->thin = false;
}

void request_slot_thin(struct slot *slot, size_t used)
{
    size_t page = (size_t)getpagesize(), kept = round_up(SLOT_MARGIN + used, page);
    slot->thin = !slot->pooled;
    if (slot->thin)
        madvise(slot->payload - SLOT_MARGIN + kept, GRANULE - kept, MADV_REMOVE);
}

void request_slot_set_destination(struct slot *slot, const struct content *to, uint64_t offset, uint64_t size)
{
    assert(slot->for_requests && !slot->destination.id);
    slot->destination = (struct destination){
        .id = record_new(UPLOAD_RECORD, slot), .to = *to, .offset = offset, .size = size};
}
