/* Events and graphs by name. The names belong to a device and a user. */
#pragma once

#include "fs/control/call.h"

/* Records hold these numbers. */
enum name_kind { EVENT = 0, GRAPH = 1 };

/* NULL if there is none. */
void *name_find(const struct call *call, enum name_kind kind, const char *name);
/* Whether the name is good, and there is room for it. */
int name_check(const struct call *call, enum name_kind kind, const char *name);
/* Returns what the name stood for before, or NULL. */
void *name_set(const struct call *call, enum name_kind kind, const char *name, void *value);

/* Forgets a name, and returns what it stood for, or NULL. */
void *name_remove(const struct call *call, enum name_kind kind, const char *name);
/* If there is no room for another name, forgets the oldest that is `spent`, and returns what it stood for. */
void *name_evict(const struct call *call, enum name_kind kind, bool (*spent)(const void *value));

/* The records of names, and in graphs.c, of graphs and of the users' states that record them. */
extern const struct record_kind name_records, graph_records, user_state_records;
void *graph_inherit(uint32_t id);
uint32_t graph_id(const struct graph *graph);
