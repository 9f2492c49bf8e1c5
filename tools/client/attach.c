/* The library's calls: from an open file to a hold, and from the hold to its buffers. */
#include "tools/client/attach.h"

#include "tools/client/driver.h"
#include "tools/client/mapping.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

_Static_assert(GPUFS_READONLY == GPUFS_WANT_READONLY && GPUFS_COPY == GPUFS_WANT_COPY,
               "flags go as they are");
#define PUBLIC_FLAGS (GPUFS_READONLY | GPUFS_COPY)
#define FLAGS (PUBLIC_FLAGS | ATTACH_COPY_ON_WRITE)
#define TRIES_MAX 8
#define ALIGNMENT 256 /* that DLPack asks for */

struct hold {
    atomic_size_t users;
    struct connection *connection;
    uint64_t id;
    struct mapping *mapping;
    unsigned flags;
};

struct attachment {
    struct gpufs_buffer buffer;
    atomic_size_t users;
    struct hold *hold; /* NULL for a duplicate */
    pid_t duplicator;
    struct gpufs_library library;
};

static void hold_put(struct hold *hold)
{
    if (--hold->users > 0)
        return;
    if (hold->mapping)
        mapping_put(hold->mapping);
    /* This fails only when the hold is another process's, or has gone with the server. */
    if (hold->id && !connection_inherited(hold->connection))
        connection_tell(hold->connection, (struct gpufs_request){.verb = GPUFS_DETACH, .hold = hold->id}, -1);
    connection_put(hold->connection);
    free(hold);
}

static int batch_fill(struct batch *batch, struct gpufs_request request)
{
    struct hold *hold = batch->hold;
    AUTO(answer_clear) struct answer answer = NO_ANSWER;
    int result = connection_ask(hold->connection, request, -1, &answer);
    hold->id = answer.reply.hold;
    TRY(result);
    TRY(entries_load(&batch->entries, answer.carried, entries_measure(answer.carried)));
    if (hold->flags & ATTACH_COPY_ON_WRITE && answer.reply.memory == GPUFS_HOST) {
        hold->flags &= ~GPUFS_READONLY;
        return mapping_get_private(hold->connection, &answer, &hold->mapping);
    }
    return mapping_get(hold->connection, &answer, hold->flags & GPUFS_READONLY, &hold->mapping);
}

int batch_ask(struct connection *connection, struct gpufs_request request, unsigned flags,
              struct batch *batch)
{
    *batch = (struct batch){.hold = malloc(sizeof *batch->hold)};
    if (!batch->hold)
        return fail(ENOMEM, "out of host memory");
    *batch->hold =
        (struct hold){.users = 1, .connection = connection_ref(connection), .flags = flags & FLAGS};
    int result = batch_fill(batch, request);
    if (result < 0)
        batch_close(batch);
    return result;
}

/* A server that is lost half-way takes the ticket or the reply with it, and the next one is asked again. */
int batch_open(int fd, const struct gpufs_pass *wanted, struct batch *batch)
{
    for (int tries = 1;; tries++) {
        struct gpufs_pass pass = *wanted;
        pass.wants &= ~ATTACH_COPY_ON_WRITE;
        struct connection *connection;
        TRY(pass_take(fd, &pass));
        TRY(connection_get(&pass, &connection));
        struct gpufs_request request = {.verb = GPUFS_ATTACH};
        memcpy(request.token, pass.ticket.token, sizeof request.token);
        int result = batch_ask(connection, request, wanted->wants, batch);
        /* A connection that refused the ticket is still good. One that was reset gives EPIPE next. */
        if (result == -EPIPE)
            connection_retire(connection);
        connection_put(connection);
        if (tries == TRIES_MAX || !server_was_lost(result))
            return result;
    }
}

/* Turns the server's width-first extent into NumPy's order. */
static struct gpufs_buffer describe(const struct hold *hold, const struct gpufs_entry *entry)
{
    const struct mapping *mapping = hold->mapping;
    const struct gpufs_form *form = &entry->form;
    struct gpufs_buffer buffer = {.data = mapping->data ? mapping->data + entry->offset : NULL,
                                  .place = mapping->place,
                                  .device = mapping->device,
                                  .channels = form->channels,
                                  .axes = form->axes,
                                  .flags = hold->flags};
    memcpy(buffer.type, form->scalar, sizeof buffer.type);
    for (uint32_t axis = 0; axis < form->axes; axis++) {
        buffer.shape[axis] = form->size[form->axes - 1 - axis];
        buffer.strides[axis] = form->stride[form->axes - 1 - axis];
    }
    if (form->channels > 1) {
        /* The first number in a type's name is its bits, and bool has none. */
        uint64_t bits = strtoul(buffer.type + strcspn(buffer.type, "0123456789"), NULL, 10);
        buffer.shape[buffer.axes] = form->channels;
        buffer.strides[buffer.axes++] = MAX(bits / 8, 1);
    }
    return buffer;
}

