#!/usr/bin/env bats
# A program's large copies from a mapped file are read by the server, and the program cannot tell.

load ../lib
load ../support/exec

setup_file() { mount_for_exec; }
teardown_file() { SERVER_MAY_DIE='signal 9' unmount_gpufs; }
setup() { need_exec; }

@test "each kind of copy from an unwritten mapping is read by the server, and touches nothing around it" {
    exec_py <<'PY'
from cuda_program import *
from loading import *

source = mapped_noise("weights", 9 * MIB)
for route in "dlsym", "per-thread":
    cuda = Driver(route)
    address, stream = cuda.allocate(10 * MIB), cuda.make("cuStreamCreate", 1)
    for name, *rest in ["cuMemcpyHtoD_v2"], ["cuMemcpy"], ["cuMemcpyHtoDAsync_v2", stream], ["cuMemcpyAsync", 0]:
        expected = noise("u8", 10 * MIB)
        cuda.upload(expected, address)
        at, start, size = (int(rng.integers(1, MIB)) for _ in range(3))
        part = expected[at : at + 7 * MIB + size] = source[start : start + 7 * MIB + size]
        with read_by_server(part.size):
            cuda.call(name, address + at, part, part.size, *rest)
        evict()
        equal(cuda.download(address, expected.size, "u1"), expected, name)
    with read_by_server(0):
        assert cuda.attempt("cuMemcpyHtoD_v2", address + 2 * MIB, source, source.size) == INVALID_VALUE
PY
}

@test "a source that was written, or whose file was replaced, arrives as the program sees it" {
    exec_py <<'PY'
from cuda_program import *
from loading import *

cuda = Driver()
address = cuda.allocate(5 * MIB)
def check(source, served=0):
    with read_by_server(served):
        cuda.upload(source, address)
    equal(cuda.download(address, source.size, "u1"), source)
for place in 0, 3 * MIB, 5 * MIB - 1:
    source = mapped_noise(f"private{place}", 5 * MIB)
    source[place] ^= 1
    check(source)
source = mapped_noise("shared", 5 * MIB, "r+")
source[3 * MIB] ^= 1
check(source, source.size)
write("other", bytes(5 * MIB))
os.replace("other", "shared")
check(source)
check(mapped_noise(MNT / "cpu" / NAME, 5 * MIB))
PY
}

@test "such a copy comes after the work before it, and before the work after it" {
    exec_py <<'PY'
from cuda_program import *
from loading import *

source = mapped_noise("weights", 4 * MIB).view("u4")
for route in "legacy", "per-thread":
    cuda = Driver(route)
    address = cuda.allocate(source.nbytes)
    for name, *rest in ["cuMemcpyHtoD_v2"], ["cuMemcpyHtoDAsync_v2", 0]:
        cuda.add(address, source.size, 100_000)
        with read_by_server(source.nbytes):
            cuda.call(name, address, source, source.nbytes, *rest)
        cuda.add(address, source.size)
        equal(cuda.download(address, source.size), source + 1, name)
PY
}

@test "threads load side by side, through sleeps and a crash of the server" {
    exec_py <<'PY'
import signal
from concurrent.futures import ThreadPoolExecutor

from cuda_program import *
from loading import *

source = mapped_noise("weights", 6 * MIB)
def load(thread):
    cuda = Driver()
    address = cuda.allocate(5 * MIB)
    for turn in range(12):
        part = source[thread * 100 + turn :][: 5 * MIB]
        cuda.upload(part, address)
        equal(cuda.download(address, part.size, "u1"), part)
        if thread == 0 and turn % 4 == 0:
            evict()
        if thread == 0 and turn == 6:
            os.kill(int(status(HOME)["server"]), signal.SIGKILL)
with ThreadPoolExecutor(4) as pool:
    list(pool.map(load, range(4)))
PY
}

@test "such a copy may span allocations that the program has mapped, and may wake it" {
    exec_py <<'PY'
from cuda_program import *
from loading import *

cuda, source = Driver(), mapped_noise("weights", 5 * MIB)
start = cuda.make("cuMemAddressReserve", 6 * MIB, 0, 0, 0)
for index in range(3):
    cuda.map(start + index * 2 * MIB, 2 * MIB, cuda.create(2 * MIB))
evict()
with read_by_server(source.size):
    cuda.upload(source, start + 100)
equal(cuda.download(start + 100, source.size, "u1"), source)
PY
}
