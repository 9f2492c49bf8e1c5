/* A runner's pools of arrays, plans and graphs. */
#include "gpu/worker/pool.h"

#include "gpu/base/list.h"
#include "gpu/worker/self.h"

/* Only the newest item, and those that queued work is using, can take a pool past these. */
#define POOL_ITEMS 32
#define POOL_BYTES GIB

static struct pool {
    struct pooled *items; /* least recently used first */
    uint64_t count, bytes;
} arrays, plans, graphs;

static bool has_key(const struct pooled *item, struct digest key)
{
    return item->key.low == key.low && item->key.high == key.high;
}

static bool is_full(const struct pool *pool, uint64_t more)
{
    return pool->count >= POOL_ITEMS || pool->bytes + more > POOL_BYTES;
}

static void make_room(struct pool *pool, uint64_t more, void (*destroy)(void *))
{
    struct pooled *item, *next;
    DL_FOREACH_SAFE (pool->items, item, next) {
        if (item->users > 0 || !is_full(pool, more))
            continue;
        DL_DELETE(pool->items, item);
        pool->count--;
        pool->bytes -= item->bytes;
        destroy(item->object);
        free(item);
    }
}

static struct pooled *add(struct pool *pool, struct digest key, void *object, uint64_t bytes)
{
    static uint64_t last_serial;
    struct pooled *item = NEW(struct pooled);
    *item =
        (struct pooled){.key = key, .object = object, .serial = ++last_serial, .bytes = bytes, .users = 1};
    DL_APPEND(pool->items, item);
    pool->count++;
    pool->bytes += bytes;
    return item;
}

static struct pooled *reuse(struct pool *pool, struct pooled *item)
{
    DL_DELETE(pool->items, item);
    DL_APPEND(pool->items, item);
    item->users++;
    return item;
}

static struct pooled *find(struct pool *pool, struct digest key)
{
    struct pooled *item;
    DL_FOREACH (pool->items, item)
        if (has_key(item, key))
            return reuse(pool, item);
    return NULL;
}

int array_acquire(const struct arg *arg, unsigned queue, bool alone, struct pooled **array, bool *stale)
{
    const struct array_format *format = &arg->array.format;
    uint64_t bytes = (uint64_t)type_size(format->type) * format->size[0] * format->size[1] * format->size[2];
    struct digest key = {0};
    digest_add(&key, format, sizeof *format);
    struct pooled *found, *spare = NULL;
    DL_FOREACH (arrays.items, found) {
        /* One that is in use on the same queue will do for the same buffer, since the queue runs in order. */
        bool usable = has_key(found, key) && (found->users == 0 || (!alone && found->queue == queue));
        if (usable && found->region == arg->region && found->offset == arg->offset)
            break;
        if (usable && found->users == 0 && !spare && is_full(&arrays, bytes))
            spare = found;
    }
    if (found || spare) {
        found = reuse(&arrays, found ?: spare);
    } else {
        void *made;
        make_room(&arrays, bytes, self.backend->engine->array_destroy);
        TRY(self.backend->engine->array_create(format, &made));
        found = add(&arrays, key, made, bytes);
    }
    *stale = alone || !arg->array.generation || found->generation != arg->array.generation;
    found->region = arg->region;
    found->offset = arg->offset;
    found->queue = queue;
    found->generation = arg->array.written ? arg->array.next_generation : arg->array.generation;
    /* In a graph, later steps may write the buffer again. */
    if (alone)
        found->generation = 0;
    *array = found;
    return 0;
}

int plan_acquire(const struct transform *transform, void *queue, struct pooled **plan)
{
    struct digest key = {address_of(queue), 0};
    digest_add(&key, transform, sizeof *transform);
    if ((*plan = find(&plans, key)))
        return 0;
    void *made;
    uint64_t bytes = 0;
    make_room(&plans, 1, self.backend->engine->plan_destroy);
    TRY(self.backend->engine->plan_create(queue, transform, &made, &bytes));
    *plan = add(&plans, key, made, bytes);
    return 0;
}

struct pooled *graph_find(struct digest key)
{
    return find(&graphs, key);
}

struct pooled *graph_add(struct digest key, void *graph)
{
    make_room(&graphs, 0, self.backend->engine->graph_destroy);
    return add(&graphs, key, graph, 0);
}
