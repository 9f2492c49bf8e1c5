/* Launching gpufs_label.cuh. */
#include "gpu/operations/lines.h"

#include "gpu/kernels/gpufs_label.h"
#include "gpu/shape/slice.h"

/* So that an i32 can number the runs. */
#define WORDS_MAX (INT32_MAX / LABEL_RUNS)

static uint64_t words_of(const struct shape *shape)
{
    return size_mul(size_mul(divide_up(shape->size[0], LABEL_WORD), shape->size[1]), shape->size[2]);
}

int label_form(const struct form *mask, struct form *out)
{
    TRY(type_check_unpacked(mask->type, "label"));
    if (mask->type.channels > 1)
        return fail(EINVAL, "a mask has one channel, and this is %s: pick one, as in mask[...,0]",
                    type_name(mask->type).text);
    if (mask->shape.axes < 1 || mask->shape.axes > 3)
        return fail(EINVAL, "a mask has one, two or three axes, and the shape is %s",
                    shape_spelled(&mask->shape).text);
    if (words_of(&mask->shape) > WORDS_MAX)
        return fail(EFBIG, "a mask must have under 2^32 elements, with each row rounded up to %d",
                    LABEL_WORD);
    *out = form_make((struct type){I32, 1}, &mask->shape, form_compact(mask).layout);
    return 0;
}

int label_plan(struct job *job, const struct content *out, const struct content *mask, bool diagonal)
{
    const struct shape *shape = &mask->form.shape;
    uint64_t words = words_of(shape);
    struct labelling labelling = {.width = (long long)shape->size[0],
                                  .height = (long long)shape->size[1],
                                  .across = (long long)divide_up(shape->size[0], LABEL_WORD),
                                  .words = (long long)words,
                                  .diagonal = diagonal};
    for (size_t axis = 0; axis < COUNT(labelling.mask); axis++) {
        labelling.mask[axis] = form_slice(&mask->form).stride[axis];
        labelling.labels[axis] = form_slice(&out->form).stride[axis];
    }
    struct content arrays;
    TRY(job_spare(job, U32, words * LABEL_ARRAYS, &arrays));
    struct shape one_array = shape_of(1, &words);
    struct content counts = {form_make(arrays.form.type, &one_array, LINEAR), arrays.storage};
    uint64_t writers = job->requester.stream->device->backend->host ? 1 : LABEL_WRITERS;
    for (enum label_pass pass = LABEL_PACK; pass <= LABEL_WRITE; pass++) {
        if (pass == LABEL_WRITE)
            TRY(cumsum_plan(job, &counts, &counts, 0));
        TRY(job_builtin(job, launch_for(pass == LABEL_WRITE ? MAX(words * writers, 1) : words),
                        "gpufs_label.cuh", "gpufs::labels::label<gpufs::%s_t>",
                        scalars[mask->form.type.scalar].name));
        job_record(job, &labelling, sizeof labelling);
        job_number(job, pass);
        job_address(job, ARG_POINTER, mask, READ);
        job_address(job, ARG_POINTER, &arrays, UPDATE);
        job_address(job, ARG_POINTER, out, WRITE);
    }
    job->header.prints = true;
    return 0;
}
