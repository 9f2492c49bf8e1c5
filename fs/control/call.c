/* A command's operands: finding them, checking the user's rights, lending them, and committing. */
#include "fs/control/call.h"

#include "fs/control/commands.h"
#include "fs/tree/file.h"
#include "fs/tree/lend.h"
#include "fs/tree/sandbox.h"
#include "gpu/base/list.h"
#include "gpu/records/lock.h"

struct requester call_requester(const struct call *call)
{
    return (struct requester){call->stream, call->reply_to};
}

static struct operand *find_by_name(const struct call *call, const char *name)
{
    struct operand *operand;
    HASH_FIND_STR(call->operands_by_name, name, operand);
    return operand;
}

/* A graph's name follows its buffer through a rename, but not past a removal. */
static int resolve(const struct call *call, const char *name, struct path *path)
{
    for (const struct binding *binding = call->bindings; binding; binding = binding->next)
        if (binding->node->links > 0 && strcmp(binding->name, name) == 0 &&
            sandbox_reaches(call->user, call->directory, binding->node->parent)) {
            for (const struct node *above = binding->node->parent; above; above = above->parent)
                if (!node_allows(above, call->user, X_OK))
                    return fail(EACCES, "no permission to search a directory on the way to \"%s\"", name);
            *path = (struct path){node_ref(binding->node->parent), node_ref(binding->node), ""};
            snprintf(path->name, sizeof path->name, "%s", name);
            return 0;
        }
    return path_resolve(call->user, call->directory, name, path);
}

bool call_names_buffer(const struct call *call, const char *name)
{
    AUTO(path_clear) struct path path = {0};
    if (find_by_name(call, name))
        return true;
    return resolve(call, name, &path) == 0 && path.node && path.node->kind == &buffer_kind;
}

static bool names_buffer(const void *call, const char *name)
{
    return call_names_buffer(call, name);
}

bool call_names_slice(const struct call *call, const char *name)
{
    return slice_name_length(name, names_buffer, call) > 0;
}

int buffer_settle(struct node *node, const char *name)
{
    if (node->cached)
        tree_notify(node, NULL);
    return node->emptied ? fail(ERESTART, "\"%s\" was replaced meanwhile", name) : 0;
}

/* Takes over the path. */
static struct operand *add_operand(struct call *call, const char *name, struct path *path)
{
    struct operand *operand = NEW(struct operand);
    operand->name = copy_text(name);
    operand->mentions = 1;
    operand->path = *path;
    operand->mode = path->node ? path->node->mode & DEFFILEMODE : DEFFILEMODE;
    path->directory = path->node = NULL;
    DL_APPEND(call->operands, operand);
    HASH_ADD_STR(call->operands_by_name, name, operand);
    return operand;
}

/* A missing buffer is made if there is a form for it, and otherwise `operand` is NULL. */
static int find_operand(struct call *call, const char *name, const struct form *form,
                        struct operand **operand)
{
    *operand = find_by_name(call, name);
    if (*operand) {
        (*operand)->mentions++;
        return 0;
    }
    AUTO(path_clear) struct path path = {0};
    TRY(resolve(call, name, &path));
    struct node *node = path.node;
    if (node && node->kind != &buffer_kind)
        return fail(S_ISDIR(node->mode) ? EISDIR : EINVAL, "\"%s\" is not a buffer", name);
    if (!node && !form)
        return 0;
    struct operand *added = *operand = add_operand(call, name, &path);
    if (!node) {
        TRY(path_check_store(&added->path, call->user));
        return content_create(added->path.directory->device, call->user->uid, form, &added->content);
    }
    TRY(buffer_settle(node, name));
    added->content = content_ref(&node->buffer.content);
    added->revision = node->buffer.revision;
    return 0;
}

static int check_rights(const struct call *call, struct operand *operand, enum access access)
{
    const struct node *node = operand->path.node;
    if (node && access & READ && !node_allows(node, call->user, R_OK))
        return fail(EACCES, "no permission to read \"%s\"", operand->name);
    if (node && access & WRITE && !node_allows(node, call->user, W_OK))
        return fail(EACCES, "no permission to write \"%s\"", operand->name);
    if (node && !access && !node_allows(node, call->user, R_OK) && !node_allows(node, call->user, W_OK))
        return fail(EACCES, "no permission to read the shape of \"%s\"", operand->name);
    operand->access |= access;
    return 0;
}

int call_operand(struct call *call, const char *name, enum access access, struct operand **operand)
{
    TRY(find_operand(call, name, NULL, operand));
    if (*operand)
        return check_rights(call, *operand, access);
    return fail(ENOENT, "no buffer \"%s\"%s", name,
                call_names_slice(call, name) ? ", and a slice cannot stand here" : "");
}

