/* The life of an import: the order of its bytes, and when it commits.
 *
 * No program says that its file is complete. It closes a descriptor, and so do a shell before the first write
 * and every child that inherited one. So a whole file commits at any close, and a short one fails only the
 * close of a process that had a part in it, and may still be continued. */
#include "fs/transfer/import.h"

#include "fs/tree/user_state.h"
#include "gpu/records/lock.h"

static int log_failure(const struct import *import, int result)
{
    AUTO_FREE char *request = format("%s %s", import->format->verb ?: "import", import->name);
    user_log_error(import->install.directory, import->install.user->uid, request);
    return result;
}

static void free_what_was_built(struct import *import)
{
    blob_clear(&import->header);
    manifest_clear(&import->manifest);
    install_discard(&import->install);
    charge_clear(&import->charge);
}

/* A writer may keep its file open for long, so memory goes back at once. Not so for `put`, whose other
 * threads may still be filling it, and which ends at once anyway. */
int import_fail(struct import *import, int result)
{
    if (result < 0 && !import->state.error) {
        import->state.error = log_failure(import, result);
        if (import->size == SIZE_UNKNOWN) {
            free_what_was_built(import);
            spool_close(import);
        }
    }
    return result;
}

void import_set_format(struct import *import, enum import_kind kind)
{
    struct install *install = &import->install;
    import->format = &file_formats[kind];
    install->placement = import->format->placement;
    snprintf(install->name, sizeof install->name, "%s", import->name);
    if (*import->format->extensions) {
        install->format = kind;
        *strrchr(install->name, '.') = '\0';
    }
}

static int prepare(struct import *import)
{
    const struct format *format = import->format;
    struct form old = form_plain(0);
    TRY(quota_check(quota_of(import->install.user->uid), QUOTA_IMPORTS, 0));
    TRY(install_begin(&import->install, &old));
    if (format->decoded)
        return spool_open(import);
    return format->parse || format->laid_out ? 0 : receive_plain_bytes(import, &old);
}

int import_begin(struct node *directory, const char *name, enum import_kind kind, struct user *user,
                 uint64_t size, struct import **begun)
{
    lock_assert_held();
    struct import *import = NEW(struct import);
    *import = (struct import){.name = copy_text(name),
                              .size = size,
                              .install = {.directory = node_ref(directory), .user = user_ref(user)},
                              .spool.fd = -1,
                              .state = {.mode = DEFFILEMODE, .short_at = SIZE_UNKNOWN}};
    import_set_format(import, kind);
    quota_add(quota_of(user->uid), QUOTA_IMPORTS, 1);
    int result = import_fail(import, prepare(import));
    if (result < 0)
        import_free(import);
    else
        *begun = import;
    return result;
}

void import_free(struct import *import)
{
    lock_assert_held();
    quota_add(quota_of(import->install.user->uid), QUOTA_IMPORTS, -1);
    free_what_was_built(import);
    spool_close(import);
    import_forget(import);
    user_unref(import->install.user);
    node_unref(import->install.directory);
    free(import->name);
    free(import);
}

/* After EINTR, this can go on. */
static int fill_hole(struct import *import, uint64_t end)
{
    if (import->state.received >= end || import->state.stage == INSTALLED)
        return 0;
    if (import->format->decoded)
        return import_write(import, end - 1, "", 1);
    AUTO_FREE char *zeros = NULL;
    int result = host_allocate(SLOT_PAYLOAD, &zeros);
    while (result == 0 && import->state.received < end) {
        lock_drop_for_long();
        result = lock_check_context();
        lock_take();
        if (result == 0)
            result = receive_next(import, zeros, MIN(end - import->state.received, SLOT_PAYLOAD));
    }
    return result == -EINTR ? result : import_fail(import, result);
}

#define NOT_IN_PLACE                                                                                         \
    "a view cannot be changed in place or through mmap: write it whole, or map the buffer itself"

static int take(struct import *import, uint64_t offset, const char *bytes, size_t size)
{
    if (import->state.stage == INSTALLED)
        return fail(EINVAL, "the file goes on past the end that its header describes");
    if (offset != import->state.received)
        return fail(ESPIPE, "an import is written in order, from its start");
    return receive_next(import, bytes, size);
}

