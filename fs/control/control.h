/* `.ctl`, as the rest of the server sees it. */
#pragma once

#include "fs/tree/node.h"

extern const struct kind control_kind;

/* Fills in what is new for this descriptor, and returns its size. */
size_t control_replies(struct handle *handle, struct gpufs_replies *replies);

/* Each command's usage and what it does. */
void commands_print(FILE *out);

/* The user's events and graphs on a device, as lines of `.info`. */
void names_print(const struct device *device, uid_t uid, FILE *out);
