"""A look, as the viewers ask for one. common/look.h has the request."""

import fcntl
import os
import struct

from harness import opened, view

REQUEST = struct.Struct("I508sQi508s")
IOC_LOOK = 3 << 30 | REQUEST.size << 16 | 0xC7 << 8 | 48
LOOK_STATS = 4


def look_at_stats(name: str) -> dict[str, float]:
    request = bytearray(REQUEST.pack(LOOK_STATS, b"", 0, 0, b""))
    with opened(view(name, "info"), os.O_RDONLY) as info:
        fcntl.ioctl(info, IOC_LOOK, request)
        _, _, size, error, cause = REQUEST.unpack(request)
        assert error == 0, cause
        lines = os.pread(info, size, 0).decode().splitlines()
    return {key: float(value) for key, value in map(str.split, lines)}
