/* A draft: a host file that is written beside another, and takes its place only when it is whole and on the
 * disk. A process has one at a time. */
#pragma once

#include "common/base.h"

struct draft {
    int fd, directory;
    char *path; /* that it is to have */
};

/* Even after a failure, the draft is to be closed. */
int draft_open(const char *path, struct draft *draft);
int draft_write(const struct draft *draft, const char *bytes, size_t size, uint64_t offset);
/* Gives it a path that no file has: its own with `ending`, and a number too if need be. */
void draft_step_aside(struct draft *draft, const char *ending);
int draft_commit(struct draft *draft);
/* Leaves nothing of one that was not committed. */
void draft_close(struct draft *draft);
