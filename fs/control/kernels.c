/* `run` and `compile`. */
#include "fs/control/commands.h"

#include "fs/control/launch.h"

#include <ctype.h>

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

static int check_limit(const char *what, size_t axis, uint64_t size, int limit)
{
    if (size <= (uint64_t)limit)
        return 0;
    return fail(EINVAL, "the %s's %c is %" PRIu64 ", over the device's limit of %d", what, "xyz"[axis], size,
                limit);
}

static int parse_launch(struct call *call, uint64_t work[3], struct launch *launch)
{
    static const uint64_t usual_blocks[3][3] = {{256, 1, 1}, {16, 16, 1}, {8, 8, 4}};
    const struct device_facts *limits = &call->stream->device->facts;
    uint64_t block[3], shared = 0;
    TRY(parse_work(call, work));
    bool counts_blocks = call_option(call, "grid") != NULL;
    size_t last_axis = work[2] > 1 ? 2 : work[1] > 1;
    memcpy(block, usual_blocks[last_axis], sizeof block);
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
        TRY(check_limit("block", axis, block[axis], limits->max_block[axis]));
        TRY(check_limit("grid", axis, blocks, limits->max_grid[axis]));
        launch->grid[axis] = (uint32_t)blocks;
        launch->block[axis] = (uint32_t)block[axis];
    }
    launch->shared = (uint32_t)shared;
    return 0;
}

/* A kernel that cannot tell a block's threads apart cannot skip the spare ones, so it gets none. */
static void trim_block(const struct program *program, const uint64_t work[3], struct launch *launch)
{
    for (unsigned axis = 0; axis < 3; axis++)
        if (program->traits & IGNORES_THREAD_INDEX << axis && launch->grid[axis] == 1)
            launch->block[axis] = (uint32_t)work[axis];
}

/* Repeated work may be harmless or meant, so one who gives the grid is only warned. */
static int check_axes(struct call *call, const struct program *program, const struct launch *launch)
{
    const char *index;
    const uint32_t *grid = launch->grid, *block = launch->block;
    char axis = traits_unread_axis(program->traits, grid, block, &index);
    if (!axis || !grid[0] || !grid[1] || !grid[2])
        return 0;
    error_set("the kernel never reads %s.%c, so threads along %c repeat each other's work and may race. The "
              "launch is grid=%ux%ux%u block=%ux%ux%u: %s",
              index, axis, axis, grid[0], grid[1], grid[2], block[0], block[1], block[2],
              axis == 'x' ? "give a grid= and a block= that fit the kernel"
                          : "for a kernel of one axis, use threads=N");
    if (!call_option(call, "grid"))
        return -EINVAL;
    call_log(call, "warning: %.200s: %s", call->line, error_text());
    return 0;
}

static int check_kernel_name(const char *kernel)
{
    for (const char *at = kernel; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("_:<>,- *&", *at))
            return fail(EINVAL, "bad kernel name \"%s\": expected a name such as blur or tiled<float,16>",
                        kernel);
    if (strchr(kernel, '<') && !strchr(kernel, '>'))
        return fail(EINVAL, "the kernel name \"%s\" is cut short: leave out its blanks, or quote it", kernel);
    return 0;
}

/* The SYMBOL=NAME of each word `constant:`. */
struct constants {
    const char *texts[VARIABLES_MAX];
    size_t count;
};

/* Adds the symbol to `wanted`. */
static int take_constant(struct call *call, struct constants *constants, const char *text,
                         const char **wanted)
{
    int length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_' || text[length] == ':')
        length++;
    if (length == 0 || text[length] != '=')
        return fail(EINVAL, "bad \"constant:%s\": expected constant:SYMBOL=NAME", text);
    for (size_t i = 0; i < constants->count; i++)
        if (strncmp(constants->texts[i], text, (size_t)length + 1) == 0)
            return fail(EINVAL, "the variable \"%.*s\" is filled twice", length, text);
    if (constants->count == VARIABLES_MAX)
        return fail(E2BIG, "a launch is limited to filling %d variables", VARIABLES_MAX);
    constants->texts[constants->count++] = text;
    *wanted = call_keep(call, format("%s;%.*s", *wanted, length, text));
    return 0;
}

