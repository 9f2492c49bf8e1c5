/* Reads, and read-ahead into pinned slots. */
#include "gpu/data/reader.h"

#include "gpu/records/lock.h"

#define STREAK_BEFORE_AHEAD (128 * KIB)
/* Leaves most of the pinned pool to requests, however many files are open. */
#define WINDOWS_IN_ALL 30

#define CACHE_LINE 64
#define WARMED_AT_ONCE (16 * KIB)

static unsigned windows_held;

/* Only ever prefetched, so it does not matter if the slot has gone. */
static _Thread_local uint64_t warm_next, warm_end;

bool reader_warm_cache(void)
{
    if (warm_next >= warm_end)
        return false;
    for (uint64_t stop = MIN(warm_next + WARMED_AT_ONCE, warm_end); warm_next < stop; warm_next += CACHE_LINE)
        __builtin_prefetch(pointer_to(warm_next), 0, 2);
    return true;
}

static struct read_window *find_window(struct reader *reader, uint64_t generation, uint64_t offset,
                                       uint64_t size)
{
    for (struct read_window *window = reader->windows; window < reader->windows + READER_WINDOWS; window++)
        if (window->generation == generation && window->begin <= offset && offset + size <= window->end)
            return window;
    return NULL;
}

static struct read_window *spare_window(struct reader *reader, uint64_t generation, uint64_t horizon)
{
    for (struct read_window *window = reader->windows; window < reader->windows + READER_WINDOWS; window++) {
        bool wanted =
            window->generation == generation && window->end > reader->next && window->begin < horizon;
        if (!wanted && (window->slot || windows_held < WINDOWS_IN_ALL))
            return window;
    }
    return NULL;
}

/* Fails only for want of a slot. */
static int fetch(struct read_window *window, const struct content *content, uint64_t begin, uint64_t end)
{
    if (!window->slot) {
        TRY(slot_take(&window->slot));
        windows_held++;
    }
    slot_await(window->slot);
    *window = (struct read_window){window->slot, begin, end, content->storage->generation};
    /* The read itself will try again, and report. */
    if (content_download(content, begin, end - begin, window->slot) < 0)
        window->generation = 0;
    return 0;
}

/* Windows hold a whole number of reads, so that a steady reader never straddles two. */
static void read_ahead(struct reader *reader, const struct content *content, uint64_t step, uint64_t horizon)
{
    uint64_t generation = content->storage->generation, total = form_bytes(&content->form);
    const struct read_window *coming = find_window(reader, generation, reader->next, step);
    warm_next = coming ? address_of(coming->slot->payload) + (reader->next - coming->begin) : 0;
    warm_end = coming ? warm_next + step : 0;
    for (uint64_t at = reader->next; at < total;) {
        struct read_window *window = find_window(reader, generation, at, MIN(step, total - at));
        if (!window) {
            uint64_t end = MIN(at + SLOT_PAYLOAD / step * step, total);
            window = end <= horizon ? spare_window(reader, generation, horizon) : NULL;
            if (!window || fetch(window, content, at, end) < 0)
                return;
        }
        at = window->end;
    }
}

/* Finds the bytes where they lie, in a window, or else in a new slot, which it gives too. */
static int get_bytes(struct reader *reader, const struct content *content, uint64_t offset, uint64_t size,
                     struct slot **own, const unsigned char **bytes)
{
    if (content_at_hand(content)) {
        *bytes = (const unsigned char *)content_at_hand(content) + offset;
        return 0;
    }
    struct read_window *window =
        reader ? find_window(reader, content->storage->generation, offset, size) : NULL;
    if (window) {
        slot_await(window->slot);
        *bytes = window->slot->payload + (offset - window->begin);
        if (!window->slot->failed)
            return 0;
        window->generation = 0;
    }
    TRY(slot_take(own));
    *bytes = (*own)->payload;
    return content_transfer(content, offset, size, (*own)->payload, READ);
}

/* With a kill pending, the kernel's copy of a reply gives up at a page that is not mapped in yet, and fails
 * the read for good. A new server has mapped in none of the buffers that it inherited. */
static void map_in(const unsigned char *bytes, uint64_t size)
{
    uint64_t end = address_of(bytes) + size, page = (uint64_t)getpagesize();
    for (uint64_t at = address_of(bytes); at < end; at = round_up(at + 1, page))
        (void)*(const volatile char *)pointer_to(at);
}

static int read_held(struct reader *reader, const struct content *content, uint64_t offset, uint64_t size,
                     void (*deliver)(void *, const void *, size_t), void *context)
{
    bool ahead = reader && offset == reader->next && reader->streak + size > STREAK_BEFORE_AHEAD;
    uint64_t horizon = offset + size + (ahead ? (READER_WINDOWS - 1) * SLOT_PAYLOAD : 0);
    AUTO(use_end) struct use use = {0};
    TRY(content_begin(&use, content, READ, offset, horizon));
    /* An attached process writes with no generation to show for it. */
    if (content->storage->attached)
        reader = NULL;
    struct slot *own = NULL;
    const unsigned char *bytes;
    int result = get_bytes(reader, content, offset, size, &own, &bytes);
    if (result == 0) {
        storage_device(content->storage)->bytes_out += size;
        uint64_t in_place = content_at_hand(content) ? size : 0;
        lock_drop();
        map_in(bytes, in_place);
        deliver(context, bytes, size);
        lock_take();
    }
    if (reader && result == 0) {
        reader->streak = size + (offset == reader->next ? reader->streak : 0);
        reader->next = offset + size;
        if (ahead && content_at_hand(content)) {
            warm_next = address_of(bytes) + size;
            warm_end = warm_next + size;
        } else if (ahead) {
            read_ahead(reader, content, size, horizon);
        }
    }
    slot_give_back(own);
    return result;
}

int reader_read(struct reader *reader, const struct content *content, uint64_t offset, uint64_t size,
                void (*deliver)(void *context, const void *bytes, size_t size), void *context)
{
    uint64_t total = form_bytes(&content->form);
    if (offset >= total || size == 0) {
        lock_drop();
        deliver(context, NULL, 0);
        lock_take();
        return 0;
    }
    AUTO(content_clear) struct content held = content_ref(content);
    size = MIN(MIN(size, SLOT_PAYLOAD), total - offset);
    if (reader->busy || reader->never_ahead)
        return read_held(NULL, &held, offset, size, deliver, context);
    reader->busy = true;
    int result = read_held(reader, &held, offset, size, deliver, context);
    reader->busy = false;
    return result;
}

void reader_clear(struct reader *reader)
{
    lock_assert_held();
    for (struct read_window *window = reader->windows; window < reader->windows + READER_WINDOWS; window++) {
        if (window->slot)
            windows_held--;
        slot_give_back(window->slot);
        *window = (struct read_window){0};
    }
}
