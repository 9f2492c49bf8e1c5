/* Members: the processes of programs under `gpufs exec`. See common/program.h for what they say, and
 * gpu/residence/sleeper.h for when they sleep.
 *
 *   member.c      joining, the line, and a process's end
 *   allocation.c  its memory, as files
 *   waking.c      bringing that back, and the room that there is for more */
#pragma once

#include "fs/socket/attach.h"
#include "gpu/residence/sleeper.h"

/* Its line and each of its requests hold a reference. */
struct member {
    uint32_t id; /* 0 once it has ended */
    int refs;
    struct client *line; /* NULL likewise */
    uint64_t key;
    uid_t uid; /* who owns its files */
    struct sleeper sleeper;
    uint64_t waking; /* how many times it has been woken */
    bool is_waking;
    struct allocation *allocations;
    struct node *directories[GPUFS_SLOTS]; /* with references */
    uint64_t outside[GPUFS_SLOTS];         /* as counted in each */
    struct charge charge;
    struct member *prev, *next;
};

struct allocation {
    uint32_t id;
    struct member *member;
    uint64_t number;
    uint32_t slot;
    /* With a reference. It is NULL if the allocation is *vacant*: freed and still mapped, so that the next
     * of its size is quick. */
    struct node *node;
    bool imported; /* the file is another process's */
    struct loan loan;
    struct charge charge;
    UT_hash_handle hh;
};

extern struct member *members;
extern const struct record_kind member_records, allocation_records;

/* Unlocked. Hears a client that is a line until it closes, and then ends its member. */
void member_serve(struct client *line);
/* Waits. Does nothing for a client that is no line. */
void member_end(struct client *line);

/* These answer verbs. All but the first are given the exchange's `member`. */
answerer member_join, allocation_make, allocation_import, allocation_map, allocation_free, member_wake,
    member_measure, member_make_room, put_in_allocation;

/* Gives the exchange its member, for which the thread then acts until member_leave(). */
int member_enter(struct exchange *exchange);
void member_leave(struct exchange *exchange);

/* The rest is for those files. */

/* A request waits, and the process may end meanwhile. */
int member_check_alive(const struct member *member);
/* For the request's slot. */
int member_directory(const struct exchange *exchange, struct node **directory);
/* One use of each of its storages, with references. */
struct member_uses {
    struct use *uses;
    size_t count;
};
int member_list_uses(const struct member *member, struct member_uses *list);
void member_uses_clear(struct member_uses *list);
/* Waits. Evicts all that it can of one that sleeps. */
int member_evict(struct member *member);

/* What is left to do once allocations have ended, since it waits: names have gone that the kernel must hear
 * of, and files that stay may have to be withdrawn. Starts as zeros, and holds references. */
struct notices {
    struct stale_name {
        struct node *directory;
        char *name;
    } * names;
    struct node **detached;
    size_t count, detached_count;
};
void notices_drop_name(struct notices *notices, const struct entry *entry);
/* Waits. */
void notices_send(struct notices *notices);

/* ENOENT if there is none. */
int allocation_find(const struct member *member, uint64_t number, struct allocation **found);
/* Neither waits. The files stay if their directory is to be kept. */
void allocations_end(struct member *member, struct notices *notices);
void allocations_end_vacant(struct member *member);
