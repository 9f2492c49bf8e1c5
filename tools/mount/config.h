/* Mount options, from mount.conf and from -o. The options own their strings. */
#pragma once

#include "fs/server.h"

void config_defaults(struct mount_options *options);
void config_free(struct mount_options *options);

/* Applies a mount.conf, whose `source` is named in errors. */
int config_parse(struct mount_options *options, FILE *file, const char *source);

/* Sets the defaults, then applies the system's file, the user's, any that `list` names, and `list` itself,
 * which is what -o takes. */
int config_load(struct mount_options *options, const char *list);
/* The last two steps alone. */
int config_apply(struct mount_options *options, const char *list);

/* Values as options have them, such as "64K" and "0.5". False if the text is something else. */
bool config_parse_size(const char *text, uint64_t *bytes);
bool config_parse_seconds(const char *text, double *seconds);

/* Replaces NULL with the working directory, or from outside a mount, with the option `mountpoint`. */
int config_default_directory(const char **directory);

/* The options as words of a command line, with no quoting; and from a list of those that ends with NULL. */
void config_add_words(const struct mount_options *options, char ***words, size_t *count);
int config_take_words(struct mount_options *options, char **words);

/* Whether the two differ only in what a remount can change. */
int config_check_remount(const struct mount_options *now, const struct mount_options *wanted);

/* As a mount.conf. */
void config_print(const struct mount_options *options, FILE *out);
