/* A choice: the buffers that one attach is to hold, which all lie in one region, in the manifest that
 * describes them to the client. */
#pragma once

#include "fs/socket/attach.h"
#include "fs/transfer/capture.h"

struct choice {
    struct user *user;
    unsigned wants;
    struct device *device;
    struct manifest manifest;
    struct use *uses; /* of its buffers, once they have begun */
    size_t count;     /* of its buffers, from then on */
};

/* Empties it, for the end or for another try. */
void choice_clear(struct choice *choice);

/* These wait, and leave the uses begun. */
int choose_buffer(struct choice *choice, struct node *node);
int choose_listing(struct choice *choice, struct node *directory, struct gpufs_origin origin);
/* For the memory of a load, which no one else can reach yet. */
int choose_parts(struct choice *choice, const struct manifest *body);
/* Waits. Puts private copies in the place of what was chosen. */
int choice_copy(struct choice *choice);
