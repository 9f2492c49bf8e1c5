/* The requests of a load, and the reader of models, for Python. Ctrl-C ends any wait. */
#include "tools/python/native/native.h"

#include "common/ioctls.h"
#include "common/model/model.h"
#include "tools/client/copy.h"

#define CONNECTION "gpufs.connection"

static int check_signals(void *context, uint64_t done)
{
    (void)context, (void)done;
    PyGILState_STATE state = PyGILState_Ensure();
    int raised = PyErr_CheckSignals();
    PyGILState_Release(state);
    return raised ? fail(EINTR, "interrupted") : 0;
}

static PyObject *answer(int result)
{
    return result < 0 ? raise_os_error(result, NULL) : PyLong_FromLong(result);
}

/* For PyArg_ParseTuple's "O&". */
static int connection_in(PyObject *capsule, void *connection)
{
    return (*(struct connection **)connection = PyCapsule_GetPointer(capsule, CONNECTION)) != NULL;
}

static void destroy_connection(PyObject *capsule)
{
    connection_put(PyCapsule_GetPointer(capsule, CONNECTION));
}

static PyObject *load_open(PyObject *module, PyObject *control)
{
    (void)module;
    struct connection *connection;
    int fd = PyObject_AsFileDescriptor(control);
    int result = UNLOCKED(connection_open(fd, 0, (struct watcher){check_signals, NULL}, &connection));
    return result < 0 ? answer(result) : PyCapsule_New(connection, CONNECTION, destroy_connection);
}

static PyObject *load_ask(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct connection *connection;
    unsigned verb;
    int fd = -1;
    unsigned long long at = 0, size = 0, from = 0;
    const char *name = "";
    struct gpufs_origin origin = {0};
    if (!PyArg_ParseTuple(arguments, "O&I|iKKyO&K", connection_in, &connection, &verb, &fd, &at, &size, &name,
                          origin_from_bytes, &origin, &from))
        return NULL;
    struct gpufs_request request = request_named(verb, name);
    request.at = at;
    request.from = from;
    request.size = size;
    request.origin = origin;
    return answer(UNLOCKED(connection_tell(connection, request, fd)));
}

static int read_shape(PyObject *shape, struct gpufs_form *form)
{
    Py_ssize_t axes = PyTuple_Size(shape);
    if (axes < 0 || (size_t)axes > COUNT(form->size))
        return fail(EINVAL, "a shape has at most %zu axes", COUNT(form->size));
    form->axes = (uint32_t)axes;
    for (Py_ssize_t axis = 0; axis < axes; axis++)
        form->size[axis] = form->room[axis] =
            PyLong_AsUnsignedLongLong(PyTuple_GetItem(shape, axes - 1 - axis));
    return PyErr_Occurred() ? -EINVAL : 0;
}

static int add_entry(struct entries *entries, PyObject *row)
{
    struct listed listed = {.entry = {.has_original = true, .form.channels = 1}};
    struct gpufs_entry *entry = &listed.entry;
    Py_ssize_t name_size, text_size;
    const char *scalar, *library;
    PyObject *shape;
    if (!PyArg_ParseTuple(row, "IIy#IsOs#s", &entry->kind, &entry->parent, &listed.original, &name_size,
                          &entry->link, &scalar, &shape, &listed.text, &text_size, &library))
        return -EINVAL;
    entry->kept.mode = entry->kind == GPUFS_DIRECTORY ? ACCESSPERMS : DEFFILEMODE;
    entry->original_size = (uint32_t)MIN((uint64_t)name_size, ENTRIES_MAX);
    entry->text_size = (uint32_t)MIN((uint64_t)text_size, ENTRIES_MAX);
    snprintf(entry->form.scalar, sizeof entry->form.scalar, "%s", scalar);
    snprintf(entry->kept.library.name, sizeof entry->kept.library.name, "%s", library);
    TRY(read_shape(shape, &entry->form));
    return entries_add(entries, &listed);
}

static PyObject *pack_entries(PyObject *module, PyObject *rows)
{
    (void)module;
    AUTO(entries_clear) struct entries entries = {0};
    int result = 0;
    for (Py_ssize_t i = 0; result == 0 && i < PyList_Size(rows); i++)
        result = add_entry(&entries, PyList_GetItem(rows, i));
    return answer(result < 0 ? result : entries_save(&entries));
}

