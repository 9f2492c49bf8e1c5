/* The tree: nodes, their kinds, and open files. All of it is under the server's lock (gpu/records/lock.h). */
#pragma once

#include "common/look.h"
#include "common/protocol.h"
#include "fs/tree/caller.h"
#include "gpu/data/buffer.h"
#include "gpu/data/reader.h"

#include <limits.h>
#include <sys/stat.h>
#include <uthash.h>

struct entry {
    struct node *directory, *node;
    uint32_t id;
    bool imported;             /* made by an import of the directory, which may therefore replace it */
    struct original *original; /* or NULL: what that import called it. See fs/formats/original.h */
    struct entry *prev, *next; /* among its node's names */
    UT_hash_handle hh;
    char name[];
};

struct directory {
    struct entry *entries;
    struct node *views;             /* `.as`, once it has been looked up */
    struct user_state *user_states; /* see user_state.h */
    char *metadata;                 /* JSON, from the import that made it */
    uint32_t metadata_id;
    uint64_t version;  /* changes with its names, and when it is given one */
    char *former_name; /* once it has been replaced: see directory_current() */

    /* See origin.h. */
    bool loaded;
    uid_t loader;
    struct gpufs_origin origin;
    uint64_t digest;

    /* See cache.h. */
    bool cache;
    struct node *prev_cache, *next_cache;

    /* See program_files.h. */
    struct program_directory {
        struct gpufs_origin run; /* zeros if it is no program's */
        bool keep;
        uint64_t last_number;
        unsigned members;
        uint64_t outside; /* bytes that those have from the driver itself */
    } program;
};

struct view {
    const struct view_format *format;
    char *name;
    size_t index_at;      /* where the name's index starts, if it shows a slice of the subject; or 0 */
    struct node *subject; /* NULL for an import of something new */
    bool is_new;
    uint8_t encoder;       /* of a picture that has been opened */
    struct node *next_new; /* among the imports of new names that are open */
};

/* A name, the kernel, an open file and a child each hold a reference. */
struct node {
    const struct kind *kind;
    uint32_t id; /* of its record, and so for the kernel. Whoever changes a field that is kept touches it */
    int refs;
    struct handle *handles;
    uint64_t lookups; /* the kernel's count of how often it was told of the node */
    uint64_t number;
    mode_t mode;
    uid_t uid;
    gid_t gid;
    nlink_t links;
    struct timespec accessed, modified, changed;
    struct entry *names;                      /* the entries that lead to it */
    struct node *parent;                      /* of the last name that it was given, which may have gone */
    struct device *device;                    /* NULL at the top. A buffer's is in the buffer. */
    bool cached;                              /* the kernel may hold pages of it */
    bool announced;                           /* it has changed in ways that the kernel had to be told of */
    bool must_withdraw;                       /* see rights.h */
    struct charge file_charge, memory_charge; /* its owner's, while it has a name; for text that it keeps */
    struct quota **linkers;                   /* who pays for each name after the first */
    size_t linker_count;
    uint64_t removed_at;
    bool emptied;
    uint64_t walk, surveyed; /* the last walks that met it, so that each takes a hard link once */
    uint32_t walk_entry;
    struct stamp {
        uint32_t format;
        uint64_t digest;
    } stamp;                                  /* of the import that made it: see origin.h */
    uint64_t size;                            /* of a file that stores no bytes, as it was last measured */
    bool sized;                               /* that needs no more measuring */
    struct gpufs_library library;             /* of a buffer */
    struct rewrite *rewrite;                  /* of a buffer, or NULL: see rewrite.h */
    struct mapping *mapping;                  /* likewise: see mapping.h */
    struct provenance *provenance;            /* likewise: see program_files.h */
    struct node *prev_removed, *next_removed; /* see removal.h */
    union {
        struct buffer buffer;
        struct directory directory;
        struct view view;
        char *target;
        dev_t special;
        uint8_t status; /* which status file it is */
    };
};

struct handle {
    uint32_t id; /* 0 until the kernel is told of it */
    struct node *node;
    /* Taken at the open, since the kernel checks no rights inside a command, and a release comes as root.
     * NULL for a buffer, whose rights the kernel does check. */
    struct user *user;
    uid_t uid;
    pid_t opener;
    int flags;
    bool busy;        /* calls on anything but a buffer take turns */
    uint64_t process; /* whose turn it is, by the kernel's name for the owner of its descriptors */
    bool closing;
    unsigned calls; /* under way */
    struct reader reader;
    struct blob text;
    void *state;
    uint64_t shown; /* a digest of what a view was opened on */
    struct ticket *ticket;
    struct charge charge;
    size_t state_size;         /* what `state` holds of host memory, for the charge */
    struct held_storage *held; /* see handle_hold() */
    struct content snapshot;   /* see buffer_file.h */
    struct claim snapshot_claim;
    bool keeps_snapshot;
    uint64_t resume_at;         /* where a reader that is part-way through a buffer goes on; else 0 */
    struct handle *prev, *next; /* of its node */
};

