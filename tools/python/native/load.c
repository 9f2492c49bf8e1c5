/* The requests of a load, each on the load's own connection, and each ended by Ctrl-C. */
#include "tools/python/native/native.h"

#define LOAD "gpufs.load"

static int check_signals(void *thread, uint64_t done)
{
    (void)done;
    PyEval_RestoreThread(thread);
    int raised = PyErr_CheckSignals();
    PyEval_SaveThread();
    return raised ? fail(EINTR, "interrupted") : 0;
}

/* Gives the reply's `done`. */
static PyObject *ask(PyObject *load, const struct gpufs_request *request, int fd)
{
    struct connection *connection = PyCapsule_GetPointer(load, LOAD);
    if (!connection)
        return NULL;
    struct gpufs_reply reply;
    PyThreadState *thread = PyEval_SaveThread();
    int result = connection_ask(connection, request, fd, &(struct watcher){check_signals, thread}, &reply);
    PyEval_RestoreThread(thread);
    return result < 0 ? raise_os_error(result, NULL) : PyLong_FromUnsignedLongLong(reply.done);
}

static void destroy_load(PyObject *load)
{
    connection_put(PyCapsule_GetPointer(load, LOAD));
}

static PyObject *load_begin(PyObject *module, PyObject *arguments)
{
    (void)module;
    int control;
    const char *name;
    struct gpufs_origin origin;
    if (!PyArg_ParseTuple(arguments, "iyO&", &control, &name, origin_from_bytes, &origin))
        return NULL;
    struct gpufs_pass pass = {0};
    struct connection *connection;
    int result = pass_take(control, &pass);
    result = result < 0 ? result : connection_get(&pass, false, &connection);
    if (result < 0)
        return raise_os_error(result, NULL);
    PyObject *load = PyCapsule_New(connection, LOAD, destroy_load);
    if (!load) {
        connection_put(connection);
        return NULL;
    }
    struct gpufs_request request = pass_request(&pass, GPUFS_LOAD_BEGIN);
    snprintf(request.name, sizeof request.name, "%s", name);
    request.origin = origin;
    PyObject *current = ask(load, &request, -1);
    if (current)
        return Py_BuildValue("NN", load, current);
    Py_DECREF(load);
    return NULL;
}

static int read_shape(PyObject *shape, struct gpufs_form *form)
{
    Py_ssize_t axes = PyTuple_Size(shape);
    if (axes < 0 || (size_t)axes > COUNT(form->size))
        return fail(EINVAL, "a shape has at most %zu axes", COUNT(form->size));
    form->axes = (uint32_t)axes;
    for (Py_ssize_t axis = 0; axis < axes; axis++)
        form->size[axis] = PyLong_AsUnsignedLongLong(PyTuple_GetItem(shape, axes - 1 - axis));
    return PyErr_Occurred() ? -EINVAL : 0;
}

static int add_entry(struct entries *entries, PyObject *row)
{
    struct listed listed = {.entry.form.channels = 1};
    struct gpufs_entry *entry = &listed.entry;
    Py_ssize_t name_size;
    const char *scalar;
    PyObject *shape;
    if (!PyArg_ParseTuple(row, "IIy#IIsO", &entry->kind, &entry->parent, &listed.name, &name_size,
                          &entry->mode, &entry->link, &scalar, &shape))
        return -EINVAL;
    entry->name_size = (uint32_t)MIN((uint64_t)name_size, ENTRIES_MAX);
    /* The top has no name, and its row has the metadata there. */
    if (entry->parent == 0) {
        listed.text = listed.name;
        entry->text_size = entry->name_size;
        entry->name_size = 0;
    }
    snprintf(entry->form.scalar, sizeof entry->form.scalar, "%s", scalar);
    TRY(read_shape(shape, &entry->form));
    return entries_add(entries, &listed);
}

static PyObject *load_lay_out(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *load, *rows;
    if (!PyArg_ParseTuple(arguments, "OO!", &load, &PyList_Type, &rows))
        return NULL;
    struct entries entries = {0};
    int result = 0;
    for (Py_ssize_t i = 0; result >= 0 && i < PyList_Size(rows); i++)
        result = add_entry(&entries, PyList_GetItem(rows, i));
    int fd = result < 0 ? result : entries_save(&entries);
    entries_clear(&entries);
    if (fd < 0)
        return raise_os_error(fd, NULL);
    PyObject *answer = ask(load, &(struct gpufs_request){.verb = GPUFS_LOAD_LAY_OUT}, fd);
    close(fd);
    return answer;
}

static PyObject *load_fill(PyObject *module, PyObject *arguments)
{
    (void)module;
    PyObject *load;
    int fd;
    unsigned long long at, size;
    if (!PyArg_ParseTuple(arguments, "OiKK", &load, &fd, &at, &size))
        return NULL;
    return ask(load, &(struct gpufs_request){.verb = GPUFS_LOAD_FILL, .at = at, .size = size}, fd);
}

static PyObject *load_attach(PyObject *module, PyObject *load)
{
    (void)module;
    struct connection *connection = PyCapsule_GetPointer(load, LOAD);
    if (!connection)
        return NULL;
    struct batch batch;
    PyThreadState *thread = PyEval_SaveThread();
    int result = batch_ask(connection, &(struct gpufs_request){.verb = GPUFS_LOAD_ATTACH}, 0, &batch);
    PyEval_RestoreThread(thread);
    return result < 0 ? raise_os_error(result, NULL) : list_batch(&batch);
}

static PyObject *load_commit(PyObject *module, PyObject *load)
{
    (void)module;
    return ask(load, &(struct gpufs_request){.verb = GPUFS_LOAD_COMMIT}, -1);
}

static PyObject *load_end(PyObject *module, PyObject *load)
{
    (void)module;
    const struct connection *connection = PyCapsule_GetPointer(load, LOAD);
    if (!connection)
        return NULL;
    connection_hang_up(connection);
    Py_RETURN_NONE;
}

PyMethodDef load_functions[] = {
    {"load_begin", load_begin, METH_VARARGS, "Waits for its turn. Gives a load, and 1 if that is needless."},
    {"load_lay_out", load_lay_out, METH_VARARGS, "Makes the tree aside, and takes its memory."},
    {"load_fill", load_fill, METH_VARARGS, "Stores a file's first bytes."},
    {"load_attach", load_attach, METH_O, "Lists the buffers, mapped for writing."},
    {"load_commit", load_commit, METH_O, "Puts the tree in its place."},
    {"load_end", load_end, METH_O, "Abandons whatever was not committed."},
    {NULL, NULL, 0, NULL},
};
