/* The table of processes that have the mount's memory mapped or work for it, as each reader may see it. */
#include "fs/status/status.h"

#include "fs/socket/member.h"
#include "fs/tree/file.h"
#include "gpu/operations/runner.h"
#include "gpu/records/lock.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* A worker, a program's process on one device, or one hold of an attached process. Those that compare as one
 * process make one row. */
struct part {
    pid_t pid;
    uid_t uid;
    uint64_t connection; /* tells apart the processes that have no pid here */
    const char *role;
    const struct device *device;
    uint64_t region, bytes;
};

struct parts {
    struct part *all;
    size_t count;
    const struct client *client; /* whose holds are being added */
};

static void add_hold(void *context, const struct device *device, const struct region *region)
{
    struct parts *parts = context;
    const struct client *client = parts->client;
    *APPEND(parts->all, parts->count) = (struct part){.pid = client->pid,
                                                      .uid = client->uid,
                                                      .connection = client->pid ? 0 : address_of(client),
                                                      .role = "attach",
                                                      .device = device,
                                                      .region = region ? region->serial : 0,
                                                      .bytes = region ? region->size : 0};
}

static void add_member(struct parts *parts, const struct member *member)
{
    uint64_t bytes[GPUFS_SLOTS] = {0};
    for (const struct allocation *each = member->allocations; each; each = each->hh.next)
        bytes[each->slot] += each->node ? each->loan.claim.storage->block.size : 0;
    for (size_t slot = 0; slot < GPUFS_SLOTS; slot++)
        if (member->directories[slot])
            *APPEND(parts->all, parts->count) =
                (struct part){.pid = member->line->pid,
                              .uid = member->line->uid,
                              .connection = address_of(member),
                              .role = member->sleeper.asleep ? "asleep" : "exec",
                              .device = member->directories[slot]->device,
                              .bytes = bytes[slot]};
}

static struct parts gather(uid_t reader)
{
    struct parts parts = {0};
    for (parts.client = clients; parts.client; parts.client = parts.client->next)
        if (reader == 0 || reader == parts.client->uid)
            holds_visit(parts.client, add_hold, &parts);
    for (const struct member *member = members; member; member = member->next)
        if (reader == 0 || reader == member->line->uid)
            add_member(&parts, member);
    for (const struct worker *worker = workers; worker; worker = worker->next)
        if (worker->pid && (reader == 0 || reader == worker->uid))
            *APPEND(parts.all, parts.count) = (struct part){.pid = worker->pid,
                                                            .uid = worker->uid,
                                                            .role = worker->role->name,
                                                            .device = worker->device,
                                                            .bytes = runner_mapped_bytes(worker)};
    return parts;
}

static int compare_rows(const struct part *a, const struct part *b)
{
    return ORDER(a->pid, b->pid) ?: ORDER(a->uid, b->uid) ?: ORDER(a->connection, b->connection) ?:
           strcmp(a->role, b->role) ?: strcmp(a->device->id, b->device->id);
}

static int compare_parts(const void *first, const void *second)
{
    const struct part *a = first, *b = second;
    return compare_rows(a, b) ?: ORDER(a->region, b->region);
}

static void print_row(FILE *out, const struct caller *reader, const struct part *part, uint64_t bytes)
{
    struct sighting seen = caller_sees(reader, part->pid);
    fprintf(out, seen.pid ? "%d" : "-", seen.pid);
    fprintf(out, " %u %s %s %" PRIu64 " ", part->uid, part->role, part->device->id, bytes);
    print_escaped(out, *seen.name ? seen.name : "-", *seen.name ? strlen(seen.name) : 1);
    fputc('\n', out);
}

/* Unlocked. A region counts once, however many of its buffers are attached, and however often. */
static void print_rows(FILE *out, const struct caller *reader, const struct parts *parts)
{
    fputs("PID UID ROLE DEVICE BYTES COMMAND\n", out);
    if (parts->count > 0)
        qsort(parts->all, parts->count, sizeof *parts->all, compare_parts);
    for (size_t first = 0, next; first < parts->count; first = next) {
        const struct part *all = parts->all;
        uint64_t bytes = all[first].bytes;
        for (next = first + 1; next < parts->count && compare_rows(&all[first], &all[next]) == 0; next++)
            bytes += all[next].region == all[next - 1].region ? 0 : all[next].bytes;
        print_row(out, reader, &all[first], bytes);
    }
}

static int open_processes(struct handle *handle)
{
    struct caller reader = {handle->user->uid, handle->user->gid, handle->opener};
    struct parts parts = gather(reader.uid);
    lock_drop_for_long();
    FILE *out = blob_open(&handle->text);
    print_rows(out, &reader, &parts);
    free(parts.all);
    int result = blob_close(out);
    lock_take();
    return result;
}

const struct kind processes_kind = {
    .per_lookup = true, .unstored = true, .measure = file_measure_text, .open = open_processes};
