/* A process of a program, driven by lines on its standard input, each of which it answers with one. It uses
 * tools/client/program.h as the preloaded library does, and touches its memory only inside the gate, so that
 * a sleep at a wrong moment kills it. See tests/support/programs.py.
 *
 * usage: test-program MOUNT cpu|GPU NAME RUN KEEP IDLE_MILLISECONDS */
#include "tools/client/program.h"
#include "tools/client/driver.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#define ALLOCATIONS_MAX 4096
#define WORKERS_MAX 8

static int device;
static const struct program_allocation *allocations[ALLOCATIONS_MAX];
static size_t allocation_count;
static char answer[256];
static atomic_bool hanging;

/* Each counts in a word of its own, at the start of one allocation. */
static struct worker {
    pthread_t thread;
    uint64_t address, pause, steps, longest_wait;
    int result;
} workers[WORKERS_MAX];
static size_t worker_count;
static atomic_bool halting;

static void drain(void)
{
    while (hanging)
        usleep(1000);
}

static int copy(void *to, const void *from, uint64_t size)
{
    static _Thread_local void *stream;
    if (device == PROGRAM_ON_CPU) {
        memcpy(to, from, size);
        return 0;
    }
    TRY(driver_open(device));
    if (!stream)
        TRY(driver_stream_create(device, &stream));
    TRY(driver_stream_copy(device, stream, to, from, size));
    return driver_stream_wait(device, stream);
}

static int copy_inside(void *to, const void *from, uint64_t size)
{
    TRY(program_enter());
    int result = copy(to, from, size);
    program_leave();
    return result;
}

static int step(struct worker *worker)
{
    uint64_t count = 0, start = clock_now();
    if (worker->steps > 0)
        TRY(copy_inside(&count, pointer_to(worker->address), sizeof count));
    if (count != worker->steps)
        return fail(EIO, "a step was lost");
    count = ++worker->steps;
    TRY(copy_inside(pointer_to(worker->address), &count, sizeof count));
    worker->longest_wait = MAX(worker->longest_wait, clock_now() - start);
    usleep((useconds_t)worker->pause);
    return 0;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    while (worker->result == 0 && (!halting || worker->steps == 0))
        worker->result = step(worker);
    if (worker->result < 0)
        fprintf(stderr, "a worker failed: %s\n", error_text());
    return NULL;
}

struct arguments {
    uint64_t a, b, c;
    const char *text;
};

static int note(int result)
{
    TRY(result);
    snprintf(answer, sizeof answer, "%zu %" PRIu64, allocation_count, allocations[allocation_count]->address);
    allocation_count++;
    assert(allocation_count < ALLOCATIONS_MAX);
    return 0;
}

/* SIZE [WIDTH PITCH] */
static int do_allocate(struct arguments with)
{
    struct program_wish wish = {
        .device = device, .size = with.a, .width = with.b, .pitch = with.c, .caller = "main"};
    return note(program_allocate(&wish, &allocations[allocation_count]));
}

static int do_free(struct arguments with)
{
    program_free(allocations[with.a]);
    return 0;
}

/* SIZE COUNT: answers with the nanoseconds for each pair. */
static int do_churn(struct arguments with)
{
    uint64_t start = clock_now();
    for (uint64_t i = 0; i < with.b; i++) {
        const struct program_allocation *allocation;
        TRY(program_allocate(&(struct program_wish){.device = device, .size = with.a}, &allocation));
        program_free(allocation);
    }
    snprintf(answer, sizeof answer, "%" PRIu64, (clock_now() - start) / MAX(with.b, 1));
    return 0;
}

static void *room_for(const struct program_allocation *allocation)
{
    return must(huge_pages(allocation->size));
}

/* ALLOCATION BYTE */
static int do_write(struct arguments with)
{
    const struct program_allocation *allocation = allocations[with.a];
    AUTO_FREE char *bytes = memset(room_for(allocation), (int)with.b, allocation->size);
    return copy_inside(pointer_to(allocation->address), bytes, allocation->size);
}

/* Answers with the byte that fills it, or -1. */
static int do_read(struct arguments with)
{
    const struct program_allocation *allocation = allocations[with.a];
    AUTO_FREE unsigned char *bytes = room_for(allocation);
    TRY(copy_inside(bytes, pointer_to(allocation->address), allocation->size));
    snprintf(answer, sizeof answer, "%d", memcmp(bytes, bytes + 1, allocation->size - 1) ? -1 : bytes[0]);
    return 0;
}

static int do_touch(struct arguments with)
{
    char byte;
    return copy_inside(&byte, pointer_to(allocations[with.a]->address), 1);
}

