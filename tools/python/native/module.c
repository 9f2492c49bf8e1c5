/* gpufs._native: libgpufs's attachments as capsules, and DLPack tensors that keep them mapped. */
#include "tools/python/native/native.h"

#include "common/mounts.h"
#include "tools/client/wait.h"
#include "tools/python/native/dlpack.h"

#define ATTACHMENT "gpufs.attachment"
#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"

/* Keeps its buffer attached apart from Python's objects, since a tensor may die on any thread, or after the
 * interpreter. */
struct loan {
    struct dl_legacy legacy;
    struct dl_versioned versioned;
    const struct gpufs_buffer *buffer;
    int64_t shape[GPUFS_AXES_MAX], strides[GPUFS_AXES_MAX];
};

static void destroy_attachment(PyObject *capsule)
{
    const struct gpufs_buffer *buffer = PyCapsule_GetPointer(capsule, ATTACHMENT);
    PyThreadState *thread = PyEval_SaveThread();
    gpufs_detach(buffer);
    PyEval_RestoreThread(thread);
}

/* Takes over `buffer`, even on failure. */
static PyObject *wrap(const struct gpufs_buffer *buffer)
{
    PyObject *capsule = PyCapsule_New((void *)buffer, ATTACHMENT, destroy_attachment);
    if (!capsule)
        gpufs_detach(buffer);
    return capsule;
}

PyObject *raise_os_error(int result, PyObject *path)
{
    if (PyErr_Occurred())
        return NULL;
    PyObject *arguments =
        Py_BuildValue("iNO", -result, PyUnicode_DecodeFSDefault(gpufs_error()), path ? path : Py_None);
    if (arguments)
        PyErr_SetObject(PyExc_OSError, arguments);
    Py_XDECREF(arguments);
    return NULL;
}

static PyObject *attach(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path, *encoded;
    unsigned flags;
    if (!PyArg_ParseTuple(arguments, "OI", &path, &flags) || !PyUnicode_FSConverter(path, &encoded))
        return NULL;
    const char *name = PyBytes_AsString(encoded);
    const struct gpufs_buffer *buffer;
    int result;
    do
        result = UNLOCKED(attach_path(name, flags, &buffer));
    while (result == -EINTR && PyErr_CheckSignals() == 0);
    Py_DECREF(encoded);
    return result < 0 ? raise_os_error(result, path) : wrap(buffer);
}

static PyObject *wait_for_version(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *path, *encoded;
    int from_present;
    unsigned long long after;
    double seconds;
    if (!PyArg_ParseTuple(arguments, "OpKd", &path, &from_present, &after, &seconds) ||
        !PyUnicode_FSConverter(path, &encoded))
        return NULL;
    const char *name = PyBytes_AsString(encoded);
    uint64_t version = after, deadline = wait_deadline(seconds);
    int result = from_present ? UNLOCKED(wait_present_version(name, &version)) : 0;
    if (result == 0)
        do
            result = UNLOCKED(wait_for_change(name, GPUFS_WAIT_VERSION, deadline, &version));
        while (result == -EINTR && PyErr_CheckSignals() == 0);
    Py_DECREF(encoded);
    return result < 0 ? raise_os_error(result, path) : PyLong_FromUnsignedLongLong(version);
}

static PyObject *text_of(const char *bytes, uint32_t size)
{
    return PyUnicode_DecodeUTF8(bytes, size, "surrogateescape");
}

static PyObject *describe_entry(struct batch *batch, const struct listed *listed)
{
    const struct gpufs_entry *entry = &listed->entry;
    PyObject *file = PyUnicode_DecodeFSDefaultAndSize(listed->name, entry->name_size), *content;
    const struct gpufs_buffer *buffer;
    if (entry->kind == GPUFS_BUFFER)
        content = batch_buffer(batch, entry, &buffer) < 0 ? PyErr_NoMemory() : wrap(buffer);
    else if (entry->kind == GPUFS_LINK)
        content = PyLong_FromUnsignedLong(entry->link);
    else
        content = text_of(listed->text, entry->text_size);
    PyObject *name = entry->has_original ? text_of(listed->original, entry->original_size) : Py_XNewRef(file);
    return Py_BuildValue("IINNN", entry->kind, entry->parent, name, file, content);
}