/* Where a read's bytes go. Called unlocked, and exactly once if the read succeeds. */
struct sink {
    void (*deliver)(void *context, const void *bytes, size_t size);
    void *context;
    bool fills_cache; /* the page cache */
};

struct listing {
    void (*add)(struct listing *, const char *name, uint64_t number, mode_t mode);
};

/* Each field is NULL to leave it alone. */
struct attributes {
    const uint64_t *size;
    const mode_t *mode;
    const uid_t *uid;
    const gid_t *gid;
    const struct timespec *accessed, *modified;
    bool drops_privileges; /* set-user-ID and set-group-ID go, as at a write */
};

/* Any of these may be NULL, and any may wait. */
struct kind {
    bool per_lookup; /* made anew for each lookup, so that the kernel keeps nothing of it */
    bool unstored;   /* a change of size, mode or times succeeds, and does nothing */
    bool grows;      /* its size changes with no word to the kernel */
    /* Sets the node's `size`, for a file that must be open to have one. */
    int (*measure)(struct handle *);
    /* Sets it more cheaply, if that will do for the caller, and says whether it did. */
    bool (*estimate)(struct node *, const struct caller *, bool is_open);
    void (*stat)(struct node *, struct stat *); /* does not wait */
    /* Hears of a change that is not stored, and says whether it made use of it. Does not wait. */
    bool (*change)(struct node *, const struct attributes *);
    /* Both give a reference. */
    int (*lookup)(struct node *, const char *name, const struct caller *, struct node **found);
    int (*create)(struct node *, const char *name, mode_t, const struct caller *, struct node **made);
    int (*remove)(struct node *, const char *name, const struct caller *);
    /* Takes a file that is being renamed into this directory. */
    int (*adopt)(struct node *, const char *name, struct node *file, struct user *);
    void (*list)(struct node *, struct listing *);

    int (*open)(struct handle *);
    /* Without this, reads come from the handle's `text`. */
    int (*read)(struct handle *, uint64_t offset, size_t size, struct sink);
    ssize_t (*write)(struct handle *, uint64_t offset, const char *bytes, size_t size);
    /* `last` says that the opener, and not a process that inherited the file, is closing it. */
    int (*flush)(struct handle *, bool last);
    void (*release)(struct handle *);
    void (*destroy)(struct node *);

    /* Neither waits. They add to the records: see fs/restart/tree.c. Without the second, a handle's `text` is
     * kept. */
    int (*code)(struct coder *, struct node *);
    void (*code_handle)(struct coder *, struct handle *);
};

extern const struct kind buffer_kind, directory_kind, symlink_kind, special_kind;

extern struct node *tree_root;
extern const char *tree_mountpoint;

/* Waits. Set by the FUSE layer: makes the kernel forget what it knows of a node, or of a name in it. */
extern void (*tree_notify)(struct node *node, const char *name);
/* Likewise, but only its attributes, which needs no wait. */
extern void (*tree_forget_attributes)(const struct node *node);

/* It has no name yet. Its group is its parent's where that is setgid. */
struct node *node_new(const struct kind *kind, struct node *parent, mode_t mode, uid_t uid, gid_t gid);
/* A node that stands for something about `model`, with its owner, its times and a number near its own. */
struct node *node_beside(const struct kind *kind, struct node *parent, const struct node *model,
                         unsigned sub_number, mode_t mode);
/* Takes over `content`. */
struct node *node_new_buffer(struct node *parent, mode_t mode, uid_t uid, gid_t gid, struct content *content);

/* For one that is being read from its record. Gives a reference. */
void node_inherit(struct node *node, const struct kind *kind, uint32_t id);

struct node *node_ref(struct node *node);
void node_unref(struct node *node);
#define AUTO_NODE AUTO(node_unref_at)
void node_unref_at(struct node **node);

/* The first of its names; NULL if it has none, or is no directory. */
static inline struct entry *node_entries(const struct node *node)
{
    return S_ISDIR(node->mode) ? node->directory.entries : NULL;
}

void node_stat(struct node *node, struct stat *status);
/* A number for a walk of the tree that does not wait. */
uint64_t node_new_walk(void);
void node_touch(struct node *node);
/* Notes that the kernel may hold pages of it; and that it has changed behind the kernel's back. */
void node_set_cached(struct node *node);
void node_set_announced(struct node *node);

/* Counts a lookup, which takes over the caller's reference; and so many that the kernel has forgotten. */
void node_count_lookup(struct node *node);
void node_forget(struct node *node, uint64_t lookups);
struct timespec time_now(void);

/* `rights` is made of R_OK, W_OK and X_OK. */
bool node_allows(const struct node *node, const struct user *user, int rights);
