/* `run` and `compile`. */
#include "fs/control/commands.h"

#include "fs/control/arguments.h"
#include "fs/control/source.h"

static int parse_extent(const char *key, const char *text, uint64_t size[3])
{
    struct shape shape;
    if (strpbrk(text, ",(") || shape_parse(text, &shape) < 0 || shape_count(&shape) == 0)
        return fail(EINVAL, "bad %s \"%s\": expected X, XxY or XxYxZ, each at least 1", key, text);
    memcpy(size, shape.size, 3 * sizeof *size);
    return 0;
}

static int parse_work(struct call *call, uint64_t size[3])
{
    const char *over = call_option(call, "over"), *threads = call_option(call, "threads"),
               *grid = call_option(call, "grid");
    if ((over != NULL) + (threads != NULL) + (grid != NULL) != 1)
        return fail(EINVAL, "a launch needs exactly one of over=NAME, threads=N and grid=XxYxZ");
    if (!over)
        return parse_extent(grid ? "grid" : "threads", grid ? grid : threads, size);
    struct operand *operand;
    TRY(call_slice(call, over, 0, &operand));
    struct grid extent = form_grid(&operand->content.form);
    size[0] = extent.width;
    size[1] = extent.height;
    size[2] = extent.depth;
    return 0;
}

static int parse_launch(struct call *call, struct launch *launch)
{
    static const uint64_t usual_blocks[3][3] = {{256, 1, 1}, {16, 16, 1}, {8, 8, 4}};
    const struct device_facts *limits = &call->stream->device->facts;
    uint64_t work[3], block[3], shared = 0;
    TRY(parse_work(call, work));
    bool counts_blocks = call_option(call, "grid") != NULL;
    memcpy(block, usual_blocks[work[2] > 1 ? 2 : work[1] > 1], sizeof block);
    if (call_option(call, "block"))
        TRY(parse_extent("block", call_option(call, "block"), block));
    if (call_option(call, "shared"))
        TRY(parse_count("shared", call_option(call, "shared"), &shared));
    if (size_mul(size_mul(block[0], block[1]), block[2]) > (uint64_t)limits->max_threads)
        return fail(EINVAL, "the block is over the device's limit of %d threads", limits->max_threads);
    if (shared > (uint64_t)limits->max_shared)
        return fail(EINVAL, "shared memory is limited to %d bytes on this device", limits->max_shared);
    for (size_t axis = 0; axis < 3; axis++) {
        uint64_t blocks = counts_blocks ? work[axis] : divide_up(work[axis], block[axis]);
        bool wide_block = block[axis] > (uint64_t)limits->max_block[axis];
        if (wide_block || blocks > (uint64_t)limits->max_grid[axis])
            return fail(EINVAL, "the %s's %c is %" PRIu64 ", over the device's limit of %d",
                        wide_block ? "block" : "grid", "xyz"[axis], wide_block ? block[axis] : blocks,
                        wide_block ? limits->max_block[axis] : limits->max_grid[axis]);
        launch->grid[axis] = (uint32_t)blocks;
        launch->block[axis] = (uint32_t)block[axis];
    }
    launch->shared = (uint32_t)shared;
    return 0;
}

static void warn_of_unread_axis(struct call *call, const struct program *program, const struct launch *launch)
{
    const char *index;
    char axis = traits_unread_axis(program->traits, launch->grid, launch->block, &index);
    const uint32_t *grid = launch->grid, *block = launch->block;
    if (axis && grid[0] && grid[1] && grid[2])
        log_line(&call->stream->log, call->origin,
                 "warning: %.200s: the kernel never reads %s.%c, so threads along %c repeat each other's "
                 "work and may "
                 "race. The launch is grid=%ux%ux%u block=%ux%ux%u: %s",
                 call->line, index, axis, axis, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                 axis == 'x' ? "give a grid= and a block= that fit the kernel"
                             : "for a kernel of one axis, use threads=N");
}

static int add_launch(struct call *call, const char *file, const char *kernel, struct launch launch,
                      struct run_words *words)
{
    struct program *program;
    TRY(source_program(call, file, kernel, words->symbols.bytes, &program));
    int filled = constants_add(call, program, words);
    job_kernel(call_job(call), program, launch);
    TRY(filled);
    run_words_take_flag(call, words, program->signature.param_count);
    if (words->cooperative && !call->stream->device->backend->engine->launch_cooperative)
        return fail(EINVAL, "the cpu device lacks cooperative launches, since its blocks take turns");
    if (words->cooperative)
        job_cooperate(call->job);
    TRY(arguments_add(call, program, words));
    warn_of_unread_axis(call, program, &launch);
    return 0;
}

int command_run_kernel(struct call *call)
{
    char *file = call->words[0];
    const char *colon = source_name_end(file);
    if (!colon || colon == file || !colon[1])
        return fail(EINVAL, "bad kernel \"%s\": expected FILE:KERNEL, as in blur.cu:gauss", file);
    file[colon - file] = '\0';
    struct launch launch;
    TRY(parse_launch(call, &launch));
    struct run_words words;
    int result = run_words_sort(call, &words);
    if (result == 0)
        result = add_launch(call, file, colon + 1, launch, &words);
    run_words_clear(&words);
    return result;
}

int command_compile(struct call *call)
{
    struct program *listing;
    TRY(source_program(call, call->words[0], "", "", &listing));
    for (const char *line = listing->types; *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        log_line(&call->stream->log, call->origin, "%s: %.*s", call->words[0], length, line);
        line += length;
    }
    if (!*listing->types)
        log_line(&call->stream->log, call->origin, "%s compiles, and has no kernels but templates",
                 call->words[0]);
    program_unref(listing);
    return 0;
}
