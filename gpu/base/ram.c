/* Reading /proc/meminfo, and the memory controller of each cgroup that this process is in. */
#include "gpu/base/ram.h"

#include "gpu/base/text.h"

/* Version 1 has a huge number where version 2 has a word. */
#define NO_LIMIT (UINT64_C(1) << 60)

/* Version 2 of cgroups, and then version 1. */
static const struct controller {
    const char *key, *mountpoint, *limit, *usage, *cached[2];
} controllers[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", {"\nactive_file ", "\ninactive_file "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"\ntotal_active_file ", "\ntotal_inactive_file "}},
};

static uint64_t number_after(const char *text, const char *key, uint64_t otherwise)
{
    uint64_t number;
    const char *at = strstr(text, key);
    if (!at)
        return otherwise;
    at += strlen(key);
    at += strspn(at, " ");
    return scan_count(&at, &number) ? number : otherwise;
}

static char *text_in(const char *group, const char *file)
{
    AUTO_FREE char *path = format("%s/%s", group, file);
    return text_at(path);
}

static void keep_within(struct ram *ram, const struct controller *controller, const char *group)
{
    AUTO_FREE char *stated = text_in(group, controller->limit);
    uint64_t limit = number_after(stated, "", UINT64_MAX);
    if (limit >= NO_LIMIT)
        return;
    AUTO_FREE char *usage = text_in(group, controller->usage), *counts = text_in(group, "memory.stat");
    uint64_t held = number_after(usage, "", 0);
    for (size_t i = 0; i < COUNT(controller->cached); i++)
        held -= MIN(held, number_after(counts, controller->cached[i], 0));
    ram->total = MIN(ram->total, limit);
    ram->available = MIN(ram->available, limit - MIN(held, limit));
}

/* A container may have its own cgroup mounted at the top, and so find nothing until it gets there. */
static void keep_within_all(struct ram *ram, const struct controller *controller, const char *path)
{
    AUTO_FREE char *group = format("%s%.*s/", controller->mountpoint, (int)strcspn(path, "\n"), path);
    for (char *slash; (slash = strrchr(group + strlen(controller->mountpoint), '/'));) {
        *slash = '\0';
        keep_within(ram, controller, group);
    }
}

struct ram ram_measure(void)
{
    AUTO_FREE char *host = text_at("/proc/meminfo"), *groups = text_at("/proc/self/cgroup");
    struct ram ram = {.total = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE)};
    ram.available = number_after(host, "\nMemAvailable:", ram.total / KIB) * KIB;
    for (const struct controller *each = controllers; each < controllers + COUNT(controllers); each++) {
        const char *line = strstr(groups, each->key);
        if (line)
            keep_within_all(&ram, each, line + strlen(each->key));
    }
    return ram;
}
