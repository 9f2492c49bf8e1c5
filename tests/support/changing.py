"""Commands that differ only in their numbers."""

import os
from collections.abc import Callable

import numpy as np
from harness import ctl, get


def compilations() -> int:
    return len(os.listdir(f"{os.environ['XDG_CACHE_HOME']}/gpufs"))


def compiles_once(line: str, rounds: list[tuple[float, ...]], expected: Callable[..., object]) -> None:
    """Each round's numbers fill in the line, which makes the buffer `o`."""
    counts = set()
    for numbers in rounds:
        ctl(line.format(*numbers))
        assert np.all(get("o") == expected(*numbers)), (line, numbers, get("o"))
        counts.add(compilations())
        os.unlink("o")
    assert len(counts) == 1, (line, counts)
