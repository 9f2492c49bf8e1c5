/* Files that a worker decodes: PNG, TIFF, JPEG, .npz, HDF5 and text. Each holds one or more parts.
 *
 * The worker gets a file in steps, so that the server can refuse what is too large before it is unpacked.
 * Only decoded_list_check() runs in the server. */
#pragma once

#include "fs/formats/manifest.h"

enum decode_step {
    CHECK_START,  /* the bytes are the first of the file. Fails only if nothing that follows could mend it */
    LIST_PARTS,   /* answers with a file of entries */
    UNPACK_PARTS, /* answers with their dense elements, end to end, and then a struct postscript */
};

#define WARNING_SIZE 384

/* Elements that the file holds as they are. They stay zeros in the answer, and its reader takes them from the
 * file, which saves a copy and the memory for it. */
struct stored_span {
    uint64_t at, from, size; /* among the elements, and in the file */
};

struct postscript {
    char warning[WARNING_SIZE];
    _Atomic uint32_t span_count; /* which may be more than there is room for */
    struct stored_span spans[1024];
};

struct decoding {
    enum decode_step step;
    const unsigned char *bytes;
    size_t size;
    struct entries *list; /* for LIST_PARTS */
    unsigned char *next;  /* for UNPACK_PARTS: zeros, of which `room` are left */
    uint64_t room;
    const char *pages; /* an index that picks some of a TIFF's, or NULL */
    char warning[WARNING_SIZE];
    const unsigned char *elements; /* the first `next` */
    struct postscript *postscript; /* or NULL, for an answer that is to have every element */
    bool has_huge_pages;
    uint64_t
        serial; /* the same in the steps of one file, so that a later may use what an earlier found; or 0 */
};

/* ENODATA means that the file is short. */
typedef int decoder(struct decoding *);
decoder decode_png, decode_tiff, decode_jpeg, decode_npz, decode_hdf5, decode_text, decode_csv, decode_tsv;

/* Takes a part's form, order, name and columns, if any. Gives the place for its elements, or NULL if they are
 * not wanted in this step. */
int decoding_add(struct decoding *decoding, const struct part *part, unsigned char **elements);
/* Comes before some of them are stored, and makes that quicker. Any thread may call it. */
void decoding_prepare(const struct decoding *decoding, unsigned char *to, uint64_t size);
/* Stores elements that lie in the file as they are. Any thread may call it. */
void decoding_copy(const struct decoding *decoding, unsigned char *to, uint64_t from, uint64_t size);
/* For the user's log. */
#define decoding_warn(decoding, ...) snprintf((decoding)->warning, WARNING_SIZE, __VA_ARGS__)
/* Whether the file starts with as much of `magic` as it has bytes for. */
bool decoding_starts_with(const struct decoding *decoding, const char *magic, size_t size);
int decoding_check_pixels(uint64_t width, uint64_t height);

/* Checks what a worker listed: a tree of buffers if `named`, and otherwise one buffer. The parts get
 * their places among the unpacked elements, and their files' names. */
int decoded_list_check(struct manifest *manifest, bool named);

/* Where each stored pixel goes, under the orientations 1 to 8 of TIFF and Exif. */
struct canvas {
    unsigned char *corner;
    int64_t x_step, y_step;
    unsigned char *elements;
    uint64_t row_size, height; /* as stored */
};

static inline bool orientation_transposes(unsigned orientation)
{
    return orientation >= 5 && orientation <= 8;
}

/* `width` and `height` are as stored. */
struct canvas canvas_of(unsigned char *elements, uint32_t width, uint32_t height, size_t pixel_size,
                        unsigned orientation);
/* As decoding_prepare(), for the rows that are to be drawn next. */
void canvas_prepare(struct canvas canvas, const struct decoding *decoding, uint64_t y, uint64_t rows);
/* Draws `count` pixels of a row, which take `size` bytes each and lie `step` apart. */
void canvas_draw(struct canvas canvas, uint32_t x, uint32_t y, uint32_t count, const void *pixels,
                 size_t size, size_t step);
