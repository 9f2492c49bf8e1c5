/* gpufs._native: libgpufs's attachments as capsules, and DLPack tensors that keep them mapped. */
#include "tools/python/native/native.h"

#include "tools/python/native/dlpack.h"

#include <stdatomic.h>

#define MAPPING "gpufs.mapping"
#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"

/* Counted apart from Python's objects, since a tensor may die on any thread, or after the interpreter. */
struct mapping {
    const struct gpufs_buffer *buffer;
    atomic_size_t users;
};

struct loan {
    struct dl_legacy legacy;
    struct dl_versioned versioned;
    struct mapping *mapping;
    int64_t shape[GPUFS_AXES_MAX], strides[GPUFS_AXES_MAX];
};

static void mapping_release(struct mapping *mapping)
{
    if (--mapping->users == 0) {
        gpufs_detach(mapping->buffer);
        free(mapping);
    }
}

static void destroy_mapping(PyObject *capsule)
{
    struct mapping *mapping = PyCapsule_GetPointer(capsule, MAPPING);
    PyThreadState *thread = PyEval_SaveThread();
    mapping_release(mapping);
    PyEval_RestoreThread(thread);
}

/* Takes over `buffer`, even on failure. */
static PyObject *wrap(const struct gpufs_buffer *buffer)
{
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping) {
        gpufs_detach(buffer);
        return PyErr_NoMemory();
    }
    *mapping = (struct mapping){buffer, 1};
    PyObject *capsule = PyCapsule_New(mapping, MAPPING, destroy_mapping);
    if (!capsule)
        mapping_release(mapping);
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
    do {
        PyThreadState *thread = PyEval_SaveThread();
        result = gpufs_attach_flags(name, flags, &buffer);
        PyEval_RestoreThread(thread);
    } while (result == -EINTR && PyErr_CheckSignals() == 0);
    Py_DECREF(encoded);
    return result < 0 ? raise_os_error(result, path) : wrap(buffer);
}

/* Takes over `buffer`. */
static PyObject *describe_entry(const struct listed *listed, const struct gpufs_buffer *buffer)
{
    const struct gpufs_entry *entry = &listed->entry;
    PyObject *thing = buffer ? wrap(buffer) : PyLong_FromUnsignedLong(entry->link);
    if (!thing)
        return NULL;
    PyObject *file = PyUnicode_DecodeFSDefaultAndSize(listed->file, entry->file_size);
    if (!file) {
        Py_DECREF(thing);
        return NULL;
    }
    /* The top has no name, and its row has the metadata there. */
    PyObject *name;
    if (entry->parent == 0)
        name = PyUnicode_DecodeUTF8(listed->text, entry->text_size, "surrogateescape");
    else if (entry->kept.renamed)
        name = PyUnicode_DecodeUTF8(listed->name, entry->name_size, "surrogateescape");
    else
        name = Py_NewRef(file);
    return Py_BuildValue("IINNN", entry->kind, entry->parent, name, file, thing);
}

