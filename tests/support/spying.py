"""Bob's first kernel notes where Ann's buffer is, and his second reads that address once she has written a secret."""

import contextlib
import os

from harness import ANN, BOB, ctl, opened, read, user, write

SOURCE = """
__global__ void note(const unsigned *in, unsigned long long *where) { *where = (unsigned long long)in; }
__global__ void peek(const unsigned long long *where, unsigned *out) { *out = *(volatile unsigned *)*where; }
"""
PEEK = "run ../spy.cu:peek grid=1 block=1 where out"


def note(*first):
    with user(BOB):
        ctl(*first, "run ../spy.cu:note grid=1 block=1 ../ann/b where", where="bob")


@contextlib.contextmanager
def spying():
    """The block calls note(), and takes Bob's rights to ann/b away. He must then learn nothing."""
    write("spy.cu", SOURCE)
    with user(ANN):
        write("ann/b", b"open" * 1000000)
        os.chmod("ann/b", 0o666)
    with user(BOB):
        ctl("alloc where u64 1", "run ../spy.cu:note grid=1 block=1 out where", PEEK, "sync", where="bob")
    yield
    with opened("ann/b") as file:
        os.pwrite(file, b"mine", 0)
    with user(BOB), contextlib.suppress(OSError):
        ctl(PEEK, "sync", where="bob")
    with user(BOB):
        ctl("reset", where="bob")
    assert read("bob/out") != b"mine" and read("ann/b")[:8] == b"mineopen"
