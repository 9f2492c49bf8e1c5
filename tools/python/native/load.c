/* The loader and the reader of models, for Python. Ctrl-C ends any wait. */
#include "tools/python/native/native.h"

#include "tools/client/loader.h"
#include "tools/client/model.h"

#define LOADER "gpufs.loader"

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
static int loader_in(PyObject *capsule, void *loader)
{
    return (*(struct loader **)loader = PyCapsule_GetPointer(capsule, LOADER)) != NULL;
}

static void destroy_loader(PyObject *capsule)
{
    free(PyCapsule_GetPointer(capsule, LOADER));
}

static PyObject *load_new(PyObject *module, PyObject *nothing)
{
    (void)module, (void)nothing;
    struct loader *loader = calloc(1, sizeof *loader);
    if (!loader)
        return PyErr_NoMemory();
    loader->watcher.watch = check_signals;
    return PyCapsule_New(loader, LOADER, destroy_loader);
}

static PyObject *load_begin(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct loader *loader;
    int control, one_buffer;
    const char *name;
    struct gpufs_origin origin;
    if (!PyArg_ParseTuple(arguments, "O&iypO&", loader_in, &loader, &control, &name, &one_buffer,
                          origin_from_bytes, &origin))
        return NULL;
    return answer(UNLOCKED(
        loader_begin(loader, control, one_buffer ? GPUFS_BUFFER_BEGIN : GPUFS_LOAD_BEGIN, name, origin)));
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
    Py_ssize_t name_size, text_size;
    const char *scalar;
    PyObject *shape;
    if (!PyArg_ParseTuple(row, "IIy#IsOs#", &entry->kind, &entry->parent, &listed.name, &name_size,
                          &entry->link, &scalar, &shape, &listed.text, &text_size))
        return -EINVAL;
    entry->mode = entry->kind == GPUFS_DIRECTORY ? ACCESSPERMS : DEFFILEMODE;
    entry->name_size = (uint32_t)MIN((uint64_t)name_size, ENTRIES_MAX);
    entry->text_size = (uint32_t)MIN((uint64_t)text_size, ENTRIES_MAX);
    snprintf(entry->form.scalar, sizeof entry->form.scalar, "%s", scalar);
    TRY(read_shape(shape, &entry->form));
    return entries_add(entries, &listed);
}

static PyObject *load_lay_out(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct loader *loader;
    PyObject *rows;
    if (!PyArg_ParseTuple(arguments, "O&O!", loader_in, &loader, &PyList_Type, &rows))
        return NULL;
    struct entries entries = {0};
    int result = 0;
    for (Py_ssize_t i = 0; result >= 0 && i < PyList_Size(rows); i++)
        result = add_entry(&entries, PyList_GetItem(rows, i));
    if (result >= 0)
        result = UNLOCKED(loader_lay_out(loader, GPUFS_LOAD_LAY_OUT, &entries));
    entries_clear(&entries);
    return answer(result);
}

static PyObject *load_fill(PyObject *module, PyObject *arguments)
{
    (void)module;
    struct loader *loader;
    int fd;
    unsigned long long size, at;
    if (!PyArg_ParseTuple(arguments, "O&iKK", loader_in, &loader, &fd, &size, &at))
        return NULL;
    return answer(UNLOCKED(loader_fill(loader, fd, 0, size, at)));
}

static PyObject *load_attach(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct loader *loader;
    struct batch batch;
    if (!loader_in(capsule, &loader))
        return NULL;
    int result = UNLOCKED(loader_attach(loader, &batch));
    return result < 0 ? raise_os_error(result, NULL) : list_batch(&batch);
}

static PyObject *load_commit(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct loader *loader;
    return loader_in(capsule, &loader) ? answer(UNLOCKED(loader_commit(loader))) : NULL;
}

static PyObject *load_end(PyObject *module, PyObject *capsule)
{
    (void)module;
    struct loader *loader;
    if (!loader_in(capsule, &loader))
        return NULL;
    loader_end(loader);
    Py_RETURN_NONE;
}

static PyObject *list_shards(const struct model *model)
{
    PyObject *list = PyList_New((Py_ssize_t)model->shard_count);
    for (size_t i = 0; list && i < model->shard_count; i++) {
        PyObject *name = PyUnicode_DecodeFSDefault(model->files[i].name);
        if (!name || PyList_SetItem(list, (Py_ssize_t)i, name) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *read_model(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *folder, *weights;
    int checks;
    if (!PyArg_ParseTuple(arguments, "yyp", &folder, &weights, &checks))
        return NULL;
    struct model model = {0};
    int result = UNLOCKED(model_add_weights(&model, folder, weights));
    if (result == 0 && checks)
        result = UNLOCKED(model_check(&model));
    PyObject *shards = result < 0 ? raise_os_error(result, NULL) : list_shards(&model);
    model_clear(&model);
    return shards;
}

PyMethodDef load_functions[] = {
    {"load_new", load_new, METH_NOARGS, "Gives a loader, for load_end."},
    {"load_begin", load_begin, METH_VARARGS, "Waits for its turn. Gives 1 if the load is needless."},
    {"load_lay_out", load_lay_out, METH_VARARGS, "Makes the tree aside, and takes its memory."},
    {"load_fill", load_fill, METH_VARARGS, "Stores a file's first bytes."},
    {"load_attach", load_attach, METH_O, "Lists the buffers, mapped for writing."},
    {"load_commit", load_commit, METH_O, "Puts the tree in its place."},
    {"load_end", load_end, METH_O, "Abandons whatever was not committed."},
    {"read_model", read_model, METH_VARARGS, "Gives the shards of a folder's weights, and may check them."},
    {NULL, NULL, 0, NULL},
};
