/* Slices and broadcasting. Each function gives a form over the same storage, and moves no data. */
#pragma once

#include "gpu/base/words.h"
#include "gpu/shape/form.h"

/* For NAME[...], perhaps with more indices: the length of the longest NAME that `exists`, which may be all of
 * the text. 0 if there is none. */
size_t slice_name_length(const char *text, bool (*exists)(const void *context, const char *name),
                         const void *context);
/* Applies the indices that follow the first `name_length` bytes of `text`, as NumPy does. One that takes
 * everything leaves the form as it was. */
int slice_apply(struct form *form, const char *text, size_t name_length);

/* A box that lies inside the form. `corner` may be NULL for the first element. */
struct form form_crop(const struct form *form, const uint64_t *corner, const struct shape *box);
/* A form for new memory that holds the same values. */
struct form form_compact(const struct form *form);

/* Whether NumPy would stretch one shape to the other. */
bool shape_broadcasts(const struct shape *from, const struct shape *to);
/* Makes `shape` the one that both stretch to. False, and no change, if there is none. */
bool shape_join(struct shape *shape, const struct shape *other);
struct form form_broadcast(const struct form *form, const struct shape *shape);

#define NEST_AXES (AXES_MAX + 1)
#define NEST_TRACKS 20

/* Nested loops over the values of a shape, innermost first, and how far each of several tracks moves at a
 * step of each loop. Until it is merged, axis 0 is the channel and the shape's axes follow. */
struct nest {
    unsigned axes, tracks;
    uint64_t size[NEST_AXES];
    int64_t stride[NEST_TRACKS][NEST_AXES];
};

struct nest nest_over(const struct form *form);
/* Adds a track through the bytes of a form, which is broadcast, as is a lone channel. Returns its number. */
unsigned nest_add(struct nest *nest, const struct form *form);
/* Drops the loops of one step, and joins neighbours that every track steps through evenly. One stays. */
void nest_merge(struct nest *nest);

/* For forms over one storage. False only if no byte is in both. */
bool forms_may_overlap(const struct form *a, const struct form *b);
/* For forms of one shape over one storage: whether each value is at the same place in both. */
bool forms_coincide(const struct form *a, const struct form *b);
