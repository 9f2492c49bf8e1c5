/* What is shown of a buffer: a plane of it, shrunk on the device, as a picture, as text or as numbers. */
#include "fs/views/shown.h"

#include "fs/formats/picture.h"
#include "fs/formats/range.h"
#include "fs/tree/file.h"
#include "fs/tree/lend.h"
#include "fs/views/view.h"
#include "gpu/base/threads.h"
#include "gpu/operations/shrink.h"
#include "gpu/operations/stats.h"
#include "gpu/order/looks.h"
#include "gpu/records/lock.h"
#include "gpu/shape/print.h"

#include <math.h>

/* Encoding on the GPU stops an attached program's kernels for some milliseconds, so threads take what they
 * can encode in a few tens. */
#define PIXELS_FOR_A_CORE (1 << 19)

/* Replaces the content with a private copy of just that, for one who may only read it. */
static int lend(const struct node *node, const struct user *user, struct stream *own, struct content *content)
{
    AUTO(content_clear) struct content copy = {0};
    TRY(node_lend(node, user, content, &copy));
    TRY(streams_admit_homeless(own->account));
    if (copy.storage) {
        op_queue(edit_copy(&copy, content), own);
        content_clear(content);
        *content = content_ref(&copy);
    }
    return 0;
}

/* The value to ignore, rounded as the type would store it; or NaN, which no element equals. */
static double ignored_in(enum scalar scalar, const struct picture_options *options)
{
    if (!options->ignoring)
        return NAN;
    AUTO_FREE char *text = format("%.17g", options->ignored);
    uint64_t element[2];
    bool rounds =
        scalars[scalar].family == FLOATING && element_parse((struct type){scalar, 1}, text, element) == 0;
    return rounds ? scalar_load(scalar, element) : options->ignored;
}

/* Replaces the plane. */
static int shrink(const struct node *node, struct user *user, const struct shape *size, enum shrinking how,
                  double ignored, struct content *plane)
{
    struct stream *own = stream_new(node->buffer.device, user);
    struct content shrunk = {0};
    int result = lend(node, user, own, plane) ?: shrink_run(own, plane, size, how, ignored, &shrunk);
    stream_unref(own);
    content_clear(plane);
    *plane = shrunk;
    return result;
}

/* It comes before the picture's own use of the plane, behind which a job might wait for ever. A plane that is
 * a `copy` is the user's already. */
static int find_percentiles(const struct node *node, struct user *user, const struct content *plane,
                            bool copy, const struct picture_options *options, struct range_survey *survey)
{
    struct stream *own = stream_new(node->buffer.device, user);
    AUTO(content_clear) struct content lent = content_ref(plane);
    int result = copy ? 0 : lend(node, user, own, &lent);
    if (result == 0)
        result = range_survey(own, &lent, options, survey);
    stream_unref(own);
    return result;
}

/* Unlocked. */
static int print_values(const struct content *plane, const struct picture_options *options,
                        const struct range_survey *survey, const char *values, FILE *out)
{
    const struct form *form = &plane->form;
    struct range range;
    bool has_nan;
    TRY(range_find(plane, options, survey, &range, &has_nan));
    fwrite(&(struct gpufs_values){range.low, range.high, (double)form->shape.size[0],
                                  (double)form->shape.size[1], form->type.channels},
           sizeof(struct gpufs_values), 1, out);
    for (uint64_t at = 0; at < form_bytes(form); at += scalars[form->type.scalar].size)
        fwrite_unlocked(&(double){scalar_load(form->type.scalar, values + at)}, sizeof(double), 1, out);
    return 0;
}

