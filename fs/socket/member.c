/* A process of a program, from its joining to its end. */
#include "fs/socket/member.h"

#include "common/wire.h"
#include "fs/tree/directory.h"
#include "fs/tree/program_files.h"
#include "fs/tree/rights.h"
#include "fs/tree/user_state.h"
#include "gpu/base/list.h"
#include "gpu/order/residence.h"
#include "gpu/records/lock.h"

struct member *members;

/* One that does not read its line is found out when it does not answer. */
static void send_order(const struct member *member, struct gpufs_order order)
{
    order.waking = member->waking;
    wire_send(member->line->socket, &order, sizeof order, -1, MSG_DONTWAIT);
}

static void send_to_sleep(struct sleeper *sleeper, uint64_t turn_left, uint64_t pause, uint64_t timeout)
{
    send_order(CONTAINER(sleeper, struct member, sleeper),
               (struct gpufs_order){
                   .kind = GPUFS_ORDER_SLEEP, .turn_left = turn_left, .pause = pause, .timeout = timeout});
}

static void rouse(struct sleeper *sleeper)
{
    send_order(CONTAINER(sleeper, struct member, sleeper), (struct gpufs_order){.kind = GPUFS_ORDER_WAKE});
}

static bool is_stopped(const struct sleeper *sleeper)
{
    return process_is_stopped(sleeper->pid);
}

/* For one that has its line, key and uid. */
static void enrol(struct member *member, bool asleep)
{
    member->refs = 1;
    member->line->member = member;
    member->sleeper = (struct sleeper){.send_to_sleep = send_to_sleep,
                                       .rouse = rouse,
                                       .is_stopped = is_stopped,
                                       .pid = member->line->pid,
                                       .asleep = asleep,
                                       .last_used = clock_now(),
                                       .turn_began = clock_now()};
    charge_force(&member->charge, member->uid, QUOTA_MEMORY, sizeof *member);
    DL_APPEND(members, member);
}

static void member_unref(struct member *member)
{
    if (member && --member->refs == 0) {
        charge_clear(&member->charge);
        free(member);
    }
}

static struct member *find_member(const struct exchange *exchange)
{
    struct member *member = members;
    while (member && (member->key != exchange->request.from || member->line->uid != exchange->client->uid))
        member = member->next;
    return member;
}

int member_check_alive(const struct member *member)
{
    return member && member->line ? 0 : fail(ESRCH, "the server does not know this process");
}

int member_enter(struct exchange *exchange)
{
    struct member *member = find_member(exchange);
    TRY(member_check_alive(member));
    exchange->client->repeats = true;
    exchange->member = member;
    member->refs++;
    sleeper_act_for(&member->sleeper);
    return 0;
}

void member_leave(struct exchange *exchange)
{
    sleeper_act_for(NULL);
    member_unref(exchange->member);
}

int member_directory(const struct exchange *exchange, struct node **directory)
{
    uint32_t slot = exchange->request.wish.slot;
    TRY(member_check_alive(exchange->member));
    *directory = slot < GPUFS_SLOTS ? exchange->member->directories[slot] : NULL;
    return *directory ? 0 : fail(ENODEV, "the process has no directory on that device");
}

static bool is_of_run(const struct node *node, const struct exchange *exchange)
{
    const struct gpufs_origin *run = &exchange->request.origin;
    return node && node->kind == &directory_kind && node->device == exchange->directory->device &&
           node->uid == exchange->user->uid && memcmp(&node->directory.program.run, run, sizeof *run) == 0;
}

/* It may have been renamed, or have been kept since the last process of the run ended. */
static struct node *find_directory(const struct exchange *exchange)
{
    for (const struct member *member = members; member; member = member->next)
        for (size_t slot = 0; slot < GPUFS_SLOTS; slot++)
            if (is_of_run(member->directories[slot], exchange) && member->directories[slot]->links > 0)
                return member->directories[slot];
    struct node *named = directory_find(exchange->directory, exchange->request.joining.name);
    return is_of_run(named, exchange) ? named : NULL;
}

