#!/usr/bin/env bats
# What a program under `gpufs exec` gets from the driver's calls, and what the mount shows of it.

load ../lib
load ../support/exec

setup_file() { mount_for_exec sleep_timeout=3; }
teardown_file() { unmount_gpufs; }
setup() { need_exec; }

@test "by each way of finding functions, an allocation is a file, and a sleep waits for its kernel" {
    exec_py <<'PY'
from cuda_program import *

for number, route in enumerate(["dlsym", "legacy", "per-thread"], 1):
    cuda = Driver(route)
    data = noise("u32", WORDS + number)
    address = cuda.upload(data)
    assert files() == [str(number)] and read(HOME / str(number)) == data.tobytes()
    facts = info(HOME / str(number))
    assert (facts["type"], int(facts["pid"]), int(facts["address"], 0)) == ("u8", os.getpid(), address), facts
    cuda.add(address, data.size, 50_000)
    evict()
    assert role() == "asleep" and read(HOME / str(number)) == (data + 1).tobytes()
    cuda.add(address, data.size)
    assert role() == "exec"
    equal(cuda.download(address, data.size), data + 2)
    cuda.call("cuMemFree_v2", address)
    assert files() == []
if DEVICE == "cpu":
    assert read(os.environ["GPUFS_STAND_IN_LOG"]).count(b"per-thread") == 3
PY
    eventually is_absent "$MNT/$GPU/$NAME"
}

@test "a program that links the driver sleeps and wakes, and its allocation names its caller" {
    cc -o linked -x c - -x none -Wl,-z,now -fno-plt "$BUILD/stand-in/libcuda.so.1" <<'CU'
#include <stddef.h>
#include <stdlib.h>
int cuInit(int), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *), cuMemAlloc_v2(void **, size_t);
int cuMemcpyHtoD_v2(void *, void *, size_t), cuMemcpyDtoH_v2(void *, void *, size_t);
static int make_table(void **table) { return cuMemAlloc_v2(table, 1 << 20); }
int main(int count, char **words)
{
    void *context, *table;
    int word = 42;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, atoi(getenv("GPU"))) || cuCtxSetCurrent(context))
        return 1;
    if (make_table(&table) || cuMemcpyHtoD_v2(table, &word, 4) || system(words[1]))
        return 2;
    return cuMemcpyDtoH_v2(&word, table, 4) ? 3 : word;
}
CU
    # shellcheck disable=SC2016
    run "$GPUFS" exec --name "$NAME" ./linked 'cd "$MNT/$GPU" && grep caller "$NAME/.as/1.info" && "$GPUFS" ctl . evict "$NAME" &&
        od -An -N4 -td4 "$NAME/1" | xargs && printf + | dd of="$NAME/1" conv=notrunc status=none'
    same "$status $output" $'43 caller make_table\n42'
}

@test "each function of the driver is exported for linked programs, or else is harmless" {
    exec_py <<'PY'
import ctypes


def functions(path):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
    return set(re.findall(r" T (cu[A-Z]\w*)", listing))


driver = ctypes.CDLL("libcuda.so.1")
path = re.search(r"/\S*libcuda\.so\S*", read("/proc/self/maps").decode())[0]
exported = functions(os.environ["BUILD"] + "/libgpufs-exec.so")
ours = [[int(end, 16) for end in line.split()[0].split("-")] for line in open("/proc/self/maps") if "libgpufs-exec" in line]
gated = {
    name
    for name in functions(path)
    if any(start <= ctypes.cast(driver[name], ctypes.c_void_p).value < end for start, end in ours)
}
assert {"cuLaunchKernel", "cuMemcpyAsync"} <= gated and "cuEventQuery" not in gated
assert gated - exported <= {"cuNewAddition"}, gated - exported
PY
}

@test "a function that gpufs has never heard of wakes the program, and questions do not" {
    once
    exec_py <<'PY'
from cuda_program import *

for route in ("dlsym", "legacy"):
    cuda = Driver(route)
    address, spare = cuda.upload(np.zeros(WORDS, "u4")), cuda.allocate(MIB)
    event = cuda.make("cuEventCreate", 0)
    evict()
    cuda.call("cuEventQuery", event)
    cuda.call("cuCtxSynchronize")
    cuda.call("cuMemGetInfo_v2", np.zeros(1, "u8"), np.zeros(1, "u8"))
    assert cuda.make("cuPointerGetAttribute", 11, address + 5) == address
    cuda.call("cuMemFree_v2", spare)
    assert role() == "asleep"
    cuda.call("cuNewAddition", address, WORDS)
    equal(cuda.download(address), np.ones(WORDS))
PY
}

