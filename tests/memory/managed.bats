#!/usr/bin/env bats
# Managed memory: more data than the device holds, moved to the host and back with nothing to show for it but time.
load ../lib

teardown() { unmount_gpufs; }

# A device of 32 MiB, with the slow kernels loaded. Their source and counters take 4 MiB of it.
start() {
    mount_gpufs size=32M "$@"
    fresh_dir
    chmod 1777 .
    install -m 644 "$TESTS/kernels/faults.cu" .
    ctl <<<$'alloc busy u32 1 memory=device\nrun faults.cu:hold grid=1 block=1 busy 0 0\nrun faults.cu:bump grid=1 block=1 busy\nsync'
}

@test "the least recently used go to the host when the device is full, and a command brings them back" {
    start
    py <<'PY'
from managing import *
data = {name: make(name) for name in "abc"}
assert info("a")["memory"] == "managed" and resident(*"abc") == "abc" and spilled() == 0
read("a")
data["d"] = make("d")
assert resident(*"abcd") == "acd" and spilled() == 8 * MIB and used() <= 32 * MIB
equal(get("b"), data["b"])
assert resident("b") == ""
ctl("run faults.cu:bump grid=1 block=1 b", "sync")
data["b"][0] += 1
assert resident(*"abcd") == "abd"
for name, array in data.items():
    equal(get(name), array)
assert (metric("evictions_total"), metric("restores_total"), metric("spilled_bytes")) == (2, 1, 8 * MIB)
for name in data:
    os.remove(name)
eventually(lambda: spilled() == 0)
PY
}

@test "every read, write, view and command gives the same bytes for an evicted buffer, in every layout" {
    start
    py <<'PY'
from managing import *
for layout in LAYOUTS:
    data = put("a", noise("u8", (700, 1001)), f"layout={layout} memory=managed")
    def evicted():
        ctl("evict a", "sync")
        assert resident("a") == ""
    with opened("a") as file:
        evicted()
        os.pwrite(file, b"\7" * 3000, 500)
        data.reshape(-1)[500:3500] = 7
        assert os.pread(file, data.size, 0) == data.tobytes()
    equal(np.load(".as/a.npy"), data)
    equal(picture(".as/a.png"), data)
    equal(np.loadtxt(".as/a.txt"), data)
    subprocess.run(["cp", "a", "twin"], check=True)
    assert read("twin") == data.tobytes() and resident("a") == ""
    assert stats("a")["sum"] == data.sum()
    ctl("begin g", "map a = a ^ 1", "end")
    for line, change in (("replay g 3", lambda: data ^ 1), ("resize a 900x800 fill=5", lambda: resized(data, (800, 900), 5)),
                         ("reserve a 2000x900", lambda: data), ("resize a 950x850 fill=6", lambda: resized(data, (850, 950), 6)),
                         ("copy a a size=10x10", lambda: data), ("shrink a", lambda: data), ("replay g", lambda: data ^ 1),
                         ("fill a 9", lambda: np.full_like(data, 9))):
        evicted()
        ctl(line)
        data = change()
        equal(get("a"), data, line)
        assert info("a")["memory"] == "managed"
    os.remove("a")
PY
}

@test "evict and prefetch move any buffer, or all under a directory, and no neighbour" {
    start
    py <<'PY'
from managing import *
os.makedirs("d/e")
data = {"d/large": make("d/large", options=""), "d/e/small": put("d/e/small", noise("u8", 100)), "beside": put("beside", noise("u8", 100))}
put("d/pinned", noise("u8", 100), "memory=pinned")
write("d/empty", b"")
os.link("d/large", "d/e/again")
before = used()
ctl("evict d")
assert resident(*data) == "beside" and used() == before - 8 * MIB and info("d/large")["memory"] == "device"
listing = subprocess.run([os.environ["GPUFS"], "ls", "-l", "d"], capture_output=True, text=True, check=True).stdout
assert re.search(r"\bno\b.*large", listing), listing
ctl("evict d", "prefetch d/e/small")
assert resident(*data) == "d/e/smallbeside"
ctl("prefetch .")
assert spilled() == 0 and used() == before
for name, array in data.items():
    equal(get(name), array)
refused("evict missing", ENOENT, "missing")
PY
}

@test "evict and prefetch take their turn in the stream" {
    start
    py <<'PY'
from managing import *
data = make("a")
ctl(hold("a", 1500, 77), "evict a")
assert resident("a") == "a" and status()["pending"] == "2"
ctl("sync")
data[0] = 77
assert resident("a") == ""
ctl(hold("busy", 1500), "prefetch a")
assert resident("a") == ""
ctl("sync")
assert resident("a") == "a"
equal(get("a"), data)
PY
}

