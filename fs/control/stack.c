/* `stack` and `append`: copying buffers of one form to places along a slower axis. */
#include "fs/control/commands.h"

#include "fs/control/sequence.h"
#include "gpu/operations/copy.h"

#include <fnmatch.h>

#define SOURCES_MAX 65536
/* Each reads a whole directory. */
#define PATTERNS_MAX 64
/* About what the operand and the op of a source take. */
#define BYTES_FOR_A_SOURCE (3 * KIB)

struct source_list {
    struct operand **each;
    size_t count, patterns;
    struct charge charge;
};

static void source_list_clear(struct source_list *sources)
{
    free(sources->each);
    charge_clear(&sources->charge);
}

static const char *target_name(const struct call *call)
{
    return call->words[call->word_count - 1];
}

static int add_source(struct call *call, const char *name, struct source_list *sources)
{
    if (sources->count == SOURCES_MAX)
        return fail(E2BIG, "%s is limited to %d sources", call->command->verb, SOURCES_MAX);
    TRY(charge_set(&sources->charge, call->user->uid, QUOTA_MEMORY,
                   sources->charge.amount + BYTES_FOR_A_SOURCE + 2 * strlen(name)));
    struct operand **added = APPEND(sources->each, sources->count);
    TRY(call_slice(call, name, READ, added));
    const struct form *form = &(*added)->content.form, *first = &sources->each[0]->content.form;
    if (!type_equal(form->type, first->type) || !shape_equal(&form->shape, &first->shape))
        return fail(EINVAL, "\"%s\" is %s of shape %s, but \"%s\" is %s of shape %s", sources->each[0]->name,
                    type_name(first->type).text, shape_numpy(&first->shape).text, name,
                    type_name(form->type).text, shape_numpy(&form->shape).text);
    return 0;
}

/* Where a pattern's index starts, or else its end. Other brackets are a set of letters, as in a shell. */
static const char *index_of(const char *pattern)
{
    const char *index = strrchr(pattern, '[');
    bool is_index = index && slice_index_length(index) == strlen(index) && strpbrk(index, ":,.");
    return is_index ? index : strchr(pattern, '\0');
}

/* Adds the buffers that a pattern's last name matches, but for the destination. */
static int add_matches(struct call *call, const char *word, struct source_list *sources)
{
    if (++sources->patterns > PATTERNS_MAX)
        return fail(E2BIG, "a line is limited to %d patterns", PATTERNS_MAX);
    const char *last = strrchr(word, '/') ? strrchr(word, '/') + 1 : word, *index = index_of(last);
    char *folder = call_keep(call, format("%.*s", (int)(last - word), word));
    char *pattern = call_keep(call, format("%.*s", (int)(index - last), last));
    AUTO(path_clear) struct path path = {0};
    AUTO(path_clear) struct path target = {0};
    TRY(path_resolve(call->user, call->directory, call_keep(call, format("%s.", folder)), &path));
    if (!node_allows(path.node, call->user, R_OK))
        return fail(EACCES, "no permission to list the directory of \"%s\"", word);
    path_resolve(call->user, call->directory, target_name(call), &target);

    AUTO_FREE char **names = NULL;
    size_t count = 0;
    for (const struct entry *entry = path.node->directory.entries; entry && count <= SOURCES_MAX;
         entry = entry->hh.next) {
        if (entry->node == target.node || fnmatch(pattern, entry->name, FNM_PERIOD) != 0)
            continue;
        AUTO_FREE char *name = format("%s%s", folder, entry->name);
        if (call_names_buffer(call, name))
            *APPEND(names, count) = call_keep(call, copy_text(entry->name));
    }
    if (count == 0)
        return fail(ENOENT, "no buffer matches \"%s\"", word);
    TRY(sequence_sort(names, count));
    for (size_t i = 0; i < count; i++)
        TRY(add_source(call, call_keep(call, format("%s%s%s", folder, names[i], index)), sources));
    return 0;
}

/* Gives the form of them all as one. */
static int find_sources(struct call *call, struct source_list *sources, struct form *stacked)
{
    for (size_t i = 0; i + 1 < call->word_count; i++) {
        const char *word = call->words[i];
        bool is_pattern = strpbrk(word, "*?[") && !call_names_slice(call, word);
        TRY(is_pattern ? add_matches(call, word, sources) : add_source(call, word, sources));
    }
    assert(sources->count > 0);
    struct form first = form_compact(&sources->each[0]->content.form);
    if (first.shape.axes == AXES_MAX)
        return fail(EINVAL, "the result would have more than %d axes", AXES_MAX);
    first.shape.size[first.shape.axes++] = sources->count;
    *stacked = form_make(first.type, &first.shape, first.layout);
    return 0;
}

/* The place along the slowest axis for one of the sources, which go at the end. */
static struct content place_for(const struct content *stack, const struct source_list *sources, size_t number)
{
    const struct shape *shape = &sources->each[number]->content.form.shape;
    uint64_t corner[AXES_MAX] = {0};
    corner[shape->axes] = stack->form.shape.size[shape->axes] - sources->count + number;
    return (struct content){form_crop(&stack->form, corner, shape), stack->storage};
}

static bool overlaps_a_source(const struct content *stack, const struct source_list *sources)
{
    for (size_t i = 0; i < sources->count; i++)
        if (contents_overlap(&sources->each[i]->content, stack))
            return true;
    return false;
}

