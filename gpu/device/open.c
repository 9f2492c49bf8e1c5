/* Finding the devices: by the options for a new mount, and by their identities for one that is taken over. */
#include "gpu/device/device.h"

#include <strings.h>
#include <syslog.h>

/* A bit for each place in the list whose GPU the last server could not wholly serve. */
static uint64_t earlier_trouble;

static int refuse_to_pin(int index, void *memory, uint64_t size, uint64_t *address)
{
    (void)index, (void)memory, (void)size;
    *address = 0;
    return fail(ENODEV, "the GPU is absent");
}

/* The rest would need a chunk or a lane, and neither gets past device_check_present(). */
const struct backend absent_backend = {.pin = refuse_to_pin, .engine = &(const struct engine){0}};

static int open_host(const struct device_options *options)
{
    struct device_facts facts = {0};
    TRY(cpu_backend.open(0, &facts));
    device_new(&cpu_backend, 0, &facts, options);
    return 0;
}

static int add_gpu(int index, const struct device_options *options)
{
    struct device_facts facts = {0};
    TRY(gpu_backend->open(index, &facts));
    devices[device_count++] = device_new(gpu_backend, index, &facts, options);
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
        if (add_gpu(index, options) < 0)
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
    if (**cursor != ':')
        return **cursor == '\0';
    ++*cursor;
    return **cursor != '\0';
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
        if (index == CPU_INDEX) {
            with_cpu = true;
            continue;
        }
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
            TRY(add_gpu(gpu, options));
    if (with_cpu)
        devices[device_count++] = host_device;
    return 0;
}

int devices_open(const struct device_options *options)
{
    TRY(open_host(options));
    if (options->devices && strcasecmp(options->devices, "all") != 0)
        return open_listed(options);
    return open_all(options);
}

void device_note_trouble(struct device *device)
{
    if (!device->trouble)
        device->trouble = copy_text(error_text());
}

static int find_and_add_gpu(const struct device_facts *recorded, const struct device_options *options)
{
    TRY(count_gpus());
    int index = gpu_backend->find(recorded->uuid);
    TRY(index);
    return add_gpu(index, options);
}

/* Only `cpu` has no UUID. */
static void add_recorded(const struct device_facts *recorded, const struct device_options *options)
{
    if (memcmp(recorded->uuid, host_device->facts.uuid, sizeof recorded->uuid) == 0) {
        devices[device_count++] = host_device;
    } else if (find_and_add_gpu(recorded, options) < 0) {
        struct device *absent = device_new(&absent_backend, -1, recorded, options);
        device_note_trouble(absent);
        devices[device_count++] = absent;
    }
}

int code_device_list(struct coder *coder, const struct device_options *options)
{
    size_t count = code_value(coder, device_count);
    if (!coder->reading) {
        for (size_t i = 0; i < count; i++)
            code_bytes(coder, devices[i]->facts.uuid, sizeof devices[i]->facts.uuid);
        return 0;
    }
    assert(device_count == 0 && count <= DEVICES_MAX);
    TRY(open_host(options));
    for (size_t i = 0; i < count; i++) {
        struct device_facts recorded = {.name = "absent"};
        code_bytes(coder, recorded.uuid, sizeof recorded.uuid);
        add_recorded(&recorded, options);
    }
    return 0;
}

/* GPUs come first, and are 64 at most. */
void code_device_trouble(struct coder *coder)
{
    uint64_t trouble = 0;
    for (size_t i = 0; i < device_count; i++)
        if (devices[i]->trouble)
            trouble |= UINT64_C(1) << i;
    CODE(coder, trouble);
    if (coder->reading)
        earlier_trouble = trouble;
}

void device_inherit_id(struct device *device, const char *id)
{
    snprintf(device->id, sizeof device->id, "%s", id);
    if (device->trouble)
        syslog(LOG_ERR, "memory on device %s is kept, but cannot be reached: %s", id, device->trouble);
}

int devices_check_none_lost(void)
{
    for (size_t i = 0; i < device_count; i++)
        if (devices[i]->trouble && !(earlier_trouble >> i & 1))
            return fail(ENODEV, "it would lose the use of device %s, because %s", devices[i]->id,
                        devices[i]->trouble);
    return 0;
}
