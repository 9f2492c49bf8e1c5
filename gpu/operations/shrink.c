/* Launching gpufs_shrink.cuh and gpufs_cpu_shrink.cuh. */
#include "gpu/operations/shrink.h"

#define WARP_BITS 5

static int plan(struct job *job, const struct content *plane, const struct shape *size, enum shrinking how,
                double ignored, struct content *shrunk)
{
    const struct form *form = &plane->form;
    enum scalar scalar = form->type.scalar, result = scalar == F32 || scalars[scalar].size < 4 ? F32 : F64;
    struct shape shape = *size;
    shape.size[1] *= how == SHRINK_OUTLINE ? 3 : 1;
    TRY(job_answer(job, form_make((struct type){result, form->type.channels}, &shape, LINEAR), shrunk));

    /* Each thread of a team gets at least two of a box's columns. */
    unsigned team_bits = 0;
    while (job->requester.stream->device->facts.major && how != SHRINK_SAMPLE && team_bits < WARP_BITS &&
           form->shape.size[0] / size->size[0] >> team_bits >= 4)
        team_bits++;
    bool by_rows = how == SHRINK_MEAN && job->requester.stream->device->backend->host;
    if (by_rows)
        TRY(job_builtin(job,
                        (struct launch){{(uint32_t)size->size[1] * form->type.channels, 1, 1}, {1, 1, 1}, 0},
                        "gpufs_cpu_shrink.cuh", "gpufs::cpu_shrink<gpufs::%s_t, gpufs::%s_t>",
                        scalars[scalar].name, scalars[result].name));
    else
        TRY(job_builtin(job, launch_for(shape_count(size) * form->type.channels << team_bits),
                        "gpufs_shrink.cuh", "gpufs::shrink<gpufs::%s_t, gpufs::%s_t>", scalars[scalar].name,
                        scalars[result].name));

    struct slice slice = form_slice(form);
    job_address(job, ARG_POINTER, plane, READ);
    job_number(job, (uint64_t)slice.channel);
    job_number(job, (uint64_t)slice.stride[0]);
    job_number(job, (uint64_t)slice.stride[1]);
    job_number(job, form->type.channels);
    job_number(job, form->shape.size[0]);
    job_number(job, form->shape.size[1]);
    job_address(job, ARG_POINTER, shrunk, WRITE);
    job_number(job, size->size[0]);
    job_number(job, size->size[1]);
    if (!by_rows) {
        job_number(job, how);
        job_number(job, team_bits);
    }
    job_value(job, &ignored, sizeof ignored);
    return 0;
}

int shrink_run(struct stream *own, const struct content *plane, const struct shape *size, enum shrinking how,
               double ignored, struct content *shrunk)
{
    struct job *job = job_new((struct requester){own, 0});
    return job_run(job, own, plan(job, plane, size, how, ignored, shrunk));
}
