/* A fault: a failure of queued work, shared by its stream and by each storage that the work was to write.
 * Such a storage cannot be read until a reset, or until something has really replaced all of its bytes. */
#pragma once

#include "gpu/memory/storage.h"

struct fault {
    uint32_t id;
    int refs;
    struct account *account; /* whose work it was */
    bool cleared;            /* by a reset of its stream */
    uint64_t ends_at_reset;  /* with no stream left to reset: the count of `resets` that clears it. Else 0 */
    char *cause;
};

/* As `ends_at_reset`. */
#define FAULT_OUTLASTS_RESETS UINT64_MAX

struct fault *fault_new(const char *cause, struct account *account);
void fault_unref(struct fault *fault);

/* A storage bears each until that one is cleared, so one stream's reset does not hide another's failure. */
void storage_add_fault(struct storage *storage, struct fault *fault);
void storage_copy_faults(struct storage *to, const struct storage *from);
void storage_clear_faults(struct storage *storage);
/* One that has not been cleared, or NULL. */
struct fault *storage_fault(const struct storage *storage);
/* EIO if there is one. */
int storage_check_readable(const struct storage *storage);
/* Notes a finished write to a file of `total` bytes. One that is overwritten from start to end is readable.
 */
void storage_overwritten(struct storage *storage, uint64_t offset, uint64_t size, uint64_t total);

void code_borne_faults(struct coder *coder, struct storage *storage);
extern const struct record_kind fault_records;