/* As `copy` chooses. */
static bool wants_kernels(const struct call *call, const struct operand *target, const struct content *stack,
                          const struct source_list *sources)
{
    bool wanted = false;
    for (size_t i = 0; i < sources->count; i++) {
        if (!suits_a_kernel(call, sources->each[i]))
            return false;
        struct content place = place_for(stack, sources, i);
        wanted |= copy_wants_kernel(call->stream, &place.form, &sources->each[i]->content.form);
    }
    return wanted && sources->count <= STEPS_MAX && suits_a_kernel(call, target);
}

static int plan_copies(struct call *call, const struct content *stack, const struct source_list *sources)
{
    for (size_t i = 0; i < sources->count; i++) {
        struct content from, to = place_for(stack, sources, i);
        TRY(call_lend(call, &sources->each[i], 1, &from));
        TRY(job_copy(call_job(call), &to, &from));
    }
    return job_check(call->job);
}

static int commit_copies(struct call *call, const struct content *stack, const struct source_list *sources)
{
    AUTO_FREE struct op **ops = NULL;
    size_t count = 0;
    for (size_t i = 0; i < sources->count; i++) {
        struct content to = place_for(stack, sources, i);
        *APPEND(ops, count) = edit_copy(&to, &sources->each[i]->content);
    }
    return call_commit_all(call, ops, count);
}

int command_stack(struct call *call)
{
    AUTO(source_list_clear) struct source_list sources = {0};
    struct operand *target;
    struct form form;
    TRY(find_sources(call, &sources, &form));
    TRY(find_exact_result(call, target_name(call), &form, &target));
    for (size_t i = 0; i < sources.count; i++)
        keep_as_private(target, sources.each[i]);
    bool overlaps = overlaps_a_source(&target->content, &sources);
    if (!call->job && !overlaps && !wants_kernels(call, target, &target->content, &sources))
        return commit_copies(call, &target->content, &sources);
    struct content out, stack;
    TRY(call_lend(call, &target, 1, &out));
    TRY(job_begin_result(call_job(call), &out, overlaps, &stack));
    TRY(plan_copies(call, &stack, &sources));
    return job_end_result(call->job, &out, &stack);
}

/* Gives the destination as it will be, with `added` more along its first axis, and with no reference. */
static int lengthen(struct call *call, struct operand *target, struct form form, uint64_t added,
                    struct content *longer)
{
    const struct form *old = &target->content.form;
    struct shape one = shape_of(form.shape.axes - 1, form.shape.size);
    form.shape.size[one.axes] = old->shape.size[one.axes];
    if (old->plain)
        return fail(EINVAL, "\"%s\" is a plain file: reshape it first", target->name);
    if (!type_equal(old->type, form.type) || !shape_equal(&old->shape, &form.shape))
        return fail(EINVAL, "the source is %s of shape %s, and \"%s\", %s of shape %s, is no stack of those",
                    type_name(form.type).text, shape_numpy(&one).text, target->name,
                    type_name(old->type).text, shape_numpy(&old->shape).text);
    *longer = target->content;
    if (added == 0 || target->change || !target->path.node)
        return 0;
    TRY(call_check_unchanged(call));
    target->change = NEW(struct change);
    TRY(plan_lengthening(target->change, &target->path.node->buffer, added));
    *longer = target->change->to;
    return 0;
}

/* The device counts the rounds, and so knows where each one's sources go. */
static int append_each_round(struct call *call, struct operand *target, const struct content *stack,
                             const struct source_list *sources, const struct form *form)
{
    struct content lent, batch, rounds;
    TRY(call_lend(call, &target, 1, &lent));
    /* Where it moves to may have its owner's other buffers beside it. */
    if (call->user->uid != 0 && call->user->uid != stack->storage->account->uid)
        return fail(EACCES, "a graph can append only to a buffer of your own, and \"%s\" is not",
                    target->name);
    struct job *job = call->job;
    uint64_t count = shape_count(&form->shape);
    TRY(job_scratch(job, form_make(form->type, &form->shape, LINEAR), &batch));
    TRY(job_scratch(job, form_make((struct type){U32, 1}, &form->shape, LINEAR), &rounds));
    TRY(plan_copies(call, &batch, sources));
    TRY(job_builtin(job, launch_for(count), "gpufs_rearrange.cuh", "gpufs::append<%u>",
                    type_size(form->type)));
    job_address(job, ARG_POINTER, &batch, READ);
    job_address(job, ARG_POINTER, &rounds, UPDATE);
    job_number(job, count);
    job_number(job, shape_count(&stack->form.shape) - count * job->op.rounds);
    job_rows(job, stack, UPDATE);
    job_extent(job, &stack->form);
    return 0;
}

int command_append(struct call *call)
{
    AUTO(source_list_clear) struct source_list sources = {0};
    struct operand *target;
    struct content stack;
    struct form form;
    TRY(find_sources(call, &sources, &form));
    struct shape whole = form.shape;
    uint64_t added = whole.size[whole.axes - 1] =
        size_mul(sources.count, call->job ? call->job->op.rounds : 1);
    struct form made = form_make(form.type, &whole, form.layout);
    if (!call_names_buffer(call, target_name(call)) && call_names_slice(call, target_name(call)))
        return fail(EINVAL, "a slice cannot grow: append to the whole buffer");
    TRY(call_result(call, target_name(call), &made, &target));
    for (size_t i = 0; i < sources.count; i++)
        keep_as_private(target, sources.each[i]);
    target->grows = true;
    TRY(lengthen(call, target, form, added, &stack));
    if (call->job)
        return append_each_round(call, target, &stack, &sources, &form);
    if (wants_kernels(call, target, &stack, &sources))
        return plan_copies(call, &stack, &sources);
    return commit_copies(call, &stack, &sources);
}
