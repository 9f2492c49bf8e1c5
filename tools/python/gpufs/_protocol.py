"""What the package shares with the server. The numbers are those of common/protocol.h."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

READONLY, COPY, LISTING, RECURSIVE, ORIGIN, NESTED = 1, 2, 8, 16, 32, 1024
BUFFER, LINK, DIRECTORY, APART = range(4)
LOAD_BEGIN, LAY_OUT, FILL, COMMIT, BUFFER_BEGIN = 4, 5, 6, 8, 14
CACHE_LAY_OUT = 35
COPY_ON_WRITE = 1 << 16  # the client's own: see tools/client/attach.h
OVERWRITES = 1
NO_ORIGIN = bytes(16)


@contextmanager
def control_of(directory: str | os.PathLike[str]) -> Iterator[int]:
    """Opens a directory's .ctl."""
    try:
        control = os.open(os.path.join(directory, ".ctl"), os.O_WRONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        raise OSError(errno.ENOENT, "not a directory on a gpufs device", os.fspath(directory)) from None
    try:
        yield control
    finally:
        os.close(control)


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Puts the path in any of the server's errors."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = os.fspath(path)
        raise
