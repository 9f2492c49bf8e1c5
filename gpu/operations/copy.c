/* Copies and fills as steps of a job: the device's own copies where they serve, and otherwise kernels. */
#include "gpu/operations/copy.h"

#include "gpu/operations/builtin.h"
#include "gpu/operations/evaluation.h"
#include "gpu/operations/runner.h"

/* Less than this is copied sooner than a kernel could be compiled. */
#define SMALL_BYTES (64 * KIB)
/* A GPU copies longer rows at two thirds of a kernel's speed, which is not worth starting a worker for. */
#define LONG_ROW 512
#define LARGE_BYTES (64 * MIB)

/* Stops at the second. */
static int note_copy(void *found, const struct copy *copy)
{
    bool first = ((struct copy *)found)->width == 0;
    *(struct copy *)found = *copy;
    return first ? 0 : -E2BIG;
}

/* Its width is 0 unless the back end takes it all as one copy. */
static struct copy one_copy(const struct form *to, const struct form *from)
{
    struct copy copy = {0};
    bool one = box_runs_forward(to) && box_runs_forward(from) &&
               box_split((struct box){to, 0}, (struct box){from, 0}, note_copy, &copy) == 0;
    return one ? copy : (struct copy){0};
}

bool copy_wants_kernel(const struct stream *stream, const struct form *to, const struct form *from)
{
    uint64_t bytes = form_bytes(to);
    if (!(to->sliced || from->sliced) || bytes <= SMALL_BYTES)
        return false;
    uint64_t row = one_copy(to, from).width;
    return row < LONG_ROW || (row < bytes && bytes >= LARGE_BYTES && !stream->device->backend->host &&
                              runner_find(stream->device, stream->user->uid));
}

struct content content_as_bits(const struct content *content)
{
    static const uint8_t of_size[] = {[1] = U8, [2] = U16, [3] = U8, [4] = U32, [8] = F64, [16] = C128};
    struct content bits = *content;
    unsigned size = scalars[bits.form.type.scalar].size;
    bits.form.type.scalar = of_size[size];
    if (size == 3) {
        bits.form.type.channels = 3;
        bits.form.slice.channel = 1;
    }
    return bits;
}

bool contents_overlap(const struct content *a, const struct content *b)
{
    return a->storage == b->storage && forms_may_overlap(&a->form, &b->form);
}

int job_convert(struct job *job, const struct content *to, const struct content *from)
{
    AUTO(expression_clear) struct expression same = {0};
    TRY(expression_of(&same, "a", &from->form, NULL, &to->form));
    return map_plan(job, to, &same, from, false);
}

static int copy_apart(struct job *job, const struct content *to, const struct content *from)
{
    if (form_bytes(&to->form) == 0)
        return 0;
    struct copy copy = one_copy(&to->form, &from->form);
    if (copy.width == 0 || copy_wants_kernel(job->requester.stream, &to->form, &from->form)) {
        struct content target = content_as_bits(to), source = content_as_bits(from);
        return job_convert(job, &target, &source);
    }
    job_box(job, &copy, to, from);
    return 0;
}

int job_copy_aside(struct job *job, const struct content *content, struct content *copy)
{
    TRY(job_spare_as(job, form_compact(&content->form), copy));
    return copy_apart(job, copy, content);
}

int job_copy(struct job *job, const struct content *to, const struct content *from)
{
    if (!contents_overlap(to, from))
        return copy_apart(job, to, from);
    struct content between;
    TRY(job_copy_aside(job, from, &between));
    return copy_apart(job, to, &between);
}

int job_begin_result(struct job *job, const struct content *out, bool aside, struct content *target)
{
    *target = *out;
    return aside ? job_spare_as(job, form_compact(&out->form), target) : 0;
}

int job_end_result(struct job *job, const struct content *out, const struct content *target)
{
    return target->storage == out->storage ? 0 : copy_apart(job, out, target);
}

static int fill_whole(struct job *job, const struct content *out, const void *element)
{
    uint64_t pattern[ELEMENT_MAX / 8] = {0};
    memcpy(pattern, element, type_size(out->form.type));
    TRY(job_builtin(job, launch_for(shape_count(&out->form.shape)), "gpufs_rearrange.cuh", "gpufs::fill"));
    job_buffer(job, out, WRITE);
    job_number(job, type_size(out->form.type));
    job_value(job, pattern, sizeof pattern / 2);
    job_value(job, pattern + COUNT(pattern) / 2, sizeof pattern / 2);
    return 0;
}

/* A slice gets one element, broadcast. */
int fill_plan(struct job *job, const struct content *out, const void *element)
{
    if (!out->form.sliced)
        return fill_whole(job, out, element);
    struct shape none = shape_of(0, NULL);
    struct content one;
    TRY(job_spare_as(job, form_make(out->form.type, &none, LINEAR), &one));
    TRY(fill_whole(job, &one, element));
    one.form = form_broadcast(&one.form, &out->form.shape);
    return copy_apart(job, out, &one);
}
