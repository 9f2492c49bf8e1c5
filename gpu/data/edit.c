/* The ops that the server does itself. */
#include "gpu/data/edit.h"

#include "gpu/records/lock.h"

/* Less than this is done sooner than another thread could be woken for it. */
#define QUICK_BYTES MIB

struct edit {
    struct op op;
    /* Called unlocked. */
    int (*perform)(const struct edit *);
    struct content to, from; /* the op's uses hold their references */
    struct shape kept;       /* by a resize */
    uint64_t size;
    unsigned char element[ELEMENT_MAX];
    char *note;
};

static int run_edit(struct op *op)
{
    struct edit *edit = CONTAINER(op, struct edit, op);
    if (edit->note)
        log_line(&op->stream->log, op->reply_to, "%s", edit->note);
    if (!edit->perform)
        return 0;
    if (edit->from.storage) {
        edit->from.storage = op->uses[0].storage;
        storage_device(edit->to.storage)->bytes_copied += edit->size;
    }
    lock_drop_for(form_span(&edit->to.form), QUICK_BYTES);
    int result = edit->perform(edit);
    lock_take();
    return result;
}

static void destroy_edit(struct op *op)
{
    struct edit *edit = CONTAINER(op, struct edit, op);
    free(edit->note);
    free(edit);
}

static const struct op_kind edit_kind = {run_edit, destroy_edit, NULL};

static struct edit *edit_new(int (*perform)(const struct edit *), const struct content *to,
                             enum access access, const struct content *from, uint64_t size)
{
    struct edit *edit = NEW(struct edit);
    edit->op.kind = &edit_kind;
    edit->op.bytes = sizeof *edit;
    edit->op.quick = size <= QUICK_BYTES;
    edit->perform = perform;
    edit->size = size;
    if (from) {
        edit->from = *from;
        op_use_content(&edit->op, from, READ);
    }
    if (to) {
        edit->to = *to;
        op_use_content(&edit->op, to, content_access(to, access));
    }
    return edit;
}

static struct box box_in(const struct content *content, const struct form *form)
{
    return (struct box){form, storage_address(content->storage)};
}

/* For a part that is about to be written, unless it leaves most of what it spans alone. */
static void make_pages(const struct edit *edit, const struct form *part)
{
    uint64_t end = form_span(part), first = part->slice.start;
    if (form_bytes(part) == 0 || !box_runs_forward(part) || form_bytes(part) < (end - first) / 2)
        return;
    struct shape all = shape_of(1, &end);
    struct content bytes = {form_make((struct type){U8, 1}, &all, LINEAR), edit->to.storage};
    content_make_pages(&bytes, first, end - first);
}

/* A GPU's lane cannot fill host memory. */
static int fill_part(const struct edit *edit, const struct form *part)
{
    struct lane *lane;
    make_pages(edit, part);
    TRY(lane_borrow(storage_place(edit->to.storage), &lane));
    return lane_finish(lane, box_fill(lane, box_in(&edit->to, part), edit->element));
}

static int fill(const struct edit *edit)
{
    return fill_part(edit, &edit->to.form);
}

struct op *edit_fill(const struct content *content, const void *element)
{
    struct edit *edit = edit_new(fill, content, WRITE, NULL, form_bytes(&content->form));
    memcpy(edit->element, element, type_size(content->form.type));
    return &edit->op;
}

static int copy_box(const struct edit *edit, struct box to, struct box from)
{
    struct lane *lane;
    TRY(lane_borrow(device_between(storage_place(edit->to.storage), storage_place(edit->from.storage)),
                    &lane));
    return lane_finish(lane, box_copy(lane, to, from));
}

static int copy(const struct edit *edit)
{
    struct box to = box_in(&edit->to, &edit->to.form), from = box_in(&edit->from, &edit->from.form);
    make_pages(edit, to.form);
    if (edit->to.storage != edit->from.storage || !forms_may_overlap(to.form, from.form))
        return copy_box(edit, to, from);
    struct form dense = form_make(to.form->type, &to.form->shape, LINEAR);
    struct block block;
    lock_take();
    int result = storage_allocate_beside(edit->to.storage, form_span(&dense), &block);
    lock_drop();
    struct box between = {&dense, block_address(&block)};
    if (result == 0)
        result = copy_box(edit, between, from);
    if (result == 0)
        result = copy_box(edit, to, between);
    lock_take();
    block_free(&block);
    lock_drop();
    return result;
}

struct op *edit_copy(const struct content *to, const struct content *from)
{
    return &edit_new(copy, to, WRITE, from, form_bytes(&to->form))->op;
}

static int copy_bytes(const struct edit *edit)
{
    if (edit->to.storage == edit->from.storage)
        return 0;
    return transfer_between(&edit->to, 0, &edit->from, 0, edit->size);
}

struct op *edit_copy_bytes(const struct content *to, const struct content *from)
{
    uint64_t size = MIN(form_bytes(&to->form), form_bytes(&from->form));
    return &edit_new(copy_bytes, to, WRITE, from, size)->op;
}