/* Braces may have blanks in them, as they do in C. Moves `place` to their last word. */
static int join_braces(struct call *call, size_t *place, char **argument)
{
    struct blob text;
    FILE *out = blob_open(&text);
    int depth = 0;
    for (;; ++*place, fputc(' ', out)) {
        for (const char *at = call->words[*place]; *at; at++)
            depth += (*at == '{') - (*at == '}');
        fputs(call->words[*place], out);
        if (depth <= 0 || *place + 1 == call->word_count)
            break;
    }
    fclose(out);
    *argument = call_keep(call, text.bytes);
    return depth == 0 ? 0 : fail(EINVAL, "the braces of \"%s\" do not match", text.bytes);
}

/* Leaves the call one word for each argument, and no others. A buffer's name wins over any other meaning. */
static int sort_words(struct call *call, struct constants *constants, const char **wanted)
{
    size_t count = 0;
    for (size_t i = 1; i < call->word_count; i++) {
        char *word = call->words[i];
        if (after_prefix(word, "constant:") && !call_names_buffer(call, word))
            TRY(take_constant(call, constants, after_prefix(word, "constant:"), wanted));
        else if (*word == '{' && !call_names_slice(call, word))
            TRY(join_braces(call, &i, &call->words[count++]));
        else
            call->words[count++] = word;
    }
    call->word_count = count;
    return 0;
}

/* A buffer may be named "cooperative" too, so this needs the number of parameters. */
static bool take_cooperative(struct call *call, size_t param_count)
{
    for (size_t i = 0; i < call->word_count; i++) {
        char **word = &call->words[i];
        if (strcmp(*word, "cooperative") == 0 &&
            (call->word_count > param_count || !call_names_buffer(call, *word))) {
            memmove(word, word + 1, (--call->word_count - i) * sizeof *word);
            return true;
        }
    }
    return false;
}

static int add_constants(struct call *call, const struct program *program, const struct constants *constants)
{
    if (constants->count != program->signature.variable_count)
        return fail(EPROTO, "the compiler sent a bad answer");
    for (size_t i = 0; i < constants->count; i++) {
        int result = constant_add(call, program, i, strchr(constants->texts[i], '=') + 1);
        if (result < 0)
            return fail(-result, "constant:%s: %s", constants->texts[i], error_text());
    }
    return 0;
}

int command_run_kernel(struct call *call)
{
    char *file = call->words[0];
    const char *colon = source_name_end(file);
    if (!colon || colon == file || !colon[1])
        return fail(EINVAL, "bad kernel \"%s\": expected FILE:KERNEL, as in blur.cu:gauss", file);
    file[colon - file] = '\0';
    const char *wanted = colon + 1;
    uint64_t work[3];
    struct launch launch;
    struct constants constants = {0};
    struct program *program;
    TRY(parse_launch(call, work, &launch));
    TRY(sort_words(call, &constants, &wanted));
    TRY(check_kernel_name(colon + 1));
    TRY(source_program(call, file, wanted, &program));
    if (!call_option(call, "grid") && !call_option(call, "block"))
        trim_block(program, work, &launch);
    int filled = add_constants(call, program, &constants);
    struct step *step = job_kernel(call_job(call), program, launch);
    TRY(filled);
    step->cooperative = take_cooperative(call, program->signature.param_count);
    if (step->cooperative && !call->stream->device->backend->engine->launch_cooperative)
        return fail(EINVAL, "the cpu device lacks cooperative launches, since its blocks take turns");
    TRY(arguments_add(call, program, call->words, call->word_count));
    return check_axes(call, program, &launch);
}

int command_compile(struct call *call)
{
    struct program *listing;
    TRY(source_program(call, call->words[0], "", &listing));
    for (const char *line = listing->types; *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        call_log(call, "%s: %.*s", call->words[0], length, line);
        line += length;
    }
    if (!*listing->types)
        call_log(call, "%s compiles, and has no kernels but templates", call->words[0]);
    program_unref(listing);
    return 0;
}
