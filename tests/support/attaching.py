"""What the tests of the Python package have in scope."""

import ctypes
import errno
import json
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager
from pathlib import Path

import gpufs
import numpy as np

__all__ = [
    "MIB", "ON_GPU", "Path", "TMP", "TORCH_DEVICE", "crash", "ctl", "errno", "eventually", "figure", "gpufs", "is_held",
    "json", "mapping_of", "np", "os", "publish_among_users", "raises", "store", "subprocess", "sys", "used", "User", "values",
]  # fmt: skip

MIB = 1 << 20
TMP = Path(os.environ["BATS_TEST_TMPDIR"])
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


def figure(key):
    return int(dict(line.split(None, 1) for line in Path(".info").read_text().splitlines())[key])


def used():
    return figure("used")


def eventually(condition):
    deadline = time.monotonic() + 45
    while not condition():
        assert time.monotonic() < deadline, "never came true"
        time.sleep(0.05)


def crash():
    """Kills the server, and returns once the next one serves."""
    old = figure("server")
    os.kill(old, signal.SIGKILL)
    eventually(lambda: figure("server") != old)


def copy_by_cuda(buffer, to, source, size):
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), buffer.device) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    assert (
        not size or cuda.cuMemcpy(*map(ctypes.c_uint64, (to, source, size))) == cuda.cuCtxSynchronize() == 0
    )


def values(buffer):
    """A copy on the host of a dense buffer, wherever it is."""
    if buffer.memory != "device":
        return np.array(buffer)
    array = np.empty(buffer.shape, buffer.__cuda_array_interface__["typestr"])
    copy_by_cuda(buffer, array.ctypes.data, buffer.address, array.nbytes)
    return array


def store(buffer, array):
    if buffer.memory == "device":
        copy_by_cuda(buffer, buffer.address, array.ctypes.data, array.nbytes)
    else:
        np.asarray(buffer)[...] = array


def mapping_of(buffer):
    """On cpu: all that came with a buffer, as the kernel tells it."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(number, 16) for number in line.split()[0].split("-"))
        if start <= buffer.address < end:
            return ctypes.string_at(start, end - start)
    raise AssertionError("not mapped")


class User:
    """A process of another user, which runs the lines that it is called with. Make it before any attach."""

    def __init__(self, uid, groups=()):
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if os.fork():
            return
        self.channel.close()
        os.setgroups(groups)
        os.setgid(uid)
        os.setuid(uid)
        scope = dict(globals())
        while lines := theirs.recv(65536):
            try:
                exec(lines, scope)
                theirs.send(b"done")
            except BaseException:
                theirs.send(traceback.format_exc().encode())
        os._exit(0)

    def __call__(self, *lines):
        self.channel.send("\n".join(lines).encode())
        answer = self.channel.recv(65536).decode()
        assert answer == "done", (lines, answer)


def publish_among_users():
    """Ann publishes `d`, in which each buffer is full of its name. Bob is a stranger, and Cy is in her group."""
    os.chmod(".", 0o1777)
    ann, bob, cy = User(60001), User(60002), User(60003, [60001])
    ann("""os.umask(0o022)
def publish():
    full = {name: np.frombuffer(name.encode() * 100, "u1") for name in ("secret", "open", "below")}
    gpufs.publish("d", {"inner": {"below": full.pop("below")}} | full)
publish()""")
    return ann, bob, cy
