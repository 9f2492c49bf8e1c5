"""The speed of the bus: one large copy between pinned memory and the GPU. On `cpu`, memmove."""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from suite.bench import Bench, Case, Rows, verify
from suite.measure import GIB, MIB, median_time
from suite.rows import PINNED, Row

Copies = tuple[int, Callable[[], object], Callable[[], object]]  # the host's address, then up, then down


def cuda_copies(index: int, size: int) -> Copies:
    library = ctypes.CDLL("libcuda.so.1")

    def cuda(name: str, *arguments: object) -> None:
        if code := library[name](*arguments):
            raise RuntimeError(f"{name} failed with error {code}")

    device, context, host, memory = c_int(), c_void_p(), c_void_p(), c_uint64()
    cuda("cuInit", 0)
    cuda("cuDeviceGet", byref(device), index)
    cuda("cuDevicePrimaryCtxRetain", byref(context), device)
    cuda("cuCtxSetCurrent", context)
    cuda("cuMemHostAlloc", byref(host), c_size_t(size), 0)
    cuda("cuMemAlloc_v2", byref(memory), c_size_t(size))
    # With pinned memory, these return when the copy is done.
    return (
        host.value or 0,
        lambda: cuda("cuMemcpyHtoD_v2", memory, host, c_size_t(size)),
        lambda: cuda("cuMemcpyDtoH_v2", host, memory, c_size_t(size)),
    )


def host_copies(size: int) -> Copies:
    near, far = ctypes.create_string_buffer(size), ctypes.create_string_buffer(size)
    return (
        ctypes.addressof(near),
        lambda: ctypes.memmove(far, near, size),
        lambda: ctypes.memmove(near, far, size),
    )


def measure(bench: Bench) -> Rows:
    size, block = bench.scaled(GIB), os.urandom(4 * MIB)
    host, up, down = cuda_copies(int(bench.device), size) if bench.on_gpu else host_copies(size)
    blocks = range(host, host + size, len(block))
    for address in blocks:
        ctypes.memmove(address, block, len(block))
    seconds = {"write": median_time(up, rounds=5)}
    ctypes.memset(host, 0, size)
    seconds["read"] = median_time(down, rounds=5)
    verify(
        all(ctypes.string_at(address, len(block)) == block for address in blocks), "the copy's bytes differ"
    )
    for direction, time in seconds.items():
        yield Row(f"raw {PINNED if bench.on_gpu else 'memmove'}, {direction}", size / time / 1e9, "GB/s")


CASE = Case("pinned", measure)
