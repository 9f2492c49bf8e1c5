/* Devices: their limits, their room, and the forms that they can have. */
#include "gpu/device/device.h"

#include "gpu/device/spill_limit.h"
#include "gpu/records/lock.h"

#define GPU_SHARE 90
#define HOST_SHARE 50

struct device *devices[DEVICES_MAX];
size_t device_count;
struct device *host_device;
void (*device_collect)(void);

uint64_t amount_of(struct amount amount, uint64_t whole, double usual_percent)
{
    if (amount.bytes)
        return amount.bytes;
    return (uint64_t)((double)whole * (amount.percent > 0 ? amount.percent : usual_percent) / 100);
}

static uint64_t limit_for(const struct device *device, struct amount size)
{
    uint64_t memory = device->facts.memory;
    uint64_t bytes = amount_of(size, memory, device->backend == &cpu_backend ? HOST_SHARE : GPU_SHARE);
    return MIN(bytes, memory) / GRANULE * GRANULE;
}

static void set_limits(struct device *device, struct amount size, struct amount user_size)
{
    device->limit = limit_for(device, size);
    device->user_limit = amount_of(user_size, device->facts.memory, 100);
    spill_set_limit(device);
}

struct device *device_new(const struct backend *backend, int index, const struct device_facts *facts,
                          const struct device_options *options)
{
    struct device *device = NEW(struct device);
    *device = (struct device){.backend = backend, .index = index, .facts = *facts, .options = options};
    if (backend == &cpu_backend) {
        snprintf(device->id, sizeof device->id, "cpu");
        host_device = device;
    } else {
        snprintf(device->id, sizeof device->id, "%d", index);
    }
    device->spill = NEW(struct device);
    *device->spill = (struct device){
        .id = "spill", .backend = &cpu_backend, .facts.in_ram = true, .options = options, .home = device};
    set_limits(device, options->size, options->user_size);
    return device;
}

int device_check_present(const struct device *device)
{
    if (device->backend == &absent_backend)
        return fail(ENODEV, "device %s is absent, because %s. Once it is back, run `gpufs restart`",
                    device->id, device->trouble);
    return 0;
}

/* Others may never stop freeing, so a figure waits for that only so long. */
#define FREEING_PATIENCE (200 * MILLISECOND)

void device_settle(const struct device *device)
{
    lock_assert_held();
    if (device_collect)
        device_collect();
    for (uint64_t start = clock_now(); device->freeing > 0 && clock_now() - start < FREEING_PATIENCE;)
        lock_wait_firmly();
}

uint64_t device_own_room(const struct device *device)
{
    uint64_t used = device->home ? spills_used() : device->used;
    return device->limit - MIN(used, device->limit);
}

/* A GPU in the host's RAM would leave none of it if `cpu` and the spill took their shares besides. So they
 * all have its share between them. With no such GPU, there is no limit but each one's own. */
static struct capacity shared_ram(void)
{
    uint64_t limit = 0, used = host_device->used + spills_used();
    for (size_t i = 0; i < device_count; i++) {
        const struct device *gpu = devices[i];
        if (gpu == host_device || !gpu->facts.in_ram)
            continue;
        limit = MAX(limit, MAX(gpu->limit, limit_for(gpu, (struct amount){0})));
        used += gpu->used;
    }
    if (limit == 0)
        limit = UINT64_MAX;
    return (struct capacity){.size = limit, .room = limit - MIN(used, limit)};
}

uint64_t device_ram_room(const struct device *device)
{
    return device->facts.in_ram ? shared_ram().room : UINT64_MAX;
}

uint64_t device_room(const struct device *device)
{
    return MIN(device_own_room(device), device_ram_room(device));
}

uint64_t device_free_bytes(struct device *device)
{
    if (device->backend == &absent_backend)
        return 0;
    device_settle(device);
    lock_drop();
    uint64_t physical = device->backend->free_bytes(device->index);
    lock_take();
    return MIN(physical, device_room(device));
}

struct capacity devices_capacity(const struct device *only)
{
    struct capacity apart = {0}, in_ram = {0};
    for (size_t i = 0; i < device_count; i++) {
        if (only && only != devices[i])
            continue;
        struct capacity *sum = devices[i]->facts.in_ram ? &in_ram : &apart;
        sum->available += device_free_bytes(devices[i]);
        sum->size += devices[i]->limit;
        sum->room += device_room(devices[i]);
    }
    struct capacity ram = shared_ram();
    return (struct capacity){.size = apart.size + MIN(in_ram.size, ram.size),
                             .room = apart.room + MIN(in_ram.room, ram.room),
                             .available = apart.available + MIN(in_ram.available, ram.room)};
}