int call_result(struct call *call, const char *name, const struct form *form, struct operand **operand)
{
    TRY(find_operand(call, name, form, operand));
    return *operand ? check_rights(call, *operand, WRITE) : 0;
}

int call_slice(struct call *call, const char *name, enum access access, struct operand **operand)
{
    size_t length = strchr(name, '[') ? slice_name_length(name, names_buffer, call) : 0;
    if (length == 0 || !name[length])
        return call_operand(call, name, access, operand);
    struct operand *whole;
    TRY(call_operand(call, call_keep(call, format("%.*s", (int)length, name)), access, &whole));
    HASH_FIND_STR(call->slices_by_name, name, *operand);
    if (*operand)
        return 0;
    *operand = NEW(struct operand);
    **operand =
        (struct operand){.name = copy_text(name), .content = content_ref(&whole->content), .whole = whole};
    DL_APPEND(call->slices, *operand);
    HASH_ADD_STR(call->slices_by_name, name, *operand);
    return slice_apply(&(*operand)->content.form, name, length);
}

int call_result_slice(struct call *call, const char *name, const struct form *form, struct operand **operand)
{
    size_t length = strchr(name, '[') ? slice_name_length(name, names_buffer, call) : 0;
    const char *index = length ? name + length : strrchr(name, '[');
    bool ranges = index && (strchr(index, ':') || strstr(index, "..."));
    if (length == 0 && ranges && slice_index_length(index) == strlen(index))
        return call_slice(call, name, WRITE, operand);
    if (length == 0 || !*index)
        return call_result(call, name, form, operand);
    if (ranges || !form)
        return call_slice(call, name, WRITE, operand);
    return fail(EINVAL,
                "to write a slice of %.*s, write %.*s,...]. For a buffer named \"%s\", alloc it first",
                (int)length, name, (int)strlen(name) - 1, name, name);
}

struct job *call_job(struct call *call)
{
    if (!call->job)
        call->job = job_new(call_requester(call));
    return call->job;
}

static int lend(struct call *call, struct operand *operand, struct content *content)
{
    const struct operand *whole = operand->whole ? operand->whole : operand;
    const struct node *node = whole->path.node;
    const struct device *device = path_device(&whole->path);
    if (device != call->stream->device)
        return fail(EINVAL, "\"%s\" is on device %s, and this directory on %s: copy it here first",
                    operand->name, device->id, call->stream->device->id);
    if (node)
        TRY(node_lend(node, call->user, &operand->content, &operand->lent));
    if (operand->lent.storage && whole->access & WRITE && node_allows(node, call->user, R_OK))
        return fail(EBUSY, "a process has \"%s\" attached as part of a pack, which your kernels may not have",
                    operand->name);
    if (operand->lent.storage && whole->access & WRITE)
        return fail(EACCES, "a kernel can write \"%s\" only with permission to read it too", operand->name);
    *content = operand->lent.storage ? operand->lent : operand->content;
    return 0;
}

int call_lend(struct call *call, struct operand *const *operands, size_t count, struct content *contents)
{
    for (size_t i = 0; i < count; i++)
        TRY(lend(call, operands[i], &contents[i]));
    return 0;
}

struct op *call_label(const struct call *call, struct op *op)
{
    op->text = copy_text(call->line);
    op->reply_to = call->reply_to;
    return op;
}

static void copy_lent(struct call *call, struct stream *stream)
{
    const struct operand *lists[] = {call->operands, call->slices}, *operand;
    for (size_t i = 0; i < COUNT(lists); i++)
        DL_FOREACH (lists[i], operand)
            if (operand->lent.storage)
                op_queue(call_label(call, edit_resize(&operand->lent, &operand->content, NULL)), stream);
}

/* A compiler may have taken seconds since the rights were checked. */
int call_check_unchanged(const struct call *call)
{
    lock_assert_held();
    TRY(stream_check(call->stream));
    struct operand *operand, *other;
    DL_FOREACH (call->operands, operand) {
        const struct path *path = &operand->path;
        if (path->node)
            TRY(check_rights(call, operand, operand->access));
        bool changed = path->node ? path->node->buffer.revision != operand->revision
                                  : directory_check_new(path->directory, path->name) < 0;
        if (changed)
            return fail(ERESTART, "\"%s\" changed meanwhile", operand->name);
        if (path->node)
            continue;
        TRY(path_check_store(path, call->user));
        for (other = operand->next; other; other = other->next)
            if (other->path.directory == path->directory && strcmp(other->path.name, path->name) == 0)
                return fail(EINVAL, "\"%s\" and \"%s\" are one new buffer: spell it one way", operand->name,
                            other->name);
    }
    return 0;
}

