/* What a directory keeps for each user. */
#include "fs/tree/user_state.h"

#include "gpu/base/list.h"
#include "gpu/records/lock.h"

struct user_state *user_state_find(const struct node *directory, uid_t uid)
{
    lock_assert_held();
    struct user_state *state;
    LL_SEARCH_SCALAR(directory->directory.user_states, state, uid, uid);
    return state;
}

struct user_state *user_state_get(struct node *directory, uid_t uid)
{
    struct user_state *state = user_state_find(directory, uid);
    if (!state) {
        state = NEW(struct user_state);
        *state = (struct user_state){.id = record_new(USER_STATE_RECORD, state),
                                     .uid = uid,
                                     .directory = directory,
                                     .stream = stream_for(directory->device, uid)};
        LL_PREPEND(directory->directory.user_states, state);
    }
    return state;
}

void user_states_clear(struct node *directory)
{
    struct user_state *state = directory->directory.user_states, *next;
    directory->directory.user_states = NULL;
    for (; state; state = next) {
        next = state->next;
        if (state->capture)
            state->drop_capture(state->capture);
        stream_abandon(state->stream);
        record_drop(&state->id);
        free(state);
    }
}

struct log *user_log(struct node *node, uid_t uid)
{
    while (node && node->kind != &directory_kind)
        node = node->parent;
    if (!node || !node->device || (reserve_is_low() && !user_state_find(node, uid)))
        return NULL;
    return &user_state_get(node, uid)->stream->log;
}

void user_log_error(struct node *node, uid_t uid, const char *request)
{
    struct log *log = user_log(node, uid);
    if (log)
        log_error(log, 0, request, error_text());
}
