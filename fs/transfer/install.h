/* Install: a manifest is built aside, where nothing can reach it, and then takes its place at one point. It
 * is how every tree arrives: by an import, a load, a restore or a publish. Whoever owns one discards it in
 * the end, so nothing is left of what was not committed. All of it is under the server's lock.
 *
 *   build.c    from a manifest to nodes and their memory
 *   install.c  where those may go, and putting them there */
#pragma once

#include "fs/formats/manifest.h"
#include "fs/tree/directory.h"

/* Each takes the rights that the command would. */
enum placement {
    STORE_BUFFER,      /* as cp: a buffer gets a new content, and stays the same file */
    REPLACE_BUFFER,    /* as mv */
    REPLACE_DIRECTORY, /* as rm -r and mv, where imports made all that is removed */
    NEW_DIRECTORY,     /* as mkdir. Under the name ".", it fills a directory that is empty */
};

struct install {
    /* Set by its owner, which holds the references. */
    enum placement placement;
    struct node *directory;
    char name[NAME_MAX + 1];
    struct user *user;
    uint32_t format;            /* of the file that it comes from, for the stamp; or 0 */
    struct gpufs_origin origin; /* of a load */
    bool saved;                 /* the manifest is a saved tree's, and says all about each node */
    bool overwrites;            /* every byte of its buffers, which so need not be zero */
    bool cache;                 /* the load is one: see fs/tree/cache.h */

    /* Set by install_begin(). A buffer that gets a new content keeps all three. */
    uid_t owner;
    struct device *device;
    bool managed;

    struct node *top; /* of what has been built */
};

static inline bool install_makes_directory(const struct install *install)
{
    return install->placement == REPLACE_DIRECTORY || install->placement == NEW_DIRECTORY;
}

/* Refuses what is sure to fail. Gives the form of any buffer that is to get a new content. */
int install_begin(struct install *install, struct form *old);
/* Gives a buffer that is yet to be filled its storage, with no memory. */
int install_begin_buffer(const struct install *install, struct part *part, uid_t owner);
/* Unlocked. Checks a client's manifest, none of which is trusted, and names its files. */
int install_vet(struct install *install, struct manifest *manifest);
/* Waits. Builds that with zeroed memory, and puts its buffers end to end, to be filled. */
int install_lay_out(struct install *install, struct manifest *manifest);
/* Checks again, since the tree may have changed meanwhile, and waits only once the change is made. If nothing
 * was laid out, it takes over the contents and the metadata of `file`, for new buffers of that mode. */
int install_commit(struct install *install, struct manifest *file, mode_t mode);
void install_discard(struct install *install);

/* The rest is for the two files. */

/* Whether what has been built, if anything, may take its place. */
int install_check(const struct install *install);
int install_build_file(struct install *install, struct manifest *file, mode_t mode);
