/* An expression over a shape, on its way into a kernel. */
#include "gpu/operations/evaluation.h"

#include "gpu/operations/copy.h"

static_assert(NEST_TRACKS >= INPUTS_MAX + 4, "the inputs, @i, @c, a position and a result each have a track");

static int check_input(const struct input_use *use, const struct form *form, const struct form *over)
{
    TRY(type_check_unpacked(form->type, "an expression"));
    if (use->here && !shape_broadcasts(&form->shape, &over->shape))
        return fail(EINVAL,
                    "%s has the shape %s, which does not broadcast to %s: to read it by coordinates, write "
                    "%s(@x,@y)",
                    use->name, shape_spelled(&form->shape).text, shape_spelled(&over->shape).text, use->name);
    if (use->here && form->type.channels != 1 && form->type.channels != over->type.channels)
        return fail(EINVAL, "%s has %u channels, not %u: to pick one, write %s[...,0]", use->name,
                    form->type.channels, over->type.channels, use->name);
    if (use->elsewhere && shape_count(&form->shape) == 0)
        return fail(EINVAL, "%s has no elements to read", use->name);
    return 0;
}

/* A thread may read a value in step and then write over it, but no other. */
static bool needs_a_copy(const struct input_use *use, const struct content *input,
                         const struct content *written)
{
    if (use->elsewhere && !form_is_grid(&input->form))
        return true;
    return written && input->storage == written->storage && forms_may_overlap(&input->form, &written->form) &&
           (use->elsewhere || !forms_coincide(&input->form, &written->form));
}

int evaluation_begin(struct evaluation *evaluation, struct job *job, const struct expression *expression,
                     const struct content *inputs, const struct form *over, const struct content *written)
{
    *evaluation = (struct evaluation){.expression = expression, .over = *over, .group = 1};
    evaluation->on_cpu = job->requester.stream->device->backend->host;
    TRY(type_check_unpacked(over->type, "an expression"));
    for (size_t i = 0; i < expression->input_count; i++)
        TRY(check_input(&expression->inputs[i], &inputs[i].form, over));
    for (size_t i = 0; i < expression->input_count; i++)
        if (needs_a_copy(&expression->inputs[i], &inputs[i], written))
            TRY(job_copy_aside(job, &inputs[i], &evaluation->inputs[i]));
        else
            evaluation->inputs[i] = inputs[i];
    return 0;
}

void evaluation_nest(struct evaluation *evaluation, bool indexed)
{
    const struct expression *expression = evaluation->expression;
    struct nest *nest = &evaluation->nest;
    *nest = nest_over(&evaluation->over);
    /* Offsets in a buffer of bytes are indices, and a track that stands still keeps no loops apart. */
    struct shape none = shape_of(0, NULL);
    struct form still = form_make((struct type){U8, 1}, &none, LINEAR);
    struct form indices = form_make(still.type, &evaluation->over.shape, LINEAR);
    struct form channels = form_make((struct type){U8, evaluation->over.type.channels}, &none, LINEAR);
    for (size_t i = 0; i < expression->input_count; i++)
        nest_add(nest, expression->inputs[i].here ? &evaluation->inputs[i].form : &still);
    nest_add(nest, indexed || expression->placed ? &indices : &still);
    nest_add(nest, expression->placed ? &channels : &still);
}

enum reading nest_reading(const struct nest *nest, unsigned track, const struct form *form, unsigned group)
{
    const int64_t *stride = nest->stride[track];
    int64_t size = scalars[form->type.scalar].size, word = MIN(size * group, VECTOR);
    bool aligned = (int64_t)form->slice.start % word == 0;
    for (unsigned axis = 1; axis < nest->axes; axis++)
        if (stride[axis] % word != 0)
            aligned = false;
    if (group == 1 || (stride[0] == size && aligned))
        return ADJACENT;
    return stride[0] == 0 ? REPEATED : SCATTERED;
}

bool nest_adjoins(const struct nest *nest, unsigned track, const struct form *form, unsigned group)
{
    int64_t step = scalars[form->type.scalar].size;
    if ((int64_t)form->slice.start % MIN(step * group, VECTOR) != 0)
        return false;
    for (unsigned axis = 0; axis < nest->axes; step *= (int64_t)nest->size[axis++])
        if (nest->stride[track][axis] != step)
            return false;
    return true;
}

enum reading strip_reading(const struct evaluation *evaluation, unsigned track, const struct form *form)
{
    const int64_t *stride = evaluation->nest.stride[track];
    int64_t size = scalars[form->type.scalar].size, step = stride[evaluation->by_element];
    if (evaluation->by_element && form->type.channels > 1) {
        if (stride[0] != size)
            return SCATTERED;
        size *= form->type.channels;
    }
    for (unsigned loop = 1; loop <= evaluation->last_in_strip; loop++)
        if (stride[loop] != stride[loop - 1] * (int64_t)evaluation->nest.size[loop - 1])
            return SCATTERED;
    if (step == size)
        return ADJACENT;
    return step == 0 ? REPEATED : SCATTERED;
}

/* All that a source is written from, besides the expression's tokens and the caller's own lines. Writing it
 * takes longer than the rest of a command, so a program is looked up by this. */
struct recipe {
    uint32_t huge_bits;
    uint8_t small_as_int, doubles, group, batch, dense, search, small, axes, input_count;
    struct ingredient {
        uint8_t scalar, channels, axes, reading;
    } out, inputs[INPUTS_MAX];
};

