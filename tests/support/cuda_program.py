"""Makes a test's Python a CUDA program that uses the driver directly, and lets it see itself in the mount."""

import ctypes
import os
import subprocess
import sys

import numpy as np
from harness import MIB, MNT, TESTS, ctl, eventually, pairs, read

GPU = int(os.environ["GPU"])
NAME = os.environ["NAME"]
HOME = MNT / str(GPU) / NAME
UNDER_EXEC = "GPUFS_EXEC" in os.environ
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, ILLEGAL_ADDRESS = 1, 2, 201, 700
WORDS = MIB // 2


class IpcHandle(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 64)]


class Driver:
    """`route` is how it finds functions: by "dlsym", or by cuGetProcAddress as "legacy" or "per-thread"."""

    def __init__(self, route="dlsym", device=GPU):
        self.library, self.route, self.kernels = ctypes.CDLL("libcuda.so.1"), route, {}
        self.call("cuInit", 0)
        if device is not None:
            self.use(device)

    def function(self, name):
        if self.route == "dlsym":
            return self.library[name]
        found = ctypes.c_void_p()
        bare, flags = name.removesuffix("_v2").encode(), 2 if self.route == "per-thread" else 1
        assert not self.library.cuGetProcAddress_v2(bare, ctypes.byref(found), 11030, flags, None), name
        return ctypes.CFUNCTYPE(ctypes.c_int)(found.value)

    def attempt(self, name, *arguments):
        return self.function(name)(*map(as_argument, arguments))

    def call(self, name, *arguments):
        code = self.attempt(name, *arguments)
        assert code == 0, f"{name} gave {code}"

    def make(self, name, *arguments):
        """For a function whose first parameter is its result."""
        result = np.zeros(1, "u8")
        self.call(name, result, *arguments)
        return int(result[0])

    def use(self, device):
        self.context = self.make("cuDevicePrimaryCtxRetain", device)
        self.call("cuCtxSetCurrent", self.context)

    def allocate(self, size):
        return self.make("cuMemAlloc_v2", size)

    def upload(self, array, address=None):
        address = address or self.allocate(array.nbytes)
        self.call("cuMemcpyHtoD_v2", address, array, array.nbytes)
        return address

    def download(self, address, count=WORDS, dtype="u4"):
        array = np.empty(count, dtype)
        self.call("cuMemcpyDtoH_v2", array, address, array.nbytes)
        return array

    def add(self, address, count=WORDS, microseconds=0):
        """Queues a kernel that waits, and then adds 1 to each word."""
        if self.context not in self.kernels:
            source = read(TESTS / "kernels/add_slowly.ptx") + b"\0"
            module = self.make("cuModuleLoadDataEx", source, 0, 0, 0)
            self.kernels[self.context] = self.make("cuModuleGetFunction", module, b"add_slowly")
        values = np.array([address, count, microseconds], "u8")
        pointers = values.ctypes.data + np.array([0, 8, 16], "u8")
        self.call("cuLaunchKernel", self.kernels[self.context], 1, 1, 1, 256, 1, 1, 0, 0, pointers, 0)

    def create(self, size, shareable=False):
        properties = np.array([1, shareable, 1, GPU, 0, 0, 0, 0], "u4")
        return self.make("cuMemCreate", size, properties, 0)

    def map(self, address, size, handle):
        self.call("cuMemMap", address, size, 0, handle, 0)
        self.call("cuMemSetAccess", address, size, np.array([1, GPU, 3], "u4"), 1)


def as_argument(value):
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_uint64(value) if isinstance(value, int) else value


def files(home=HOME):
    return sorted((name for name in os.listdir(home) if name.isdigit()), key=int)


def role(pid=None):
    rows = (line.split() for line in read(MNT / ".processes").decode().splitlines())
    return next(row[2] for row in rows if row[0] == str(pid or os.getpid()))


def evict(name=NAME, device=GPU):
    """Does nothing in a run that is only for comparison."""
    if UNDER_EXEC:
        ctl(f"evict {name}", "sync", where=MNT / str(device))


def outside_becomes(size):
    eventually(lambda: HOME.exists() and int(pairs(HOME / ".info")["outside"]) == size, 10)


def child(source, *before):
    """Starts another Python with these names in scope. It has text pipes, and inherits `gpufs exec`."""
    script = f"from harness import *\nfrom cuda_program import *\n{source}"
    return subprocess.Popen(
        [*before, sys.executable, "-uc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
