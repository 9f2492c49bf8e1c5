/* Colouring and encoding a picture on its device, so that only the compressed bytes leave it. The caller
 * holds a use of the plane throughout. */
#pragma once

#include "gpu/kernels/gpufs_paint.h"
#include "gpu/operations/stats.h"

struct picture {
    const struct content *plane; /* rows of pixels */
    struct paint paint;
    const uint32_t *map; /* as for paint_pixel() */
    bool verbatim;       /* the plane's bytes are the picture's */
};

/* Whether its device can encode it now, with nothing evicted; and whether that would be quicker than the
 * host's threads. The second may start a worker, for the next picture. */
bool png_fits_device(const struct picture *picture, uid_t uid);
bool png_is_quicker_on_device(const struct picture *picture, const struct user *user);

struct png_work {
    struct stream *own;
    struct content scratch;
};

/* These wait. The first copies the plane, and takes room for a picture with so many channels or fewer. The
 * caller ends the work even on failure. */
int png_begin(struct png_work *work, const struct picture *picture, struct user *user);
int png_survey(struct png_work *work, const struct form *plane, struct extremes *extremes);
/* The file's IDAT chunks are then the bytes of `chunks`, which holds no reference. */
int png_run(struct png_work *work, const struct picture *picture, struct content *chunks);
void png_end(struct png_work *work);
