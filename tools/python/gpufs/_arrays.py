"""Other libraries' arrays, as far as storing them takes."""

import importlib
import sys
from collections.abc import Hashable
from functools import cache
from typing import Any

from gpufs._copies import Memory
from gpufs._types import type_of

# A storage that _guard.py guards has the tensors that are on it under this name.
FAMILY = "_gpufs_tensors"


def is_instance(value: Any, module: str, name: str) -> bool:
    """No value is of a library that has not been imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


class Array:
    """Whatever NumPy accepts."""

    library = "numpy"
    device: int | None = None  # CUDA's index of the GPU that it is on

    def __init__(self, array: Any) -> None:
        self.array = array
        self.type = type_of(array.dtype)
        self.shape = tuple(array.shape)
        self.size = int(array.nbytes)

    def identity(self) -> Hashable:
        """Equal for arrays that are the same elements of the same memory, for as long as both live."""
        return self.array.ctypes.data, self.array.dtype, self.shape, self.array.strides

    def facts(self) -> dict[str, Any]:
        """What it takes, besides the elements, to make it again."""
        return {"type": self.library} if self.device is None else {"type": self.library, "gpu": self.device}

    def dense(self) -> Memory:
        """Its values, little-endian and in rows."""
        array = self.array
        if array.dtype.byteorder == ">" or not array.flags.c_contiguous:
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        return Memory(array.ctypes.data, None, array, None, array is not self.array)


def _wait_for_torch(device: int) -> None:
    sys.modules["torch"].cuda.current_stream(device).synchronize()


def is_wrapper(tensor: Any) -> bool:
    """PyTorch's protocol for a tensor that is made of others, as torchao's are."""
    return hasattr(type(tensor), "__tensor_flatten__")


def axes_in_memory(tensor: Any) -> list[int]:
    """Slowest first."""
    return sorted(range(tensor.ndim), key=tensor.stride, reverse=True)


def family_of(tensor: Any) -> Any:
    """On a GPU, models with equal weights have them at one address. Only those of one family are tied."""
    try:
        return getattr(sys.modules["torch"].Tensor.untyped_storage(tensor), FAMILY, None)
    except (RuntimeError, ValueError):  # It is sparse or lazy, and has no storage.
        return None


@cache
def _shows_its_memory(cls: Any) -> bool:
    """A subclass may compute its values instead, and its address then says nothing of them."""
    torch = sys.modules["torch"]
    function = getattr(cls.__torch_function__, "__func__", cls.__torch_function__)
    usual = torch.Tensor.__torch_function__.__func__, torch._C._disabled_torch_function_impl
    return function in usual and cls.__torch_dispatch__ is torch.Tensor.__torch_dispatch__


class TorchArray(Array):
    library = "torch"

    def __init__(self, tensor: Any) -> None:
        torch = sys.modules["torch"]
        if tensor.is_nested or tensor.layout is not torch.strided:
            raise TypeError("a sparse or nested tensor is not an array: make it dense first")
        cls: Any = type(tensor)
        self._plain = _shows_its_memory(cls) and tensor.data_ptr() != 0
        if not self._plain and torch.masked.is_masked_tensor(tensor):
            raise TypeError("a buffer has no mask: say what the masked elements hold, with to_tensor()")
        super().__init__(tensor)
        if not self._plain and self.size and tensor.untyped_storage().device.type == "meta":
            raise TypeError("a meta or fake tensor has no values")
        self._signs = tensor.is_conj(), tensor.is_neg()
        self._in_rows = tensor.is_contiguous()
        if tensor.is_cuda:
            self.device = tensor.get_device()

    def identity(self) -> Hashable:
        tensor = self.array
        if not self._plain:
            return id(tensor)
        memory = self.device, tensor.data_ptr(), id(family_of(tensor))
        return memory, self.type, self.shape, tensor.stride(), self._signs

    def facts(self) -> dict[str, Any]:
        facts, tensor = super().facts(), self.array
        if self._plain and not self._in_rows:
            facts["order"] = axes_in_memory(tensor)
        if tensor.requires_grad:
            facts["requires_grad"] = True
        if issubclass(type(tensor), sys.modules["torch"].nn.Parameter):
            facts["parameter"] = True
        return facts

    def dense(self) -> Memory:
        tensor, on_host = self.array, self.device is None
        if not (self._plain and self._in_rows) or any(self._signs) or (on_host and not tensor.is_cpu):
            tensor = self._copy()
        wait = None if on_host else _wait_for_torch
        return Memory(tensor.data_ptr(), self.device, tensor, wait, tensor is not self.array)

    def _copy(self) -> Any:
        torch, tensor = sys.modules["torch"], self.array.detach()
        # PyTorch has no copy for some of its narrowest types.
        if self._plain and tensor.element_size() == 1:
            tensor = tensor.resolve_neg().view(torch.uint8)
        device = "cpu" if self.device is None else tensor.device
        values = torch.zeros(self.shape, dtype=tensor.dtype, device=device)
        values.copy_(tensor)
        return values


def _wait_for_cupy(device: int) -> None:
    sys.modules["cupy"].cuda.get_current_stream(device).synchronize()


class CupyArray(Array):
    library = "cupy"

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        self.device = array.device.id

    def identity(self) -> Hashable:
        return self.device, self.array.data.ptr, self.type, self.shape, self.array.strides

    def dense(self) -> Memory:
        with self.array.device:
            array = sys.modules["cupy"].ascontiguousarray(self.array)
        return Memory(array.data.ptr, self.device, array, _wait_for_cupy, array is not self.array)


class JaxArray(Array):
    """One that is spread over several devices is gathered on the host."""

    library = "jax"

    def __init__(self, array: Any) -> None:
        if not array.is_fully_addressable:
            raise TypeError("other processes have parts of this array: publish its addressable_shards")
        super().__init__(array)
        first, *others = array.devices()
        if first.platform == "gpu" and not others:
            self.device = first.local_hardware_id

    def identity(self) -> Hashable:
        return id(self.array)

    def dense(self) -> Memory:
        if self.device is None:
            return Array(sys.modules["numpy"].asarray(self.array)).dense()._replace(temporary=True)
        array = self.array.ravel().block_until_ready()  # JAX does not promise rows for several axes.
        return Memory(array.unsafe_buffer_pointer(), self.device, array, None, True)


def adopt(array: Any) -> Array:
    if is_instance(array, "torch", "Tensor"):
        return TorchArray(array)
    if is_instance(array, "cupy", "ndarray"):
        return CupyArray(array)
    if is_instance(array, "jax", "Array"):
        return JaxArray(array)
    if "numpy.ma" in sys.modules and sys.modules["numpy.ma"].is_masked(array):
        raise TypeError("a buffer has no mask: say what the masked elements hold, with filled()")
    numpy = importlib.import_module("numpy")
    converted = numpy.asarray(array)
    if converted.dtype.kind == "O" and converted is not array:
        raise TypeError(
            f"an object of the class {type(array).__qualname__} is neither an array nor plain data"
        )
    adopted = Array(converted)
    if isinstance(array, numpy.generic):
        adopted.library = "scalar"
    return adopted
