/* Requests on the socket for attach, put and load. An input is a verb, a byte that picks the ticket, a hold
 * or what is wanted, a name that ends at a newline, and the file to put or a load's entries. It is sent
 * twice, so that a used ticket is tried too. */
#include "tests/fuzz/socket.h"

#include <sys/socket.h>

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    start_listening_server(*argv);
    return 0;
}

/* Returns once the server has let go of the client. */
static void converse(const struct gpufs_request *request, size_t size, int file)
{
    int server = dial(), fd;
    for (int round = 0; round < 2; round++)
        wire_send(server, request, size, file, 0);
    bool loads = request->verb == GPUFS_LOAD_BEGIN || request->verb == GPUFS_BUFFER_BEGIN;
    for (unsigned verb = GPUFS_LOAD_LAY_OUT; loads && verb <= GPUFS_LOAD_COMMIT; verb++)
        wire_send(server, &(struct gpufs_request){.verb = verb, .size = request->hold}, sizeof *request, file,
                  0);
    shutdown(server, SHUT_WR);
    struct gpufs_reply reply;
    for (ssize_t got; (got = wire_receive(server, &reply, sizeof reply, &fd, 0)) != -EPIPE; close_if_open(fd))
        assert(got != sizeof reply || !reply.error ||
               (*reply.text && memchr(reply.text, 0, sizeof reply.text)));
    close(server);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *name = data + 3, *end = size > 3 ? memchr(name, '\n', size - 3) : NULL;
    if (!end)
        return 0;
    struct gpufs_request request = {.verb = data[0], .hold = data[2]};
    memcpy(request.name, name, MIN((size_t)(end - name), sizeof request.name));
    int file = data[1] & 2 ? -1 : memfd_of(end + 1, size - (size_t)(end + 1 - data));

    begin_input();
    struct handle *handle = open_in(directory, data[1] & 1 ? ".ctl" : "a", O_RDWR);
    struct gpufs_pass pass = {.wants = data[1] & 8 ? data[2] : (data[1] & 1 ? 0 : GPUFS_WANT_BUFFER),
                              .ticket.protocol = GPUFS_PROTOCOL};
    assert(pass_issue(handle, &caller, &pass) == 0);
    memcpy(request.token, pass.ticket.token, sizeof request.token);
    lock_drop();
    converse(&request, data[1] & 4 ? data[2] : sizeof request, file);
    lock_take();
    ticket_revoke(handle);
    file_release(handle);
    end_input();
    close_if_open(file);
    return 0;
}
