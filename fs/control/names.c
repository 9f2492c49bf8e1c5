/* Events and graphs by name. */
#include "fs/control/names.h"

#include "fs/control/control.h"
#include "gpu/base/list.h"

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

void *name_find(const struct call *call, enum name_kind kind, const char *name)
{
    struct named *names = *names_of(call, kind), *named;
    HASH_FIND_STR(names, name, named);
    return named ? named->value : NULL;
}

int name_check(const struct call *call, enum name_kind kind, const char *name)
{
    if (!*name || strlen(name) > NAME_MAX)
        return fail(EINVAL, "the name of an event or a graph has 1 to %d bytes", NAME_MAX);
    const struct named *names = *names_of(call, kind);
    if (HASH_COUNT(names) >= kinds[kind].most && !name_find(call, kind, name))
        return fail(ENOSPC, "a user is limited to %u %ss on a device: use an old name again, or forget one",
                    kinds[kind].most, kinds[kind].word);
    return 0;
}

void *name_set(const struct call *call, enum name_kind kind, const char *name, void *value)
{
    struct named **names = names_of(call, kind), *named;
    HASH_FIND_STR(*names, name, named);
    if (!named) {
        named = NEW(struct named);
        *named = (struct named){.account = call->stream->account, .kind = kind, .name = copy_text(name)};
        named->id = record_new(NAME_RECORD, named);
        HASH_ADD_STR(*names, name, named);
    }
    void *old = named->value;
    named->value = value;
    record_touch(named->id);
    return old;
}

void *name_remove(const struct call *call, enum name_kind kind, const char *name)
{
    struct named **names = names_of(call, kind), *named;
    HASH_FIND_STR(*names, name, named);
    if (!named)
        return NULL;
    void *value = named->value;
    HASH_DEL(*names, named);
    record_drop(&named->id);
    free(named->name);
    free(named);
    return value;
}

void *name_evict(const struct call *call, enum name_kind kind, bool (*spent)(const void *value))
{
    const struct named *named = *names_of(call, kind);
    if (HASH_COUNT(named) < kinds[kind].most)
        return NULL;
    while (named && !spent(named->value))
        named = named->hh.next;
    return named ? name_remove(call, kind, named->name) : NULL;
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
        coder_put(coder, named->kind == EVENT ? ((struct mark *)named->value)->id : graph_id(named->value));
        return 0;
    }
    uint32_t value = (uint32_t)coder_get(coder);
    named->id = coder->id;
    named->value = named->kind == EVENT ? mark_ref(record_object(value)) : graph_inherit(value);
    struct named **names = &space_of(named->account->device, named->account->uid)->names[named->kind];
    HASH_ADD_STR(*names, name, named);
    return 0;
}

const struct record_kind name_records = {NAME_RECORD, sizeof(struct named), true, code_name, NULL};
