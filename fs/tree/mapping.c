/* Baselines of the pages that the kernel holds of a buffer. */
#include "fs/tree/mapping.h"

#include "fs/tree/file.h"
#include "gpu/records/lock.h"

/* No page is smaller, and the kernel's are made of whole ones. */
#define PAGE (4 * KIB)
/* Lets a mapping get on between one trim and the next, however little memory its user has left. */
#define NEVER_TRIMMED (8 * MIB)
#define TRIM_AWAITED (20 * MILLISECOND)

struct baseline {
    uint64_t offset;
    uint64_t read_number; /* of the read that gave it */
    size_t live;          /* stores past so many bytes have been superseded */
    UT_hash_handle hh;
    unsigned char bytes[PAGE];
};

struct mapping {
    struct baseline *baselines;
    struct charge charge;
    bool trimming;
};

static uint64_t reads;

static struct baseline *find(const struct node *node, uint64_t offset)
{
    lock_assert_held();
    struct baseline *baseline = NULL;
    if (node->mapping)
        HASH_FIND(hh, node->mapping->baselines, &offset, sizeof offset, baseline);
    return baseline;
}

/* NULL if the user has no memory for it. */
static struct baseline *add(struct mapping *mapping, uid_t uid, uint64_t offset)
{
    if (charge_set(&mapping->charge, uid, QUOTA_MEMORY, mapping->charge.amount + sizeof(struct baseline)) < 0)
        return NULL;
    struct baseline *baseline = NEW(struct baseline);
    baseline->offset = offset;
    HASH_ADD(hh, mapping->baselines, offset, sizeof offset, baseline);
    return baseline;
}

static void drop_until(struct mapping *mapping, uint64_t last_read)
{
    struct baseline *baseline = mapping->baselines, *next;
    HASH_CLEAR(hh, mapping->baselines);
    for (; baseline; baseline = next) {
        next = baseline->hh.next;
        if (baseline->read_number > last_read)
            HASH_ADD(hh, mapping->baselines, offset, sizeof baseline->offset, baseline);
        else
            free(baseline);
    }
    if (mapping->charge.quota)
        charge_force(&mapping->charge, mapping->charge.quota->uid, QUOTA_MEMORY,
                     HASH_COUNT(mapping->baselines) * sizeof *baseline);
}

void mapping_note_read(struct node *node, uint64_t offset, const unsigned char *bytes, size_t size)
{
    const struct handle *mapper = node_find_open(node, R_OK | W_OK);
    if (!mapper)
        return;
    if (!node->mapping)
        node->mapping = NEW(struct mapping);
    node_set_announced(node);
    reads++;
    for (size_t at = 0; at < size; at += PAGE) {
        struct baseline *baseline = find(node, offset + at);
        if (!baseline)
            baseline = add(node->mapping, mapper->uid, offset + at);
        if (!baseline)
            continue;
        size_t length = MIN(size - at, PAGE);
        memcpy(baseline->bytes, bytes + at, length);
        memset(baseline->bytes + length, 0, PAGE - length);
        baseline->read_number = reads;
        baseline->live = PAGE;
    }
}

void mapping_note_write(struct node *node, uint64_t offset, const unsigned char *bytes, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        size_t within = (offset + at) % PAGE;
        length = MIN(size - at, PAGE - within);
        struct baseline *baseline = find(node, offset + at - within);
        if (baseline)
            memcpy(baseline->bytes + within, bytes + at, length);
    }
}

static void merge_page(struct baseline *baseline, unsigned char *page, const unsigned char *present,
                       size_t size)
{
    bool changed_by_others = baseline->live < size || memcmp(baseline->bytes, present, size) != 0;
    if (!changed_by_others)
        memcpy(baseline->bytes, page, size);
    for (size_t i = 0; changed_by_others && i < size; i++) {
        bool stored = i < baseline->live && page[i] != baseline->bytes[i];
        baseline->bytes[i] = page[i];
        if (!stored)
            page[i] = present[i];
    }
    baseline->live = PAGE;
}

void mapping_merge(struct node *node, uint64_t offset, unsigned char *pages, const unsigned char *present,
                   size_t size)
{
    for (size_t at = 0; at < size; at += PAGE) {
        struct baseline *baseline = find(node, offset + at);
        if (baseline)
            merge_page(baseline, pages + at, present + at, MIN(size - at, PAGE));
    }
}

void mapping_supersede(struct node *node, uint64_t offset)
{
    lock_assert_held();
    if (!node->mapping)
        return;
    for (struct baseline *baseline = node->mapping->baselines; baseline; baseline = baseline->hh.next)
        baseline->live = MIN(baseline->live, offset - MIN(offset, baseline->offset));
}

/* The baselines may have half of what their user has left. */
void mapping_trim(struct node *node, void (*drop_pages)(const struct node *, uint64_t offset, uint64_t size))
{
    lock_assert_held();
    struct mapping *mapping = node->mapping;
    if (!mapping || mapping->trimming || mapping->charge.amount < NEVER_TRIMMED ||
        quota_check(mapping->charge.quota, QUOTA_MEMORY, mapping->charge.amount) == 0)
        return;
    uint64_t last_read = reads, end = 0;
    for (const struct baseline *baseline = mapping->baselines; baseline; baseline = baseline->hh.next)
        end = MAX(end, baseline->offset + PAGE);
    mapping->trimming = true;
    drop_pages(node, 0, end);
    /* The last mapper may have gone meanwhile, and another come. */
    if (node->mapping) {
        drop_until(node->mapping, last_read);
        node->mapping->trimming = false;
    }
    lock_wake();
}

/* Only briefly, since the trim may be waiting for the very page that is to be read. */
void mapping_await_trim(const struct node *node)
{
    uint64_t deadline = clock_now() + TRIM_AWAITED;
    while (node->mapping && node->mapping->trimming && clock_now() < deadline)
        lock_wait_firmly();
}

void mapping_drop(struct node *node)
{
    if (!node->mapping)
        return;
    drop_until(node->mapping, UINT64_MAX);
    charge_clear(&node->mapping->charge);
    free(node->mapping);
    node->mapping = NULL;
}
