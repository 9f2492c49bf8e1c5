/* `.as`: a directory's buffers in other formats. */
#pragma once

#include "fs/transfer/formats.h"

/* What a view shows. It holds references. */
struct subject {
    struct node *node;
    struct content content; /* of a buffer, or of a slice of it. A directory has none */
};

/* How a family of views is made. All but `close` and `room` may wait, and all but `open` may be NULL. */
struct view_maker {
    /* The user may read the subject. With no `read`, it fills the handle's `text`. */
    int (*open)(struct handle *, const struct subject *);
    int (*read)(struct handle *, uint64_t offset, size_t size, struct sink);
    void (*close)(struct handle *);
    /* Sets the node's size, unless that is the length of `text`, or `open` called view_set_size(). */
    int (*measure)(struct handle *);
    /* Where that would be slow, gives a size that is enough; otherwise 0. */
    uint64_t (*room)(const struct subject *);
    bool streams; /* it reads the buffers as it goes, and so shows writes that come after the open */
};

extern const struct view_maker picture_maker, container_maker, metadata_maker, text_maker, info_maker,
    stats_maker;

struct view_format {
    const char *extension;
    enum { OF_BUFFER = 1, OF_DIRECTORY = 2 } of;
    const struct view_maker *maker;
    enum import_kind import;
    const char *summary;
};

/* Returns a reference to the directory's `.as`. `sub_number` is for node_beside(). */
struct node *views_of(struct node *directory, unsigned sub_number);

/* Splits NAME.EXTENSION. Returns NULL if that is no view's name. */
const struct view_format *view_format_of(const char *name, char stem[NAME_MAX + 1]);

void views_print_help(FILE *out);
