"""Making other libraries' arrays of buffers, from the facts that _arrays.py gives."""

import importlib
import itertools
import math
from collections.abc import Callable
from typing import Any

from gpufs._arrays import adopt
from gpufs._buffer import Buffer
from gpufs._copies import Copies, memory_of
from gpufs._types import scalar_named

Facts = dict[str, Any]


def numpy_type(name: str) -> Any:
    scalar = scalar_named(name)
    if "V" in scalar.typestr:
        importlib.import_module("ml_dtypes")  # It teaches NumPy the narrow floats' names.
    return importlib.import_module("numpy").dtype(scalar.dtype)


def fill(array: Any, buffer: Buffer, copies: Copies) -> Any:
    """Adds the copies that fill a dense array, and gives it. A pitched buffer takes one for each row."""
    adopted, shape, strides = adopt(array), buffer.shape, buffer.strides
    if not adopted.size:
        return array
    to, source = adopted.dense(), memory_of(buffer._attachment)
    axes, row = len(shape), adopted.size // math.prod(shape)
    while axes and (strides[axes - 1] == row or shape[axes - 1] == 1):
        axes -= 1
        row *= shape[axes]
    starts = (range(0, shape[axis] * strides[axis], strides[axis]) for axis in range(axes))
    for number, offsets in enumerate(itertools.product(*starts)):
        copies.add(to.at(number * row), source.at(sum(offsets)), row)
    return array


def read(buffer: Buffer) -> Any:
    """Gives a NumPy array that has its values already."""
    copies = Copies()
    array = _make_numpy(buffer, {}, copies)
    copies.run()
    return array


def _make_numpy(buffer: Buffer, _: Facts, copies: Copies | None) -> Any:
    numpy, dtype = importlib.import_module("numpy"), numpy_type(buffer.type)
    if copies:
        return fill(numpy.empty(buffer.shape, dtype), buffer, copies)
    array = read(buffer) if buffer.memory == "device" else numpy.asarray(buffer).view(dtype)
    array.flags.writeable = False
    return array


def _choose_gpu(facts: Facts, count: int) -> int | None:
    """The one that it came from, if this process has so many."""
    if facts.get("gpu") is None or count == 0:
        return None
    return int(facts["gpu"]) if facts["gpu"] < count else 0


def _make_torch(buffer: Buffer, facts: Facts, copies: Copies | None) -> Any:
    torch = importlib.import_module("torch")
    if copies:
        gpu = _choose_gpu(facts, torch.cuda.device_count()) if facts.get("gpu") is not None else None
        device = "cpu" if gpu is None else torch.device("cuda", gpu)
        dtype = getattr(torch, scalar_named(buffer.type).dtype)
        tensor = fill(torch.empty(buffer.shape, dtype=dtype, device=device), buffer, copies)
        if len(facts.get("order", ())) == tensor.ndim > 1 and tensor.element_size() > 1:
            copies.run()
            tensor = torch.empty_permuted(tensor.shape, facts["order"], dtype=dtype, device=device).copy_(
                tensor
            )
    else:
        tensor = torch.from_dlpack(buffer)
    if facts.get("parameter"):
        return torch.nn.Parameter(tensor, bool(facts.get("requires_grad")))
    return tensor.requires_grad_() if facts.get("requires_grad") else tensor


def _make_cupy(buffer: Buffer, facts: Facts, copies: Copies | None) -> Any:
    cupy = importlib.import_module("cupy")
    if not copies and buffer.memory == "device":
        return cupy.from_dlpack(buffer)
    with cupy.cuda.Device(_choose_gpu(facts, cupy.cuda.runtime.getDeviceCount())):
        array = cupy.empty(buffer.shape, numpy_type(buffer.type))
    filling = copies or Copies()
    fill(array, buffer, filling)
    if not copies:
        filling.run()
    return array


def _make_jax(buffer: Buffer, facts: Facts, copies: Copies | None) -> Any:
    """JAX's arrays cannot be written, so it makes the copy itself."""
    jax = importlib.import_module("jax")
    if buffer.memory == "device" and math.prod(buffer.shape) > 0 and jax.default_backend() == "gpu":
        view = jax.dlpack.from_dlpack(buffer)
        return jax.numpy.array(view, copy=True).block_until_ready() if copies else view
    return jax.device_put(read(buffer))


# With no Copies, each attaches the buffer where it can.
MAKERS: dict[str, Callable[[Buffer, Facts, Copies | None], Any]] = {
    "numpy": _make_numpy,
    "torch": _make_torch,
    "cupy": _make_cupy,
    "jax": _make_jax,
    "scalar": lambda buffer, *_: read(buffer)[()],
    "numbers": lambda buffer, *_: read(buffer).tolist(),
    "numbers.tuple": lambda buffer, *_: tuple(read(buffer).tolist()),
    "bytes": lambda buffer, *_: read(buffer).tobytes(),
}
