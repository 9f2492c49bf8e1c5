"""An attached buffer, and the protocols by which array libraries borrow it."""

from typing import Any, Literal, NoReturn

from gpufs import _native
from gpufs._types import SCALARS

DLPACK_CPU = 1
DLPACK_CUDA = 2


class Buffer:
    """A buffer's own memory. It stays attached until this object, and every array made from it, is gone."""

    def __init__(self, path: str) -> None:
        self._mapping = _native.attach(path)
        address, memory, device, scalar, shape, strides = _native.describe(self._mapping)
        self.path = path
        self.address: int = address
        self.memory: Literal["host", "device", "pinned"] = memory
        self.device: int | None = None if device < 0 else device
        """CUDA's index in this process."""
        self.type: str = scalar
        """Of one channel, such as "u8" or "bf16"."""
        self.shape: tuple[int, ...] = shape
        """Slowest axis first. Channels are a last axis."""
        self.strides: tuple[int, ...] = strides
        """In bytes."""

    def __repr__(self) -> str:
        return f"<gpufs.Buffer {self.path!r} {self.type} {self.shape} in {self.memory} memory>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an attachment belongs to one process: pass its path, and attach that")

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CUDA, self.device or 0) if self.memory == "device" else (DLPACK_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        del stream  # Attaching waited for the queued work, so the consumer has none to wait for.
        device = self.__dlpack_device__()
        if copy or (dl_device is not None and tuple(dl_device) != device):
            raise BufferError(f"{self!r} is only lent where it is: copy the array that you make from it")
        scalar = SCALARS[self.type]
        versioned = max_version is not None and max_version[0] >= 1
        return _native.lend(self._mapping, device, scalar.dlpack_code, scalar.bits, versioned)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.memory == "host":
            raise AttributeError(f"{self!r} has no __cuda_array_interface__")
        return self._interface() | {"stream": None}

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self.memory == "device":
            raise AttributeError(f"{self!r} has no __array_interface__")
        # NumPy takes a null pointer for a missing one, even with no elements.
        return self._interface() | ({} if self.address else {"data": bytearray(), "strides": None})

    def _interface(self) -> dict[str, Any]:
        return {
            "version": 3,
            "data": (self.address, False),
            "typestr": SCALARS[self.type].typestr,
            "shape": self.shape,
            "strides": self.strides,
        }
