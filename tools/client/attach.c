/* The library's public calls: from an open file to a ticket, from the ticket to memory. */
#include "tools/client/gpufs.h"

#include "tools/client/driver.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

struct attachment {
    struct gpufs_buffer buffer;
    struct connection *connection;
    uint64_t hold, mapped;
};

static int take_ticket(int fd, struct gpufs_ticket *ticket)
{
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0)
        return fail_errno("cannot use descriptor %d", fd);
    if ((flags & O_ACCMODE) != O_RDWR)
        return fail(EACCES, "attaching needs the file open for reading and writing");
    if (ioctl(fd, GPUFS_IOC_TICKET, ticket) == 0)
        return 0;
    if (errno == ENOTTY || errno == ENOSYS || errno == EINVAL)
        return fail(EINVAL, "not a buffer in a gpufs mount");
    if (errno == EIO)
        return fail(EIO, "work that was to write the buffer failed: see its directory's .log");
    return fail_errno("cannot attach");
}

/* Turns the server's width-first extent into NumPy's order. */
static int describe(const struct gpufs_reply *reply, struct gpufs_buffer *buffer)
{
    if (reply->axes > COUNT(reply->size) || reply->memory > GPUFS_PINNED)
        return fail(EPROTO, "the server and this library are of different versions");
    static const enum gpufs_place places[] = {
        [GPUFS_HOST] = GPUFS_IN_HOST, [GPUFS_DEVICE] = GPUFS_IN_DEVICE, [GPUFS_PINNED] = GPUFS_IN_PINNED};
    *buffer = (struct gpufs_buffer){
        .place = places[reply->memory], .device = -1, .channels = reply->channels, .axes = reply->axes};
    memcpy(buffer->type, reply->scalar, sizeof buffer->type - 1);
    for (uint32_t axis = 0; axis < reply->axes; axis++) {
        buffer->shape[axis] = reply->size[reply->axes - 1 - axis];
        buffer->strides[axis] = reply->stride[reply->axes - 1 - axis];
    }
    if (reply->channels > 1) {
        /* The first number in a type's name is its bits, and bool has none. */
        uint64_t bits = strtoul(buffer->type + strcspn(buffer->type, "0123456789"), NULL, 10);
        buffer->shape[buffer->axes] = reply->channels;
        buffer->strides[buffer->axes++] = MAX(bits / 8, 1);
    }
    return buffer->place == GPUFS_IN_HOST ? 0 : driver_find(reply->uuid, &buffer->device);
}

static int map_files(const struct chunks *chunks, char *at)
{
    for (size_t i = 0; i < chunks->count; at += chunks->files[i++].size)
        if (mmap(at, chunks->files[i].size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 chunks->files[i].fd, 0) == MAP_FAILED)
            return fail_errno("cannot map the buffer");
    return 0;
}

static int map(struct attachment *attachment, const struct chunks *chunks)
{
    struct gpufs_buffer *buffer = &attachment->buffer;
    for (size_t i = 0; i < chunks->count; i++)
        attachment->mapped += chunks->files[i].size;
    if (!attachment->mapped)
        return 0;
    if (buffer->place == GPUFS_IN_DEVICE)
        return driver_map(buffer->device, chunks, attachment->mapped, &buffer->data);

    buffer->data = mmap(NULL, attachment->mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer->data == MAP_FAILED)
        return fail_errno("cannot reserve %" PRIu64 " bytes of addresses", attachment->mapped);
    int result = map_files(chunks, buffer->data);
    if (result == 0 && buffer->place == GPUFS_IN_PINNED)
        result = driver_pin(buffer->device, buffer->data, attachment->mapped);
    if (result < 0)
        munmap(buffer->data, attachment->mapped);
    return result;
}

static void unmap(const struct attachment *attachment)
{
    const struct gpufs_buffer *buffer = &attachment->buffer;
    if (!attachment->mapped)
        return;
    /* CUDA does not survive a fork, so a child leaves it alone. */
    bool has_cuda = !connection_inherited(attachment->connection);
    if (buffer->place == GPUFS_IN_DEVICE && has_cuda)
        driver_unmap(buffer->device, buffer->data, attachment->mapped);
    if (buffer->place == GPUFS_IN_PINNED && has_cuda)
        driver_unpin(buffer->device, buffer->data);
    if (buffer->place != GPUFS_IN_DEVICE)
        munmap(buffer->data, attachment->mapped);
}

static int redeem(struct attachment *attachment, const struct gpufs_ticket *ticket)
{
    struct gpufs_reply reply;
    struct chunks chunks;
    TRY(connection_attach(attachment->connection, ticket, &reply, &chunks));
    attachment->hold = reply.hold;
    int result = describe(&reply, &attachment->buffer);
    if (result == 0)
        result = map(attachment, &chunks);
    chunks_close(&chunks);
    if (result < 0)
        connection_detach(attachment->connection, attachment->hold);
    return result;
}

int gpufs_attach_fd(int fd, const struct gpufs_buffer **buffer)
{
    struct gpufs_ticket ticket;
    struct connection *connection;
    *buffer = NULL;
    TRY(take_ticket(fd, &ticket));
    TRY(connection_get(&ticket, &connection));
    struct attachment *attachment = calloc(1, sizeof *attachment);
    if (attachment)
        attachment->connection = connection;
    int result = attachment ? redeem(attachment, &ticket) : fail(ENOMEM, "out of host memory");
    if (result < 0) {
        connection_put(connection);
        free(attachment);
        return result;
    }
    *buffer = &attachment->buffer;
    return 0;
}

int gpufs_attach(const char *path, const struct gpufs_buffer **buffer)
{
    *buffer = NULL;
    int fd = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return fail_errno("cannot open the buffer for reading and writing");
    int result = gpufs_attach_fd(fd, buffer);
    close(fd);
    return result;
}

void gpufs_detach(const struct gpufs_buffer *buffer)
{
    if (!buffer)
        return;
    struct attachment *attachment = CONTAINER(buffer, struct attachment, buffer);
    unmap(attachment);
    connection_detach(attachment->connection, attachment->hold);
    connection_put(attachment->connection);
    free(attachment);
}

const char *gpufs_error(void)
{
    return error_text();
}
