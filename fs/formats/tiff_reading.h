/* What the files that read a TIFF share. They run in the decoder or the importer. */
#pragma once

#include "fs/formats/decoding.h"

#include <tiffio.h>

/* What every page of a stack has in common. It has no padding, so it compares as bytes. */
struct page {
    uint32_t width, height;
    uint16_t samples, bits, format, photometric, planar, orientation;
};

struct reading {
    const struct decoding *file;
    TIFF *tiff;
    struct page page;
    bool to_rgb;      /* libtiff turns the samples into three of 8 bits */
    bool keep_planes; /* samples that are stored apart stay apart */
    enum scalar scalar;
    unsigned samples;
    uint64_t page_values, pages;
    uint64_t first; /* the file's number for the first of those pages */
    int64_t step;
    uint64_t *places; /* of each directory that has been passed, for the caller to free */
    uint64_t run_at;  /* in a stack that has one page's directory: where all the pages lie */
};

/* The rows of a page from one fraction of its height to another. */
struct band {
    uint64_t start, end, of;
};

/* libtiff goes on after much that it finds wrong, and makes up what it lacks. tiff_check() fails with the
 * first such finding since tiff_listen(), or if the caller's call has not `succeeded`. */
enum tiff_subject { TIFF_FIELDS, TIFF_PIXELS };
void tiff_listen(enum tiff_subject subject);
int tiff_check(bool succeeded);

/* Moves on to a page that is no thumbnail, level of a pyramid or mask. Returns 0 if there is none. */
int tiff_find_page(TIFF *tiff, bool after_this);
int tiff_go_to(TIFF *tiff, uint64_t place);
/* Fills in `reading`, from its current page to the last, and gives the form of the whole. */
int tiff_survey(struct reading *reading, struct form *form);
/* Whether the current page's strips hold its elements as they are, but for their byte order. */
bool tiff_is_as_stored(const struct reading *reading);
/* Unpacks a band of the current page into the page's `elements`, which are zeros. */
int tiff_unpack_band(const struct reading *reading, struct band band, unsigned char *elements);

static inline uint64_t tiff_page_number(const struct reading *reading, uint64_t page)
{
    return reading->first + page * (uint64_t)reading->step;
}

static inline uint16_t short_field(TIFF *tiff, uint32_t tag)
{
    uint16_t value = 0;
    TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
}

static inline uint32_t long_field(TIFF *tiff, uint32_t tag)
{
    uint32_t value = 0;
    TIFFGetFieldDefaulted(tiff, tag, &value);
    return value;
}

/* The values of a field that libtiff does not know, or NULL. It keeps each such field with a 32-bit count. */
static inline const void *private_field(TIFF *tiff, uint32_t tag, TIFFDataType type, uint32_t *count)
{
    const TIFFField *field = TIFFFindField(tiff, tag, type);
    const void *values = NULL;
    if (field && TIFFFieldReadCount(field) == TIFF_VARIABLE2)
        TIFFGetField(tiff, tag, count, &values);
    return values;
}
