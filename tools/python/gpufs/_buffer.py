"""An attached buffer, and the protocols by which array libraries borrow it."""

import importlib
import os
import sys
from contextlib import suppress
from typing import Any, Literal, NamedTuple, NoReturn

from gpufs import _native
from gpufs._protocol import COPY, READONLY
from gpufs._types import scalar_named

DLPACK_CPU, DLPACK_CUDA = 1, 2
LOANS_UNSWEPT = 1 << 15


def flags_for(readonly: bool, copy: bool) -> int:
    return (READONLY if readonly else 0) | (COPY if copy else 0)


class Loan(NamedTuple):
    """How an array's memory was attached, so that another process can do the same."""

    path: str
    flags: int
    address: int  # of the buffer


# By address. An array dies with no word to Python, so those that are no longer mapped are swept out.
_loans: dict[int, Loan] = {}
_sweep_at = LOANS_UNSWEPT


def loan_at(address: int) -> Loan | None:
    """A tensor that is made from a slice of another library's array starts inside its buffer."""
    if not _native.identify(address):
        return None
    if address not in _loans:
        address = max((each for each in list(_loans) if each < address), default=address)
    return _loans.get(address)


def _note_loan(loan: Loan) -> None:
    global _sweep_at
    if len(_loans) >= _sweep_at:
        for stale in [each for each in list(_loans) if not _native.identify(each)]:
            _loans.pop(stale, None)
        _sweep_at = 2 * len(_loans) + LOANS_UNSWEPT
    _loans[loan.address] = loan
    if "torch" in sys.modules and "gpufs._sending" not in sys.modules:
        importlib.import_module("gpufs._sending")


class Buffer:
    """A buffer's own memory. It stays attached until this object, and every array made from it, is gone."""

    def __init__(self, path: str, *, readonly: bool = False, copy: bool = False) -> None:
        self._attachment = _native.attach(path, flags_for(readonly, copy))
        self.path = path

    # A model has thousands of these, and most are only ever lent, so nothing is described until it is asked for.
    @classmethod
    def _of(cls, path: str, attachment: object) -> "Buffer":
        buffer = cls.__new__(cls)
        buffer._attachment = attachment
        buffer.path = path
        return buffer

    @classmethod
    def _attached(cls, path: str, flags: int) -> "Buffer":
        return cls._of(path, _native.attach(path, flags))

    @property
    def address(self) -> int:
        return _native.describe(self._attachment)[0]

    @property
    def memory(self) -> Literal["host", "device", "pinned"]:
        return _native.describe(self._attachment)[1]

    @property
    def device(self) -> int | None:
        """CUDA's index in this process."""
        index = _native.describe(self._attachment)[2]
        return None if index < 0 else index

    @property
    def type(self) -> str:
        """Of one channel, such as "u8" or "bf16"."""
        return _native.describe(self._attachment)[3]

    @property
    def shape(self) -> tuple[int, ...]:
        """Slowest axis first. Channels are a last axis."""
        return _native.describe(self._attachment)[4]

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return _native.describe(self._attachment)[5]

    @property
    def readonly(self) -> bool:
        return bool(_native.describe(self._attachment)[6] & READONLY)

    def __repr__(self) -> str:
        return f"<gpufs.Buffer {self.path!r} {self.type} {self.shape} in {self.memory} memory>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("an attachment belongs to one process: pass its path, and attach that")

    def __dlpack_device__(self) -> tuple[int, int]:
        """Pinned memory is lent as the host's."""
        _, memory, device, *_ = _native.describe(self._attachment)
        return (DLPACK_CUDA, device) if memory == "device" else (DLPACK_CPU, 0)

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
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(f"{self!r} is only lent where it is: move the array that you make from it")
        self._note_loan()
        versioned = max_version is not None and max_version[0] >= 1
        return _native.lend(self._attachment, device, scalar_named(self.type).dlpack, versioned, copy)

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

    def _note_loan(self) -> None:
        facts = _native.describe(self._attachment)
        path = self.path
        with suppress(FileNotFoundError):  # The working directory has been removed.
            path = path if path.startswith("/") else f"{os.getcwd()}/{path}"
        _note_loan(Loan(path, facts[6], facts[0]))

    def _interface(self) -> dict[str, Any]:
        self._note_loan()
        return {
            "version": 3,
            "data": (self.address, self.readonly),
            "typestr": scalar_named(self.type).typestr,
            "shape": self.shape,
            "strides": self.strides,
        }