/* What lies outside the kept box is one slab for each axis that grew. */
static int fill_around(const struct edit *edit)
{
    struct shape slab = edit->kept;
    for (unsigned axis = 0; axis < AXES_MAX; axis++) {
        uint64_t corner[AXES_MAX] = {0}, whole = edit->to.form.shape.size[axis];
        corner[axis] = edit->kept.size[axis];
        slab.size[axis] = whole - corner[axis];
        struct form added = form_crop(&edit->to.form, corner, &slab);
        if (slab.size[axis] > 0)
            TRY(fill_part(edit, &added));
        slab.size[axis] = whole;
    }
    return 0;
}

static int resize(const struct edit *edit)
{
    static const unsigned char zero[ELEMENT_MAX];
    if (edit->to.storage != edit->from.storage) {
        struct form to = form_crop(&edit->to.form, NULL, &edit->kept),
                    from = form_crop(&edit->from.form, NULL, &edit->kept);
        make_pages(edit, &to);
        TRY(copy_box(edit, box_in(&edit->to, &to), box_in(&edit->from, &from)));
        if (memcmp(edit->element, zero, sizeof zero) == 0)
            return 0;
    }
    return fill_around(edit);
}

struct op *edit_resize(const struct content *to, const struct content *from, const void *element)
{
    struct shape kept = to->form.shape;
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        kept.size[axis] = MIN(kept.size[axis], from->form.shape.size[axis]);
    uint64_t moved = to->storage == from->storage ? 0 : shape_count(&kept) * type_size(to->form.type);
    struct edit *edit = edit_new(resize, to, WRITE, from, moved);
    edit->kept = kept;
    if (element)
        memcpy(edit->element, element, type_size(to->form.type));
    return &edit->op;
}

/* A plain buffer's memory is always zero past its end. A trim that may move memory comes last, so that a
 * failure leaves the bytes where they were. */
static int truncate_content(const struct edit *edit)
{
    struct storage *storage = edit->to.storage;
    uint64_t end = form_bytes(&edit->to.form);
    if (edit->to.form.plain)
        end = MIN(end, storage_size_after_trim(storage, edit->size));
    if (end > edit->size) {
        struct lane *lane;
        TRY(lane_borrow(storage_place(storage), &lane));
        TRY(lane_finish(lane, run_zero(lane, content_run(&edit->to, edit->size, end - edit->size))));
    }
    if (edit->to.form.plain) {
        lock_take();
        storage_trim(storage, edit->size);
        lock_drop();
    }
    return 0;
}

struct op *edit_truncate(const struct content *content, uint64_t size)
{
    struct edit *edit = edit_new(truncate_content, content, size ? UPDATE : WRITE, NULL, size);
    edit->op.vital = edit->op.quick = true;
    return &edit->op;
}

struct op *edit_note(const char *text)
{
    struct edit *edit = edit_new(NULL, NULL, READ, NULL, 0);
    edit->note = copy_text(text);
    edit->op.bytes += strlen(text);
    return &edit->op;
}

struct op *edit_nothing(void)
{
    return &edit_new(NULL, NULL, READ, NULL, 0)->op;
}

/* Records hold these numbers, and 0 for an edit that cannot be repeated. */
static int (*const repeatable[])(const struct edit *) = {
    [1] = fill, [2] = copy, [3] = copy_bytes, [4] = resize, [5] = truncate_content};

/* A copy within one storage may have overwritten its own source. */
static size_t place_as_repeatable(const struct op *op)
{
    const struct edit *edit = CONTAINER(op, struct edit, op);
    if (op->kind != &edit_kind || op->cancelled || (edit->perform == copy && op->use_count == 1))
        return 0;
    size_t place = COUNT(repeatable) - 1;
    while (place > 0 && repeatable[place] != edit->perform)
        place--;
    return place;
}

bool code_edit(struct coder *coder, struct op *op)
{
    struct edit *edit = CONTAINER(op, struct edit, op);
    size_t place = code_value(coder, place_as_repeatable(op));
    if (place == 0 || place >= COUNT(repeatable))
        return false;
    code_form(coder, &edit->to.form);
    bool has_source = code_value(coder, edit->from.storage != NULL);
    if (has_source)
        code_form(coder, &edit->from.form);
    code_shape(coder, &edit->kept);
    CODE(coder, edit->size);
    code_bytes(coder, edit->element, type_size(edit->to.form.type));
    /* A truncation may have cut the memory short itself. */
    for (size_t i = 0; i < op->use_count && repeatable[place] != truncate_content; i++)
        CODE(coder, op->uses[i].span);
    if (coder->reading) {
        edit->perform = repeatable[place];
        edit->from.storage = has_source ? op->uses[0].storage : NULL;
        edit->to.storage = op->uses[op->use_count - 1].storage;
    }
    return true;
}

/* One that runs at once holds nothing, so a user who has no memory left can still free some. */
int edit_admit_alone(const struct content *content)
{
    return storage_uses(content->storage) ? quota_check(quota_of(lock_context()->uid), QUOTA_MEMORY, 0) : 0;
}

int edit_submit_alone(struct op *op, struct device *device)
{
    struct stream *stream = stream_new(device, NULL);
    int result = op_submit(op, stream);
    stream_unref(stream);
    return result;
}
