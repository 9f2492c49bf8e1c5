"""Use gpufs buffers from PyTorch, CuPy and NumPy, with no copy."""

import importlib
from types import ModuleType

from gpufs._attach import attach, attach_buffer, attach_directory
from gpufs._buffer import Buffer
from gpufs._load import publish
from gpufs._pretrained import from_pretrained, share
from gpufs._retrieve import retrieve
from gpufs._wait import wait

__all__ = [
    "Buffer",
    "attach",
    "attach_buffer",
    "attach_directory",
    "from_pretrained",
    "publish",
    "retrieve",
    "share",
    "wait",
]


def __getattr__(name: str) -> ModuleType:
    """gpufs.checkpoint imports PyTorch, and so waits until it is used."""
    if name != "checkpoint":
        raise AttributeError(f"module 'gpufs' has no attribute {name!r}")
    return importlib.import_module("gpufs.checkpoint")
