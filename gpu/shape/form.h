/* A buffer's description: type, shape and layout. It is plain data, with no handle in it. */
#pragma once

#include "gpu/shape/type.h"

#define AXES_MAX 8
#define PITCH_ALIGNMENT 512
#define BYTES_MAX (UINT64_C(1) << 48)

/* size[0] is the width, the fastest axis. Sizes past `axes` are 1. */
struct shape {
    uint32_t axes;
    bool as_extent; /* the user spelled it WxH or WxHxD, and so do messages */
    uint64_t size[AXES_MAX];
};

enum layout { LINEAR, PITCHED, ARRAY };

/* Where values lie in a storage, in bytes. A stride may be negative, or 0 to repeat. */
struct slice {
    uint64_t start;
    int64_t channel, stride[AXES_MAX];
};

struct form {
    struct type type;
    uint8_t layout;
    bool plain;  /* a growing file of bytes */
    bool pinned; /* in page-locked host memory */
    /* What its maker asked for. With neither, the mount's option decides. Afterwards the storage knows. */
    bool managed, unmanaged;
    bool inferred; /* nobody named the type: `map` or `reduce` chose it for one result */
    struct shape shape;
    struct shape room; /* the largest shape that the memory is laid out for */
    /* No buffer's own form is sliced. With a slice, which gpu/shape/slice.h makes, `layout` is only what a
     * copy of it would get, and `room` means nothing. */
    bool sliced;
    struct slice slice;
};

/* Any form as rows and slices; axes past the third fold into the depth. Strides are in bytes. */
struct grid {
    uint64_t width, height, depth, pitch, slice;
};

struct shape_name {
    char text[AXES_MAX * 21 + 128];
};

struct shape shape_of(uint32_t axes, const uint64_t *width_first);
int shape_parse(const char *text, struct shape *shape);
struct shape_name shape_numpy(const struct shape *shape);
/* The CUDA extent where there is one, and otherwise the NumPy shape. */
struct shape_name shape_name(const struct shape *shape);
/* As the user made it. */
struct shape_name shape_spelled(const struct shape *shape);
uint64_t shape_count(const struct shape *shape);
bool shape_equal(const struct shape *a, const struct shape *b);
bool shape_within(const struct shape *inner, const struct shape *outer);

extern const char *const layout_names[3];
int layout_parse(const char *text, uint8_t *layout);

struct form form_plain(uint64_t bytes);
/* A form with no spare room. */
struct form form_make(struct type type, const struct shape *shape, enum layout layout);
/* Sets the room, with whatever more the pitch gives for nothing. */
void form_set_room(struct form *form, const struct shape *room);

/* How many axes `.npy` shows, and their sizes. The first is the fastest, which is the channels' if there are
 * several. Sizes past the last are 1. */
unsigned form_sizes(const struct form *form, uint64_t sizes[AXES_MAX + 1]);

/* The bytes of the file, and the bytes of memory that hold them. */
uint64_t form_bytes(const struct form *form);
uint64_t form_span(const struct form *form);

void form_strides(const struct form *form, uint64_t strides[AXES_MAX]);
struct grid form_grid(const struct form *form);
/* Whether that has its strides, as it has for all but some slices. */
bool form_is_grid(const struct form *form);

/* Whether its values lie side by side, in order, from its start. */
bool form_is_dense(const struct form *form);
/* Where the values of any form lie. */
struct slice form_slice(const struct form *form);
/* The shape as the user made it, and then the axes that an index counts, if they read otherwise. */
struct shape_name form_axes_name(const struct form *form);

/* The bytes that a form with elements spans, along the axes whose strides are not multiples of `period`. */
#define NO_PERIOD (INT64_C(1) << 60)
struct reach {
    int64_t begin, end;
};
struct reach form_reach(const struct form *form, int64_t period);
