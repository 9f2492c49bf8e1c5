"""What the tests of the Python package have in scope."""

import errno
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import gpufs
import numpy as np

__all__ = ["ON_GPU", "Path", "TORCH_DEVICE", "ctl", "errno", "gpufs", "is_held", "np", "os", "raises", "sys"]

ON_GPU = os.environ["DEVICE"] != "cpu"
TORCH_DEVICE = f"cuda:{os.environ['DEVICE']}" if ON_GPU else "cpu"


def ctl(*commands):
    with open(".ctl", "wb", buffering=0) as file:
        file.write("".join(f"{command}\n" for command in commands).encode())


def is_held(name):
    """Whether a buffer of one axis refuses to move."""
    try:
        ctl(f"reserve {name} 10000000", f"shrink {name}")
    except OSError as error:
        assert error.errno == errno.EBUSY, error
        return True
    return False


@contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")
