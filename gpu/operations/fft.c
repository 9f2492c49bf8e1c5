/* Planning `fft`: passes of the back end's transforms over dense complex values, and the kernels around them.
 */
#include "gpu/operations/builtin.h"

#include "gpu/expression/result.h"
#include "gpu/shape/slice.h"

static struct form complex_form(const struct form *like, bool doubles)
{
    return form_make((struct type){doubles ? C128 : C64, like->type.channels}, &like->shape, LINEAR);
}

int fft_form(const struct form *in, unsigned axes, struct form *out)
{
    TRY(type_check_unpacked(in->type, "fft"));
    uint64_t sizes[AXES_MAX + 1];
    unsigned count = form_sizes(in, sizes);
    for (unsigned axis = 0; axis < count; axis++)
        if (axes >> axis & 1 && sizes[axis] == 0)
            return fail(EINVAL, "axis %u of the shape %s is empty, and has no transform", count - 1 - axis,
                        form_axes_name(in).text);
    *out = complex_form(in, scalar_promote(in->type.scalar, C64) == C128);
    return 0;
}

/* Each pass takes neighbouring axes. Returns how many there are, the fastest axes' first. */
static unsigned find_passes(const struct form *form, unsigned axes, struct transform passes[AXES_MAX + 1])
{
    uint64_t sizes[AXES_MAX + 1], inner = 1, values = shape_count(&form->shape) * form->type.channels;
    unsigned count = values ? form_sizes(form, sizes) : 0, found = 0;
    struct transform *pass = NULL;
    for (unsigned axis = 0; axis < count; inner *= sizes[axis++]) {
        if (sizes[axis] == 1)
            continue;
        if (!(axes >> axis & 1)) {
            pass = NULL;
            continue;
        }
        if (!pass || pass->axes == TRANSFORM_AXES) {
            pass = &passes[found++];
            *pass = (struct transform){
                .inner = inner, .size = {1, 1, 1}, .doubles = type_has_doubles(form->type)};
        }
        pass->size[pass->axes++] = sizes[axis];
        pass->outer = values / inner / sizes[axis];
    }
    return found;
}

/* Its transforms leave nothing for kernels to finish. */
static bool is_on_host(const struct job *job)
{
    return job->requester.stream->device->backend->host;
}

/* Starts a step of a kernel that has a thread for each of `count` values. */
static int add_kernel(struct job *job, const char *name, const struct content *work, uint64_t count)
{
    TRY(job_builtin(job, launch_for(count), "gpufs_rearrange.cuh", "gpufs::%s<%s>", name,
                    type_has_doubles(work->form.type) ? "double" : "float"));
    job_address(job, ARG_POINTER, work, UPDATE);
    job_number(job, count);
    return 0;
}

static int add_pass(struct job *job, const struct transform *pass, const struct content *work,
                    const struct content *source)
{
    job_step(job, STEP_TRANSFORM)->transform = *pass;
    job_address(job, ARG_POINTER, source, READ);
    job_address(job, ARG_POINTER, work, WRITE);
    if (!pass->real || is_on_host(job))
        return 0;
    TRY(add_kernel(job, "mirror", work,
                   pass->inner * ((pass->size[0] - 1) / 2) * pass->size[1] * pass->size[2] * pass->outer));
    job_number(job, pass->inner);
    for (unsigned axis = 0; axis < TRANSFORM_AXES; axis++)
        job_number(job, pass->size[axis]);
    return 0;
}

/* Whether the first pass can read the input where it lies. If so, it is told whether that is real. */
static bool takes_directly(const struct job *job, struct transform *pass, const struct content *work,
                           const struct content *in)
{
    if (in->storage == work->storage)
        return forms_coincide(&in->form, &work->form);
    if (!form_is_dense(&in->form) || in->form.slice.start % scalars[work->form.type.scalar].size != 0)
        return false;
    /* cuFFT takes real lines that lie side by side, if they are all one batch. */
    bool suits = pass->inner == 1 || (pass->outer == 1 && !is_on_host(job));
    pass->real = in->form.type.scalar == (pass->doubles ? F64 : F32) && !pass->inverse && suits;
    return pass->real || type_equal(in->form.type, work->form.type);
}

static int add_passes(struct job *job, const struct content *work, const struct content *in, unsigned axes,
                      bool inverse)
{
    struct transform passes[AXES_MAX + 1];
    unsigned count = find_passes(&work->form, axes, passes);
    double points = 1;
    for (unsigned i = 0; i < count; i++) {
        passes[i].inverse = inverse;
        passes[i].scaled = inverse && is_on_host(job);
        points *= (double)transform_points(&passes[i]);
    }
    bool direct = count > 0 && takes_directly(job, &passes[0], work, in);
    if (!direct)
        TRY(job_convert(job, work, in));
    for (unsigned i = 0; i < count; i++)
        TRY(add_pass(job, &passes[i], work, direct && i == 0 ? in : work));
    if (inverse && count > 0 && !is_on_host(job)) {
        TRY(add_kernel(job, "scale", work, shape_count(&work->form.shape) * work->form.type.channels));
        job_value(job, &(double){1 / points}, sizeof(double));
    }
    return 0;
}

int fft_plan(struct job *job, const struct content *out, const struct content *in, unsigned axes,
             bool inverse)
{
    struct form form =
        complex_form(&in->form, type_has_doubles(in->form.type) || type_has_doubles(out->form.type));
    if (form_is_dense(&out->form) && type_equal(out->form.type, form.type))
        return add_passes(job, out, in, axes, inverse);
    struct content work;
    TRY(job_spare_as(job, form, &work));
    TRY(add_passes(job, &work, in, axes, inverse));
    return job_convert(job, out, &work);
}