int import_write(struct import *import, uint64_t offset, const char *bytes, size_t size)
{
    lock_assert_held();
    TRY(import->state.error);
    if (offset > 0 && import->state.received == 0)
        return import_fail(import, fail(EINVAL, "an import is written from its start, so " NOT_IN_PLACE));
    import->state.extended_to = 0;
    if (import->format->decoded) {
        int result = spool_write(import, offset, bytes, size);
        return result == -EINTR ? result : import_fail(import, result);
    }
    TRY(fill_hole(import, offset));
    return import_fail(import, take(import, offset, bytes, size));
}

void import_truncate(struct import *import, uint64_t size)
{
    import->state.extended_to = import->state.received > 0 ? size : 0;
    if (import->format->decoded && size < import->state.received) {
        import->state.received = size;
        import->state.judged = false;
    }
}

/* Each process that closes it hears this, but the log hears it once for each length. */
static int refuse_short(struct import *import)
{
    error_set("the file is short: it ends after %" PRIu64 " bytes", import->state.received);
    if (import->state.stage == IN_HEADER && !import->format->decoded)
        error_set("%s, within its header", error_text());
    if (import->state.stage == IN_BODY)
        error_set("%s, and its header describes %" PRIu64, error_text(), import->manifest.size);
    if (import->state.stage == IN_BODY && import->state.received == import->state.header_size)
        error_set("%s. If the header was written alone so as to map the rest: " NOT_IN_PLACE, error_text());
    bool news = import->state.short_at != import->state.received;
    import->state.short_at = import->state.received;
    return news ? log_failure(import, -EINVAL) : -EINVAL;
}

static int commit(struct import *import)
{
    TRY(receive_finish(import));
    import_checkpoint_installed(import);
    return install_commit(&import->install, &import->manifest, import->state.mode);
}

/* No verdict is final, since more may come. After a signal there is none, and the next close tries again. */
static int judge(struct import *import)
{
    struct import_state *state = &import->state;
    if (state->judged)
        return state->verdict;
    state->judged = true;
    state->judged_size = state->received;
    int result = spool_decode(import);
    if (result == 0)
        result = commit(import);
    if (result == -EINTR)
        state->judged = false;
    if (result == -ENODATA)
        result = refuse_short(import);
    else if (result < 0)
        log_failure(import, result);
    state->verdict = result;
    free_what_was_built(import);
    return result;
}

int import_finish(struct import *import)
{
    lock_assert_held();
    if (import->state.error || import->state.stage == INSTALLED)
        return import->state.error;
    if (import->format->decoded)
        return judge(import);
    if (!received_whole(import))
        return refuse_short(import);
    TRY(import_fail(import, commit(import)));
    import->state.stage = INSTALLED;
    free_what_was_built(import);
    return 0;
}

int import_flush(struct import *import, bool closing)
{
    if (import->state.error)
        return closing ? import->state.error : 0;
    if (closing)
        TRY(fill_hole(import, import->state.extended_to));
    if (closing && import->format->decoded && spool_can_wait(import))
        return 0;
    if (received_whole(import) || (closing && import->state.received > 0))
        return import_finish(import);
    return 0;
}

static int feed(struct import *import, const struct content *file, struct slot *slot)
{
    for (uint64_t offset = 0, size; offset < import->size; offset += size) {
        size = MIN(SLOT_PAYLOAD, import->size - offset);
        TRY(content_read(file, offset, size, slot->payload));
        TRY(import_write(import, offset, (char *)slot->payload, size));
    }
    return import_finish(import);
}

int import_buffer(struct node *directory, const char *name, enum import_kind kind, struct user *user,
                  const struct content *file)
{
    AUTO(content_clear) struct content held = content_ref(file);
    struct import *import;
    struct slot *slot = NULL;
    /* This takes as long as the file is, so another thread serves meanwhile. */
    lock_drop_for_long();
    lock_take();
    TRY(import_begin(directory, name, kind, user, form_bytes(&held.form), &import));
    int result = slot_take(&slot) ?: feed(import, &held, slot);
    slot_give_back(slot);
    import_free(import);
    return result;
}
