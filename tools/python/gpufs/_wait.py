"""Waiting for a buffer or a directory to change."""

import math
import operator
import os

from gpufs import _native


def wait(path: str | os.PathLike[str], after: int | str | None = None, timeout: float | None = None) -> int:
    """Waits until the buffer or directory exists with a version other than `after`, and gives that version.

    `after` defaults to the present version. No version is 0, so `after=0` waits only for the path to exist.
    Raises TimeoutError after `timeout` seconds.
    """
    if after is not None:
        after = int(after) if isinstance(after, str) else operator.index(after)
        if not 0 <= after < 2**64:
            raise ValueError(f"{after} is not a version")
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"the timeout is {timeout}, and must be 0 seconds or more")
    return _native.wait(path, after is None, after or 0, math.inf if timeout is None else timeout)
