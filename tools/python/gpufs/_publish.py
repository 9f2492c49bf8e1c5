"""Copying a program's array into a buffer, for others to look at."""

import errno
import importlib
import os
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpufs._buffer import Buffer
from gpufs._types import type_named

DRAFT = ".publish-"  # starts the name of a buffer that is still being filled


def publish(path: str | os.PathLike[str], array: Any) -> None:
    """Replaces `path`, all at once, with a copy of a PyTorch tensor, a CuPy array or whatever NumPy accepts.

    Data that is on a GPU, and goes to a GPU, does not pass through the host.
    """
    array, dtype, store = _adopt(array)
    path = Path(os.path.realpath(path))
    draft = path.with_name(DRAFT + secrets.token_hex(8))
    _allocate(draft, type_named(dtype), tuple(array.shape))
    try:
        draft_mode = draft.stat().st_mode
        draft.chmod(0o600)
        if 0 not in array.shape:
            store(draft, array)
        draft.chmod(path.stat().st_mode if path.is_file() else draft_mode)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def _adopt(array: Any) -> tuple[Any, str, Callable[[Path, Any], None]]:
    """Gives the array, the name of its dtype, and the function that stores it."""
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        return array.detach(), str(array.dtype).removeprefix("torch."), _store_torch
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        return array, array.dtype.name, _store_cupy
    array = importlib.import_module("numpy").asarray(array)
    return array, array.dtype.name, _store_numpy


def _allocate(path: Path, scalar: str, shape: tuple[int, ...]) -> None:
    try:
        control = os.open(path.with_name(".ctl"), os.O_WRONLY)
    except FileNotFoundError:
        raise OSError(errno.ENOENT, "not a directory on a gpufs device", str(path.parent)) from None
    try:
        os.write(control, f"alloc {path.name} {scalar} {','.join(map(str, shape)) or '()'}\n".encode())
    except OSError as error:
        log = path.with_name(".log").read_text(errors="replace").splitlines()
        cause = next((line for line in log if path.name in line), error.strerror)
        raise OSError(error.errno, cause, str(path.parent)) from None
    finally:
        os.close(control)


def _store_numpy(path: Path, array: Any) -> None:
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    with path.open("r+b") as file:
        file.write(array.ravel().view("u1"))


def _store_torch(path: Path, tensor: Any) -> None:
    torch = sys.modules["torch"]
    if tensor.is_cuda:
        target = torch.from_dlpack(Buffer(str(path)))
        target.copy_(tensor)
        torch.cuda.synchronize(tensor.device)
    else:
        dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)
        _store_numpy(path, dense.view(-1).view(torch.uint8).numpy())


def _store_cupy(path: Path, array: Any) -> None:
    cupy = sys.modules["cupy"]
    buffer = Buffer(str(path))
    if buffer.device == array.device.id:
        with array.device:
            cupy.copyto(cupy.from_dlpack(buffer), array)
            array.device.synchronize()
    else:
        _store_numpy(path, array.get())
