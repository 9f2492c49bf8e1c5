/* Traffic: the transfers to and from a storage that go on after their requests have been answered. */
#pragma once

#include "common/base.h"

struct storage;

/* A storage's part. */
struct traffic {
    struct slot *slots; /* whose transfers are in flight */
    unsigned promised;  /* writes that have returned, and whose upload is not yet queued */
    unsigned flushers;  /* threads that wait for those */
    char *lost_upload;  /* why an upload failed after its write had returned */
};

/* Waits for the uploads to these bytes of a storage and, before a write, for the downloads too. */
void storage_await_transfers(struct storage *storage, uint64_t begin, uint64_t end, bool write);

/* These enclose the time from the answer to a write until its upload is queued. */
void storage_promise_upload(struct storage *storage);
void storage_end_promise(struct storage *storage);
/* Waits for every write that has been answered, and reports and forgets a lost upload. */
int storage_flush(struct storage *storage);

/* Keeps the calling thread's error as that of an upload whose write had already returned. */
void storage_lose_upload(struct storage *storage);
/* Fails if there is one. Only a flush may `forget` it: the kernel turns the error of one part of a large
 * write into a short count, which the client would answer by writing on. */
int storage_report_lost_upload(struct storage *storage, bool forget);
