"""Other libraries' arrays, as far as storing them takes."""

import ctypes
import importlib
import sys
from collections.abc import Hashable
from typing import Any

from gpufs._buffer import Buffer
from gpufs._types import type_named


class Array:
    """Whatever NumPy accepts."""

    on_gpu = False

    def __init__(self, array: Any, dtype: str) -> None:
        self.array = array
        self.type = type_named(dtype)
        self.shape = tuple(array.shape)

    def size(self) -> int:
        return int(self.array.nbytes)

    def identity(self) -> Hashable:
        """Equal for arrays that are the same elements of the same memory, for as long as both live."""
        return self.array.ctypes.data, self.array.dtype, self.shape, self.array.strides

    def host_bytes(self) -> Any:
        array = self.array
        if array.dtype.byteorder == ">":
            array = array.astype(array.dtype.newbyteorder("<"))
        return array.ravel().view("u1")

    def store_on_host(self, buffer: Buffer) -> None:
        held = self.host_bytes()
        ctypes.memmove(buffer.address, held.ctypes.data, held.nbytes)

    def store(self, buffer: Buffer) -> bool:
        """For an array on a GPU: copies it without the host, if it can, and waits."""
        raise NotImplementedError


class TorchArray(Array):
    def __init__(self, tensor: Any) -> None:
        torch = sys.modules["torch"]
        if tensor.is_nested or tensor.layout != torch.strided:
            raise TypeError("a sparse or nested tensor is not an array: make it dense first")
        if torch.masked.is_masked_tensor(tensor):
            raise TypeError("a buffer has no mask: say what the masked elements hold, with to_tensor()")
        super().__init__(tensor.detach(), str(tensor.dtype).removeprefix("torch."))
        if self.size() and self.array.untyped_storage().device.type == "meta":
            raise TypeError("a meta or fake tensor has no values")
        self.on_gpu = tensor.is_cuda
        self._given = tensor
        # A subclass may compute its values, as a quantizer's does, and its address then says nothing of them.
        self._plain = type(self.array) is torch.Tensor and self.array.data_ptr() != 0

    def identity(self) -> Hashable:
        tensor = self.array
        if not self._plain:
            return id(self._given)
        signs = tensor.is_conj(), tensor.is_neg()
        return tensor.device, tensor.data_ptr(), tensor.dtype, self.shape, tensor.stride(), signs

    def _values(self) -> Any:
        """A tensor whose memory holds just what it shows."""
        tensor = self.array
        if self._plain:
            return tensor.resolve_conj().resolve_neg()
        values = sys.modules["torch"].zeros(self.shape, dtype=tensor.dtype, device=tensor.device)
        values.copy_(tensor)
        return values

    def host_bytes(self) -> Any:
        dense = _copyable(self._values()).cpu().contiguous()
        return dense.as_strided((dense.numel(),), (1,)).view(sys.modules["torch"].uint8).numpy()

    def store(self, buffer: Buffer) -> bool:
        torch = sys.modules["torch"]
        target = _copyable(torch.from_dlpack(buffer)).copy_(_copyable(self._values()))
        for device in {self.array.device, target.device} - {torch.device("cpu")}:
            torch.cuda.current_stream(device).synchronize()
        return True


def _copyable(tensor: Any) -> Any:
    """PyTorch has no copy for some of its narrowest types."""
    return tensor.view(sys.modules["torch"].uint8) if tensor.element_size() == 1 else tensor


class CupyArray(Array):
    on_gpu = True

    def identity(self) -> Hashable:
        return self.array.device.id, self.array.data.ptr, self.array.dtype, self.shape, self.array.strides

    def host_bytes(self) -> Any:
        return self.array.get().ravel().view("u1")

    def store(self, buffer: Buffer) -> bool:
        cupy = sys.modules["cupy"]
        if buffer.device != self.array.device.id:
            return False
        with self.array.device:
            cupy.copyto(cupy.from_dlpack(buffer), self.array)
            cupy.cuda.get_current_stream().synchronize()
        return True


def adopt(array: Any) -> Array:
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        return TorchArray(array)
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        return CupyArray(array, array.dtype.name)
    if "numpy.ma" in sys.modules and sys.modules["numpy.ma"].is_masked(array):
        raise TypeError("a buffer has no mask: say what the masked elements hold, with filled()")
    array = importlib.import_module("numpy").asarray(array)
    return Array(array, array.dtype.name)
