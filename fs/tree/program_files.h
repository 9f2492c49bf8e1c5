/* What the tree knows of a program under `gpufs exec`: its directory, and the files that are its allocations.
 * The processes themselves are in fs/socket/member.h. */
#pragma once

#include "fs/tree/node.h"

/* Where a buffer came from. It outlasts the program, to explain a crash. */
struct provenance {
    pid_t pid;
    uint64_t address;
    char *caller; /* or NULL */
};

bool run_is_named(const struct gpufs_origin *run);
/* Whether a process's end, or its call to free, may take the node's name away. */
bool node_is_programs(const struct node *node);

/* The node pays for it. */
void provenance_set(struct node *node, pid_t pid, uint64_t address, const char *caller);
void provenance_drop(struct node *node);
void code_provenance(struct coder *coder, struct node *node);

/* Adds to a buffer's or a directory's `.info`, if it is a program's. */
void program_print(const struct node *node, FILE *out);

/* EBUSY for the directory of a program that runs, and for a live allocation in that. */
int program_check_removal(const struct node *parent, const struct node *node);
