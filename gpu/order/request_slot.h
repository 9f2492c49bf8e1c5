/* Request slots: those that the kernel's requests arrive in. They are parts of a memfd that the keeper holds,
 * so the next server finds each request that was under way, and the bytes of each write that had been
 * answered and had not yet reached the device. */
#pragma once

#include "gpu/memory/slot.h"

/* Before any is taken. Gives how many the last server had, each of which must be claimed or passed over. */
int request_slots_open(int fd);
/* Unlocked. Reads from one of those. `at` counts from its payload. */
int request_slot_peek(uint32_t index, int64_t at, void *to, size_t size);
/* Waits. */
int request_slot_claim(uint32_t index, struct slot **slot);
void request_slot_pass_over(uint32_t index);

/* Both wait. */
int request_slot_take(struct slot **slot);
void request_slot_give_back(struct slot *slot);

/* Both unlocked. With a kill pending, the kernel fails a request whose copy meets a page fault, so a slot
 * needs its pages before it takes one. It can spare those past `used` for as long as that request waits. */
void request_slot_fill(struct slot *slot);
void request_slot_thin(struct slot *slot, size_t used);

/* Notes where the payload is bound, until its upload has been awaited. The caller has a use of those bytes.
 */
void request_slot_set_destination(struct slot *slot, const struct content *to, uint64_t offset,
                                  uint64_t size);
