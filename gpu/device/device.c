/* Finding devices, and counting what they hold. */
#include "gpu/device/device.h"

#include "gpu/base/list.h"
#include "gpu/base/lock.h"

#include <strings.h>

#define GPU_SHARE 90
#define HOST_SHARE 50
#define SPILL_SHARE 25

struct device *devices[DEVICES_MAX];
size_t device_count;
struct device *host_device;
void (*device_collect)(void);
void (*device_tidy)(const struct device *device);

int (*device_evict)(const struct account *account, struct shortage shortage);

static _Thread_local bool overdrawing;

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
    double share =
        device->user_limit < device->limit ? (double)device->user_limit / (double)device->limit : 1;
    device->spill->user_limit = (uint64_t)((double)device->spill->limit * share);
}

static int open_device(const struct backend *backend, int index, const struct device_options *options,
                       struct device **opened)
{
    struct device_facts facts = {0};
    TRY(backend->open(index, &facts));
    struct device *device = *opened = NEW(struct device);
    *device = (struct device){.backend = backend, .index = index, .facts = facts, .options = options};
    if (backend == &cpu_backend)
        snprintf(device->id, sizeof device->id, "cpu");
    else
        snprintf(device->id, sizeof device->id, "%d", index);
    device->spill = NEW(struct device);
    *device->spill =
        (struct device){.id = "spill", .backend = &cpu_backend, .options = options, .home = device};
    device->spill->limit = amount_of(options->spill, host_device->facts.memory, SPILL_SHARE);
    set_limits(device, options->size, options->user_size);
    return 0;
}

static int count_gpus(void)
{
    if (!gpu_backend)
        return fail(ENODEV,
                    "this gpufs was built with no CUDA Toolkit: install one and build again to use a GPU");
    int count = gpu_backend->count();
    return MIN(count, DEVICES_MAX - 1);
}

static int open_all(const struct device_options *options)
{
    int count = count_gpus();
    if (count < 0)
        fprintf(stderr, "gpufs: serving cpu alone, because %s\n", error_text());
    for (int index = 0; index < count; index++)
        if (open_device(gpu_backend, index, options, &devices[device_count]) == 0)
            device_count++;
        else
            fprintf(stderr, "gpufs: leaving out device %d: %s\n", index, error_text());
    devices[device_count++] = host_device;
    return 0;
}

#define CPU_INDEX UINT64_MAX

/* Takes one device, and any colon after it. */
static bool scan_device(const char **cursor, uint64_t *index)
{
    *index = CPU_INDEX;
    if (strncasecmp(*cursor, "cpu", strlen("cpu")) == 0)
        *cursor += strlen("cpu");
    else if (!scan_count(cursor, index) || *index == CPU_INDEX)
        return false;
    return !**cursor || (*(*cursor)++ == ':' && **cursor);
}

bool devices_list_is_valid(const char *list)
{
    uint64_t index;
    for (const char *cursor = list; scan_device(&cursor, &index);)
        if (!*cursor)
            return true;
    return strcasecmp(list, "all") == 0;
}

static int open_listed(const struct device_options *options)
{
    bool listed[DEVICES_MAX] = {false}, with_cpu = false;
    assert(devices_list_is_valid(options->devices));
    uint64_t index;
    for (const char *cursor = options->devices; scan_device(&cursor, &index);) {
        with_cpu |= index == CPU_INDEX;
        if (index == CPU_INDEX)
            continue;
        int count = count_gpus();
        if (count < 0)
            return fail(ENODEV, "device %" PRIu64 " is missing, because %s", index, error_text());
        if (index >= (uint64_t)count)
            return fail(ENODEV, "device %" PRIu64 " is missing: `gpufs devices` lists those there are",
                        index);
        listed[index] = true;
    }
    for (int gpu = 0; gpu < DEVICES_MAX; gpu++)
        if (listed[gpu])
            TRY(open_device(gpu_backend, gpu, options, &devices[device_count++]));
    if (with_cpu)
        devices[device_count++] = host_device;
    return 0;
}

int devices_open(const struct device_options *options)
{
    TRY(open_device(&cpu_backend, 0, options, &host_device));
    return options->devices && strcasecmp(options->devices, "all") != 0 ? open_listed(options)
                                                                        : open_all(options);
}

/* Others may never stop freeing, so a figure waits for that only so long. */
#define FREEING_PATIENCE (200 * MILLISECOND)

void device_settle(const struct device *device)
{
    if (device_collect)
        device_collect();
    for (uint64_t start = clock_now(); device->freeing > 0 && clock_now() - start < FREEING_PATIENCE;)
        lock_wait_firmly();
}

uint64_t device_room(const struct device *device)
{
    uint64_t used = device->home ? 0 : device->used;
    for (size_t i = 0; device->home && i < device_count; i++)
        used += devices[i]->spill->used;
    return device->limit - MIN(used, device->limit);
}

