/* A bounded log of lines, oldest first. Each line remembers which writer of commands it answers. */
#pragma once

#include "gpu/device/quota.h"
#include "gpu/records/record.h"

#define LOG_BYTES (256 * KIB)
#define LOG_LINES 8192

struct log {
    uint32_t id; /* of its stream's record */
    struct quota
        *quota; /* a user's oldest lines go, in whichever log, when all of them together are too many */
    struct log_line *lines;
    size_t bytes;
    uint64_t last_number;
    uint64_t dropped_number, dropped_reply_to; /* of the newest line that has gone */
};

/* A `reply_to` for a new writer of commands, which tells its sandbox too. */
uint64_t log_new_writer(uint64_t sandbox);

/* Adds users' text as one line, with control characters spelled out. */
void log_line(struct log *log, uint64_t reply_to, const char *format, ...) PRINTF(3);
/* Adds a compiler's or a kernel's output, line by line. Returns how many there were. */
size_t log_output(struct log *log, uint64_t reply_to, const char *text, size_t size);
/* The line for a failure: what was asked, and why it failed. */
void log_error(struct log *log, uint64_t reply_to, const char *request, const char *cause);

/* Both are of the lines that are newer than number `seen`. A reader in a sandbox gets no answers to commands
 * from outside it, which may tell of what it cannot reach. */
void log_print(const struct log *log, uint64_t seen, uint64_t sandbox, FILE *out);
size_t log_bytes(const struct log *log, uint64_t seen, uint64_t sandbox);
/* Copies whole lines for one writer that are newer than `*seen`, and moves that on. Returns their size. */
size_t log_collect(const struct log *log, uint64_t reply_to, uint64_t *seen, char *out, size_t room);
void log_clear(struct log *log);

extern const struct record_kind line_records;
