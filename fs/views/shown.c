/* What is shown of a buffer: a plane of it, shrunk on the device, as a picture, as text or as numbers. */
#include "fs/views/shown.h"

#include "fs/formats/picture.h"
#include "fs/formats/range.h"
#include "fs/tree/lend.h"
#include "fs/views/view.h"
#include "gpu/base/threads.h"
#include "gpu/operations/shrink.h"
#include "gpu/operations/stats.h"
#include "gpu/order/looks.h"
#include "gpu/records/lock.h"

/* Encoding on the GPU stops an attached program's kernels for some milliseconds, so threads take what they
 * can encode in a few tens. */
#define PIXELS_FOR_A_CORE (1 << 19)

/* Replaces the plane. One who may only read gets a private copy of the plane alone. */
static int shrink(const struct node *node, struct user *user, const struct shape *size, enum shrinking how,
                  struct content *plane)
{
    struct stream *own = stream_new(node->buffer.device, user);
    struct content copy = {0}, shrunk = {0};
    int result = streams_admit_homeless(own->account);
    if (result == 0)
        result = node_lend(node, user, plane, &copy);
    if (result == 0 && copy.storage)
        op_queue(edit_copy(&copy, plane), own);
    if (result == 0)
        result = shrink_run(own, copy.storage ? &copy : plane, size, how, &shrunk);
    stream_unref(own);
    content_clear(&copy);
    content_clear(plane);
    *plane = shrunk;
    return result;
}

static void print_text(const struct form *form, const char *values, FILE *out)
{
    for (uint64_t i = 0; i < shape_count(&form->shape) * form->type.channels; i++) {
        char text[VALUE_TEXT_MAX];
        scalar_print(form->type.scalar, values + i * scalars[form->type.scalar].size, text);
        fprintf(out, "%s%c", text, (i + 1) % form->type.channels ? ' ' : '\n');
    }
}

/* Unlocked. */
static int print_values(const struct content *plane, const struct picture_options *options,
                        const char *values, FILE *out)
{
    const struct form *form = &plane->form;
    struct range range;
    bool has_nan;
    TRY(range_find(plane, options, NULL, &range, &has_nan));
    fwrite(&(struct gpufs_values){range.low, range.high, (double)form->shape.size[0],
                                  (double)form->shape.size[1], form->type.channels},
           sizeof(struct gpufs_values), 1, out);
    for (uint64_t at = 0; at < form_bytes(form); at += scalars[form->type.scalar].size)
        fwrite_unlocked(&(double){scalar_load(form->type.scalar, values + at)}, sizeof(double), 1, out);
    return 0;
}

static int print_plane(const struct content *plane, const struct picture_options *options,
                       enum gpufs_look_kind kind, struct blob *answer)
{
    const struct form *form = &plane->form;
    uint64_t size = form_bytes(form);
    struct use use;
    TRY(content_begin(&use, plane, READ, 0, ALL_BYTES));
    lock_drop_for_long();
    char *values = NULL;
    FILE *out = blob_open(answer);
    int result = host_allocate(size, &values);
    if (result == 0)
        result = transfer_run(plane, 0, size, values, READ);
    if (result == 0 && kind == GPUFS_LOOK_TEXT)
        print_text(form, values, out);
    else if (result == 0)
        result = print_values(plane, options, values, out);
    result = blob_close(out) ?: result;
    free(values);
    lock_take();
    storage_device(plane->storage)->bytes_out += size;
    use_end(&use);
    return result;
}

/* The quota is charged for the values, and for the answer as it grows. */
static int print_within_quota(const struct content *plane, const struct picture_options *options,
                              enum gpufs_look_kind kind, uid_t uid, struct blob *answer)
{
    struct charge charge = {0};
    TRY(charge_set(&charge, uid, QUOTA_MEMORY,
                   shape_count(&plane->form.shape) * plane->form.type.channels * VALUE_TEXT_MAX));
    int result = print_plane(plane, options, kind, answer);
    charge_clear(&charge);
    return result;
}

