/* A buffer as a picture: what colour each element gets. */
#pragma once

#include "fs/formats/range.h"
#include "gpu/base/user.h"
#include "gpu/data/transfer.h"

/* The two give the same pixels, in other bytes. Records hold these numbers. */
enum encoder { ANY_ENCODER = 0, THREAD_ENCODER = 1, DEVICE_ENCODER = 2 };

/* Whether there can be a picture of that type and size. */
int picture_check(struct type type, const struct shape *size, const struct picture_options *options);

/* Waits. Makes a PNG or JPEG file of a plane that has passed that check, within what is left of the user's
 * share of host memory. The caller clears it. `source` is the plane's scalar before any shrinking. `survey`
 * is NULL unless the options have percentiles. `encoder` says which is wanted, and then which it was. */
int picture_draw(const struct content *plane, enum scalar source, const struct picture_options *options,
                 const struct range_survey *survey, struct user *user, enum encoder *encoder,
                 struct blob *file);
/* Likewise, but chooses the plane. For options with no `fit` and no percentiles. */
int picture_render(const struct content *content, const struct picture_options *options, struct user *user,
                   enum encoder *encoder, struct blob *file);