@test "a second eviction has the bytes of every kind of write since the first" {
    start
    py <<'PY'
from managing import *
data = make("a")
def by_file():
    with opened("a") as file:
        os.pwrite(file, np.uint32(data[0] + 1).tobytes(), 0)
    data[0] += 1
def by_kernel():
    ctl("run faults.cu:bump grid=1 block=1 a")
    data[0] += 1
def by_a_const_pointer():
    ctl("run faults.cu:scribble grid=1 block=1 a busy")
    data[0] = 0xDEAD
def by_truncation():
    os.truncate("a", 4 * MIB)
    data[MIB:] = 0
for change in lambda: None, by_file, by_kernel, by_a_const_pointer, by_truncation:
    ctl("evict a", "prefetch a")
    change()
    ctl("evict a", "sync")
    equal(get("a"), data, change.__name__)
PY
}

@test "a later eviction copies only what has changed, wherever that is and whoever wrote it" {
    need_plain_library
    start
    py <<'PY'
from managing import *
import ctypes
data = make("a", 24)
def copied_by_eviction():
    before = metric("evicted_unchanged_bytes_total")
    ctl("evict a", "sync")
    equal(get("a"), data)
    return data.nbytes - (metric("evicted_unchanged_bytes_total") - before)
def store(place, values):
    data[place : place + len(values)] = values
    with opened("a") as file:
        os.pwrite(file, data[place : place + len(values)].tobytes(), 4 * place)
assert copied_by_eviction() == data.nbytes
for place in 0, 1, 2, 3, MIB // 2 - 1, MIB // 2, data.size - 1, *(noise("u32", 8) % data.size).tolist():
    ctl("prefetch a")
    store(place, [data[place] ^ np.uint32(1 << place % 32)])
    assert copied_by_eviction() == 2 * MIB, place
ctl("prefetch a")
store(0, np.roll(data[: MIB // 2], 4))
assert copied_by_eviction() == 2 * MIB
ctl("prefetch a", "map a = a")
assert copied_by_eviction() == 0
ctl("run faults.cu:scribble grid=1 block=1 a busy")
data[0] = 0xDEAD
assert copied_by_eviction() == 2 * MIB

# What is written on the host, and then undone on the device, is a change too.
store(0, [7])
ctl("prefetch a")
store(0, [0xDEAD])
assert copied_by_eviction() > 0

# The kernels of a process that ends attached may write during the next eviction, so its digests are not kept.
ctl("prefetch a", "sync")
if not (child := os.fork()):
    library = ctypes.CDLL(os.environ["BUILD"] + "/libgpufs.so")
    os._exit(library.gpufs_attach(b"a", ctypes.byref(ctypes.c_void_p())))
assert os.waitpid(child, 0)[1] == 0
eventually(lambda: info("a")["attached"] == "no")
for expected in 0, data.nbytes, 0:
    ctl("prefetch a", "map a = a")
    assert copied_by_eviction() == expected
PY
}

@test "directories of many buffers change places on a device that holds one, changed or not" {
    [[ $DEVICE != cpu ]] || export GPUFS=$BUILD/gpufs-faulty DEVICE=0
    mount_gpufs size=128M
    fresh_dir
    py <<'PY'
from managing import *
data = {}
for directory in "ab":
    os.mkdir(directory)
    data |= {f"{directory}/{i}": make(f"{directory}/{i}", 2 + 2 * (i % 3 == 0)) for i in range(36)}
    ctl(f"evict {directory}")
for turn, directory in enumerate("abab"):
    ctl(f"prefetch {directory}")
    own = [name for name in data if name.startswith(directory)]
    assert resident(*own) == "".join(own) and used() <= 128 * MIB
    for name in own[turn::3]:
        data[name][turn] += 1
        with opened(name) as file:
            os.pwrite(file, data[name][: turn + 1].tobytes(), 0)
for name, array in data.items():
    equal(get(name), array, name)
PY
}

@test "with nothing to evict, or no room in the spill, a request gets ENOSPC and nothing is lost" {
    start spill=10M
    py <<'PY'
from managing import *
data = {"fixed": make("fixed", 12, ""), "a": make("a"), "b": make("b")}
refused(f"alloc more u8 {20 * MIB}", ENOSPC, "no room on device.*too little")
assert resident("a", "b") == "ab"
data["c"] = make("c")
refused(f"alloc more u8 {8 * MIB} memory=managed", ENOSPC, "no room on device.*spill")
refused("evict b", ENOSPC, "spill")
refused("prefetch a", ENOSPC, "spill")
refused("run faults.cu:bump grid=1 block=1 a", ENOSPC, "spill")
ctl("sync")
for name, array in data.items():
    equal(get(name), array)
os.remove("c")
ctl("prefetch a", "evict b")
assert resident("a", "b") == "a"
equal(get("b"), data["b"])
PY
}

@test "a command whose operands cannot all be on the device is refused, but a copy is made on the host" {
    start
    py <<'PY'
from managing import *
data = make("a", 20)
make("b", 20)
refused("map b = a", ENOSPC, "no room")
ctl("copy a b", "sync")
equal(get("b"), data)
PY
}

@test "what a kernel is using stays, and what is only queued does not" {
    start
    py <<'PY'
from managing import *
data = {name: make(name, 12) for name in "ab"}
ctl(hold("a", 3000, 5), "run faults.cu:bump grid=1 block=1 a", "note apart", "run faults.cu:bump grid=1 block=1 b")
os.mkdir("other")
make("other/c", 12)
assert resident("a", "b") == "a" and status()["state"] == "busy"
ctl("sync")
data["a"][0], data["b"][0] = 6, data["b"][0] + 1
for name, array in data.items():
    equal(get(name), array)
PY
}

@test "two streams that need each other's room both finish" {
    start
    py <<'PY'
from managing import *
data = {name: make(name, 10) for name in "abcd"}
def pump(folder, source, target):
    os.mkdir(folder)
    ctl(*[f"run ../faults.cu:late_copy grid=1 block=1 ../{source} ../{target} 3", f"run ../faults.cu:bump grid=1 block=1 ../{source}"] * 25,
        "sync", where=folder)
join(fork(pump, "one", "a", "b"), fork(pump, "two", "c", "d"))
for source, target in "ab", "cd":
    data[target][0] = data[source][0] + 24
    data[source][0] += 25
for name, array in data.items():
    equal(get(name), array)
PY
}

@test "reset drops a command that waits for room" {
    start
    py <<'PY'
from managing import *
data = make("a", 20)
make("b", 20)
os.mkdir("other")
ctl(hold("b"))
ctl("run ../faults.cu:bump grid=1 block=1 ../a", where="other")
assert status("other")["pending"] == "1"
ctl("reset", where="other")
assert status()["state"] == "busy"
ctl("reset")
equal(get("a"), data)
PY
}

@test "a managed buffer too large for the device stays on the host, where kernels use it" {
    start
    py <<'PY'
from managing import *
data = make("a", 48)
ctl("map a = a / 2", "prefetch a", "sync")
assert resident("a") == "" and spilled() == 48 * MIB
equal(get("a"), data // 2)
assert stats("a")["max"] == (data // 2).max()
refused(f"alloc b u8 {48 * MIB}", ENOSPC)
PY
}

@test "with managed=on, files and imports outgrow the device" {
    start managed=on
    py <<'PY'
from managing import *
data = {name: rng.bytes(size * MIB) for name, size in (("a", 20), ("b", 20), ("larger", 50))}
for name, content in data.items():
    write(name, content)
array = noise("f32", (3000, 4000))
np.save(".as/imported.npy", np.asfortranarray(array))
write(TMP / "file", data["larger"])
subprocess.run([os.environ["GPUFS"], "put", TMP / "file", "put"], check=True)
assert all(read(name) == content for name, content in data.items()) and read("put") == data["larger"]
equal(get("imported"), array)
assert info("a")["memory"] == info("imported")["memory"] == "managed" and info("busy")["memory"] == "device"
PY
}

@test "a buffer stays managed when it is replaced, copied or given away" {
    need_root
    start
    py <<'PY'
from managing import *
make("a")
array = noise("u8", 40 * MIB)
np.save(".as/a.npy", array)
os.chown("a", ANN, -1)
ctl("copy a b")
assert info("a")["memory"] == info("b")["memory"] == "managed"
equal(get("b"), array)
PY
}

@test "one user's need of room takes neither another's data nor their shares" {
    need_root
    start user_size=16M,spill=48M
    py <<'PY'
from managing import *
with user(ANN):
    data = {name: make(name) for name in "ab"}
with user(BOB):
    refused("evict a", EACCES)
    make("x", 16)
    assert resident("a", "b") == "b"
    make("y", 16)
    refused(f"alloc z u8 {16 * MIB} memory=managed", ENOSPC, "owner's share of the spill")
    assert resident(*"bxy") == "by"
    os.remove("y")
with user(ANN):
    data |= {name: make(name) for name in "cdef"}
    assert resident(*"abcdef") == "ef"
    for name, array in data.items():
        equal(get(name), array)
PY
}

@test "a buffer that fills most of the device gives way to its own new copy" {
    need_root
    start
    py <<'PY'
from managing import *
data = make("a", 20)
attach = [f"{os.environ['BUILD']}/test-attach", "-c", "dump", "a"]
assert subprocess.check_output(attach) == data.tobytes()
ctl("prefetch a")
os.chown("a", ANN, -1)
equal(get("a"), data)
PY
}

@test "an overlapping copy passes through the host when the device has no room for it" {
    start
    py <<'PY'
from managing import *
data = make("a", 24)
ctl(f"copy a a to=+1 size={data.size - 1}", "sync")
equal(get("a"), np.concatenate([data[:1], data[:-1]]))
PY
}

@test "requests that wait for a kernel to leave their room sleep meanwhile" {
    start
    py <<'PY'
from managing import *
from waiting import wakings
make("a", 24)
ctl(hold("a"))
waiting = []
for name in "bc":
    os.mkdir(name)
    waiting.append(blocked(shell(f"echo 'alloc x u8 {8 * MIB}' >{name}/.ctl")))
before = wakings(server())
time.sleep(1)
woken = sum(count - before.get(thread, 0) for thread, count in wakings(server()).items())
assert woken < 1000, woken
ctl("reset")
assert [process.wait() for process in waiting] == [0, 0]
PY
}