/* The quota is charged for the values, and for the answer as it grows. */
static int print_plane(const struct content *plane, const struct picture_options *options,
                       const struct range_survey *survey, enum gpufs_look_kind kind, uid_t uid,
                       struct blob *answer)
{
    struct type type = plane->form.type;
    uint64_t size = form_bytes(&plane->form), count = shape_count(&plane->form.shape) * type.channels;
    AUTO(charge_clear) struct charge charge = {0};
    AUTO_FREE char *values = NULL;
    struct use use;
    TRY(charge_set(&charge, uid, QUOTA_MEMORY, count * VALUE_TEXT_MAX));
    TRY(host_allocate(size, &values));
    TRY(content_begin(&use, plane, READ, 0, ALL_BYTES));
    lock_drop_for_long();
    FILE *out = blob_open(answer);
    int result = transfer_run(plane, 0, size, values, READ);
    if (result == 0 && kind == GPUFS_LOOK_TEXT)
        values_print(type.scalar, values, count, type.channels, out);
    else if (result == 0)
        result = print_values(plane, options, survey, values, out);
    result = blob_close(out) ?: result;
    lock_take();
    storage_device(plane->storage)->bytes_out += size;
    use_end(&use);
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
    AUTO(content_clear) struct content plane = content_ref(&(struct content){form, content->storage});
    bool spares_gpu = content->storage->attached && shape_count(&size) / core_count() <= PIXELS_FOR_A_CORE;
    enum encoder encoder = spares_gpu ? THREAD_ENCODER : ANY_ENCODER;
    if (!shape_within(&form.shape, &size) || options->ignoring)
        TRY(shrink(node, user, &size, shrinkings[kind], ignored_in(form.type.scalar, options), &plane));
    struct range_survey found;
    const struct range_survey *survey = NULL;
    if (range_has_percentiles(options) && kind != GPUFS_LOOK_TEXT) {
        TRY(find_percentiles(node, user, &plane, plane.storage != content->storage, options, &found));
        survey = &found;
    }
    if (kind == GPUFS_LOOK_PNG)
        return picture_draw(&plane, form.type.scalar, options, survey, user, &encoder, answer);
    return print_plane(&plane, options, survey, kind, user->uid, answer);
}

int shown_start_summary(const struct node *node, struct user *user, struct stream *own,
                        const struct content *of)
{
    AUTO(content_clear) struct content content = content_ref(of);
    TRY(lend(node, user, own, &content));
    return stats_start(own, &content);
}

static int print_stats(const struct subject *subject, struct user *user,
                       const struct picture_options *options, struct blob *answer)
{
    AUTO(content_clear) struct content part = content_ref(&subject->content);
    if (options->crop_size[0])
        TRY(plane_choose(&subject->content.form, options, &part.form));
    enum scalar scalar = part.form.type.scalar;
    /* A decimal would be rounded to f32. */
    AUTO_FREE char *masked = format("(double)a == %a ? NAN : (double)a", ignored_in(scalar, options));
    if (options->ignoring && scalars[scalar].family != FLOATING)
        scalar = F64;
    struct stream *own = stream_new(subject->node->buffer.device, user);
    int result = lend(subject->node, user, own, &part);
    if (result == 0)
        result = stats_start_of(own, &part, options->ignoring ? masked : "a") ?: stats_wait(own, 1);
    if (result == 0) {
        FILE *out = blob_open(answer);
        stats_print(own, scalar, out);
        result = blob_close(out);
    }
    stream_unref(own);
    return result;
}

static int take_look(struct handle *handle, const struct gpufs_look *look, struct blob *answer)
{
    struct picture_options options = {0};
    AUTO(subject_clear) struct subject subject = {0};
    TRY(picture_options_parse(look->options, &options));
    TRY(view_take_subject(handle->node, handle->user, &subject));
    looks_begin();
    int result = look->kind == GPUFS_LOOK_STATS
                     ? print_stats(&subject, handle->user, &options, answer)
                     : shown_make(subject.node, handle->user, &subject.content, &options, look->kind, answer);
    looks_end();
    return result;
}

int look_answer(struct handle *handle, struct gpufs_look *look)
{
    if (!handle || handle->node->kind != &view_kind || handle->node->view.format->maker != &info_maker ||
        look->kind > GPUFS_LOOK_STATS)
        return -ENOTTY;
    AUTO(blob_clear) struct blob answer = {0};
    look->options[sizeof look->options - 1] = '\0';
    /* Some failures have no sentence of their own. */
    error_set("the buffer is gone, or is not yours to read");
    TRY(take_look(handle, look, &answer));
    /* A read may still be ending when its reader has had the bytes, and asks again. */
    while (handle->busy)
        TRY(lock_wait());
    look->size = answer.size;
    return handle_replace_text(handle, &answer, QUOTA_MEMORY);
}
