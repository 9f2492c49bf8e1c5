/* What this process's memory holds: a file's bytes, a mount's, or bytes with some digest. A span is a tuple
 * of an address and a size, which the caller keeps mapped. */
#include "tools/python/native/native.h"

#include "common/model/model.h"
#include "common/parallel.h"
#include "tools/client/backing.h"
#include "tools/client/connection.h"
#include "tools/client/mapping.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/statfs.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* A span's digest is that of its blocks' digests, so that threads can share a large one. */
#define BLOCK (4 * MIB)

static bool read_span(PyObject *spans, Py_ssize_t index, const char **data, uint64_t *size)
{
    unsigned long long address, length;
    PyObject *span = PyList_GetItem(spans, index);
    if (!span || !PyArg_ParseTuple(span, "KK", &address, &length))
        return false;
    *data = pointer_to(address);
    *size = length;
    return true;
}

/* The kernel refuses a lease while anyone has the file open for writing. A network's filesystem refuses one
 * for other reasons too. */
static bool has_writer(int fd)
{
    struct statfs filesystem;
    if (fstatfs(fd, &filesystem) < 0 || filesystem.f_type == NFS_SUPER_MAGIC ||
        (uint32_t)filesystem.f_type == CIFS_SUPER_MAGIC || (uint32_t)filesystem.f_type == SMB2_SUPER_MAGIC)
        return false;
    /* A writer that comes meanwhile raises a signal, and this one is ignored by default. */
    if (fcntl(fd, F_SETSIG, SIGURG) < 0 || fcntl(fd, F_SETLEASE, F_RDLCK) < 0)
        return errno == EAGAIN;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}

/* Stores to a mapping or to an attached buffer leave no trace in a file's times. */
static bool times_show_changes(int fd)
{
    return !file_is_in_mount(fd) && !has_writer(fd);
}

static struct gpufs_origin identity_of(const struct stat *status)
{
    struct gpufs_origin identity = {0};
    origin_add(&identity, "", status);
    return identity;
}

static PyObject *identify_file(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    AUTO_CLOSE int fd = UNLOCKED(open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !times_show_changes(fd))
        Py_RETURN_NONE;
    struct gpufs_origin identity = identity_of(&status);
    return PyBytes_FromStringAndSize((char *)identity.bytes, sizeof identity.bytes);
}

/* The file that the last span was in. */
struct given {
    struct gpufs_origin identity;
    int fd;
};

static PyObject *find_file(struct backing *backing, const char *data, uint64_t size, struct given *given)
{
    uint64_t offset;
    if (!backing_find(backing, data, size, &offset) || backing->mapped.shared)
        Py_RETURN_NONE;
    struct gpufs_origin identity = identity_of(&backing->status);
    if (memcmp(&identity, &given->identity, sizeof identity) != 0) {
        int fd = times_show_changes(backing->file) ? fcntl(backing->file, F_DUPFD_CLOEXEC, 0) : -1;
        *given = (struct given){identity, fd};
    }
    if (given->fd < 0)
        Py_RETURN_NONE;
    return Py_BuildValue("iy#K", given->fd, identity.bytes, (Py_ssize_t)sizeof identity,
                         (unsigned long long)offset);
}

static PyObject *find_files(PyObject *module, PyObject *spans)
{
    (void)module;
    AUTO(backing_clear) struct backing backing = NO_BACKING;
    struct given given = {.fd = -1};
    PyObject *list = PyList_New(PyList_Size(spans));
    for (Py_ssize_t i = 0; list && i < PyList_Size(spans); i++) {
        const char *data;
        uint64_t size;
        PyObject *found = read_span(spans, i, &data, &size) ? find_file(&backing, data, size, &given) : NULL;
        if (!found || PyList_SetItem(list, i, found) < 0)
            Py_CLEAR(list);
    }
    return list;
}

struct blocks {
    struct block {
        const char *data;
        uint64_t size;
        XXH128_hash_t digest;
    } * list;
    size_t count;
};

static int digest_block(void *blocks, uint64_t index)
{
    struct block *block = &((struct blocks *)blocks)->list[index];
    block->digest = XXH3_128bits(block->data, block->size);
    return 0;
}

/* Takes the blocks of one span from `*next`. */
static PyObject *join_digests(const struct block **next, uint64_t size)
{
    XXH128_hash_t pair[2] = {{.low64 = size}};
    for (uint64_t done = 0; done < size; done += BLOCK) {
        pair[1] = (*next)++->digest;
        pair[0] = XXH3_128bits(pair, sizeof pair);
    }
    return PyBytes_FromStringAndSize((char *)pair, sizeof *pair);
}

static PyObject *digest(PyObject *module, PyObject *spans)
{
    (void)module;
    struct blocks blocks = {0};
    const char *data;
    uint64_t size, total = 0;
    for (Py_ssize_t i = 0; i < PyList_Size(spans) && read_span(spans, i, &data, &size); i++, total += size)
        for (uint64_t done = 0; done < size; done += BLOCK)
            *APPEND(blocks.list, blocks.count) =
                (struct block){.data = data + done, .size = MIN(size - done, BLOCK)};
    (void)UNLOCKED(
        parallel_for(blocks.count, (unsigned)MIN(core_count(), total / BLOCK + 1), digest_block, &blocks));
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(PyList_Size(spans));
    const struct block *next = blocks.list;
    for (Py_ssize_t i = 0; list && i < PyList_Size(spans); i++) {
        PyObject *joined = read_span(spans, i, &data, &size) ? join_digests(&next, size) : NULL;
        if (!joined || PyList_SetItem(list, i, joined) < 0)
            Py_CLEAR(list);
    }
    free(blocks.list);
    return list;
}

static PyObject *is_intact(PyObject *module, PyObject *span)
{
    (void)module;
    unsigned long long address, size;
    if (!PyArg_ParseTuple(span, "KK", &address, &size))
        return NULL;
    return PyBool_FromLong(backing_is_intact(pointer_to(address), size));
}

static PyObject *identify(PyObject *module, PyObject *address)
{
    (void)module;
    uint64_t memory, offset;
    void *data = PyLong_AsVoidPtr(address);
    if (PyErr_Occurred())
        return NULL;
    if (!mapping_identify(data, &memory, &offset))
        Py_RETURN_NONE;
    return Py_BuildValue("KK", (unsigned long long)memory, (unsigned long long)offset);
}

PyMethodDef memory_functions[] = {
    {"find_files", find_files, METH_O,
     "Gives None for each span, or its file's descriptor and identity, and its offset. Neighbours may "
     "have the same descriptor, which the caller closes."},
    {"identify_file", identify_file, METH_VARARGS, "Gives what changes with a file's content, or None."},
    {"digest", digest, METH_O, "Gives a digest of each span."},
    {"is_intact", is_intact, METH_VARARGS, "Whether no page of a span has become the process's own."},
    {"identify", identify, METH_O, "Gives None, or which of a mount's memory is at an address."},
    {NULL, NULL, 0, NULL},
};
