/* What `gpufs` does in a terminal. Only this program links libedit and lodepng, which are slow to load. */
#pragma once

#include "tools/base/files.h"
#include "tools/base/report.h"

/* `gpufs ctl DIR` on a terminal: reads and runs commands until the input ends. */
int prompt_run(const char *directory);

/* `gpufs show`, with the words that follow it. One of them names the buffer. */
int show_run(char **words);
