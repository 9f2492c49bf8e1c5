/* What each user may make the server hold, besides the memory of buffers, so that no one can use up what the
 * others need. All of it is under the server's lock. */
#pragma once

#include "gpu/base/reserve.h"
#include "gpu/records/coder.h"

#include <uthash.h>

enum quota_kind {
    QUOTA_FILES,       /* files, directories and further hard links */
    QUOTA_MEMORY,      /* bytes of pictures, imports, queued commands and the like */
    QUOTA_OPEN,        /* bytes of open files and listings. Apart, so that a user can always read `.log` */
    QUOTA_LOGS,        /* bytes */
    QUOTA_DESCRIPTORS, /* of the server's */
    QUOTA_WAITERS,     /* requests that each keep a thread waiting */
    QUOTA_IMPORTS,
    QUOTA_CLIENTS, /* connections to the socket */
    QUOTA_KINDS
};

/* It lives as long as the server. */
struct quota {
    uid_t uid;
    uint64_t used[QUOTA_KINDS];
    struct log_line *log_lines; /* of all the user's logs, oldest first */
    UT_hash_handle hh;
};

/* What one thing holds. It starts as zeros. */
struct charge {
    struct quota *quota;
    enum quota_kind kind;
    uint64_t amount;
};

/* `descriptors` are for all users together. Until this is called, those and the other two have no limit. */
void quotas_start(uint64_t files, uint64_t memory, uint64_t descriptors);
struct quota *quota_of(uid_t uid);
uint64_t quota_limit(enum quota_kind kind);
/* What all users hold together. */
uint64_t quota_total(enum quota_kind kind);
bool quota_has_most(const struct quota *quota, enum quota_kind kind);

/* Whether the user may have this much more, and the host has memory to spare. */
int quota_check(const struct quota *quota, enum quota_kind kind, uint64_t more);
/* Counts what was checked, or cannot be refused. A negative amount gives back. */
void quota_add(struct quota *quota, enum quota_kind kind, int64_t amount);

/* Raises or lowers a charge, or moves it to another user. On failure it is as it was. */
int charge_set(struct charge *charge, uid_t uid, enum quota_kind kind, uint64_t amount);
/* Likewise, for what cannot be refused. */
void charge_force(struct charge *charge, uid_t uid, enum quota_kind kind, uint64_t amount);
void charge_clear(struct charge *charge);
void code_charge(struct coder *coder, struct charge *charge, enum quota_kind kind);
