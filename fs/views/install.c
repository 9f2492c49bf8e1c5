/* Putting a finished import in the tree. */
#include "fs/views/import.h"

#include "fs/formats/png.h"
#include "gpu/base/lock.h"

#include <unistd.h>

static int check_directory(const struct import *import)
{
    const struct node *parent = import->directory, *old = directory_find(parent, import->stem);
    const struct user *user = import->user;
    if (!node_allows(parent, user, W_OK | X_OK))
        return fail(EACCES, "no permission to make \"%s\" in that directory", import->stem);
    if (!old)
        return directory_check_new(parent, import->stem);
    if (old->kind != &directory_kind)
        return fail(EEXIST, "\"%s\" exists, and is not a directory", import->stem);
    bool owns = user->uid == 0 || user->uid == old->uid;
    if (!node_allows(old, user, W_OK | X_OK) ||
        (!owns && (old->mode & S_ISVTX || (parent->mode & S_ISVTX && user->uid != parent->uid))))
        return fail(EACCES, "no permission to replace \"%s\"", import->stem);
    for (const struct entry *entry = old->directory.entries; entry; entry = entry->hh.next)
        if (!entry->imported)
            return fail(EEXIST, "\"%s\" holds \"%s\", which no import made: move or remove that first",
                        import->stem, entry->name);
    return 0;
}

/* Bytes that go over a shaped buffer take its form. */
static int expect_bytes(struct import *import, const struct node *old)
{
    struct form form =
        old && !old->buffer.content.form.plain ? old->buffer.content.form : form_plain(import->size);
    if (form_bytes(&form) != import->size)
        return fail(EINVAL, "the file has %" PRIu64 " bytes, but \"%s\" is %s of %s, which has %" PRIu64,
                    import->size, import->stem, shape_name(&form.shape).text, type_name(form.type).text,
                    form_bytes(&form));
    struct part *part = APPEND(import->container.parts, import->container.part_count);
    part->size = import->container.size = import->size;
    import->parsed = true;
    return content_create(import->device, import->owner, &form, &part->content);
}

int install_check(struct import *import)
{
    import->owner = import->user->uid;
    import->device = import->directory->device;
    if (import->kind == IMPORT_SAFETENSORS)
        return check_directory(import);
    struct path path;
    TRY(path_resolve(import->user, import->directory, import->stem, &path));
    int result = path_check_store(&path, import->user);
    import->owner = path_owner(&path, import->user);
    import->device = path_device(&path);
    if (result == 0 && import->kind == IMPORT_BYTES)
        result = expect_bytes(import, path.node);
    path_clear(&path);
    return result;
}

static int install_directory(struct import *import)
{
    struct node *parent = import->directory;
    const struct user *user = import->user;
    TRY(check_directory(import));
    if (parent->device != import->device)
        return fail(EBUSY, "the directory moved to another device meanwhile");
    const struct node *old = directory_find(parent, import->stem);
    struct node *made = node_new(&directory_kind, parent, old ? old->mode : S_IFDIR | (0777 & ~user->umask),
                                 user->uid, user->gid);
    struct container *container = &import->container;
    made->directory.metadata = container->metadata;
    container->metadata = NULL;
    for (size_t i = 0; i < container->part_count; i++) {
        struct part *part = &container->parts[i];
        struct node *tensor =
            node_new_buffer(made, import->mode & ~user->umask, user->uid, user->gid, &part->content);
        directory_add(made, part->name, tensor)->imported = true;
        node_unref(tensor);
    }
    if (old)
        directory_drop(parent, import->stem);
    directory_add(parent, import->stem, made);
    node_unref(made);
    tree_notify(parent, old ? import->stem : NULL);
    return 0;
}

static int decode_picture(struct import *import)
{
    struct raster raster;
    unsigned char *pixels;
    lock_drop_for_long();
    int result = png_decode(import->head.bytes, import->head.size, &raster, &pixels);
    lock_take();
    TRY(result);
    struct shape shape = shape_of(2, (uint64_t[]){raster.width, raster.height});
    struct form form =
        form_make((struct type){raster.depth == 8 ? U8 : U16, (uint8_t)raster.channels}, &shape, PITCHED);
    struct part *part = APPEND(import->container.parts, import->container.part_count);
    result = content_create(import->device, import->owner, &form, &part->content);
    result = result < 0 ? result : content_write(&part->content, 0, form_bytes(&form), pixels);
    free(pixels);
    return result;
}

int install(struct import *import)
{
    for (size_t i = 0; i < import->container.part_count; i++)
        TRY(storage_report_lost_upload(import->container.parts[i].content.storage, false));
    if (import->kind == IMPORT_SAFETENSORS)
        return install_directory(import);
    TRY(import->kind == IMPORT_PNG ? decode_picture(import) : 0);
    struct part *part = import->container.parts;
    TRY(part_normalise(part, import->device, import->owner));
    struct path path;
    TRY(path_resolve(import->user, import->directory, import->stem, &path));
    int result = path_store(&path, import->user, import->mode, &part->content);
    path_clear(&path);
    return result;
}