PyObject *list_batch(struct batch *batch)
{
    PyObject *list = PyList_New(0);
    struct listed listed;
    for (int more; list && (more = entries_next(&batch->entries, &listed)) != 0;) {
        PyObject *row = more < 0 ? raise_os_error(more, NULL) : describe_entry(batch, &listed);
        if (!row || PyList_Append(list, row) < 0)
            Py_CLEAR(list);
        Py_XDECREF(row);
    }
    PyThreadState *thread = PyEval_SaveThread();
    batch_close(batch);
    PyEval_RestoreThread(thread);
    return list;
}

int origin_from_bytes(PyObject *bytes, void *origin)
{
    bool fits = PyBytes_Size(bytes) == sizeof(struct gpufs_origin);
    if (fits)
        memcpy(origin, PyBytes_AsString(bytes), sizeof(struct gpufs_origin));
    else
        PyErr_SetString(PyExc_ValueError, "an origin is 16 bytes");
    return fits;
}

static PyObject *attach_listing(PyObject *module, PyObject *arguments)
{
    (void)module;
    int control, result;
    struct gpufs_pass wanted = {0};
    if (!PyArg_ParseTuple(arguments, "iIO&", &control, &wanted.wants, origin_from_bytes, &wanted.origin))
        return NULL;
    struct batch batch;
    do
        result = UNLOCKED(batch_open(control, &wanted, &batch));
    while (result == -EINTR && PyErr_CheckSignals() == 0);
    return result < 0 ? raise_os_error(result, NULL) : list_batch(&batch);
}