uint64_t device_free_bytes(struct device *device)
{
    device_settle(device);
    lock_drop();
    uint64_t physical = device->backend->free_bytes(device->index);
    lock_take();
    return MIN(physical, device_room(device));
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
        if (device->used > limit_for(device, size))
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

struct account *device_account(struct device *device, uid_t uid)
{
    struct account *account;
    LL_SEARCH_SCALAR(device->accounts, account, uid, uid);
    if (!account) {
        account = NEW(struct account);
        *account = (struct account){
            .id = record_new(ACCOUNT_RECORD, account), .device = device, .uid = uid, .quota = quota_of(uid)};
        LL_PREPEND(device->accounts, account);
    }
    return account;
}

void code_device(struct coder *coder, struct device **device)
{
    const struct device *home = *device && (*device)->home ? (*device)->home : *device;
    size_t place = 0;
    while (home && device_or_host(place) != home)
        place++;
    uint64_t number = code_value(coder, home ? 2 * (place + 1) + (home != *device) : 0);
    if (coder->reading && number > 0)
        *device = number % 2 ? device_or_host(number / 2 - 1)->spill : device_or_host(number / 2 - 1);
}

static int code_account(struct coder *coder, void *object)
{
    struct account *account = object;
    code_device(coder, &account->device);
    CODE(coder, account->uid);
    CODE(coder, account->resets);
    code_text(coder, &account->untold_failure);
    if (coder->reading) {
        account->id = coder->id;
        account->quota = quota_of(account->uid);
        LL_PREPEND(account->device->accounts, account);
    }
    return 0;
}

const struct record_kind account_records = {ACCOUNT_RECORD, sizeof(struct account), false, code_account,
                                            NULL};

/* What others have displaced goes on using the share that it had on the device, and none of its owner's
 * spill. */
static uint64_t user_limit(const struct account *account)
{
    const struct device *device = account->device;
    return device->user_limit + (device->home ? MIN(account->displaced, device->home->user_limit) : 0);
}

struct shortage account_shortage(const struct account *account, uint64_t bytes)
{
    uint64_t total = size_add(account->used, bytes);
    return (struct shortage){bytes - MIN(bytes, device_room(account->device)),
                             total - MIN(total, user_limit(account)), 0};
}

bool account_is_outgrown(const struct account *account, uint64_t bytes)
{
    return round_up(bytes, GRANULE) > MIN(account->device->limit, account->device->user_limit);
}

static int check_room(const struct account *account, uint64_t bytes)
{
    const struct device *device = account->device;
    struct shortage shortage = account_shortage(account, bytes);
    if (device->home && (shortage.on_device || shortage.of_user))
        return fail(ENOSPC,
                    "no room in host memory: %" PRIu64 " more bytes would pass %sthe spill of %" PRIu64,
                    bytes, shortage.on_device ? "" : "their owner's share of ", device->limit);
    if (shortage.on_device)
        return fail(ENOSPC, "no room on device %s: %" PRIu64 " bytes are needed, and %" PRIu64 " are free",
                    device->id, bytes, device_room(device));
    if (shortage.of_user)
        return fail(ENOSPC,
                    "no room on device %s: %" PRIu64 " more bytes would pass the user_size of %" PRIu64,
                    device->id, bytes, device->user_limit);
    return 0;
}

static bool is_freeing(const struct device *device)
{
    for (size_t i = 0; device->home && i < device_count; i++)
        if (devices[i]->spill->freeing > 0)
            return true;
    return device->freeing > 0;
}

static void await_freeing(const struct account *account, uint64_t bytes)
{
    while (check_room(account, bytes) < 0 && is_freeing(account->device))
        lock_wait_firmly();
}

void accounts_overdraw(bool allowed)
{
    overdrawing = allowed;
}

int account_check(const struct account *account, uint64_t bytes)
{
    if (overdrawing)
        return 0;
    if (check_room(account, bytes) < 0 && device_collect)
        device_collect();
    await_freeing(account, bytes);
    if (check_room(account, bytes) < 0 && bytes <= account->device->limit && device_tidy) {
        device_tidy(account->device);
        await_freeing(account, bytes);
    }
    for (uint64_t since = clock_now(); check_room(account, bytes) < 0 && device_evict;) {
        struct shortage shortage = account_shortage(account, bytes);
        shortage.since = since;
        TRY(device_evict(account, shortage));
        await_freeing(account, bytes);
    }
    return check_room(account, bytes);
}

int account_evict(const struct account *account, uint64_t since)
{
    if (overdrawing || !device_evict || account->device->backend->host)
        return -ENOSPC;
    TRY(device_evict(account, (struct shortage){.on_device = 1, .since = since}));
    device_settle(account->device);
    return 0;
}

int account_charge(struct account *account, uint64_t bytes)
{
    TRY(account_check(account, bytes));
    account->used += bytes;
    account->device->used += bytes;
    return 0;
}

void account_refund(struct account *account, uint64_t bytes)
{
    assert(lock_is_held() && account->used >= bytes);
    account->used -= bytes;
    account->device->used -= bytes;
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
