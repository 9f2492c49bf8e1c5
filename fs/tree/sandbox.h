/* A caller in another namespace or a chroot is in a *sandbox*. Its workers are confined, and its paths reach
 * only the parts of the mount that it has been given. */
#pragma once

#include "fs/tree/node.h"

/* The mount's device number, by which it is known among a caller's mounts. */
extern dev_t tree_filesystem;

/* Called unlocked. Fills in the user's sandbox. A process that cannot be seen is taken to be in one. */
void sandbox_learn(struct user *user, pid_t pid);
void code_sandbox(struct coder *coder, struct user *user);

/* False if a mount in the sandbox hides the node, or makes it read-only and `rights` has W_OK. */
bool sandbox_allows(const struct user *user, const struct node *node, int rights);
/* Whether a path from `base`, which the caller holds, may lead to a directory. */
bool sandbox_reaches(const struct user *user, const struct node *base, const struct node *directory);
/* The node that an absolute path starts from, or NULL. Moves `text` past the part that names it. */
struct node *sandbox_start(const struct user *user, const char **text);
