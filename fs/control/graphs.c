/* Graphs. The server keeps only their lines, and which buffers their names stood for. Each replay plans the
 * lines again, so it sees today's shapes and sources; the worker knows a graph that has not changed. */
#include "fs/control/commands.h"

#include "fs/control/names.h"
#include "gpu/base/list.h"

#define LINES_MAX 256
#define REPLAYS_MAX UINT32_MAX
#define FIRST_BATCH 4 /* rounds. The runner sizes the rest by how long these take */

void graph_unref(struct graph *graph)
{
    if (!graph || --graph->refs > 0)
        return;
    struct binding *binding, *next;
    LL_FOREACH_SAFE (graph->bindings, binding, next) {
        node_unref(binding->node);
        free(binding->name);
        free(binding);
    }
    while (graph->line_count > 0)
        free(graph->lines[--graph->line_count]);
    node_unref(graph->directory);
    charge_clear(&graph->charge);
    record_drop(&graph->id);
    free(graph->lines);
    free(graph->name);
    free(graph);
}

/* Its lines are planned with the reach of whoever replays them. */
static int check_sandbox(const struct call *call, const struct graph *graph)
{
    if (graph->sandbox == call->user->sandbox)
        return 0;
    return fail(EPERM, "the graph \"%s\" was begun %s, and is for use there alone", graph->name,
                graph->sandbox ? "in another container" : "on the host");
}

int command_begin(struct call *call)
{
    TRY(name_admit(call, GRAPH, call->words[0]));
    struct user_state *state = user_state_get(call->directory, call->user->uid);
    state->capture = NEW(struct graph);
    *state->capture = (struct graph){.id = record_new(GRAPH_RECORD, state->capture),
                                     .refs = 1,
                                     .name = copy_text(call->words[0]),
                                     .sandbox = call->user->sandbox};
    state->drop_capture = graph_unref;
    record_touch(state->id);
    return 0;
}

static void bind(struct graph *graph, const struct operand *operand)
{
    struct binding *binding;
    LL_FOREACH (graph->bindings, binding)
        if (strcmp(binding->name, operand->name) == 0)
            return;
    binding = NEW(struct binding);
    charge_force(&graph->charge, graph->charge.quota->uid, QUOTA_MEMORY,
                 graph->charge.amount + sizeof *binding + sizeof *binding->node + strlen(operand->name));
    *binding = (struct binding){copy_text(operand->name), node_ref(operand->path.node), NULL};
    LL_PREPEND(graph->bindings, binding);
}

/* The line is planned and then thrown away. Only its missing results are made, for later lines to name. */
static int check_line(struct call *call, const struct graph *graph)
{
    TRY(check_sandbox(call, graph));
    if (graph->line_count >= LINES_MAX)
        return fail(E2BIG, "a graph is limited to %d commands", LINES_MAX);
    call_job(call)->header.graph = true;
    call->job->op.rounds = 0;
    call->bindings = graph->bindings;
    TRY(call->command->run(call));
    TRY(job_check(call->job));
    return call_commit(call, NULL);
}

int graph_record(struct call *call)
{
    struct graph *graph = user_state_find(call->directory, call->user->uid)->capture;
    graph->refs++;
    int result = check_line(call, graph);
    if (result == 0) {
        charge_force(&graph->charge, call->user->uid, QUOTA_MEMORY,
                     graph->charge.amount + strlen(call->line));
        for (const struct operand *operand = call->operands; operand; operand = operand->next)
            bind(graph, operand);
        *APPEND(graph->lines, graph->line_count) = copy_text(call->line);
    }
    record_touch(graph->id);
    graph_unref(graph);
    return result;
}

int command_end(struct call *call)
{
    struct user_state *state = user_state_get(call->directory, call->user->uid);
    struct graph *graph = state->capture;
    if (!graph)
        return fail(EINVAL, "no graph is being recorded: begin one first");
    TRY(check_sandbox(call, graph));
    TRY(name_admit(call, GRAPH, graph->name));
    state->capture = NULL;
    graph->directory = node_ref(call->directory);
    record_touch(state->id);
    record_touch(graph->id);
    name_set(call, GRAPH, graph->name, graph);
    return 0;
}

/* A buffer that the graph appends to gets its last length before the first round, which another line would
 * see. */
static int check_grown(const struct call *call, const struct operand *grown)
{
    for (const struct operand *other = call->operands; other; other = other->next)
        if (other == grown ? grown->mentions > 1 : grown->path.node && other->path.node == grown->path.node)
            return fail(EINVAL, "a graph that appends to \"%s\" may name it only that once", grown->name);
    return 0;
}

static int plan_lines(struct call *call, const struct graph *graph)
{
    for (size_t i = 0; i < graph->line_count; i++) {
        int result = command_plan(call, graph->lines[i]);
        if (result < 0)
            return fail(-result, "in its line \"%.200s\": %s", graph->lines[i], error_text());
    }
    for (const struct operand *operand = call->operands; operand; operand = operand->next)
        if (operand->grows)
            TRY(check_grown(call, operand));
    return 0;
}

int command_replay(struct call *call)
{
    struct graph *graph = name_find(call, GRAPH, call->words[0]);
    uint64_t count = 1;
    if (!graph)
        return fail(ENOENT, "no graph \"%s\" has been recorded", call->words[0]);
    TRY(check_sandbox(call, graph));
    if (call->word_count > 1)
        TRY(parse_count("count", call->words[1], &count));
    if (count > REPLAYS_MAX)
        return fail(EINVAL, "a replay is limited to %u rounds", REPLAYS_MAX);
    if (count == 0)
        return 0;
    struct job *job = call_job(call);
    job->header.graph = true;
    job->op.rounds = count;
    job->header.repeat = MIN(count, FIRST_BATCH);
    struct node *here = call->directory;
    graph->refs++;
    call->directory = graph->directory;
    call->bindings = graph->bindings;
    int result = plan_lines(call, graph);
    call->directory = here;
    call->bindings = NULL;
    graph_unref(graph);
    return result;
}

static int code_graph(struct coder *coder, void *object)
{
    struct graph *graph = object;
    code_text(coder, &graph->name);
    CODE_REFERENCE(coder, graph->directory);
    code_charge(coder, &graph->charge, QUOTA_MEMORY);
    CODE_ARRAY(coder, graph->lines, graph->line_count);
    for (size_t i = 0; i < graph->line_count; i++)
        code_text(coder, &graph->lines[i]);
    for (struct binding **link = &graph->bindings; code_value(coder, *link != NULL); link = &(*link)->next) {
        if (!*link)
            *link = NEW(struct binding);
        code_text(coder, &(*link)->name);
        CODE_REFERENCE(coder, (*link)->node);
    }
    CODE(coder, graph->sandbox);
    if (coder->reading) {
        graph->id = coder->id;
        graph->refs = 1;
    }
    return 0;
}

static void resume_graph(void *graph)
{
    graph_unref(graph);
}

const struct record_kind graph_records = {GRAPH_RECORD, sizeof(struct graph), false, code_graph,
                                          resume_graph};

static int code_user_state(struct coder *coder, void *object)
{
    struct user_state *state = object;
    CODE_ID(coder, state->directory);
    CODE_REFERENCE(coder, state->stream);
    CODE_REFERENCE(coder, state->capture);
    if (coder->reading) {
        state->id = coder->id;
        state->uid = state->stream->account->uid;
        state->drop_capture = graph_unref;
        LL_PREPEND(state->directory->directory.user_states, state);
    }
    return 0;
}

const struct record_kind user_state_records = {USER_STATE_RECORD, sizeof(struct user_state), false,
                                               code_user_state, NULL};