static int deliver(int control, struct gpufs_parcel *parcel)
{
    if (ioctl(control, GPUFS_IOC_PARCEL, parcel) < 0) {
        int result = fail_errno("cannot ask the server");
        /* A pass says whether the server is too old. */
        if (result == -ENOTTY)
            TRY(pass_take(control, &(struct gpufs_pass){0}));
        return result;
    }
    return parcel->error > 0 ? fail(parcel->error, "%.*s", (int)sizeof parcel->text, parcel->text) : 0;
}

static PyObject *load_parcel(PyObject *module, PyObject *arguments)
{
    (void)module;
    int control, result;
    const char *name, *bytes;
    Py_ssize_t size;
    PyObject *row;
    if (!PyArg_ParseTuple(arguments, "iyOy#", &control, &name, &row, &bytes, &size))
        return NULL;
    AUTO(entries_clear) struct entries entries = {0};
    if ((result = add_entry(&entries, row)) < 0)
        return answer(result);
    struct gpufs_parcel parcel = {.size = (uint32_t)size};
    strncpy(parcel.name, name, sizeof parcel.name - 1);
    memcpy(&parcel.entry, entries.bytes, sizeof parcel.entry);
    memcpy(parcel.bytes, bytes, MIN((size_t)size, sizeof parcel.bytes));
    do
        result = UNLOCKED(deliver(control, &parcel));
    while (result == -EINTR && PyErr_CheckSignals() == 0);
    return answer(result);
}

static PyObject *load_attach(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct connection *connection;
    struct batch batch;
    if (!connection_in(capsule, &connection))
        return NULL;
    int result =
        UNLOCKED(batch_ask(connection, (struct gpufs_request){.verb = GPUFS_LOAD_ATTACH}, 0, &batch));
    return result < 0 ? answer(result) : list_batch(&batch);
}

static PyObject *load_end(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct connection *connection;
    if (!connection_in(capsule, &connection))
        return NULL;
    connection = connection_ref(connection);
    connection_close(&connection);
    Py_RETURN_NONE;
}

static PyObject *copy(PyObject *module, PyObject *arguments)
{
    (void)module;
    int device;
    unsigned flags;
    PyObject *rows;
    if (!PyArg_ParseTuple(arguments, "iIO!", &device, &flags, &PyList_Type, &rows))
        return NULL;
    AUTO_FREE struct span *spans = NULL;
    size_t count = 0;
    for (Py_ssize_t i = 0; i < PyList_Size(rows); i++) {
        unsigned long long to, from, size;
        if (!PyArg_ParseTuple(PyList_GetItem(rows, i), "KKK", &to, &from, &size))
            return NULL;
        *APPEND(spans, count) = (struct span){pointer_to(to), pointer_to(from), size};
    }
    return answer(UNLOCKED(copy_spans(device, flags, spans, count)));
}

/* A file that is missing counts by its name. */
static PyObject *check_model(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *folder, *weights;
    if (!PyArg_ParseTuple(arguments, "yy", &folder, &weights))
        return NULL;
    AUTO(model_clear) struct model model = {0};
    return answer(UNLOCKED(model_add_weights(&model, folder, weights) ?: model_check(&model)));
}

PyMethodDef load_functions[] = {
    {"load_open", load_open, METH_O, "Gives a connection for the directory of a .ctl."},
    {"load_ask", load_ask, METH_VARARGS, "Sends a request, and gives 1 if its reply has any `done`."},
    {"load_attach", load_attach, METH_O, "Lists the buffers, mapped for writing."},
    {"load_parcel", load_parcel, METH_VARARGS, "Takes a .ctl, a name, an entry and its bytes: a whole load."},
    {"load_end", load_end, METH_O, "Abandons whatever was not committed."},
    {"pack_entries", pack_entries, METH_O, "Gives a new descriptor, of a file of entries."},
    {"copy_spans", copy, METH_VARARGS, "Takes a device, flags, and a list of where to, where from and size."},
    {"check_model", check_model, METH_VARARGS, "Refuses a folder's weights if they are damaged."},
    {NULL, NULL, 0, NULL},
};