int call_own_stream(struct call *call, struct stream **own)
{
    TRY(call_check_unchanged(call));
    *own = stream_new(call->stream->device, call->user);
    copy_lent(call, *own);
    return 0;
}

static int prepare(struct call *call, struct op *const *ops, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (ops[i]->remote)
            TRY(job_keep_apart(CONTAINER(ops[i], struct job, op)));
        TRY(op_prepare(ops[i], call->stream));
    }
    TRY(call_check_unchanged(call));
    for (const struct operand *operand = call->operands; operand; operand = operand->next)
        if (operand->change)
            TRY(change_check(operand->change));
    return 0;
}

int call_commit(struct call *call, struct op *op)
{
    return call_commit_all(call, &op, op != NULL);
}

int call_commit_all(struct call *call, struct op *const *ops, size_t count)
{
    int result = prepare(call, ops, count);
    if (result < 0) {
        for (size_t i = 0; i < count; i++)
            op_discard(ops[i]);
        return result;
    }
    struct operand *operand;
    DL_FOREACH (call->operands, operand) {
        struct path *path = &operand->path;
        if (path->node)
            continue;
        struct content content = content_ref(&operand->content);
        path_make(path, call->user, operand->mode, &content);
        operand->made = true;
    }
    call_take_effect(call);
    DL_FOREACH (call->operands, operand)
        if (operand->change) {
            call_label(call, operand->change->op);
            change_queue(operand->change, call->stream);
        }
    if (count > 0) {
        copy_lent(call, call->stream);
        /* Each of many gets only the start of the line, which may be as long as they are many. */
        for (size_t i = 0; i + 1 < count; i++) {
            ops[i]->text = format("%.200s", call->line);
            ops[i]->reply_to = call->reply_to;
            op_queue(ops[i], call->stream);
        }
        op_submit(call_label(call, ops[count - 1]), call->stream);
    }
    call_announce(call);
    return 0;
}

static struct node *node_to_announce(const struct operand *operand)
{
    return operand->made ? operand->path.directory : operand->path.node;
}

/* A line that still has its job is being recorded in a graph, and is done only once it is in that. */
void call_take_effect(struct call *call)
{
    const struct operand *operand;
    DL_FOREACH (call->operands, operand)
        if (operand->access & WRITE) {
            node_written(operand->path.node, call->user->uid);
            node_set_announced(node_to_announce(operand));
        }
    if (!call->job)
        command_took_effect(call);
}

/* Before the reply, or else `stat` would be stale, and `cp` copy too little. */
void call_announce(struct call *call)
{
    const struct operand *operand;
    DL_FOREACH (call->operands, operand)
        if (operand->access & WRITE)
            tree_notify(node_to_announce(operand), NULL);
}

void call_clear_operands(struct call *call)
{
    struct operand *operand, *next;
    HASH_CLEAR(hh, call->operands_by_name);
    HASH_CLEAR(hh, call->slices_by_name);
    DL_CONCAT(call->operands, call->slices);
    DL_FOREACH_SAFE (call->operands, operand, next) {
        content_clear(&operand->content);
        content_clear(&operand->lent);
        if (operand->change)
            change_clear(operand->change);
        free(operand->change);
        path_clear(&operand->path);
        free(operand->name);
        free(operand);
    }
    call->operands = call->slices = NULL;
    if (call->job)
        op_discard(&call->job->op);
    call->job = NULL;
}

static int find_output(const struct call *call, const char *name, struct path *path)
{
    TRY(path_resolve(call->user, call->directory, name, path));
    TRY(path_check_store(path, call->user));
    if (path->node && !path->node->buffer.content.form.plain)
        return fail(EINVAL, "\"%s\" is a shaped buffer, and the output must be a plain file", name);
    return 0;
}

int call_check_output(const struct call *call, const char *name)
{
    AUTO(path_clear) struct path path = {0};
    return find_output(call, name, &path);
}

int call_output(struct call *call, const char *name, const struct blob *bytes)
{
    AUTO(path_clear) struct path path = {0};
    AUTO(content_clear) struct content content = {0};
    struct form form = form_plain(bytes->size);
    TRY(find_output(call, name, &path));
    TRY(content_create(path_device(&path), path_owner(&path, call->user), &form, &content));
    TRY(content_write(&content, 0, bytes->size, bytes->bytes));
    return path_store(&path, call->user, DEFFILEMODE, &content);
}
