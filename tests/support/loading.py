"""Mapped files for a program to copy from, and how much of them the server read."""

from contextlib import contextmanager

import numpy as np
from cuda_program import HOME
from harness import noise, status, write


def mapped_noise(path, size, mode="c"):
    write(path, noise("u8", size).tobytes())
    return np.memmap(path, "u1", mode)


@contextmanager
def read_by_server(size):
    before = int(status(HOME.parent)["bytes_in"])
    yield
    assert int(status(HOME.parent)["bytes_in"]) - before == size