@test "errors and the answers about a pointer are the driver's own" {
    with_and_without <<'PY'
from cuda_program import *

out, size, host = np.zeros(1, "u8"), np.zeros(1, "u8"), np.zeros(5 * MIB, "u1")
cuda = Driver(device=None)
print("no context", cuda.attempt("cuMemAlloc_v2", out, 3 * MIB))
cuda.use(GPU)
address = cuda.allocate(3 * MIB + 100)
evict()
for attribute, base in {1: cuda.context, 2: 0, 3: address, 9: 0, 10: 0, 11: address, 12: 0}.items():
    print(attribute, cuda.make("cuPointerGetAttribute", attribute, address + 777) - base)
print(cuda.make("cuMemGetAddressRange_v2", size, address + 777) - address, size)


def box(depth):
    """Planes of 1 MiB and 25 bytes, from the host."""
    width, unified = MIB + 25, 4
    source, target = ([0, 0, 0, 0, unified, 0, start, 0, 0, width, 1] for start in (host.ctypes.data, address))
    return np.array([*source, *target, width, 1, depth], "u8")


for call in [
    ("cuMemAlloc_v2", out, 0),
    ("cuMemAlloc_v2", out, 1 << 50),
    ("cuMemAlloc_v2", out, (1 << 64) - 1),
    ("cuMemAllocPitch_v2", out, size, 100, 100, 3),
    ("cuMemAllocPitch_v2", out, size, 1 << 20, 1 << 30, 4),
    ("cuMemcpyHtoD_v2", address, host, 3 * MIB + 100),
    ("cuMemcpyHtoD_v2", address + 1, host, 3 * MIB + 100),
    ("cuMemcpyDtoH_v2", host, address, 3 * MIB + 101),
    ("cuMemsetD8Async", address, 0, 3 * MIB + 101, 0),
    ("cuMemcpy3DAsync_v2", box(3), 0),
    ("cuMemcpy3DAsync_v2", box(4), 0),
    ("cuMemFree_v2", address + 512),
    ("cuIpcCloseMemHandle", address),
    ("cuMemFree_v2", address),
    ("cuMemFree_v2", address),
]:
    print(call[0], cuda.attempt(*call))
PY
}

@test "a pitched allocation has the driver's pitch, opens as a PNG, and is kept after a fault" {
    run exec_py --keep <<'PY'
from cuda_program import *

cuda, pitch = Driver(), np.zeros(1, "u8")
address = cuda.make("cuMemAllocPitch_v2", pitch, 700, 30, 4)
assert pitch[0] == 1024
rows = noise("u8", (30, 1024))
cuda.upload(rows, address)
np.save("rows.npy", rows[:, :700])
cuda.add(8)
assert cuda.attempt("cuCtxSynchronize") == ILLEGAL_ADDRESS
assert cuda.attempt("cuMemFree_v2", address) == ILLEGAL_ADDRESS
os.kill(os.getpid(), 9)
PY
    same "$status" 137
    py <<'PY'
from cuda_program import *

equal(picture(HOME / ".as/1.png"), np.load("rows.npy"))
PY
    eventually rm -r "$MNT/$GPU/$NAME"
}

@test "--keep outlasts a reset before the exit, but not one after which the program goes on" {
    exec_py --keep <<'PY'
from cuda_program import *

cuda = Driver()
for value in (1, 2):
    cuda.use(GPU)
    cuda.upload(np.full(MIB, value, "u1"))
    cuda.call("cuDevicePrimaryCtxReset_v2", GPU)
PY
    same "$(ls "$MNT/$GPU/$NAME")" 2
    cmp "$MNT/$GPU/$NAME/2" <(head -c 1M /dev/zero | tr '\0' '\2')
}

@test "small allocations and pools stay outside and are counted, and --least moves the line" {
    exec_py --least 64K <<'PY'
from cuda_program import *

cuda = Driver()
small = cuda.allocate(65535)
outside_becomes(65535)
pooled, large = cuda.make("cuMemAllocAsync", 4 * MIB, 0), cuda.upload(np.zeros(16384, "u4"))
assert files() == ["1"]
outside_becomes(65535 + 4 * MIB)
cuda.call("cuMemFree_v2", small)
cuda.call("cuMemFreeAsync", pooled, 0)
outside_becomes(0)
cuda.add(large, 16384, 50_000)
cuda.call("cuMemFreeAsync", large, 0)
cuda.call("cuCtxSynchronize")
assert files() == []
PY
}