/* `cpu` comes once more at the end, since it holds pinned buffers even where it is not listed. */
static struct device *device_or_host(size_t i)
{
    return i < device_count ? devices[i] : host_device;
}

int devices_resize(struct amount size, struct amount user_size)
{
    for (size_t i = 0; i <= device_count; i++)
        device_settle(device_or_host(i));
    for (size_t i = 0; i <= device_count; i++) {
        const struct device *device = device_or_host(i);
        if (device->backend != &absent_backend && device->used > limit_for(device, size))
            return fail(EBUSY,
                        "buffers hold %" PRIu64 " bytes of device %s, which is more than a size of %" PRIu64,
                        device->used, device->id, limit_for(device, size));
    }
    for (size_t i = 0; i <= device_count; i++)
        set_limits(device_or_host(i), size, user_size);
    return 0;
}

void devices_print(FILE *out)
{
    const char *row = "%-4s %-13s %-13s %-13s %-4s %-12s %s\n";
    fprintf(out, row, "ID", "MEMORY", "USED", "FREE", "CC", "PCI", "NAME");
    for (size_t i = 0; i < device_count; i++) {
        const struct device_facts *facts = &devices[i]->facts;
        char memory[24], used[24], spare[24], capability[24] = "-";
        snprintf(spare, sizeof spare, "%" PRIu64, device_free_bytes(devices[i]));
        snprintf(memory, sizeof memory, "%" PRIu64, facts->memory);
        snprintf(used, sizeof used, "%" PRIu64, devices[i]->used);
        if (facts->major)
            snprintf(capability, sizeof capability, "%d.%d", facts->major, facts->minor);
        fprintf(out, row, devices[i]->id, memory, used, spare, capability, *facts->pci ? facts->pci : "-",
                facts->name);
    }
}

/* 0 is none. Each place in the list then has two numbers, of which the odd one is the spill's. */
static uint64_t number_of(const struct device *device)
{
    if (!device)
        return 0;
    if (device->home)
        return number_of(device->home) + 1;
    size_t place = 0;
    while (device_or_host(place) != device)
        place++;
    return 2 * (place + 1);
}

void code_device(struct coder *coder, struct device **device)
{
    uint64_t number = code_value(coder, number_of(*device));
    if (!coder->reading || number == 0)
        return;
    struct device *home = device_or_host(number / 2 - 1);
    *device = number % 2 ? home->spill : home;
}

static int check_array(const struct device *device, const struct form *form)
{
    const struct scalar_facts *scalar = &scalars[form->type.scalar];
    if (form->type.channels == 3 || scalar->size > 4 || form->type.scalar == BF16 ||
        form->type.scalar >= BOOL)
        return fail(EINVAL,
                    "CUDA has no array of %s: it has 1, 2 or 4 channels of u8 i8 u16 i16 u32 i32 f16 or f32",
                    type_name(form->type).text);
    if (form->pinned)
        return fail(EINVAL, "an array lives in device memory, and cannot be pinned");
    uint32_t axes = form->shape.axes;
    if (axes < 1 || axes > 3)
        return fail(EINVAL, "an array has 1, 2 or 3 axes, not %u", axes);
    for (uint32_t axis = 0; axis < axes; axis++) {
        int most = device->facts.max_array[axes - 1][axis];
        if (form->shape.size[axis] < 1 || form->shape.size[axis] > (uint64_t)most)
            return fail(EINVAL, "an array's %s is 1 to %d on device %s, not %" PRIu64,
                        (const char *[]){"width", "height", "depth"}[axis], most, device->id,
                        form->shape.size[axis]);
    }
    return 0;
}

int device_check_form(const struct device *device, const struct form *form)
{
    /* An empty axis must not hide the overflow of the others. */
    struct form filled = *form;
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        filled.room.size[axis] = MAX(filled.room.size[axis], 1);
    if (form_span(&filled) > BYTES_MAX)
        return fail(ENOSPC, "%s of %s is larger than any device", shape_name(&form->room).text,
                    type_name(form->type).text);
    return form->layout == ARRAY ? check_array(device, form) : 0;
}