static PyObject *tuple_of(const uint64_t *numbers, uint32_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromUnsignedLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *describe(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct gpufs_buffer *buffer = PyCapsule_GetPointer(capsule, ATTACHMENT);
    if (!buffer)
        return NULL;
    static const char *const places[] = {
        [GPUFS_IN_HOST] = "host", [GPUFS_IN_DEVICE] = "device", [GPUFS_IN_PINNED] = "pinned"};
    return Py_BuildValue("NsisNNIN", PyLong_FromVoidPtr(buffer->data), places[buffer->place], buffer->device,
                         buffer->type, tuple_of(buffer->shape, buffer->axes),
                         tuple_of(buffer->strides, buffer->axes), buffer->flags,
                         PyUnicode_DecodeFSDefault(attach_library(buffer)));
}

static void end_loan(struct loan *loan)
{
    gpufs_detach(loan->buffer);
    free(loan);
}

static void delete_legacy(struct dl_legacy *tensor)
{
    end_loan(tensor->context);
}

static void delete_versioned(struct dl_versioned *tensor)
{
    end_loan(tensor->context);
}

/* A consumer renames the capsule when it takes over the tensor. */
static void destroy_if_unused(PyObject *capsule)
{
    if (PyCapsule_IsValid(capsule, LEGACY))
        delete_legacy(PyCapsule_GetPointer(capsule, LEGACY));
    else if (PyCapsule_IsValid(capsule, VERSIONED))
        delete_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
}

/* Takes over `buffer`. `tensor` comes with its device and type. */
static void start_loan(struct loan *loan, const struct gpufs_buffer *buffer, struct dl_tensor tensor,
                       bool copied)
{
    loan->buffer = buffer;
    for (uint32_t axis = 0; axis < buffer->axes; axis++) {
        loan->shape[axis] = (int64_t)buffer->shape[axis];
        loan->strides[axis] = (int64_t)(buffer->strides[axis] / MAX(tensor.bits * tensor.lanes / 8U, 1));
    }
    tensor.data = buffer->data;
    tensor.axes = (int32_t)buffer->axes;
    tensor.shape = loan->shape;
    tensor.strides = loan->strides;
    loan->legacy = (struct dl_legacy){tensor, loan, delete_legacy};
    loan->versioned = (struct dl_versioned){DLPACK_MAJOR, DLPACK_MINOR, loan, delete_versioned, 0, tensor};
    if (buffer->flags & GPUFS_READONLY)
        loan->versioned.flags |= DLPACK_READ_ONLY;
    if (copied)
        loan->versioned.flags |= DLPACK_IS_COPIED;
}

static PyObject *lend(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *owner;
    struct dl_tensor tensor = {0};
    int versioned, copy;
    if (!PyArg_ParseTuple(arguments, "O(ii)(bbH)pp", &owner, &tensor.device_type, &tensor.device_index,
                          &tensor.type_code, &tensor.bits, &tensor.lanes, &versioned, &copy))
        return NULL;
    const struct gpufs_buffer *buffer = PyCapsule_GetPointer(owner, ATTACHMENT), *lent;
    if (!buffer)
        return NULL;
    if (copy) {
        int result = UNLOCKED(attach_duplicate(buffer, tensor.bits * tensor.lanes / 8U, &lent));
        if (result < 0)
            return raise_os_error(result, NULL);
    } else {
        lent = attach_again(buffer);
    }
    struct loan *loan = malloc(sizeof *loan);
    if (!loan) {
        gpufs_detach(lent);
        return PyErr_NoMemory();
    }
    start_loan(loan, lent, tensor, copy);
    PyObject *capsule = versioned ? PyCapsule_New(&loan->versioned, VERSIONED, destroy_if_unused)
                                  : PyCapsule_New(&loan->legacy, LEGACY, destroy_if_unused);
    if (!capsule)
        end_loan(loan);
    return capsule;
}

static PyObject *choose_mount(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *table;
    uid_t uid;
    if (!PyArg_ParseTuple(arguments, "yI", &table, &uid))
        return NULL;
    AUTO(mounts_clear) struct mounts mounts = mounts_read(table, SIZE_MAX);
    const struct mount *chosen;
    int result = mounts_choose(&mounts, "/gpu", uid, &chosen);
    return result < 0 ? raise_os_error(result, NULL) : PyUnicode_DecodeFSDefault(chosen->point);
}

static PyObject *is_gpufs(PyObject *module, PyObject *number)
{
    (void)module;
    dev_t filesystem = PyLong_AsUnsignedLongLong(number);
    AUTO(mounts_clear) struct mounts mounts = mounts_read(OWN_MOUNTS, SIZE_MAX);
    bool found = false;
    for (size_t i = 0; i < mounts.count && !found; i++)
        found = mounts.list[i].flags && mounts.list[i].filesystem == filesystem;
    return PyErr_Occurred() ? NULL : PyBool_FromLong(found);
}

static PyMethodDef functions[] = {
    {"attach", attach, METH_VARARGS,
     "Maps a buffer, until the result and every tensor lent from it are gone."},
    {"attach_listing", attach_listing, METH_VARARGS,
     "Lists a directory, with an attachment for what is in a pack."},
    {"choose_mount", choose_mount, METH_VARARGS, "Gives a user's default mount, from a mountinfo file."},
    {"is_gpufs", is_gpufs, METH_O, "Whether an st_dev is that of a gpufs mount."},
    {"describe", describe, METH_O,
     "Gives an attachment's address, memory, device, type, shape, strides, flags and library."},
    {"lend", lend, METH_VARARGS, "Makes a DLPack capsule of an attachment, or of a copy of it."},
    {"wait", wait_for_version, METH_VARARGS, "Waits for a version other than the present one, or than that."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gpufs._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, load_functions) < 0 ||
                   PyModule_AddFunctions(module, memory_functions) < 0))
        Py_CLEAR(module);
    return module;
}
