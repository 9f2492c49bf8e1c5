/* What the writer of saved files, their reader and the server share. */
#include "fs/formats/saved.h"

#include "fs/formats/columns.h"

#include <jansson.h>
#include <limits.h>
#include <sys/stat.h>

const struct saved_kind saved_kinds[] = {
    {"buffer", GPUFS_BUFFER, S_IFREG},       {"link", GPUFS_LINK, 0},
    {"directory", GPUFS_DIRECTORY, S_IFDIR}, {"symlink", GPUFS_SYMLINK, S_IFLNK},
    {"fifo", GPUFS_SPECIAL, S_IFIFO},        {"socket", GPUFS_SPECIAL, S_IFSOCK},
    {"character", GPUFS_SPECIAL, S_IFCHR},   {"block", GPUFS_SPECIAL, S_IFBLK},
};

static bool is_text(const char *text, size_t most)
{
    return text && *text && strlen(text) <= most;
}

/* A name is one step down from its directory, so no entry can lie outside the top. */
static bool is_name(const char *name)
{
    return is_text(name, NAME_MAX) && !strchr(name, '/') && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

int saved_bad_name(void)
{
    return fail(EINVAL, "it needs a name of 1 to %d bytes that is not a path", NAME_MAX);
}

/* An empty axis must not hide the overflow of the others. */
static uint64_t most_bytes(const struct form *form)
{
    uint64_t bytes = type_size(form->type);
    for (unsigned axis = 0; axis < AXES_MAX; axis++)
        bytes = size_mul(bytes, MAX(form->room.size[axis], 1));
    return bytes;
}

int saved_check(const struct manifest *tree, const struct part *part)
{
    const struct gpufs_kept *kept = &part->kept;
    const struct saved_kind *kind = saved_kinds;
    while (part->kind != kind->kind || (kept->mode & ~ALLPERMS) != kind->type)
        if (++kind == saved_kinds + COUNT(saved_kinds))
            return fail(EINVAL, "its kind or its mode is unknown");
    if (tree->parts->kind != GPUFS_DIRECTORY)
        return fail(EINVAL, "the top must be a directory");
    if (part != tree->parts && !is_name(part->name))
        return saved_bad_name();
    if (part->kind == GPUFS_SYMLINK && !is_text(part->text, PATH_MAX - 1))
        return fail(EINVAL, "a symlink needs a target of 1 to %d bytes", PATH_MAX - 1);
    if (MAX(kept->accessed.nanoseconds, kept->modified.nanoseconds) >= SECOND)
        return fail(EINVAL, "its times are out of range");
    if (kept->uid == (uid_t)-1 || kept->gid == (gid_t)-1)
        return fail(EINVAL, "its owner is out of range");
    if (part->kind == GPUFS_BUFFER && most_bytes(&part->content.form) > BYTES_MAX)
        return fail(EFBIG, "it is larger than any buffer");
    if (part->kind == GPUFS_BUFFER && strlen(part->text ?: "") > COLUMNS_TEXT_MAX)
        return fail(EFBIG, "the names of its columns are too long");
    return 0;
}

static bool is_utf8(const char *bytes, size_t size)
{
    json_auto_t *string = json_stringn(bytes, size);
    return string;
}

char *saved_escape(const char *bytes, size_t size)
{
    bool utf8 = size == 0 || is_utf8(bytes, size);
    char *text = must(malloc(3 * size + 1)), *end = text;
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        if (byte == '%' || byte == '\0' || (byte >= 0x80 && !utf8))
            end += snprintf(end, 4, "%%%02X", byte);
        else
            *end++ = (char)byte;
    }
    *end = '\0';
    return text;
}

/* No path starts with "./", so a name that had to be escaped cannot be another buffer's. */
char *saved_tensor_name(const struct manifest *tree, const struct part *buffer)
{
    AUTO_FREE char *path = manifest_path(tree, buffer);
    if (is_utf8(path, strlen(path)) && strcmp(path, SAFETENSORS_METADATA) != 0)
        return copy_text(path);
    AUTO_FREE char *escaped = saved_escape(path, strlen(path));
    return format("./%s", escaped);
}