/* ALLOCATION MICROSECONDS_BETWEEN_STEPS */
static int do_work(struct arguments with)
{
    assert(worker_count < WORKERS_MAX);
    struct worker *worker = &workers[worker_count];
    *worker = (struct worker){.address = allocations[with.a]->address + 8 * worker_count++, .pause = with.b};
    return -pthread_create(&worker->thread, NULL, work, worker);
}

/* Answers with each worker's steps, and the longest that it waited. */
static int do_halt(struct arguments with)
{
    (void)with;
    int result = 0;
    halting = true;
    for (struct worker *worker = workers; worker_count > 0; worker++, worker_count--) {
        pthread_join(worker->thread, NULL);
        result = result ?: worker->result;
        size_t length = strlen(answer);
        snprintf(answer + length, sizeof answer - length, "%" PRIu64 " %" PRIu64 " ", worker->steps,
                 worker->longest_wait);
    }
    halting = false;
    return result;
}

static int do_export(struct arguments with)
{
    uint8_t handle[PROGRAM_HANDLE_SIZE];
    TRY(program_export(allocations[with.a], handle));
    for (size_t i = 0; i < sizeof handle; i++)
        snprintf(answer + 2 * i, 3, "%02x", handle[i]);
    return 0;
}

static int do_import(struct arguments with)
{
    uint8_t handle[PROGRAM_HANDLE_SIZE];
    assert(strlen(with.text) > 2 * sizeof handle);
    for (size_t i = 0; i < sizeof handle; i++)
        handle[i] = (uint8_t)strtoul((char[]){with.text[2 * i], with.text[2 * i + 1], '\0'}, NULL, 16);
    return note(program_import(handle, &allocations[allocation_count]));
}

static int do_measure(struct arguments with)
{
    (void)with;
    uint64_t available, total;
    TRY(program_measure(device, &available, &total));
    snprintf(answer, sizeof answer, "%" PRIu64 " %" PRIu64, available, total);
    return 0;
}

static int do_room(struct arguments with)
{
    return program_make_room(device, with.a);
}

static int do_outside(struct arguments with)
{
    program_count_outside(device, (int64_t)with.a);
    return program_join(device);
}

/* As a kernel that never ends would, or with 0 no longer. */
static int do_hang(struct arguments with)
{
    hanging = with.a;
    return 0;
}

/* As the start of a capture would, or with 0 its end. */
static int do_stay(struct arguments with)
{
    if (!with.a) {
        program_may_sleep();
        return 0;
    }
    TRY(program_enter());
    program_stay_awake();
    program_leave();
    return 0;
}

/* The child takes the next lines, and the parent goes on after its `exit`. */
static int do_fork(struct arguments with)
{
    (void)with;
    pid_t child = fork();
    if (child > 0)
        waitpid(child, NULL, 0);
    snprintf(answer, sizeof answer, "%d", getpid());
    return child < 0 ? fail_errno("fork") : 0;
}

static int do_exit(struct arguments with)
{
    exit((int)with.a);
}

static int run(const char *line)
{
    static const struct {
        const char *name;
        int (*run)(struct arguments);
    } commands[] = {{"allocate", do_allocate}, {"free", do_free},       {"churn", do_churn},
                    {"write", do_write},       {"read", do_read},       {"touch", do_touch},
                    {"work", do_work},         {"halt", do_halt},       {"export", do_export},
                    {"import", do_import},     {"measure", do_measure}, {"room", do_room},
                    {"outside", do_outside},   {"hang", do_hang},       {"stay", do_stay},
                    {"fork", do_fork},         {"exit", do_exit}};
    size_t length = strcspn(line, " \n");
    char *rest;
    struct arguments with = {.text = line + length + 1};
    with.a = strtoull(line + length, &rest, 10);
    with.b = strtoull(rest, &rest, 10);
    with.c = strtoull(rest, &rest, 10);
    for (size_t i = 0; i < COUNT(commands); i++)
        if (strlen(commands[i].name) == length && strncmp(line, commands[i].name, length) == 0)
            return commands[i].run(with);
    return fail(EINVAL, "no such command");
}

int main(int count, char **words)
{
    assert(count == 7);
    device = strcmp(words[2], "cpu") == 0 ? PROGRAM_ON_CPU : (int)strtol(words[2], NULL, 10);
    struct program_options options = {.mount = words[1],
                                      .name = words[3],
                                      .keep = *words[5] == '1',
                                      .idle = strtoull(words[6], NULL, 10) * MILLISECOND,
                                      .drain = drain};
    memcpy(options.run.bytes, words[4], MIN(strlen(words[4]), sizeof options.run.bytes));
    program_start(&options);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (char line[256]; fgets(line, sizeof line, stdin); *answer = '\0') {
        int result = run(line);
        printf("%d %s\n", -result, result < 0 ? error_text() : answer);
    }
    return 0;
}
