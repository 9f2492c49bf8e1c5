/* Which of its user's sandboxes a stream works for. */
#include "gpu/order/stream.h"
#include "gpu/records/lock.h"

static bool works_for(const struct stream *stream, const struct user *user)
{
    return stream->user && stream->user->sandbox == user->sandbox;
}

int stream_enter(struct stream *stream, struct user *user)
{
    lock_assert_held();
    while (stream->user && (stream->ops || stream->entered) && (stream->rivals || !works_for(stream, user))) {
        bool rival = !works_for(stream, user);
        stream->rivals += rival;
        int result = lock_wait();
        stream->rivals -= rival;
        TRY(result);
    }
    if (!works_for(stream, user)) {
        user_unref(stream->user);
        stream->user = user_ref(user);
    }
    stream->entered++;
    return 0;
}

void stream_leave(struct stream *stream)
{
    if (--stream->entered == 0 && stream->rivals)
        lock_wake();
}
