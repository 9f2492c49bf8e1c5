/* What the files of gpufs._native share. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tools/client/attach.h"

/* Gives the result of a call that may wait, during which Python's other threads run. */
#define UNLOCKED(call)                                                                                       \
    __extension__({                                                                                          \
        PyThreadState *thread = PyEval_SaveThread();                                                         \
        int unlocked = (call);                                                                               \
        PyEval_RestoreThread(thread);                                                                        \
        unlocked;                                                                                            \
    })

/* Raises OSError with error_text(), unless a signal's handler has raised something. `path` may be NULL. */
PyObject *raise_os_error(int result, PyObject *path);
/* Closes the batch. Gives a tuple for each entry: kind, parent, name, file's name, and a buffer's attachment,
 * a link's entry or a directory's metadata. */
PyObject *list_batch(struct batch *batch);
/* For PyArg_ParseTuple's "O&". */
int origin_from_bytes(PyObject *bytes, void *origin);

extern PyMethodDef load_functions[], memory_functions[];
