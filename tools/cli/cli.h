/* The subcommands that use a mount. Those that make and mend one are in tools/mount/mount.h. */
#pragma once

#include "tools/base/files.h"
#include "tools/base/report.h"

int cli_ctl(int count, char **words);
int cli_ls(int count, char **words);
int cli_show(int count, char **words);
int cli_view(int count, char **words);
int cli_wait(int count, char **words);
int cli_diff(int count, char **words);
int cli_put(int count, char **words);
int cli_import(int count, char **words);
int cli_load(int count, char **words);
int cli_save(int count, char **words);
int cli_restore(int count, char **words);
int cli_get(int count, char **words);
int cli_pipe(int count, char **words);
int cli_exec(int count, char **words);

/* These return only if they fail. */
int become_importer(char *const words[]);
int become_prompt(char *directory);
