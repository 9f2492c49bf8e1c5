/* The table of ids, committing what was touched, and reading it all back. */
#include "gpu/records/record.h"

#include "gpu/records/file.h"
#include "gpu/records/lock.h"
#include "gpu/records/watch.h"

#include <stdatomic.h>
#include <syslog.h>

#define ROWS_IN_PAGE 4096
#define BYTES_FOR_A_FILE 1024
#define HEADROOM MIB

struct row {
    _Atomic(void *) object;
    uint32_t place; /* in the file; 0 until it has been written */
    uint32_t next;  /* among the touched, or the free */
    uint8_t type;
    bool touched, inherited;
};

uint64_t restart_count;

/* Pages never move, so a row can be read with no lock. */
static _Atomic(struct row *) pages[UINT32_MAX / ROWS_IN_PAGE / 8];
static uint32_t last_id, first_free, first_touched, last_touched;
static const struct record_kind *const *reading_order, *kinds_by_type[RECORD_TYPES];
static enum { UNKEPT, LOADING, KEPT } state;

/* The ids that were read, by type. */
static struct {
    uint32_t *ids;
    size_t count;
} inherited[RECORD_TYPES];

static struct row *row_of(uint32_t id)
{
    return &pages[id / ROWS_IN_PAGE][id % ROWS_IN_PAGE];
}

static uint32_t add_row(void)
{
    assert(last_id / ROWS_IN_PAGE + 1 < COUNT(pages));
    if (!pages[++last_id / ROWS_IN_PAGE])
        pages[last_id / ROWS_IN_PAGE] = must(calloc(ROWS_IN_PAGE, sizeof(struct row)));
    return last_id;
}

static void free_row(uint32_t id)
{
    row_of(id)->next = first_free;
    first_free = id;
}

void record_touch(uint32_t id)
{
    struct row *row = id ? row_of(id) : NULL;
    if (!row || row->touched || (state == LOADING && row->inherited))
        return;
    lock_assert_held();
    row->touched = true;
    row->next = 0;
    if (first_touched)
        row_of(last_touched)->next = id;
    else
        first_touched = id;
    last_touched = id;
}

uint32_t record_new(enum record_type type, void *object)
{
    lock_assert_held();
    if (!first_free)
        free_row(add_row());
    uint32_t id = first_free;
    struct row *row = row_of(id);
    first_free = row->next;
    atomic_store_explicit(&row->object, object, memory_order_release);
    row->type = (uint8_t)type;
    record_touch(id);
    return id;
}

/* The id is free only once its record has gone. */
void record_drop(uint32_t *id)
{
    if (!*id)
        return;
    atomic_store_explicit(&row_of(*id)->object, NULL, memory_order_release);
    row_of(*id)->inherited = false;
    record_touch(*id);
    *id = 0;
}

void *record_object(uint32_t id)
{
    return id ? row_of(id)->object : NULL;
}

uint32_t record_adopt(const struct coder *coder, void *object)
{
    row_of(coder->id)->object = object;
    return coder->id;
}

/* Returns the record's size, which may be more than there was room for. */
static size_t encode(uint32_t id, unsigned char *bytes, size_t room)
{
    struct coder coder = {.id = id, .size = room};
    coder.bytes = bytes;
    kinds_by_type[row_of(id)->type]->code(&coder, record_object(id));
    return coder.at;
}

static int write_row(uint32_t id, struct row *row)
{
    unsigned char small[1024];
    if (row->place)
        record_file_remove(row->place);
    row->place = 0;
    if (!row->object)
        return 0;
    size_t size = encode(id, small, sizeof small);
    TRY(record_file_add(id, row->type, size, &row->place));
    if (size <= sizeof small)
        memcpy(record_file_at(row->place)->bytes, small, size);
    else
        encode(id, record_file_at(row->place)->bytes, size);
    return 0;
}

