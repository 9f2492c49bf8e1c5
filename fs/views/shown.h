/* What is shown of a buffer, for the `png` command, for `.stats` and for looks. All wait. */
#pragma once

#include "common/look.h"
#include "fs/formats/picture_options.h"
#include "fs/tree/node.h"

/* `content` is the node's, or a slice of it. The caller clears `answer`. */
int shown_make(const struct node *node, struct user *user, const struct content *content,
               const struct picture_options *options, enum gpufs_look_kind kind, struct blob *answer);

/* As stats_start(), by way of a private copy for one who may only read. */
int shown_start_summary(const struct node *node, struct user *user, struct stream *own,
                        const struct content *of);

/* Answers GPUFS_IOC_LOOK. `handle` is NULL for a directory. */
int look_answer(struct handle *handle, struct gpufs_look *look);
