/* A client's use of `.as/NAME.info`: what it says of a buffer, and looks at the buffer through it. */
#pragma once

#include "common/look.h"
#include "gpu/base/text.h"

struct description {
    char type[24], shape[200], extent[200], layout[24], bytes[24], memory[24], resident[24], attached[24];
};

/* Reads the rest of a file that has no size, as those in /proc have none, and puts a NUL after it. */
int text_read(int fd, struct blob *text);

/* Sets the fields that the text of a `.info` has. */
void description_parse(const char *text, struct description *description);

/* `info` is open on a `.info`, which reads as the answer afterwards. The caller clears `answer`. */
int look_fetch(int info, enum gpufs_look_kind kind, const char *options, struct blob *answer);
