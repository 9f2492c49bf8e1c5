/* A file in `.as`. Each function that gives a node gives a reference. */
#pragma once

#include "fs/views/views.h"

/* `sub_number` is for node_beside(). With no subject, it is an import under a new name. */
struct node *view_new(struct node *views, const struct view_format *format, unsigned sub_number,
                      const char *name, size_t index_at, struct node *subject);

/* What a view's name stands for now, through any symlink, or NULL. `user` is needed only for a symlink.
 * `index_at` is as in struct view. */
struct node *view_find_subject(struct node *views, const char *name, size_t index_at,
                               const struct user *user);

/* Waits. Gives what a view is to show now, though its name may have been given to another buffer since the
 * lookup. The caller clears the subject even on failure. */
int view_take_subject(struct node *node, const struct user *user, struct subject *subject);
void subject_clear(struct subject *subject);

/* Returns `result`. A failure is logged as that of `prefix` and the view's name, unless it is a probe's. */
int view_log_failure(const struct handle *handle, const char *prefix, int result);

/* For a view that knows its size without being measured. */
void view_set_size(struct node *node, uint64_t size);

/* In view_import.c. An import under a new name can be found while it is open. */
void view_offer_new(struct node *node);
struct node *view_find_new(const struct node *views, const char *name);
void view_withdraw_new(struct node *node);
/* The functions of struct kind, for a view that is open for writing. */
int view_open_import(struct handle *handle);
int view_read_import(struct handle *handle, uint64_t offset, size_t size, struct sink sink);
ssize_t view_write_import(struct handle *handle, uint64_t offset, const char *bytes, size_t size);
bool view_change_import(struct node *node, const struct attributes *wanted);
int view_flush_import(struct handle *handle, bool last);
void view_close_import(struct handle *handle);

extern const struct kind views_kind, view_kind;
