/* The mount's figures in Prometheus's text format. Anyone may read them, so none tells users apart. */
#include "fs/status/status.h"

#include "fs/tree/directory.h"
#include "gpu/order/stream.h"
#include "gpu/worker/link.h"

static uint64_t worker_count(struct device *device)
{
    uint64_t count = 0;
    for (const struct worker *worker = workers; worker; worker = worker->next)
        count += worker->device == device;
    return count;
}

static uint64_t pending_commands(struct device *device)
{
    uint64_t count = 0;
    for (const struct account *account = device->accounts; account; account = account->next)
        for (const struct stream *stream = account->busy_streams; stream; stream = stream->next)
            count += stream->pending;
    return count;
}

/* A uint64_t of struct device. */
#define FIELD(member) .offset = offsetof(struct device, member)

/* A name that ends in _total is a counter, and any other a gauge. One that starts with device_ has a line for
 * each device, from a function or a field. The others are what all users have of a quota. */
static const struct metric {
    const char *name, *help;
    enum quota_kind quota;
    uint64_t (*of_device)(struct device *);
    size_t offset;
} metrics[] = {
    {"files", "Files, directories and further hard links.", .quota = QUOTA_FILES},
    {"host_bytes", "The server's own memory that pictures, imports and commands hold.",
     .quota = QUOTA_MEMORY},
    {"connections", "Programs that are connected to attach or put.", .quota = QUOTA_CLIENTS},
    {"device_memory_bytes", "All of the device's memory.", FIELD(facts.memory)},
    {"device_size_bytes", "The most that buffers may hold.", FIELD(limit)},
    /* This waits for removed buffers to be freed, and so comes before what is used. */
    {"device_free_bytes", "What buffers may still take.", .of_device = device_free_bytes},
    {"device_used_bytes", "What buffers hold.", FIELD(used)},
    {"device_workers", "Processes that compile or run users' code.", .of_device = worker_count},
    {"device_pending_commands", "Commands that are queued or running.", .of_device = pending_commands},
    {"device_in_bytes_total", "Bytes written to buffers.", FIELD(bytes_in)},
    {"device_out_bytes_total", "Bytes read from buffers.", FIELD(bytes_out)},
    {"device_copied_bytes_total", "Bytes copied from one buffer to another.", FIELD(bytes_copied)},
    {"device_launches_total", "Kernels launched.", FIELD(launches)},
    {"device_faults_total", "Failures of queued work.", FIELD(faults)},
    {"device_spilled_bytes", "What evicted buffers hold in host memory.", FIELD(spilled)},
    {"device_evictions_total", "Buffers moved to host memory.", FIELD(evictions)},
    {"device_evicted_bytes_total", "Their bytes.", FIELD(bytes_evicted)},
    {"device_evicted_unchanged_bytes_total", "Those of them that host memory had already.",
     FIELD(bytes_unchanged)},
    {"device_restores_total", "Buffers brought back from host memory.", FIELD(returns)},
    {"device_restored_bytes_total", "Their bytes.", FIELD(bytes_returned)},
};

static void print_heading(FILE *out, const char *name, const char *help)
{
    const char *type = strcmp(strrchr(name, '_') ?: "", "_total") == 0 ? "counter" : "gauge";
    fprintf(out, "# HELP gpufs_%s %s\n# TYPE gpufs_%s %s\n", name, help, name, type);
}

static void print_metric(FILE *out, const struct metric *metric)
{
    print_heading(out, metric->name, metric->help);
    if (!after_prefix(metric->name, "device_")) {
        fprintf(out, "gpufs_%s %" PRIu64 "\n", metric->name, quota_total(metric->quota));
        return;
    }
    for (size_t i = 0; i < device_count; i++)
        fprintf(out, "gpufs_%s{device=\"%s\"} %" PRIu64 "\n", metric->name, devices[i]->id,
                metric->of_device ? metric->of_device(devices[i])
                                  : *(const uint64_t *)((const char *)devices[i] + metric->offset));
}

static void print_label(FILE *out, const char *name, const char *value)
{
    fprintf(out, ",%s=\"", name);
    for (; *value; value++)
        fprintf(out, strchr("\\\"\n", *value) ? "\\%c" : "%c", *value == '\n' ? 'n' : *value);
    fputc('"', out);
}

void metrics_print(FILE *out)
{
    print_heading(out, "build_info", "Always 1, with the server's version.");
    fputs("gpufs_build_info{version=\"" GPUFS_VERSION "\"} 1\n", out);
    print_heading(out, "device_info", "Always 1, with the device's name and PCI address.");
    for (size_t i = 0; i < device_count; i++) {
        fprintf(out, "gpufs_device_info{device=\"%s\"", devices[i]->id);
        print_label(out, "name", devices[i]->facts.name);
        print_label(out, "pci", devices[i]->facts.pci);
        fputs("} 1\n", out);
    }
    /* That file is made with the mount, outlives each server, and keeps its times whatever is asked. */
    print_heading(out, "start_time_seconds", "When the mount was made, in seconds since 1970.");
    fprintf(out, "gpufs_start_time_seconds %jd\n",
            (intmax_t)directory_find(tree_root, "help")->modified.tv_sec);
    for (size_t i = 0; i < COUNT(metrics); i++)
        print_metric(out, &metrics[i]);
}