static int open_directory(const struct exchange *exchange, struct node **directory)
{
    const char *name = exchange->request.joining.name;
    struct node *parent = exchange->directory;
    const struct user *user = exchange->user;
    if ((*directory = find_directory(exchange))) {
        node_ref(*directory);
        return 0;
    }
    if (!*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return fail(EINVAL, "a program's name must be that of a file");
    if (!node_allows(parent, user, W_OK | X_OK))
        return fail(EACCES, "no permission to make \"%s\" on device %s", name, parent->device->id);
    TRY(directory_create(parent, name, S_IFDIR | S_IRWXU, &(struct caller){user->uid, user->gid, 0},
                         directory));
    (*directory)->directory.program.run = exchange->request.origin;
    (*directory)->directory.program.keep = exchange->request.joining.keep;
    tree_forget_attributes(parent);
    return 0;
}

static int check_joining(const struct exchange *exchange, const struct member *member)
{
    const struct gpufs_joining *joining = &exchange->request.joining;
    const struct device *device = exchange->directory->device;
    if (joining->slot >= GPUFS_SLOTS || !run_is_named(&exchange->request.origin))
        return fail(EINVAL, "a process must name its slot and its run");
    TRY(device_check_present(device));
    if (device != host_device && memcmp(joining->uuid, device->facts.uuid, sizeof joining->uuid) != 0)
        return fail(ENODEV, "the mount does not serve the process's GPU");
    if (!joining->is_line)
        return member_check_alive(member);
    if (member)
        return fail(EINVAL, "the process has a line already");
    return quota_check(quota_of(exchange->user->uid), QUOTA_MEMORY, sizeof *member);
}

int member_join(struct exchange *exchange)
{
    struct member *member = find_member(exchange);
    struct gpufs_joining *joining = &exchange->request.joining;
    uint32_t slot = joining->slot;
    joining->name[sizeof joining->name - 1] = '\0';
    TRY(check_joining(exchange, member));
    if (member && member->directories[slot])
        return 0;
    struct node *directory;
    TRY(open_directory(exchange, &directory));
    if (!member) {
        member = NEW(struct member);
        *member = (struct member){.id = record_new(MEMBER_RECORD, member),
                                  .line = exchange->client,
                                  .key = exchange->request.from,
                                  .uid = exchange->user->uid};
        enrol(member, false);
    }
    member->directories[slot] = directory;
    directory->directory.program.members++;
    record_touch(member->id);
    return 0;
}

static void count_outside(struct member *member, size_t slot, uint64_t bytes)
{
    member->directories[slot]->directory.program.outside += bytes - member->outside[slot];
    member->outside[slot] = bytes;
}

static void log_failure(const struct member *member, const char *request)
{
    for (size_t slot = 0; slot < GPUFS_SLOTS; slot++)
        if (member->directories[slot])
            user_log_error(member->directories[slot], member->uid, request);
}

/* Other users are told the reason too, so nothing in it may act on a terminal or start a line. */
static void note_refusal(struct member *member, struct gpufs_report *report)
{
    report->why[sizeof report->why - 1] = '\0';
    for (char *each = report->why; *each; each++)
        if (*each < ' ' || *each > '~')
            *each = '?';
    sleeper_note_refusal(&member->sleeper, report->why);
    error_set("process %d gave up: %s", member->sleeper.pid, report->why);
    log_failure(member, "sleep");
}

/* Waits. */
static void hear(struct member *member, struct gpufs_report *report)
{
    for (size_t slot = 0; slot < GPUFS_SLOTS; slot++)
        if (member->directories[slot])
            count_outside(member, slot, MIN(report->outside[slot], BYTES_MAX));
    if (report->waking != member->waking || report->state == GPUFS_QUIET)
        return;
    if (report->state == GPUFS_BUSY) {
        sleeper_note_use(&member->sleeper);
        return;
    }
    if (report->state == GPUFS_GAVE_UP) {
        note_refusal(member, report);
    } else {
        allocations_end_vacant(member);
        sleeper_note_sleep(&member->sleeper);
        record_touch(member->id);
    }
    residence_announce_chance();
    if (report->state == GPUFS_IDLE && member_evict(member) < 0)
        log_failure(member, "evicting an idle program");
}

/* The process takes the first order as proof that its joining will outlive this server. */
void member_serve(struct client *line)
{
    struct member *member = line->member;
    lock_take();
    line->busy = false;
    record_touch(line->id);
    records_commit();
    send_order(member, (struct gpufs_order){.kind = GPUFS_ORDER_REPORT});
    lock_drop();
    for (;;) {
        struct gpufs_report report;
        AUTO_CLOSE int stray = -1;
        if (wire_receive(line->socket, &report, sizeof report, &stray, 0) != sizeof report)
            return;
        lock_take();
        hear(member, &report);
        lock_drop();
    }
}

void notices_drop_name(struct notices *notices, const struct entry *entry)
{
    struct node *directory = entry->directory;
    if (entry->node->lookups > 0)
        *APPEND(notices->names, notices->count) =
            (struct stale_name){node_ref(directory), copy_text(entry->name)};
    else
        tree_forget_attributes(directory);
    directory_drop(directory, entry->name);
}

/* The names in a directory that has gone go with that. */
void notices_send(struct notices *notices)
{
    for (size_t i = 0; i < notices->count; i++) {
        struct stale_name *each = &notices->names[i];
        if (each->directory->links > 0)
            tree_notify(each->directory, each->name);
        node_unref(each->directory);
        free(each->name);
    }
    for (size_t i = 0; i < notices->detached_count; i++) {
        node_detached(notices->detached[i]);
        node_unref(notices->detached[i]);
    }
    free(notices->names);
    free(notices->detached);
}

/* What the user has put there is not the program's to remove. */
static void leave_directory(struct node *directory, struct notices *notices)
{
    struct program_directory *program = &directory->directory.program;
    if (--program->members == 0 && !program->keep && directory->names && !directory->directory.entries)
        notices_drop_name(notices, directory->names);
    node_unref(directory);
}

/* It all takes effect at one commit, so no crash leaves a part. */
void member_end(struct client *line)
{
    struct member *member = line->member;
    if (!member)
        return;
    AUTO(notices_send) struct notices notices = {0};
    allocations_end(member, &notices);
    for (size_t slot = 0; slot < GPUFS_SLOTS; slot++) {
        if (!member->directories[slot])
            continue;
        count_outside(member, slot, 0);
        leave_directory(member->directories[slot], &notices);
    }
    DL_DELETE(members, member);
    record_drop(&member->id);
    member->line = NULL;
    line->member = NULL;
    member_unref(member);
    residence_announce_chance();
}

static int code_member(struct coder *coder, void *object)
{
    struct member *member = object;
    CODE_ID(coder, member->line);
    CODE(coder, member->key);
    CODE(coder, member->uid);
    CODE(coder, member->waking);
    bool asleep = code_value(coder, member->sleeper.asleep);
    for (size_t slot = 0; slot < GPUFS_SLOTS; slot++) {
        CODE_REFERENCE(coder, member->directories[slot]);
        if (coder->reading && member->directories[slot])
            member->directories[slot]->directory.program.members++;
    }
    if (coder->reading) {
        member->id = coder->id;
        enrol(member, asleep);
    }
    return 0;
}

const struct record_kind member_records = {MEMBER_RECORD, sizeof(struct member), false, code_member, NULL};