@test "memory from cuMemCreate sleeps too, and keeps its bytes wherever it is mapped" {
    exec_py <<'PY'
from cuda_program import *

cuda, size = Driver(), 4 * WORDS
start = cuda.make("cuMemAddressReserve", 4 * size, 0, 0, 0)
handles = [cuda.create(size), cuda.create(size), cuda.create(size, shareable=True)]
for index, handle in enumerate(handles):
    cuda.map(start + index * size, size, handle)
data = noise("u32", 3 * WORDS)
cuda.upload(data, start)
assert files() == ["1", "2"]
outside_becomes(size)
cuda.call("cuMemRelease", handles[0])
evict()
assert role() == "asleep" and cuda.attempt("cuMemMap", start, size, 0, handles[2], 0) == INVALID_VALUE
equal(cuda.download(start, data.size), data)

cuda.call("cuMemUnmap", start, 3 * size)
assert files() == ["2"]
outside_becomes(0)
evict()
cuda.map(start, size, handles[1])
cuda.map(start + size, size, handles[1])
cuda.add(start)
equal(cuda.download(start + size), data[WORDS : 2 * WORDS] + 1)
cuda.call("cuMemUnmap", start, 2 * size)
cuda.call("cuMemRelease", handles[1])
assert files() == []
PY
}

@test "a sleep is put off until a capture ends, and does not ruin it" {
    exec_py <<'PY'
from cuda_program import *

cuda, graph = Driver(), np.zeros(1, "u8")
address = cuda.upload(np.ones(WORDS, "u4"))
for ending in (("cuStreamEndCapture", graph), ("cuStreamDestroy_v2",)):
    stream = cuda.make("cuStreamCreate", 1)
    cuda.call("cuStreamBeginCapture_v2", stream, 0)
    asking = subprocess.Popen([os.environ["GPUFS"], "ctl", HOME.parent, "evict", NAME])
    time.sleep(0.2)
    assert role() == "exec"
    cuda.call(ending[0], stream, *ending[1:])
    assert asking.wait() == 0
    eventually(lambda: role() == "asleep")
equal(cuda.download(address), np.ones(WORDS))
PY
}

# bats test_tags=slow
@test "a program is not put to sleep once OptiX, or a library with RTLD_DEEPBIND, can work past the gate" {
    once
    cc -shared -fPIC -o libnvoptix.so.1 -x c - -x none "$BUILD/stand-in/libcuda.so.1" <<'CU'
int cuGetExportTable(void **, const void *);
int start(void) { void *table; return cuGetExportTable(&table, "sixteen letters.") || !table; }
CU
    for way in call deep; do
        WAY=$way exec_py <<'PY'
from cuda_program import *

cuda = Driver()
cuda.allocate(MIB)
cuda.make("cuGetExportTable", bytes(16))
evict()
assert role() == "asleep"
if os.environ["WAY"] == "call":
    assert ctypes.CDLL("./libnvoptix.so.1").start() == 0
else:
    ctypes.CDLL("./libnvoptix.so.1", os.RTLD_DEEPBIND)
with raises(EBUSY):
    evict()
assert role() == "exec"
PY
    done
    exec_py <<'PY'
from cuda_program import *

ctypes.CDLL("./libnvoptix.so.1", os.RTLD_DEEPBIND)
if os.fork() == 0:
    Driver().allocate(MIB)
    with raises(EBUSY):
        evict()
    os._exit(0)
assert os.wait()[1] == 0
PY
}

@test "the end of a context frees its memory alone, and a sleep waits for every context" {
    exec_py <<'PY'
from cuda_program import *

cuda = Driver()
cuda.allocate(MIB)
primary, cuda.context = cuda.context, cuda.make("cuCtxCreate_v2", 0, GPU)
address = cuda.upload(np.zeros(WORDS, "u4"))
cuda.add(address, WORDS, 50_000)
evict()
cuda.call("cuDevicePrimaryCtxReset_v2", GPU)
assert files() == ["2"]
equal(cuda.download(address), np.ones(WORDS))
cuda.call("cuCtxDestroy_v2", cuda.context)
assert files() == []
cuda.use(GPU)
cuda.allocate(MIB)
cuda.call("cuDevicePrimaryCtxRelease_v2", GPU)
assert files() == ["3"]
cuda.call("cuDevicePrimaryCtxRelease_v2", GPU)
assert files() == []
PY
}

