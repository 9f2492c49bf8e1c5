/* What a directory keeps for each user. */
#include "fs/tree/session.h"

#include "gpu/base/list.h"

struct session *session_find(const struct node *directory, uid_t uid)
{
    struct session *session;
    LL_SEARCH_SCALAR(directory->directory.sessions, session, uid, uid);
    return session;
}

struct session *session_get(struct node *directory, uid_t uid)
{
    struct session *session = session_find(directory, uid);
    if (!session) {
        session = NEW(struct session);
        *session = (struct session){.uid = uid, .stream = stream_new(directory->device, NULL)};
        LL_PREPEND(directory->directory.sessions, session);
    }
    return session;
}

void sessions_clear(struct node *directory)
{
    struct session *session = directory->directory.sessions, *next;
    directory->directory.sessions = NULL;
    for (; session; session = next) {
        next = session->next;
        if (session->capture)
            session->drop_capture(session->capture);
        stream_abandon(session->stream);
        free(session);
    }
}

void session_log_error(struct node *node, uid_t uid, const char *request)
{
    while (node && node->kind != &directory_kind)
        node = node->parent;
    if (node && node->device)
        log_error(&session_get(node, uid)->stream->log, 0, request, error_text());
}