void records_commit(void)
{
    if (!first_touched || state == LOADING)
        return;
    lock_assert_held();
    for (uint32_t id; (id = first_touched);) {
        struct row *row = row_of(id);
        first_touched = row->next;
        row->touched = false;
        watches_wake(id);
        if (row->type == ENTRY_RECORD || row->type == STORAGE_RECORD || row->type == HOLD_RECORD)
            watches_wake(ANY_NAME_OR_STORAGE);
        if (state == KEPT && write_row(id, row) < 0) {
            syslog(LOG_CRIT, "%s, so the mount is unguarded from now on", error_text());
            record_file_abandon();
            state = UNKEPT;
        }
        if (!row->object)
            free_row(id);
    }
    if (state != KEPT)
        return;
    records_checkpoint(false);
    record_file_commit();
    records_checkpoint(true);
}

int records_check_room(size_t files)
{
    return state == KEPT ? record_file_reserve(HEADROOM + files * BYTES_FOR_A_FILE) : 0;
}

size_t records_audit(void)
{
    for (uint32_t id = 1; id <= last_id; id++) {
        const struct row *row = row_of(id);
        const struct stored *stored = row->object ? record_file_at(row->place) : NULL;
        unsigned char now[1024];
        if (stored && (encode(id, now, sizeof now) != stored->size ||
                       (stored->size <= sizeof now && memcmp(now, stored->bytes, stored->size) != 0))) {
            syslog(LOG_CRIT, "an object of type %u changed, and was not touched", row->type);
            abort();
        }
    }
    return last_id;
}

static int list_records(void)
{
    for (uint32_t place = 0; (place = record_file_next(place));) {
        const struct stored *stored = record_file_at(place);
        const struct record_kind *kind = stored->type < RECORD_TYPES ? kinds_by_type[stored->type] : NULL;
        if (!kind)
            return fail(EPROTO, "the records are of a later release than gpufs " GPUFS_VERSION);
        while (last_id < stored->id)
            add_row();
        struct row *row = row_of(stored->id);
        row->object = kind->size ? must(calloc(1, kind->size)) : NULL;
        row->place = place;
        row->type = stored->type;
        row->inherited = true;
        *APPEND(inherited[row->type].ids, inherited[row->type].count) = stored->id;
    }
    for (uint32_t id = last_id; id > 0; id--)
        if (!row_of(id)->place)
            free_row(id);
    return 0;
}

static int compare_births(const void *first, const void *second)
{
    uint64_t a = record_file_at(row_of(*(const uint32_t *)first)->place)->born;
    uint64_t b = record_file_at(row_of(*(const uint32_t *)second)->place)->born;
    return (a > b) - (a < b);
}

static int read_kind(const struct record_kind *kind)
{
    uint32_t *ids = inherited[kind->type].ids;
    size_t count = inherited[kind->type].count;
    if (kind->ordered && count > 0)
        qsort(ids, count, sizeof *ids, compare_births);
    for (size_t i = 0; i < count; i++) {
        struct stored *stored = record_file_at(row_of(ids[i])->place);
        TRY(kind->code(&(struct coder){true, ids[i], stored->bytes, stored->size, 0}, record_object(ids[i])));
    }
    return 0;
}

int records_load(int fd, const struct record_kind *const *kinds)
{
    assert(last_id == 0);
    state = LOADING;
    reading_order = kinds;
    for (; *kinds; kinds++)
        kinds_by_type[(*kinds)->type] = *kinds;
    TRY(record_file_open(fd));
    TRY(list_records());
    for (kinds = reading_order; *kinds; kinds++)
        TRY(read_kind(*kinds));
    return 0;
}

int records_own(void)
{
    TRY(record_file_own());
    state = KEPT;
    return 0;
}

void records_resume(void)
{
    size_t count = 0;
    while (reading_order[count])
        count++;
    while (count > 0) {
        const struct record_kind *kind = reading_order[--count];
        for (size_t i = 0; kind->resume && i < inherited[kind->type].count; i++) {
            const struct row *row = row_of(inherited[kind->type].ids[i]);
            if (row->inherited)
                kind->resume(row->object);
        }
        free(inherited[kind->type].ids);
    }
}
