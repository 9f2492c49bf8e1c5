"""Use gpufs buffers from PyTorch, CuPy and NumPy, with no copy."""

from gpufs._attach import attach, attach_buffer, attach_directory
from gpufs._buffer import Buffer
from gpufs._load import publish
from gpufs._pretrained import from_pretrained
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
    "wait",
]
