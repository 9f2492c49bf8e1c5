/* The devices that a mount serves, and the count of what each holds. They live as long as the server. */
#pragma once

#include "gpu/device/backend.h"
#include "gpu/device/quota.h"
#include "gpu/records/record.h"
#include "gpu/shape/form.h"

#define DEVICES_MAX 65

struct device_options {
    char *devices; /* such as "0:2:cpu"; NULL for all */
    struct amount size, user_size, spill;
    bool managed;
    double kernel_timeout, compile_timeout, worker_idle, sleep_timeout; /* seconds */
};

struct device {
    char id[12]; /* its directory: a GPU's index when the mount was made */
    const struct backend *backend;
    int index;     /* in this process */
    char *trouble; /* why this server cannot reach it, or some of its memory; or NULL */
    struct device_facts facts;
    const struct device_options *options;
    _Atomic uint64_t limit; /* changes under the server's lock, and only a spill's may be less than `used` */
    /* Each device has a *spill*: host memory for what it has evicted, which is a device too, and knows its
     * home. All spills share one limit: see spill_limit.h. */
    struct device *spill, *home;

    /* Under the server's lock. */
    uint64_t used, user_limit;
    uint64_t crowded_out; /* of its room, what other programs held when it was last found full */
    struct account *accounts;
    unsigned arriving; /* regions that are counted as used, and on their way to a storage */
    unsigned freeing;  /* regions that are counted as used, and on their way out */
    uint64_t bytes_in, bytes_out, bytes_copied, launches, faults;
    uint64_t spilled, evictions, returns, bytes_evicted, bytes_unchanged, bytes_returned;
    bool is_prepared;          /* for eviction */
    struct storage *evictable; /* the managed that are resident, least recently used first */
    struct {
        uint64_t since, until;
    } precedence; /* see residence/sleeper.h */

    struct lane *idle_lanes; /* under the lock in lane.c */
};

/* What one user holds and runs on one device. */
struct account {
    uint32_t id;
    struct device *device;
    uid_t uid;
    struct quota *quota;
    uint64_t used;
    uint64_t displaced;                     /* in a spill: what other users' need of room has put there */
    struct slab *open_slabs[16];            /* by size class */
    uint64_t refused_sizes, refused_region; /* see residence/survey.h */

    /* See order/stream.h. */
    struct stream *busy_streams, *failed_streams;
    unsigned busy_homeless;
    uint64_t resets;      /* in the device's own directory */
    char *untold_failure; /* of a directory that is gone, until `sync device` has reported it */
    struct account *next;
};

extern struct device *devices[DEVICES_MAX];
extern size_t device_count;

/* Holds pinned buffers, and so exists even where the mount does not list it. */
extern struct device *host_device;

/* Waits. Set by the tree: frees the buffers that were removed, which may have waited for the kernel. */
extern void (*device_collect)(void);

/* What a request lacks: of the device, of its user's share, and of RAM that a GPU shares with the host. */
struct shortage {
    uint64_t on_device, of_user, of_ram;
    uint64_t since; /* when it began to look for room */
    bool may_tidy;  /* packs have not been gathered for it yet */
};

/* Waits. Set by data/tidy.c: makes some room, or waits for the chance. 0 means that it is worth looking
 * again. */
extern int (*device_reclaim)(const struct account *account, struct shortage shortage);

/* As `df` shows it. Other programs may have taken some of the `room`, which leaves what is `available`. */
struct capacity {
    uint64_t size, room, available;
};

static inline uint64_t excess(uint64_t bytes, uint64_t most)
{
    return bytes - MIN(bytes, most);
}

static inline bool amount_is_set(struct amount amount)
{
    return amount.bytes || amount.percent > 0;
}

uint64_t amount_of(struct amount amount, uint64_t whole, double usual_percent);
/* Whether this is `all` or a list such as 0:2:cpu, in any letter case. */
bool devices_list_is_valid(const char *list);
/* Unlocked. With no GPU, the default list is `cpu`, and standard error hears why. */
int devices_open(const struct device_options *options);

/* For open.c. The first is `cpu`. */
struct device *device_new(const struct backend *backend, int index, const struct device_facts *facts,
                          const struct device_options *options);

/* Reading opens the recorded devices, in place of devices_open(). A GPU that does not open is *absent*: it
 * keeps its place and its memory, and whatever needs it fails. */
int code_device_list(struct coder *coder, const struct device_options *options);
void code_device_trouble(struct coder *coder);
/* The records have a device's id only as the name of its directory. */
void device_inherit_id(struct device *device, const char *id);
/* Keeps the calling thread's error as its `trouble`. */
void device_note_trouble(struct device *device);
/* Fails if a device has trouble that it did not have under the last server. */
int devices_check_none_lost(void);
/* ENODEV if it is absent. */
int device_check_present(const struct device *device);
extern const struct backend absent_backend;

/* These wait. Afterwards, `used` no longer counts what was removed before. */
void device_settle(const struct device *device);
void devices_print(FILE *out);
uint64_t device_free_bytes(struct device *device);
/* Of one device, or with NULL of all. */
struct capacity devices_capacity(const struct device *only);
/* For every device, or for none if one holds more than `size`. */
int devices_resize(struct amount size, struct amount user_size);

/* What is left of its limit, of any RAM that it shares with a GPU, and of both. */
uint64_t device_own_room(const struct device *device);
uint64_t device_ram_room(const struct device *device);
uint64_t device_room(const struct device *device);

struct account *device_account(struct device *device, uid_t uid);
/* Waits, while it makes room for so many more bytes. */
int account_check(const struct account *account, uint64_t bytes);
/* Waits. For when other programs have filled the device: 0 if it is worth trying again. `since` is when the
 * request began. */
int account_evict(const struct account *account, uint64_t since);
/* Whether so much could never be on the device at once. */
bool account_is_outgrown(const struct account *account, uint64_t bytes);
struct shortage account_shortage(const struct account *account, uint64_t bytes);
/* Lets the calling thread pass every limit, for a move that ends with less memory than it began with. */
void accounts_overdraw(bool allowed);

/* Whether the device can have a buffer of this form, space aside. */
int device_check_form(const struct device *device, const struct form *form);

/* It may be NULL, or a spill. Every server of a mount has the same devices. */
void code_device(struct coder *coder, struct device **device);
extern const struct record_kind account_records;