@test "a child opens an IPC handle, and both sleep and then share again" {
    exec_py <<'PY'
from cuda_program import *

cuda, handle = Driver(), IpcHandle()
data = noise("u32", WORDS)
address = cuda.upload(data)
cuda.call("cuIpcGetMemHandle", ctypes.byref(handle), address)
assert cuda.attempt("cuIpcOpenMemHandle_v2", np.zeros(1, "u8"), handle, 1) == INVALID_CONTEXT
other = child(f"""
cuda, handle = Driver("legacy"), IpcHandle.from_buffer_copy({bytes(handle)})
address = cuda.make("cuIpcOpenMemHandle_v2", handle, 1)
assert cuda.make("cuIpcOpenMemHandle_v2", handle, 1) == address
cuda.call("cuIpcCloseMemHandle", address)
cuda.allocate(MIB)
print("open")
input()
cuda.add(address)
cuda.call("cuIpcCloseMemHandle", address)
assert cuda.attempt("cuIpcCloseMemHandle", address)
""")
assert other.stdout.readline() == "open\n"
assert files() == ["1", "2"] and int(info(HOME / "2")["pid"]) == other.pid
evict()
assert role() == role(other.pid) == "asleep"
other.communicate("\n")
assert other.returncode == 0
equal(cuda.download(address), data + 1)
eventually(lambda: files() == ["1"])
PY
}

@test "children of fork come and go without harm, and one forked before CUDA starts can use it" {
    exec_py <<'PY'
from cuda_program import *


def early():
    Driver().allocate(MIB)
    assert int(info(HOME / files()[-1])["pid"]) == os.getpid()


join(fork(early))
cuda = Driver()
address = cuda.upload(np.ones(WORDS, "u4"))
lingering = fork(time.sleep, 30)
join(fork(lambda: ctypes.CDLL(None).exit(0)))
evict()
equal(cuda.download(address), np.ones(WORDS))
write("lingering", str(lingering))
PY
    eventually is_absent "$MNT/$GPU/$NAME"
    kill "$(<lingering)"
}

# bats test_tags=slow
@test "threads that allocate, compute and free get the right answers through sleeps at random moments" {
    exec_py <<'PY'
from concurrent.futures import ThreadPoolExecutor
from cuda_program import *

Driver().allocate(MIB)
going = True


def work(route):
    cuda, rounds = Driver(route), 0
    while going or not rounds:
        address = cuda.upload(np.full(WORDS, rounds, "u4"))
        for delay in (0, 500, 0):
            cuda.add(address, 1000, delay)
        equal(cuda.download(address, 1001), [rounds + 3] * 1000 + [rounds])
        cuda.call("cuMemFree_v2", address)
        rounds += 1


with ThreadPoolExecutor() as pool:
    workers = [pool.submit(work, route) for route in ("dlsym", "legacy", "per-thread")]
    try:
        for _ in range(int(os.environ.get("SLEEPS", "15"))):
            time.sleep(rng.random() / 50)
            evict()
    finally:
        going = False
    for worker in workers:
        worker.result()
PY
}

# bats test_tags=slow
@test "--idle puts a program to sleep, but not while its kernel runs" {
    exec_py --idle 0.1 <<'PY'
from cuda_program import *

cuda = Driver()
address = cuda.upload(np.zeros(WORDS, "u4"))
cuda.add(address, WORDS, 300_000)
eventually(lambda: role() == "asleep")
equal(cuda.download(address), np.ones(WORDS))
PY
}

# bats test_tags=slow
@test "a wait for the GPU that was given up does not go on to ruin a capture" {
    exec_py --idle 0.05 <<'PY'
from cuda_program import *

cuda = Driver()
address = cuda.upload(np.zeros(WORDS, "u4"))
cuda.add(address)
other = cuda.make("cuCtxCreate_v2", 0, GPU)
stream = cuda.make("cuStreamCreate", 1)
cuda.call("cuCtxSetCurrent", cuda.context)
cuda.add(address, WORDS, 900_000)
cuda.call("cuCtxSetCurrent", other)
time.sleep(0.4)
cuda.call("cuStreamBeginCapture_v2", stream, 0)
time.sleep(0.7)
cuda.call("cuStreamEndCapture", stream, np.zeros(1, "u8"))
PY
}

@test "a program has a directory on each GPU that it uses" {
    once
    exec_py <<'PY'
from cuda_program import *

cuda, addresses = Driver(), []
for device in (0, 1):
    cuda.use(device)
    addresses.append(cuda.upload(np.full(WORDS, device + 7, "u4")))
    (name,) = files(MNT / str(device) / NAME)
    assert read(MNT / str(device) / NAME / name)[0] == device + 7
evict(device=1)
for device in (0, 1):
    cuda.use(device)
    equal(cuda.download(addresses[device]), np.full(WORDS, device + 7))
PY
}
