/* Following a file that is written whole, and giving it a form. */
#include "fs/tree/rewrite.h"

#include "fs/tree/file.h"
#include "fs/tree/user_state.h"
#include "gpu/data/change.h"
#include "gpu/records/lock.h"

/* Records hold these numbers. */
enum form_source {
    NO_FORM = 0,
    FROM_ATTRIBUTE = 1,
    FROM_COPY = 2,
    FROM_REFUSED_COPY = 3, /* which the kernel carries on with reads and writes */
};

struct rewrite {
    uint64_t filled; /* nothing past here has been written */
    enum form_source from;
    uint64_t source; /* the number of the node that is being copied */
    struct form form;
    bool early; /* the buffer has the form already, and should be plain if the copy is not the whole of it */
};

static uint64_t size_of(const struct node *node)
{
    return form_bytes(&node->buffer.content.form);
}

static bool is_plain(const struct node *node)
{
    return node->buffer.content.form.plain;
}

static struct rewrite *start(struct node *node)
{
    lock_assert_held();
    rewrite_drop(node);
    node->rewrite = NEW(struct rewrite);
    return node->rewrite;
}

void rewrite_drop(struct node *node)
{
    free(node->rewrite);
    node->rewrite = NULL;
    record_touch(node->id);
}

static bool same_form(const struct form *a, const struct form *b)
{
    return a->plain == b->plain && type_equal(a->type, b->type) && a->layout == b->layout &&
           shape_equal(&a->shape, &b->shape) && a->shape.as_extent == b->shape.as_extent;
}

static int recast_exactly(struct node *node, const struct form *form)
{
    if (same_form(&node->buffer.content.form, form))
        return 0;
    TRY(edit_admit_alone(&node->buffer.content));
    bool resizes = form_bytes(form) != size_of(node);
    struct change change;
    int result = plan_recast(&change, &node->buffer, form);
    if (result == 0) {
        node->changed = time_now();
        if (resizes)
            node_set_announced(node);
        record_touch(node->id);
        result = change_apply(&change, NULL);
    }
    change_clear(&change);
    if (result == -ERESTART)
        return fail(EBUSY, "the buffer changed while it was being given its type and shape");
    if (resizes)
        tree_notify(node, NULL);
    return result;
}

/* Padding the rows takes room for a second copy, and a device may refuse an array. The type and shape matter
 * more than that. */
static int recast(struct node *node, struct form form)
{
    uint64_t size = size_of(node);
    int result = recast_exactly(node, &form);
    if (result == 0 || result == -EINTR || form.layout == LINEAR || size != size_of(node))
        return result;
    form = form_make(form.type, &form.shape, LINEAR);
    return recast_exactly(node, &form);
}

/* A shaped buffer keeps its size through a truncation, so only a rewrite knows where its new bytes end. */
static bool holds_just(const struct node *node, uint64_t size)
{
    if (size == size_of(node))
        return true;
    return !is_plain(node) && node->rewrite && node->rewrite->filled == size && size < size_of(node);
}

const struct form *form_attribute_get(const struct node *node)
{
    lock_assert_held();
    bool awaits_bytes = node->rewrite && node->rewrite->from == FROM_ATTRIBUTE;
    return awaits_bytes ? &node->rewrite->form : &node->buffer.content.form;
}

static int parse_form(const char *value, size_t size, struct form *form)
{
    char words[sizeof(struct type_name) + sizeof(struct shape_name) + 16] = "", *rest;
    if (size < sizeof words && !memchr(value, '\0', size))
        memcpy(words, value, size);
    const char *type_word = strtok_r(words, " \n", &rest), *shape_word = strtok_r(NULL, " \n", &rest);
    const char *layout_word = strtok_r(NULL, " \n", &rest);
    if (!layout_word || strtok_r(NULL, " \n", &rest))
        return fail(EINVAL, "expected a type, a shape and a layout, such as \"f32 640x480 pitched\"");
    struct type type;
    struct shape shape;
    uint8_t layout;
    TRY(type_parse(type_word, &type));
    TRY(shape_parse(shape_word, &shape));
    TRY(layout_parse(layout_word, &layout));
    *form = form_make(type, &shape, layout);
    return 0;
}

static int refuse_size(uint64_t size, const struct form *form)
{
    return fail(EINVAL, "the file has %" PRIu64 " bytes, and %s of %s has %" PRIu64, size,
                shape_spelled(&form->shape).text, type_name(form->type).text, form_bytes(form));
}

/* cp and rsync set the attribute after the bytes, and tar before them. */
int form_attribute_set(struct node *node, const char *value, size_t size)
{
    struct form form;
    TRY(parse_form(value, size, &form));
    if (node->rewrite && node->rewrite->filled != size_of(node))
        TRY(rewrite_interrupt(node));
    if (holds_just(node, form_bytes(&form))) {
        TRY(recast(node, form));
        rewrite_drop(node);
        return 0;
    }
    if (!is_plain(node) || size_of(node) > 0)
        return refuse_size(size_of(node), &form);
    *start(node) = (struct rewrite){.from = FROM_ATTRIBUTE, .form = form};
    return 0;
}

int form_attribute_remove(struct node *node)
{
    rewrite_drop(node);
    return recast(node, form_plain(size_of(node)));
}

int rewrite_interrupt(struct node *node)
{
    lock_assert_held();
    if (!node->rewrite || !node->rewrite->early)
        return 0;
    if (!is_plain(node))
        TRY(recast(node, form_plain(MIN(node->rewrite->filled, size_of(node)))));
    if (node->rewrite)
        node->rewrite->early = false;
    record_touch(node->id);
    return 0;
}

