/* Hearing the server, and asking it for room on the GPU. */
#include "gpu/worker/task.h"

#include "common/wire.h"
#include "gpu/base/list.h"
#include "gpu/worker/self.h"

#include <sys/socket.h>

/* CUDA does not say how much it lacks, so the amount doubles from this. */
#define FIRST_WANTED (8 * MIB)
#define ATTEMPTS_MAX 32

struct deferred {
    struct deferred *prev, *next;
    int fd;
    size_t size;
    struct resource start[];
};

static struct deferred *deferred;
static union message in_hand;

int inbox_take(int (*take)(const union message *, int fd))
{
    int fd;
    struct deferred *first = deferred;
    if (first) {
        DL_DELETE(deferred, first);
        memcpy(&in_hand, first->start, first->size);
        fd = first->fd;
        free(first);
    } else {
        ssize_t size = hear(&in_hand, &fd, MSG_DONTWAIT);
        if (size <= 0)
            return (int)size;
    }
    int result = take(&in_hand, fd);
    in_hand.resource.type = 0;
    close_if_open(fd);
    return result < 0 ? result : 1;
}

static bool maps(const struct resource *message, uint64_t region)
{
    return message->type == SAY_MAP && message->id == region;
}

/* What was evicted is free only once it is unmapped here. No unfinished job has it, so that need not wait its
 * turn, except behind its own mapping. */
static bool may_go_first(const struct resource *message)
{
    if (message->type != SAY_UNMAP || maps(&in_hand.resource, message->id))
        return false;
    const struct deferred *earlier;
    DL_FOREACH (deferred, earlier)
        if (maps(earlier->start, message->id))
            return false;
    return true;
}

static void defer(const union message *message, size_t size, int fd)
{
    struct deferred *added = must(malloc(sizeof *added + size));
    *added = (struct deferred){.fd = fd, .size = size};
    memcpy(added->start, message, size);
    DL_APPEND(deferred, added);
}

bool inbox_ask_for_room(unsigned attempt)
{
    static union message message;
    if (attempt >= ATTEMPTS_MAX)
        return false;
    say(&(struct report){.type = SAY_CROWDED, .wanted = FIRST_WANTED << attempt}, NULL, 0, -1);
    for (;;) {
        int fd;
        ssize_t size = hear(&message, &fd, 0);
        if (size <= 0 || message.resource.type == SAY_NO_ROOM)
            return false;
        if (message.resource.type == SAY_TRY_AGAIN)
            return true;
        if (may_go_first(&message.resource))
            resource_apply(&message.resource, fd);
        else
            defer(&message, (size_t)size, fd);
    }
}