int batch_buffer(struct batch *batch, const struct gpufs_entry *entry, const struct gpufs_buffer **buffer)
{
    struct attachment *attachment = malloc(sizeof *attachment);
    if (!attachment)
        return fail(ENOMEM, "out of host memory");
    *attachment = (struct attachment){describe(batch->hold, entry), 1, batch->hold, 0, entry->kept.library};
    batch->hold->users++;
    *buffer = &attachment->buffer;
    return 0;
}

void batch_close(struct batch *batch)
{
    entries_clear(&batch->entries);
    hold_put(batch->hold);
}

static int duplicate_memory(struct gpufs_buffer *buffer, uint64_t size)
{
    if (size == 0) {
        buffer->data = NULL;
        return 0;
    }
    if (buffer->place == GPUFS_IN_DEVICE)
        return driver_duplicate(buffer->device, buffer->data, size, &buffer->data);
    void *copy;
    if (posix_memalign(&copy, ALIGNMENT, size) != 0)
        return fail(ENOMEM, "no host memory for a copy of %" PRIu64 " bytes", size);
    buffer->data = memcpy(copy, buffer->data, size);
    buffer->place = GPUFS_IN_HOST;
    buffer->device = -1;
    return 0;
}

/* The bytes from the first element to the end of the last. */
static uint64_t span_of(const struct gpufs_buffer *buffer, uint64_t item_size)
{
    uint64_t size = item_size;
    for (uint32_t axis = 0; axis < buffer->axes; axis++) {
        if (buffer->shape[axis] == 0)
            return 0;
        size += (buffer->shape[axis] - 1) * buffer->strides[axis];
    }
    return size;
}

int attach_duplicate(const struct gpufs_buffer *buffer, uint64_t item_size, const struct gpufs_buffer **copy)
{
    TRY(mapping_wait(CONTAINER(buffer, struct attachment, buffer)->hold->mapping));
    struct attachment *made = malloc(sizeof *made);
    if (!made)
        return fail(ENOMEM, "out of host memory");
    *made = (struct attachment){*buffer, 1, NULL, getpid(), {""}};
    made->buffer.flags = GPUFS_COPY;
    int result = duplicate_memory(&made->buffer, span_of(buffer, item_size));
    if (result < 0)
        free(made);
    else
        *copy = &made->buffer;
    return result;
}

const char *attach_library(const struct gpufs_buffer *buffer)
{
    return CONTAINER(buffer, struct attachment, buffer)->library.name;
}

const struct gpufs_buffer *attach_again(const struct gpufs_buffer *buffer)
{
    CONTAINER(buffer, struct attachment, buffer)->users++;
    return buffer;
}

static int attach_open_file(int fd, unsigned flags, const struct gpufs_buffer **buffer)
{
    struct batch batch;
    TRY(batch_open(fd, &(struct gpufs_pass){.wants = flags | GPUFS_WANT_BUFFER}, &batch));
    struct listed top;
    int result;
    if (entries_next(&batch.entries, &top) > 0 && top.entry.kind == GPUFS_BUFFER)
        result = batch_buffer(&batch, &top.entry, buffer);
    else
        result = fail(EINVAL, "not a buffer in a gpufs mount");
    batch_close(&batch);
    return result;
}

int gpufs_attach_fd(int fd, const struct gpufs_buffer **buffer)
{
    *buffer = NULL;
    int access = fcntl(fd, F_GETFL);
    if (access < 0)
        return fail_errno("cannot use descriptor %d", fd);
    if ((access & O_ACCMODE) != O_RDWR)
        return fail(EACCES, "attaching needs the file open for reading and writing");
    return attach_open_file(fd, 0, buffer);
}

int attach_path(const char *path, unsigned flags, const struct gpufs_buffer **buffer)
{
    bool copy = flags & GPUFS_COPY;
    /* Opening a FIFO for reading would wait for a writer. */
    AUTO_CLOSE int fd = open(path, (copy ? O_RDONLY | O_NONBLOCK : O_RDWR) | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return fail_errno("cannot open the buffer for reading%s", copy ? "" : " and writing");
    return attach_open_file(fd, flags, buffer);
}

int gpufs_attach_flags(const char *path, unsigned flags, const struct gpufs_buffer **buffer)
{
    *buffer = NULL;
    if (flags & ~PUBLIC_FLAGS)
        return fail(EINVAL, "the flags may be GPUFS_READONLY and GPUFS_COPY");
    return attach_path(path, flags, buffer);
}

int gpufs_attach(const char *path, const struct gpufs_buffer **buffer)
{
    return gpufs_attach_flags(path, 0, buffer);
}

void gpufs_detach(const struct gpufs_buffer *buffer)
{
    if (!buffer)
        return;
    struct attachment *attachment = CONTAINER(buffer, struct attachment, buffer);
    if (--attachment->users > 0)
        return;
    if (attachment->hold)
        hold_put(attachment->hold);
    else if (buffer->place != GPUFS_IN_DEVICE)
        free(buffer->data);
    else if (buffer->data && attachment->duplicator == getpid())
        driver_free(buffer->device, buffer->data);
    free(attachment);
}

const char *gpufs_error(void)
{
    return error_text();
}
