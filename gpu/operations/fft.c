/* Planning `fft`: passes of the back end's transforms over dense complex values, and the kernels around them.
 */
#include "gpu/operations/builtin.h"

#include "gpu/expression/result.h"
#include "gpu/shape/slice.h"

/* cuFFT takes only one of `outer` and `inner` as a batch, and is called once for each step of the other. */
#define CALLS_MAX 8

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

/* As a stack of matrices. */
static struct content stack_of(const struct content *dense, uint64_t depth, uint64_t height, uint64_t width)
{
    struct shape shape = shape_of(3, (uint64_t[]){width, height, depth});
    return (struct content){form_make((struct type){dense->form.type.scalar, 1}, &shape, LINEAR),
                            dense->storage};
}

/* Where there is room, a pass that would take many calls is done between two transpositions. */
static int add_turned_pass(struct job *job, const struct transform *pass, const struct content *work,
                           const struct content *source)
{
    uint64_t points = transform_points(pass);
    struct content lines = stack_of(work, pass->outer, pass->inner, points);
    if (MIN(pass->inner, pass->outer) <= CALLS_MAX || work->form.sliced || source->form.sliced ||
        job_spare_as(job, lines.form, &lines) < 0)
        return add_pass(job, pass, work, source);
    struct content from = stack_of(source, pass->outer, points, pass->inner);
    struct content to = stack_of(work, pass->outer, points, pass->inner);
    struct transform along_rows = *pass;
    along_rows.outer *= pass->inner;
    along_rows.inner = 1;
    TRY(transpose_plan(job, &lines, &from));
    TRY(add_pass(job, &along_rows, &lines, &lines));
    return transpose_plan(job, &to, &lines);
}

/* cuFFT takes real lines that lie side by side, if they are all one batch. */
static bool may_be_real(const struct job *job, const struct transform *pass)
{
    return !pass->inverse && (pass->inner == 1 || (pass->outer == 1 && !is_on_host(job)));
}

/* Whether the first pass can read the input where it lies. If so, it is told whether that is real. */
static bool takes_directly(const struct job *job, struct transform *pass, const struct content *work,
                           const struct content *in)
{
    if (in->storage == work->storage)
        return forms_coincide(&in->form, &work->form);
    if (!form_is_dense(&in->form) || in->form.slice.start % scalars[work->form.type.scalar].size != 0)
        return false;
    pass->real = in->form.type.scalar == (pass->doubles ? F64 : F32) && may_be_real(job, pass);
    return pass->real || type_equal(in->form.type, work->form.type);
}

static int add_passes(struct job *job, const struct content *work, const struct content *in, unsigned axes,
                      bool inverse, bool takes_copies)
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
    struct content source = direct ? *in : *work;
    if (!direct && count > 0 && takes_copies && scalars[in->form.type.scalar].family != COMPLEX &&
        may_be_real(job, &passes[0])) {
        /* Real values take a GPU half the work, if there is room for them beside the result. */
        struct type type = {passes[0].doubles ? F64 : F32, in->form.type.channels};
        passes[0].real = job_spare_as(job, form_make(type, &in->form.shape, LINEAR), &source) == 0;
        if (!passes[0].real)
            source = *work;
    }
    if (!direct)
        TRY(job_convert(job, &source, in));
    for (unsigned i = 0; i < count; i++)
        TRY((takes_copies ? add_turned_pass : add_pass)(job, &passes[i], work, i == 0 ? &source : work));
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
    /* Copies only make a GPU quicker, so they must not take the room that a managed operand will need. */
    bool takes_copies = !is_on_host(job) && !in->storage->managed && !out->storage->managed;
    if (form_is_dense(&out->form) && type_equal(out->form.type, form.type))
        return add_passes(job, out, in, axes, inverse, takes_copies);
    struct content work;
    TRY(job_spare_as(job, form, &work));
    TRY(add_passes(job, &work, in, axes, inverse, takes_copies));
    return job_convert(job, out, &work);
}