PyObject *list_batch(struct batch *batch)
{
    PyObject *list = PyList_New(0);
    struct listed listed;
    const struct gpufs_buffer *buffer;
    int result = 0;
    while (list && (result = batch_next(batch, &listed, &buffer)) > 0) {
        PyObject *row = describe_entry(&listed, buffer);
        if (!row || PyList_Append(list, row) < 0)
            Py_CLEAR(list);
        Py_XDECREF(row);
    }
    if (result < 0) {
        raise_os_error(result, NULL);
        Py_CLEAR(list);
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
    do {
        struct gpufs_pass pass = wanted;
        PyThreadState *thread = PyEval_SaveThread();
        result = batch_open(control, &pass, &batch);
        PyEval_RestoreThread(thread);
    } while (result == -EINTR && PyErr_CheckSignals() == 0);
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
    const struct mapping *mapping = PyCapsule_GetPointer(capsule, MAPPING);
    if (!mapping)
        return NULL;
    static const char *const places[] = {
        [GPUFS_IN_HOST] = "host", [GPUFS_IN_DEVICE] = "device", [GPUFS_IN_PINNED] = "pinned"};
    const struct gpufs_buffer *buffer = mapping->buffer;
    return Py_BuildValue("NsisNNI", PyLong_FromVoidPtr(buffer->data), places[buffer->place], buffer->device,
                         buffer->type, tuple_of(buffer->shape, buffer->axes),
                         tuple_of(buffer->strides, buffer->axes), buffer->flags);
}

static void end_loan(struct loan *loan)
{
    mapping_release(loan->mapping);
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

/* `tensor` comes with its device and type. */
static void start_loan(struct loan *loan, struct mapping *mapping, struct dl_tensor tensor, bool copied)
{
    const struct gpufs_buffer *buffer = mapping->buffer;
    mapping->users++;
    loan->mapping = mapping;
    for (uint32_t axis = 0; axis < buffer->axes; axis++) {
        loan->shape[axis] = (int64_t)buffer->shape[axis];
        loan->strides[axis] = (int64_t)(buffer->strides[axis] / MAX(tensor.bits * tensor.lanes / 8U, 1));
    }
    tensor.data = buffer->data;
    tensor.axes = (int32_t)buffer->axes;
    tensor.shape = loan->shape;
    tensor.strides = loan->strides;
    loan->legacy = (struct dl_legacy){tensor, loan, delete_legacy};
    uint64_t flags =
        (buffer->flags & GPUFS_READONLY ? DLPACK_READ_ONLY : 0) | (copied ? DLPACK_IS_COPIED : 0);
    loan->versioned =
        (struct dl_versioned){DLPACK_MAJOR, DLPACK_MINOR, loan, delete_versioned, flags, tensor};
}

/* Pinned memory is lent as the host's. */
static struct dl_tensor placed_as(const struct gpufs_buffer *buffer)
{
    bool on_gpu = buffer->place == GPUFS_IN_DEVICE;
    return (struct dl_tensor){.device_type = on_gpu ? DLPACK_CUDA : DLPACK_CPU,
                              .device_index = on_gpu ? buffer->device : 0};
}

static PyObject *dlpack_device(PyObject *module, PyObject *capsule)
{
    (void)module;
    const struct mapping *mapping = PyCapsule_GetPointer(capsule, MAPPING);
    if (!mapping)
        return NULL;
    struct dl_tensor tensor = placed_as(mapping->buffer);
    return Py_BuildValue("ii", tensor.device_type, tensor.device_index);
}

static PyObject *duplicate(const struct gpufs_buffer *buffer, unsigned item_size)
{
    const struct gpufs_buffer *copy;
    PyThreadState *thread = PyEval_SaveThread();
    int result = attach_duplicate(buffer, item_size, &copy);
    PyEval_RestoreThread(thread);
    return result < 0 ? raise_os_error(result, NULL) : wrap(copy);
}

static PyObject *lend_mapping(struct mapping *mapping, struct dl_tensor tensor, bool versioned, bool copied)
{
    struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return PyErr_NoMemory();
    start_loan(loan, mapping, tensor, copied);
    PyObject *capsule = versioned ? PyCapsule_New(&loan->versioned, VERSIONED, destroy_if_unused)
                                  : PyCapsule_New(&loan->legacy, LEGACY, destroy_if_unused);
    if (!capsule)
        end_loan(loan);
    return capsule;
}

/* `items` has DLPack's code, bits and lanes for each type. */
static PyObject *lend(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *owner, *items;
    int versioned, copy;
    if (!PyArg_ParseTuple(arguments, "OOpp", &owner, &items, &versioned, &copy))
        return NULL;
    struct mapping *mapping = PyCapsule_GetPointer(owner, MAPPING);
    if (!mapping)
        return NULL;
    struct dl_tensor tensor = placed_as(mapping->buffer);
    PyObject *item = PyDict_GetItemString(items, mapping->buffer->type);
    if (!item)
        return PyErr_Format(PyExc_TypeError, "this version of the gpufs package does not know the type %s",
                            mapping->buffer->type);
    if (!PyArg_ParseTuple(item, "bbH", &tensor.type_code, &tensor.bits, &tensor.lanes))
        return NULL;
    if (!copy)
        return lend_mapping(mapping, tensor, versioned, false);
    PyObject *private = duplicate(mapping->buffer, tensor.bits * tensor.lanes / 8U);
    PyObject *capsule =
        private ? lend_mapping(PyCapsule_GetPointer(private, MAPPING), tensor, versioned, true) : NULL;
    Py_XDECREF(private);
    return capsule;
}

static PyMethodDef functions[] = {
    {"attach", attach, METH_VARARGS,
     "Maps a buffer, until the result and every tensor lent from it are gone."},
    {"attach_listing", attach_listing, METH_VARARGS,
     "Lists a directory, with a mapping for what is in a pack."},
    {"dlpack_device", dlpack_device, METH_O, "Gives the device that a mapping is lent on."},
    {"describe", describe, METH_O,
     "Gives a mapping's address, memory, device, type, shape, strides and flags."},
    {"lend", lend, METH_VARARGS, "Makes a DLPack capsule of a mapping, or of a copy of it."},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gpufs._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddFunctions(module, load_functions) < 0)
        Py_CLEAR(module);
    return module;
}