int shown_make(const struct node *node, struct user *user, const struct content *content,
               const struct picture_options *options, enum gpufs_look_kind kind, struct blob *answer)
{
    static const enum shrinking shrinkings[] = {[GPUFS_LOOK_PNG] = SHRINK_MEAN,
                                                [GPUFS_LOOK_TEXT] = SHRINK_MEAN,
                                                [GPUFS_LOOK_SAMPLE] = SHRINK_SAMPLE,
                                                [GPUFS_LOOK_OUTLINE] = SHRINK_OUTLINE};
    assert(kind < COUNT(shrinkings));
    struct form form;
    *answer = (struct blob){0};
    TRY(plane_choose(&content->form, options, &form));
    struct shape size = plane_fitted(&form, options);
    TRY(picture_check(form.type, &size, options));
    if (kind != GPUFS_LOOK_PNG && shape_count(&size) > LOOK_PIXELS_MAX)
        return fail(EFBIG, "a look at values is limited to %d pixels", LOOK_PIXELS_MAX);
    struct content plane = content_ref(&(struct content){form, content->storage});
    bool spares_gpu = content->storage->attached && shape_count(&size) / core_count() <= PIXELS_FOR_A_CORE;
    enum encoder encoder = spares_gpu ? THREAD_ENCODER : ANY_ENCODER;
    int result = shape_within(&form.shape, &size) ? 0 : shrink(node, user, &size, shrinkings[kind], &plane);
    if (result == 0 && kind == GPUFS_LOOK_PNG)
        result = picture_draw(&plane, form.type.scalar, options, user, &encoder, answer);
    else if (result == 0)
        result = print_within_quota(&plane, options, kind, user->uid, answer);
    content_clear(&plane);
    return result;
}

int shown_start_summary(const struct node *node, struct user *user, struct stream *own,
                        const struct content *of)
{
    struct content content = content_ref(of), copy = {0};
    int result = node_lend(node, user, &content, &copy) ?: streams_admit_homeless(own->account);
    if (result == 0 && copy.storage)
        op_queue(edit_resize(&copy, &content, NULL), own);
    if (result == 0)
        result = stats_start(own, copy.storage ? &copy : &content);
    content_clear(&copy);
    content_clear(&content);
    return result;
}

static int print_stats(const struct subject *subject, struct user *user, struct blob *answer)
{
    struct stream *own = stream_new(subject->node->buffer.device, user);
    int result = shown_start_summary(subject->node, user, own, &subject->content) ?: stats_wait(own, 1);
    if (result == 0) {
        FILE *out = blob_open(answer);
        stats_print(own, subject->content.form.type.scalar, out);
        result = blob_close(out);
    }
    stream_unref(own);
    return result;
}

static int answer_look(struct handle *handle, const struct gpufs_look *look)
{
    struct picture_options options = {0};
    struct subject subject = {0};
    struct blob answer = {0};
    TRY(picture_options_parse(look->options, &options));
    int result = view_take_subject(handle->node, handle->user, &subject);
    looks_begin();
    if (result == 0 && look->kind == GPUFS_LOOK_STATS)
        result = print_stats(&subject, handle->user, &answer);
    else if (result == 0)
        result = shown_make(subject.node, handle->user, &subject.content, &options, look->kind, &answer);
    looks_end();
    subject_clear(&subject);
    if (result == 0 && handle->busy)
        result = fail(EBUSY, "the file is being read");
    if (result == 0)
        result = charge_set(&handle->charge, handle->uid, QUOTA_MEMORY, sizeof *handle + answer.size);
    blob_clear(result < 0 ? &answer : &handle->text);
    if (result == 0) {
        handle->text = answer;
        record_touch(handle->id);
    }
    return result;
}

int look_answer(struct handle *handle, struct gpufs_look *look)
{
    if (!handle || handle->node->kind != &view_kind || handle->node->view.format != &info_view ||
        look->kind > GPUFS_LOOK_STATS)
        return -ENOTTY;
    look->options[sizeof look->options - 1] = '\0';
    /* Some failures have no sentence of their own. */
    error_set("the buffer is gone, or is not yours to read");
    int result = answer_look(handle, look);
    look->size = handle->text.size;
    look->error = -result;
    error_copy(look->text, sizeof look->text, result < 0 ? error_text() : "");
    return result == -EINTR ? result : 0;
}
