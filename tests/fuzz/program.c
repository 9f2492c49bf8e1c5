/* What a program's process says. It joins, and each 6 bytes of an input are then a request or a report: the
 * verb, the allocation, the size, the width, the pitch and the other allocation. Nothing may be left of it.
 */
#include "common/wire.h"
#include "fs/socket/member.h"
#include "tests/fuzz/socket.h"

#define KEY 7
#define STEP 6

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    start_listening_server(*argv);
    return 0;
}

static void ask(int server, struct gpufs_request request)
{
    struct gpufs_reply reply;
    struct gpufs_chunk chunk;
    int fd;
    request.from = KEY;
    request.origin.bytes[0] = 1;
    assert(wire_send(server, &request, sizeof request, -1, 0) == 0);
    assert(wire_receive(server, &reply, sizeof reply, &fd, 0) == sizeof reply &&
           (!reply.error || *reply.text));
    for (; reply.chunks > 0; reply.chunks--, close(fd))
        assert(wire_receive(server, &chunk, sizeof chunk, &fd, 0) == sizeof chunk && fd >= 0);
}

/* Small numbers, and some near each power of two. */
static uint64_t number_from(uint8_t byte)
{
    return byte < 64 ? byte : (UINT64_C(1) << byte % 64) + byte / 64 - 2;
}

static void take_step(const uint8_t *step, int line, int requests)
{
    unsigned verb = GPUFS_ALLOCATE + step[0] % 8;
    if (verb > GPUFS_MAKE_ROOM) {
        struct gpufs_report report = {step[1] % 6, step[2] % 4, {number_from(step[3])}, {0}};
        memset(report.why, step[4], sizeof report.why);
        assert(wire_send(line, &report, sizeof report, -1, 0) == 0);
        return;
    }
    struct gpufs_wish wish = {step[0] / 128 * step[0], number_from(step[3]), number_from(step[4]), step[5],
                              ""};
    memset(wish.caller, step[1], sizeof wish.caller);
    ask(requests, (struct gpufs_request){
                      .verb = verb, .hold = step[1] % 8, .size = number_from(step[2]), .wish = wish});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    begin_input();
    struct handle *control = open_in(directory, ".ctl", O_RDWR);
    struct gpufs_pass pass = {.ticket.protocol = GPUFS_PROTOCOL};
    assert(pass_issue(control, &caller, &pass) == 0);
    lock_drop();
    int line = dial(), requests = dial();
    struct gpufs_request join = {.verb = GPUFS_JOIN, .joining = {.is_line = true, .name = "p"}};
    memcpy(join.token, pass.ticket.token, sizeof join.token);
    ask(line, join);
    for (size_t at = 0; at + STEP <= size; at += STEP)
        take_step(data + at, line, requests);
    close(requests);
    close(line);
    lock_take();
    while (clients)
        lock_wait_firmly();
    assert(!members && !directory_find(directory, "p"));
    file_release(control);
    end_input();
    return 0;
}
