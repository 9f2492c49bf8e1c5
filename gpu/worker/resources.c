/* The memory and programs that a worker has been lent. */
#include "gpu/worker/task.h"

#include "gpu/worker/self.h"

#include <uthash.h>

struct piece {
    uint64_t chunk, size;
};

struct loan {
    uint64_t id;
    void *kernel;
    const struct backend *backend; /* whose memory it is: the host's, if pinned */
    int index;
    uint64_t address, total, mapped, for_kernels;
    uint64_t filled; /* the end of what steps have been issued to write over */
    struct piece *pieces;
    size_t piece_count;
    UT_hash_handle hh;
};

static struct loan *loans;

static struct loan *find_loan(uint64_t id)
{
    struct loan *loan;
    HASH_FIND(hh, loans, &id, sizeof id, loan);
    return loan;
}

static struct loan *add_loan(uint64_t id)
{
    struct loan *loan = NEW(struct loan);
    loan->id = id;
    HASH_ADD(hh, loans, id, sizeof id, loan);
    return loan;
}

static int map_chunk(const struct resource *message, int fd)
{
    struct loan *loan = find_loan(message->id);
    if (!loan) {
        loan = add_loan(message->id);
        loan->backend = message->pinned ? &cpu_backend : self.backend;
        loan->index = message->pinned ? 0 : self.index;
        loan->total = message->total;
        TRY(loan->backend->range_reserve(loan->index, loan->total, &loan->address));
        loan->for_kernels = loan->address;
    }
    struct piece *piece = APPEND(loan->pieces, loan->piece_count);
    piece->size = message->size;
    TRY(loan->backend->chunk_import(loan->index, fd, &piece->chunk));
    TRY(loan->backend->map(loan->index, loan->address + loan->mapped, piece->size, piece->chunk));
    loan->mapped += piece->size;
    if (message->pinned && loan->mapped == loan->total)
        TRY(self.backend->pin(self.index, pointer_to(loan->address), loan->total, &loan->for_kernels));
    return 0;
}

static int load_program(uint64_t id, int fd)
{
    AUTO(blob_clear) struct blob image = {0};
    TRY(blob_read(&image, fd, IMAGE_MAX));
    AUTO_FREE char *entry = copy_text(image.bytes);
    /* A loader wants the image aligned, and text ended. */
    image.size -= strlen(entry) + 1;
    memmove(image.bytes, image.bytes + strlen(entry) + 1, image.size + 1);
    return self.backend->engine->load(&image, entry, &add_loan(id)->kernel);
}

static void give_back(struct loan *loan)
{
    if (loan->kernel)
        self.backend->engine->unload(loan->kernel);
    if (loan->backend && loan->backend != self.backend)
        self.backend->unpin(self.index, pointer_to(loan->address));
    for (uint64_t i = 0, at = loan->address; loan->backend && i < loan->piece_count;
         at += loan->pieces[i++].size) {
        loan->backend->unmap(loan->index, at, loan->pieces[i].size);
        loan->backend->chunk_destroy(loan->index, loan->pieces[i].chunk);
    }
    if (loan->backend)
        loan->backend->range_free(loan->index, loan->address, loan->total);
    HASH_DEL(loans, loan);
    free(loan->pieces);
    free(loan);
}

int resource_apply(const struct resource *message, int fd)
{
    if (message->type == SAY_MAP)
        return map_chunk(message, fd);
    if (message->type == SAY_LOAD)
        return load_program(message->id, fd);
    struct loan *loan = find_loan(message->id);
    if (loan)
        give_back(loan);
    return 0;
}

uint64_t resource_address(const struct arg *arg)
{
    const struct loan *loan = find_loan(arg->region);
    return loan ? loan->for_kernels + arg->offset : 0;
}

bool resource_note_fill(const struct arg *arg)
{
    struct loan *loan = find_loan(arg->region);
    if (!loan || arg->filled <= HUGE_PAGE || arg->offset + arg->filled <= loan->filled)
        return false;
    loan->filled = arg->offset + arg->filled;
    return true;
}

void *resource_kernel(uint64_t program)
{
    return find_loan(program)->kernel;
}
