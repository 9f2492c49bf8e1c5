/* Events and graphs by name. */
#include "fs/control/names.h"

#include "fs/control/commands.h"
#include "fs/control/control.h"
#include "gpu/base/list.h"
#include "gpu/records/lock.h"

static const struct {
    const char *word;
    unsigned most;
} kinds[] = {[EVENT] = {"event", 4096}, [GRAPH] = {"graph", 64}};

struct named {
    uint32_t id;
    struct account *account;
    enum name_kind kind;
    char *name;
    void *value;
    UT_hash_handle hh;
};

static struct space {
    const struct device *device;
    uid_t uid;
    struct named *names[COUNT(kinds)];
    struct space *next;
} * spaces;

static struct space *space_of(const struct device *device, uid_t uid)
{
    lock_assert_held();
    struct space *space;
    LL_FOREACH (spaces, space)
        if (space->device == device && space->uid == uid)
            return space;
    space = NEW(struct space);
    *space = (struct space){.device = device, .uid = uid};
    LL_PREPEND(spaces, space);
    return space;
}

static struct named **names_of(const struct call *call, enum name_kind kind)
{
    return &space_of(call->stream->device, call->user->uid)->names[kind];
}

static struct named *find_named(const struct call *call, enum name_kind kind, const char *name)
{
    struct named *names = *names_of(call, kind), *named;
    HASH_FIND_STR(names, name, named);
    return named;
}

void *name_find(const struct call *call, enum name_kind kind, const char *name)
{
    const struct named *named = find_named(call, kind, name);
    return named ? named->value : NULL;
}

static void release(enum name_kind kind, void *value)
{
    if (kind == EVENT)
        mark_unref(value);
    else
        graph_unref(value);
}

/* Returns whether there was a name to forget. */
static bool forget(const struct call *call, struct named *named)
{
    if (!named)
        return false;
    struct named **names = names_of(call, named->kind);
    HASH_DEL(*names, named);
    record_drop(&named->id);
    release(named->kind, named->value);
    free(named->name);
    free(named);
    return true;
}

static bool lost_its_directory(const struct named *named)
{
    if (named->kind == EVENT)
        return ((const struct mark *)named->value)->stream->abandoned;
    return ((const struct graph *)named->value)->directory->links == 0;
}

int name_admit(const struct call *call, enum name_kind kind, const char *name)
{
    if (!*name || strlen(name) > NAME_MAX)
        return fail(EINVAL, "the name of an event or a graph has 1 to %d bytes", NAME_MAX);
    struct named *oldest = *names_of(call, kind);
    if (HASH_COUNT(oldest) < kinds[kind].most || name_find(call, kind, name))
        return 0;
    while (oldest && !lost_its_directory(oldest))
        oldest = oldest->hh.next;
    if (!forget(call, oldest))
        return fail(ENOSPC, "a user is limited to %u %ss on a device: use an old name again, or forget one",
                    kinds[kind].most, kinds[kind].word);
    return 0;
}

void name_set(const struct call *call, enum name_kind kind, const char *name, void *value)
{
    struct named **names = names_of(call, kind), *named = find_named(call, kind, name);
    if (!named) {
        named = NEW(struct named);
        *named = (struct named){.account = call->stream->account, .kind = kind, .name = copy_text(name)};
        named->id = record_new(NAME_RECORD, named);
        HASH_ADD_STR(*names, name, named);
    }
    void *old = named->value;
    named->value = value;
    record_touch(named->id);
    release(kind, old);
}

/* Work that is queued keeps what it needs of either. */
int command_forget(struct call *call)
{
    bool event = forget(call, find_named(call, EVENT, call->words[0]));
    bool graph = forget(call, find_named(call, GRAPH, call->words[0]));
    return event || graph ? 0 : fail(ENOENT, "no event or graph \"%s\"", call->words[0]);
}

void names_print(const struct device *device, uid_t uid, FILE *out)
{
    for (size_t kind = 0; kind < COUNT(kinds); kind++)
        for (const struct named *named = space_of(device, uid)->names[kind]; named; named = named->hh.next) {
            fprintf(out, "%s ", kinds[kind].word);
            print_escaped(out, named->name, strlen(named->name));
            fputc('\n', out);
        }
}

static int code_name(struct coder *coder, void *object)
{
    struct named *named = object;
    CODE_ID(coder, named->account);
    CODE(coder, named->kind);
    code_text(coder, &named->name);
    if (!coder->reading) {
        coder_put(coder, named->kind == EVENT ? ((struct mark *)named->value)->id
                                              : ((struct graph *)named->value)->id);
        return 0;
    }
    named->id = coder->id;
    named->value = record_object((uint32_t)coder_get(coder));
    if (named->kind == EVENT)
        mark_ref(named->value);
    else
        ((struct graph *)named->value)->refs++;
    struct named **names = &space_of(named->account->device, named->account->uid)->names[named->kind];
    HASH_ADD_STR(*names, name, named);
    return 0;
}

const struct record_kind name_records = {NAME_RECORD, sizeof(struct named), true, code_name, NULL};
