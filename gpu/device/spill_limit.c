/* Fitting the spills to the host's RAM. */
#include "gpu/device/spill_limit.h"

#include "gpu/base/ram.h"

#define USUAL_SHARE 75
/* The spills leave the host a *margin* of one part in this many. Host copies leave it two. */
#define MARGINS_IN_RAM 10
#define MARGIN_MOST (8 * GIB)
#define REVIEW_EVERY (100 * MILLISECOND)

/* As of the last review. */
static struct ram ram;
static uint64_t affordable; /* the most that they could hold and leave the margin */
static uint64_t reviewed_at;
static bool someone_moves;

uint64_t spills_used(void)
{
    uint64_t used = 0;
    for (size_t i = 0; i < device_count; i++)
        used += devices[i]->spill->used;
    return used;
}

static uint64_t all_evicted(void)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < device_count; i++)
        bytes += devices[i]->spilled;
    return bytes;
}

static uint64_t margin(void)
{
    return MIN(ram.total / MARGINS_IN_RAM, MARGIN_MOST);
}

static void measure(void)
{
    ram = ram_measure();
    affordable = excess(spills_used() + ram.available, margin());
    reviewed_at = clock_now();
}

void spill_set_limit(struct device *device)
{
    struct amount option = device->options->spill;
    struct device *spill = device->spill;
    if (!reviewed_at)
        measure();
    if (amount_is_set(option))
        spill->limit = amount_of(option, host_device->facts.memory, 0);
    else
        spill->limit = MIN(amount_of(option, ram.total, USUAL_SHARE), affordable);
    double share =
        device->user_limit < device->limit ? (double)device->user_limit / (double)device->limit : 1;
    spill->user_limit = (uint64_t)((double)spill->limit * share);
}

void spills_review(void)
{
    if (someone_moves || clock_now() - reviewed_at < REVIEW_EVERY)
        return;
    measure();
    for (size_t i = 0; i < device_count; i++)
        spill_set_limit(devices[i]);
}

void spills_note_moving(bool moving)
{
    spills_review();
    someone_moves = moving;
}

uint64_t spills_room(void)
{
    spills_review();
    return excess(devices[0]->spill->limit, all_evicted());
}

uint64_t spills_surplus(void)
{
    spills_review();
    return excess(spills_used(), MIN(devices[0]->spill->limit, excess(affordable, margin())));
}

/* The size that it names would hold all that is on the device too, so one remount is enough. */
int spill_refuse(const struct device *spill, uint64_t bytes)
{
    uint64_t wanted = MAX(all_evicted() + spill->home->used, spills_used() + bytes);
    uint64_t unit = wanted > 4 * GIB ? GIB : MIB, units = MIN(divide_up(wanted, unit), affordable / unit);
    error_set("no room in host memory: %" PRIu64 " more bytes would pass the spill of %" PRIu64, bytes,
              spill->limit);
    if (units * unit < spills_used() + bytes)
        return fail(ENOSPC,
                    "%s, and the host has no more RAM to spare: end a program, or remove evicted buffers",
                    error_text());
    return fail(ENOSPC, "%s: raise that with `gpufs mount MOUNTPOINT -o remount,spill=%" PRIu64 "%c`",
                error_text(), units, unit == GIB ? 'G' : 'M');
}
