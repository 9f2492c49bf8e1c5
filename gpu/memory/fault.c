/* Faults, and the storages that bear them. */
#include "gpu/memory/fault.h"

struct fault *fault_new(const char *cause, struct account *account)
{
    struct fault *fault = NEW(struct fault);
    *fault = (struct fault){
        .id = record_new(FAULT_RECORD, fault), .refs = 1, .account = account, .cause = copy_text(cause)};
    return fault;
}

void fault_unref(struct fault *fault)
{
    if (fault && --fault->refs == 0) {
        record_drop(&fault->id);
        free(fault->cause);
        free(fault);
    }
}

struct borne_fault {
    struct fault *fault;
    uint64_t owner_resets; /* when it came */
    uint64_t overwritten;  /* of the latest: the bytes from the start that have been written since */
    struct borne_fault *next;
};

/* An owner does not depend on another user's reset to get at their own bytes. */
static bool stands(const struct storage *storage, const struct borne_fault *borne)
{
    const struct fault *fault = borne->fault;
    if (fault->cleared || (fault->ends_at_reset && fault->account->resets >= fault->ends_at_reset))
        return false;
    return fault->account->uid == storage->account->uid || storage->account->resets == borne->owner_resets;
}

static void drop(struct borne_fault **link)
{
    struct borne_fault *borne = *link;
    *link = borne->next;
    fault_unref(borne->fault);
    free(borne);
}

void storage_add_fault(struct storage *storage, struct fault *fault)
{
    struct borne_fault *added = NEW(struct borne_fault);
    *added = (struct borne_fault){
        .fault = fault, .owner_resets = storage->account->resets, .next = storage->faults};
    fault->refs++;
    storage->faults = added;
    record_touch(storage->id);
    for (struct borne_fault **link = &added->next; *link;)
        if ((*link)->fault == fault || !stands(storage, *link))
            drop(link);
        else
            link = &(*link)->next;
}

void storage_copy_faults(struct storage *to, const struct storage *from)
{
    for (const struct borne_fault *borne = from->faults; borne && to != from; borne = borne->next)
        if (stands(from, borne))
            storage_add_fault(to, borne->fault);
}

void storage_clear_faults(struct storage *storage)
{
    record_touch(storage->id);
    while (storage->faults)
        drop(&storage->faults);
}

struct fault *storage_fault(const struct storage *storage)
{
    for (const struct borne_fault *borne = storage->faults; borne; borne = borne->next)
        if (stands(storage, borne))
            return borne->fault;
    return NULL;
}

int storage_check_readable(const struct storage *storage)
{
    const struct fault *fault = storage_fault(storage);
    if (fault && fault->ends_at_reset == FAULT_OUTLASTS_RESETS)
        return fail(EIO, "%s: overwrite it", fault->cause);
    if (fault)
        return fail(EIO,
                    "the work of user %u that was to write the buffer failed: overwrite it, or as that user, "
                    "reset the directory that ran it, or the device's if that is gone%s",
                    fault->account->uid,
                    fault->account->uid == storage->account->uid ? ""
                                                                 : "; or as its owner, reset the device's");
    return 0;
}

void storage_overwritten(struct storage *storage, uint64_t offset, uint64_t size, uint64_t total)
{
    if (!storage->faults || offset > storage->faults->overwritten)
        return;
    storage->faults->overwritten = MAX(storage->faults->overwritten, offset + size);
    record_touch(storage->id);
    if (storage->faults->overwritten >= total)
        storage_clear_faults(storage);
}

void code_borne_faults(struct coder *coder, struct storage *storage)
{
    uint64_t overwritten = code_value(coder, storage->faults ? storage->faults->overwritten : 0);
    for (struct borne_fault **link = &storage->faults; code_value(coder, *link != NULL);
         link = &(*link)->next) {
        if (!*link)
            *link = NEW(struct borne_fault);
        CODE_REFERENCE(coder, (*link)->fault);
        CODE(coder, (*link)->owner_resets);
    }
    if (coder->reading && storage->faults)
        storage->faults->overwritten = overwritten;
}

static int code_fault(struct coder *coder, void *object)
{
    struct fault *fault = object;
    CODE_ID(coder, fault->account);
    CODE(coder, fault->cleared);
    CODE(coder, fault->ends_at_reset);
    code_text(coder, &fault->cause);
    if (coder->reading) {
        fault->id = coder->id;
        fault->refs = 1;
    }
    return 0;
}

static void resume_fault(void *fault)
{
    fault_unref(fault);
}

const struct record_kind fault_records = {FAULT_RECORD, sizeof(struct fault), false, code_fault,
                                          resume_fault};
