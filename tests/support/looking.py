"""A look, as the viewers ask for one. common/look.h has the request."""

import fcntl
import os
import struct

from harness import opened, view

REQUEST = struct.Struct("I508sQi508s")
IOC_LOOK = 3 << 30 | REQUEST.size << 16 | 0xC7 << 8 | 48
LOOK_STATS = 4


def ask_for_stats(info: int) -> int:
    """Gives the size of the answer, which the file then holds."""
    request = bytearray(REQUEST.pack(LOOK_STATS, b"", 0, 0, b""))
    fcntl.ioctl(info, IOC_LOOK, request)
    _, _, size, error, cause = REQUEST.unpack(request)
    assert error == 0, cause.rstrip(b"\0")
    return size


def look_at_stats(name: str) -> dict[str, float]:
    with opened(view(name, "info"), os.O_RDONLY) as info:
        lines = os.pread(info, ask_for_stats(info), 0).decode().splitlines()
    return {key: float(value) for key, value in map(str.split, lines)}