static struct ingredient ingredient_of(const struct form *form, enum reading reading)
{
    return (struct ingredient){form->type.scalar, form->type.channels, MAX(MIN(form->shape.axes, 3), 1),
                               reading};
}

static struct recipe recipe_of(const struct evaluation *evaluation)
{
    const struct expression *expression = evaluation->expression;
    const struct nest *nest = &evaluation->nest;
    struct recipe recipe = {.huge_bits = expression->huge_bits,
                            .small_as_int = expression->small_as_int,
                            .doubles = type_has_doubles(evaluation->over.type),
                            .group = evaluation->group,
                            .batch = evaluation->batch,
                            .dense = evaluation->dense,
                            .search = evaluation->search,
                            .small = evaluation->small,
                            .axes = nest->axes,
                            .input_count = expression->input_count,
                            .out = ingredient_of(&evaluation->over, ADJACENT)};
    for (unsigned i = 0; i < expression->input_count; i++) {
        const struct form *form = &evaluation->inputs[i].form;
        recipe.doubles |= type_has_doubles(form->type);
        enum reading reading = ADJACENT;
        if (!expression->inputs[i].here)
            reading = NOT_IN_STEP;
        else if (nest->axes && evaluation->on_cpu)
            reading = strip_reading(evaluation, i, form);
        else if (nest->axes && evaluation->dense)
            reading = nest_adjoins(nest, i, form, evaluation->group) ? ADJACENT : SCATTERED;
        else if (nest->axes)
            reading = nest_reading(nest, i, form, evaluation->group);
        recipe.inputs[i] = ingredient_of(form, reading);
    }
    return recipe;
}

static void print_ingredient(FILE *out, struct ingredient ingredient)
{
    fprintf(out, "%s_t, %u, %u", scalars[ingredient.scalar].name, ingredient.channels, ingredient.axes);
}

static void write_source(const struct recipe *recipe, const struct expression *expression, const char *rest,
                         FILE *out)
{
    fprintf(out, "gpufs%c#define GPUFS_INPUTS(X)", '\0');
    for (unsigned i = 0; i < recipe->input_count; i++) {
        fprintf(out, " X(%u, %u, ", i, recipe->inputs[i].reading);
        print_ingredient(out, recipe->inputs[i]);
        fputc(')', out);
    }
    fputs("\n#define GPUFS_CALLS(X)", out);
    expression_print_calls(expression, out);
    fprintf(out, "\n#define GPUFS_SMALL %s\n#define GPUFS_OUT ", recipe->small_as_int ? "int" : "long long");
    print_ingredient(out, recipe->out);
    fprintf(out, "\n#define GPUFS_REAL %s\n#define GPUFS_HUGE_BITS %u\n",
            recipe->doubles ? "double" : "float", recipe->huge_bits);
    fprintf(out, "#define GPUFS_GROUP %u\n#define GPUFS_BATCH %u\n#define GPUFS_AXES %u\n", recipe->group,
            recipe->batch, recipe->axes);
    fprintf(out, "#define GPUFS_COORDINATE %s\n", recipe->small ? "int" : "index_t");
    fprintf(out, "#define GPUFS_NUMBERS %zu\n", MAX(expression->number_count, 1));
    fprintf(out, "#define GPUFS_DENSE %u\n#define GPUFS_SEARCH %u\n", recipe->dense, recipe->search);
    fprintf(out, "%s%cgpufs_expression%c#line 1 \"expression\"\n", rest, '\0', '\0');
    expression_print(expression, out);
    fprintf(out, "\n%c", '\0');
}

int evaluation_compile(const struct evaluation *evaluation, struct requester requester, const char *rest,
                       const char *kernel, struct program **program)
{
    struct recipe recipe = recipe_of(evaluation);
    struct digest digest = {0};
    digest_add(&digest, &recipe, sizeof recipe);
    digest_add(&digest, rest, strlen(rest));
    expression_digest(evaluation->expression, &digest);
    if ((*program = program_find(requester, digest, kernel)))
        return 0;
    AUTO(blob_clear) struct blob source = {0};
    FILE *out = blob_open(&source);
    write_source(&recipe, evaluation->expression, rest, out);
    fclose(out);
    int result = program_make(requester, digest, SOURCE_TEXT, &source, kernel, program);
    return result == -EINVAL ? expression_explain(evaluation->expression, error_text()) : result;
}

void job_buffer(struct job *job, const struct content *content, enum access access)
{
    job_rows(job, content, access);
    job_extent(job, &content->form);
}

void job_steps(struct job *job, const int64_t steps[NEST_AXES])
{
    for (unsigned axis = 0; axis < NEST_AXES; axis += 3)
        job_value(job, steps + axis, 3 * sizeof *steps);
}

void job_literals(struct job *job, const struct expression *expression)
{
    job_record(job, expression->numbers, MAX(expression->number_count, 1) * sizeof *expression->numbers);
}

void evaluation_pass(const struct evaluation *evaluation, struct job *job)
{
    const struct nest *nest = &evaluation->nest;
    size_t count = evaluation->expression->input_count;
    for (size_t i = 0; i < count; i++) {
        job_buffer(job, &evaluation->inputs[i], READ);
        job_steps(job, nest->stride[i]);
    }
    job_extent(job, &evaluation->over);
    job_steps(job, nest->stride[count]);
    job_steps(job, nest->stride[count + 1]);
    job_steps(job, (const int64_t *)nest->size);
    job_literals(job, evaluation->expression);
}
