/* NAME.png and NAME.jpg. A `stat` has to encode the picture, so the latest few are kept for the open that
 * follows. */
#include "fs/views/view.h"

#include "fs/formats/picture.h"
#include "fs/tree/file.h"
#include "gpu/base/list.h"
#include "gpu/records/lock.h"

/* Of those that no one has open. The latest is kept whatever its size. */
#define KEPT_BYTES (32 * MIB)
#define KEPT_MAX 16

/* One user's picture of one generation, which all their descriptors share. It counts against them while in
 * use. */
struct encoded {
    struct picture_key {
        uint64_t generation, uid, jpeg;          /* the generation is 0 if the picture cannot be used again */
        uint64_t wanted;                         /* of enum encoder */
        uint64_t channels, axes, size[AXES_MAX]; /* these and the next tell slices apart */
        struct slice slice;
    } key;
    unsigned users;
    bool ready;
    enum encoder encoder;
    struct blob file;
    struct charge charge;
    UT_hash_handle hh;
    struct encoded *prev, *next; /* among the kept */
};

static struct encoded *by_key, *kept; /* the kept are newest first */

static void forbid_reuse(struct encoded *encoded)
{
    if (encoded->key.generation)
        HASH_DEL(by_key, encoded);
    encoded->key.generation = 0;
}

static void destroy(struct encoded *encoded)
{
    forbid_reuse(encoded);
    blob_clear(&encoded->file);
    free(encoded);
}

static void keep(struct encoded *newest)
{
    struct encoded *encoded, *next;
    uint64_t bytes = newest->file.size, count = 1;
    DL_FOREACH_SAFE (kept, encoded, next)
        if ((bytes += encoded->file.size) > KEPT_BYTES || ++count > KEPT_MAX) {
            DL_DELETE(kept, encoded);
            destroy(encoded);
        }
    DL_PREPEND(kept, newest);
}

static void let_go(struct encoded *encoded)
{
    lock_assert_held();
    if (--encoded->users > 0)
        return;
    charge_clear(&encoded->charge);
    if (encoded->key.generation)
        keep(encoded);
    else
        destroy(encoded);
}

/* Waits for one that another thread is still encoding. Gives NULL if there is none. */
static int find(struct picture_key key, struct encoded **found)
{
    for (;;) {
        HASH_FIND(hh, by_key, &key, sizeof key, *found);
        if (!*found || (*found)->ready)
            break;
        TRY(lock_wait());
    }
    if (*found && (*found)->users++ == 0)
        DL_DELETE(kept, *found);
    return 0;
}

static int encode(const struct content *content, struct picture_key key, struct user *user,
                  struct encoded **made)
{
    struct encoded *encoded = *made = NEW(struct encoded);
    *encoded = (struct encoded){.key = key, .users = 1, .encoder = (enum encoder)key.wanted};
    if (key.generation)
        HASH_ADD(hh, by_key, key, sizeof key, encoded);
    int result =
        picture_render(content, &(struct picture_options){.jpeg = key.jpeg, .depth = key.jpeg ? 8 : 0}, user,
                       &encoded->encoder, &encoded->file);
    encoded->ready = true;
    if (result < 0 || content->storage->generation != key.generation)
        forbid_reuse(encoded);
    lock_wake();
    return result;
}

/* A generation stands for the picture only once earlier work is done, and while no process is attached. */
static int find_or_encode(const struct view_format *format, const struct content *content, struct user *user,
                          enum encoder wanted, struct encoded **encoded)
{
    struct use use;
    TRY(content_begin(&use, content, READ, 0, ALL_BYTES));
    const struct form *form = &content->form;
    struct picture_key key = {.generation = content->storage->attached ? 0 : content->storage->generation,
                              .uid = user->uid,
                              .jpeg = format->import == IMPORT_JPEG,
                              .wanted = wanted,
                              .channels = form->type.channels,
                              .axes = form->shape.axes,
                              .slice = form->slice};
    memcpy(key.size, form->shape.size, sizeof key.size);
    use_end(&use);
    TRY(find(key, encoded));
    int result = *encoded ? 0 : encode(content, key, user, encoded);
    if (result == 0)
        result = charge_set(&(*encoded)->charge, user->uid, QUOTA_MEMORY, (*encoded)->file.size);
    if (result < 0)
        let_go(*encoded);
    return result;
}

/* After a restart a reader must get the rest of the same bytes, and so the same encoder. */
static int open_picture(struct handle *handle, const struct subject *subject)
{
    struct view *view = &handle->node->view;
    struct encoded *encoded;
    TRY(find_or_encode(view->format, &subject->content, handle->user, view->encoder, &encoded));
    handle->state = encoded;
    view_set_size(handle->node, encoded->file.size);
    if (!(handle->flags & O_PATH))
        view->encoder = (uint8_t)encoded->encoder;
    return 0;
}

static int read_picture(struct handle *handle, uint64_t offset, size_t size, struct sink sink)
{
    sink_deliver(sink, &((struct encoded *)handle->state)->file, offset, size);
    return 0;
}

static void close_picture(struct handle *handle)
{
    let_go(handle->state);
}

const struct view_maker picture_maker = {.open = open_picture, .read = read_picture, .close = close_picture};
