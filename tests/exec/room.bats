#!/usr/bin/env bats
# Programs under `gpufs exec` on a GPU that is too small for all of them, or that the mount lacks.

load ../lib
load ../support/exec

setup() { need_exec; }
teardown() { unmount_gpufs; }

@test "a program is told what the mount could give, and can then have all of it" {
    mount_for_exec size=64M
    exec_py <<'PY'
from cuda_program import *

cuda, total = Driver(), np.zeros(1, "u8")
idle = child("Driver().allocate(40 * MIB); print(); input()", os.environ["GPUFS"], "exec")
idle.stdout.readline()
cuda.allocate(8 * MIB)
available = cuda.make("cuMemGetInfo_v2", total)
assert 48 * MIB <= available <= 56 * MIB and total[0] == available + 8 * MIB, (available, total)
cuda.allocate(available)
assert role(idle.pid) == "asleep"
assert cuda.attempt("cuMemAlloc_v2", total, 16 * MIB) == OUT_OF_MEMORY
idle.communicate("\n")
PY
}

# bats test_tags=slow
@test "two programs that each need most of the GPU take turns" {
    mount_for_exec size=64M
    py <<'PY'
from cuda_program import *

source = """
cuda, count = Driver(), 10 * MIB
address = cuda.upload(np.full(count, os.getpid(), "u4"))
print()
for step in range(1, 4):
    input()
    cuda.add(address + 4 * count - 4, 1)
    equal(cuda.download(address + 4 * count - 8, 2) - os.getpid(), [0, step])
    print()
"""
both = [child(source, os.environ["GPUFS"], "exec") for _ in range(2)]
for _ in range(3):
    for program in both:
        assert program.stdout.readline() == "\n"
    for program in both:
        print(file=program.stdin, flush=True)
assert [program.wait() for program in both] == [0, 0]
PY
}

@test "small pitched allocations, which take far more as files, stay with the driver once the mount is full" {
    once
    mount_for_exec size=8M
    exec_py <<'PY'
from cuda_program import *

cuda, pitch = Driver(), np.zeros(1, "u8")
addresses = [cuda.make("cuMemAllocPitch_v2", pitch, 64, 16, 4) for _ in range(10)]
for number, address in enumerate(addresses):
    cuda.upload(np.full(16, number, "u4"), address)
evict()
assert [cuda.download(address, 16)[15] for address in addresses] == list(range(10))
assert len(files()) == 4
assert cuda.attempt("cuMemAllocPitch_v2", np.zeros(1, "u8"), pitch, 1024, 4096, 4) == OUT_OF_MEMORY
PY
}

@test "an idle program makes way for what the driver allocates itself" {
    once
    export GPUFS_STAND_IN="crowded overheads"
    mount_for_exec devices=0:cpu
    exec_py <<'PY'
from cuda_program import *

idle = child("Driver().allocate(20 * MIB); print(); input()", os.environ["GPUFS"], "exec")
idle.stdout.readline()
cuda = Driver()
assert role(idle.pid) == "asleep"
idle.communicate("\n")
PY
}

@test "memory on a GPU that the mount lacks passes through to the driver, with one warning" {
    once
    mount_for_exec devices=1:cpu
    run exec_py <<'PY'
from cuda_program import *

cuda = Driver()
for value in (1, 2):
    equal(cuda.download(cuda.upload(np.full(WORDS, value, "u4"))), np.full(WORDS, value))
assert not os.path.exists(MNT / "1" / NAME)
PY
    [[ $status == 0 && ${#lines[@]} == 1 && $output == "gpufs: some GPU memory stays outside the mount: "* ]]
}