void rewrite_note_truncation(struct node *node, uint64_t size)
{
    const struct rewrite *rewrite = node->rewrite;
    if (size == 0 && !is_plain(node) && node_find_open(node, W_OK))
        start(node);
    else if (rewrite && rewrite->from != FROM_ATTRIBUTE && size != rewrite->filled)
        rewrite_drop(node);
}

void rewrite_note_write(struct node *node, uint64_t end)
{
    struct rewrite *rewrite = node->rewrite;
    if (!rewrite)
        return;
    rewrite->filled = MAX(rewrite->filled, end);
    if (rewrite->from == FROM_COPY)
        rewrite->from = NO_FORM;
    record_touch(node->id);
}

static bool starts_whole_copy(const struct node *node, const struct range_copy *copy)
{
    bool empty = size_of(node) == 0 || (node->rewrite && node->rewrite->filled == 0);
    return empty && !copy->form.plain && copy->from_offset == 0 && copy->to_offset == 0;
}

/* A request that is repeated after a restart may go over the same bytes again. */
static bool continues_whole_copy(const struct rewrite *rewrite, const struct node *source,
                                 const struct range_copy *copy)
{
    return rewrite && (rewrite->from == FROM_COPY || rewrite->from == FROM_REFUSED_COPY) &&
           rewrite->source == source->number && copy->from_offset == copy->to_offset &&
           copy->to_offset <= rewrite->filled;
}

/* Padding the rows afterwards would be a second copy. If there is no room for them now, the copy itself finds
 * out whether there is room for the bytes. */
static void take_form_early(struct node *node, const struct range_copy *copy)
{
    struct form form = form_make(copy->form.type, &copy->form.shape, copy->form.layout);
    if (!node->rewrite || size_of(node) > 0 || form_is_dense(&form) ||
        copy->size < MIN(form_bytes(&form), COPY_RANGE_MAX))
        return;
    node->rewrite->early = true;
    record_touch(node->id);
    recast_exactly(node, &form);
}

int rewrite_begin_copy(struct node *node, const struct node *source, const struct range_copy *copy)
{
    bool starts = starts_whole_copy(node, copy);
    if (starts || !continues_whole_copy(node->rewrite, source, copy))
        TRY(rewrite_interrupt(node));
    if (starts_whole_copy(node, copy))
        *start(node) = (struct rewrite){.from = FROM_COPY, .source = source->number, .form = copy->form};
    if (!continues_whole_copy(node->rewrite, source, copy))
        return 0;
    uint64_t end = MIN(copy->to_offset + copy->size, form_bytes(&copy->form));
    if (!is_plain(node) && end > size_of(node))
        TRY(recast(node, form_plain(MIN(node->rewrite->filled, size_of(node)))));
    if (starts)
        take_form_early(node, copy);
    return 0;
}

void rewrite_end_copy(struct node *node, const struct node *source, const struct range_copy *copy,
                      int64_t copied)
{
    struct rewrite *rewrite = node->rewrite;
    if (!rewrite)
        return;
    if (!continues_whole_copy(rewrite, source, copy)) {
        if (rewrite->from != FROM_ATTRIBUTE)
            rewrite->from = NO_FORM;
    } else if (copied == -EOPNOTSUPP) {
        rewrite->from = FROM_REFUSED_COPY;
    } else if (copy->to_offset == 0) {
        rewrite->form = copy->form;
    }
    if (copied > 0)
        rewrite->filled = MAX(rewrite->filled, copy->to_offset + (uint64_t)copied);
    record_touch(node->id);
}

bool rewrite_may_go_on(const struct handle *handle)
{
    lock_assert_held();
    const struct node *node = handle->node;
    if (!node->rewrite || node->rewrite->from == NO_FORM)
        return false;
    lock_drop();
    enum holding holding = process_holds(handle->opener, node->number, ANY_POSITION);
    lock_take();
    return holding != NOT_HELD;
}

int rewrite_settle(struct node *node)
{
    const struct rewrite *rewrite = node->rewrite;
    if (!rewrite || node->links == 0)
        return 0;
    const struct form *form = &rewrite->form;
    bool all_written = rewrite->from == FROM_ATTRIBUTE || rewrite->filled == form_bytes(form);
    if (rewrite->from == NO_FORM || form->plain || !all_written || !holds_just(node, form_bytes(form)))
        return rewrite_interrupt(node);
    int result = recast(node, form_make(form->type, &form->shape, form->layout));
    rewrite_drop(node);
    return result;
}

/* A release comes some time after its close, so it may find an attribute that was set for the next writer. */
void rewrite_finish(struct node *node, uid_t writer)
{
    if (node_find_open(node, W_OK))
        return;
    if (rewrite_settle(node) < 0)
        user_log_error(node, writer, "cp");
    const struct rewrite *rewrite = node->rewrite;
    if (!rewrite || node_find_open(node, W_OK))
        return;
    if (rewrite->from == FROM_ATTRIBUTE) {
        if (size_of(node) == 0)
            return;
        refuse_size(size_of(node), &rewrite->form);
        user_log_error(node, writer, FORM_ATTRIBUTE);
    }
    rewrite_drop(node);
}

void code_rewrite(struct coder *coder, struct node *node)
{
    if (!code_value(coder, node->rewrite != NULL))
        return;
    if (coder->reading)
        node->rewrite = NEW(struct rewrite);
    struct rewrite *rewrite = node->rewrite;
    assert(rewrite);
    CODE(coder, rewrite->filled);
    CODE(coder, rewrite->from);
    CODE(coder, rewrite->source);
    code_form(coder, &rewrite->form);
    CODE(coder, rewrite->early);
}
