/* Events and graphs by name. The names belong to a device and a user. */
#pragma once

#include "fs/control/call.h"

/* Records hold these numbers. */
enum name_kind { EVENT = 0, GRAPH = 1 };

struct graph {
    uint32_t id;
    int refs;
    char *name;
    struct node *directory;
    char **lines;
    size_t line_count;
    struct binding *bindings;
    struct charge charge;
    uint64_t sandbox; /* of the caller who began it */
};

void graph_unref(struct graph *graph);

/* A struct mark or a struct graph. NULL if there is none. */
void *name_find(const struct call *call, enum name_kind kind, const char *name);
/* Whether the name is good, and there is room for it. To make room, the oldest name that has lost its
 * directory is forgotten. */
int name_admit(const struct call *call, enum name_kind kind, const char *name);
/* Takes over a reference. */
void name_set(const struct call *call, enum name_kind kind, const char *name, void *value);

/* The records of names, and in graphs.c, of graphs and of the users' states that record them. */
extern const struct record_kind name_records, graph_records, user_state_records;
