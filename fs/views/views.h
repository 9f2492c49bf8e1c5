/* `.as`: a directory's buffers in other formats. */
#pragma once

#include "fs/transfer/formats.h"

/* What a view shows. It holds references. */
struct subject {
    struct node *node;
    struct content content; /* of a buffer, or of a slice of it. A directory has none */
};

struct view_format {
    const char *extension, *summary;
    bool of_directory;
    enum import_kind import;
    /* Waits. Gives the true size, for a format that has one. The user may read the subject, as at `open`. */
    int (*measure)(const struct view_format *, const struct subject *, struct user *user, uint64_t *size);
    /* Waits. Prepares a handle for reading, and sets its node's size. With no `read`, it fills `text`. */
    int (*open)(struct handle *, const struct subject *);
    int (*read)(struct handle *, uint64_t offset, size_t size, struct sink);
    void (*close)(struct handle *);
    bool streams; /* it reads the buffers as it goes, and so shows writes that come after the open */
};

extern const struct view_format png_view, npy_view, safetensors_view, text_view, info_view, stats_view,
    metadata_view, tif_view, tiff_view, jpg_view, jpeg_view, npz_view;

#define NOT_IMPORTED "only a .png, .tif, .jpg, .npy, .npz, .safetensors or .txt file can be imported"

/* Returns a reference to the directory's `.as`. `sub_number` is for node_beside(). */
struct node *views_of(struct node *directory, unsigned sub_number);

/* Splits NAME.EXTENSION. Returns NULL if that is no view's name. */
const struct view_format *view_format_of(const char *name, char stem[NAME_MAX + 1]);

void views_print_help(FILE *out);
