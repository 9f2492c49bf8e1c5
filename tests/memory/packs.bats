#!/usr/bin/env bats
# Packs: what they cost, who may map one whole, and how their memory comes back.

load ../lib
load ../support/package

setup_file() { install_package; }

setup() {
    need_package
    mount_gpufs size=128M
    fresh_dir
}
teardown() { unmount_gpufs; }

@test "a thousand tensors take their bytes, attached or not, and share one mapping however they are attached" {
    py <<'PY'
from attaching import *
rng = np.random.default_rng(1)
arrays = {f"t{i}": rng.integers(256, size=96 if i % 2 else 96 << 10, dtype="u1") for i in range(1000)}
size = sum(array.nbytes for array in arrays.values())
gpufs.publish("d", arrays)
assert size <= used() <= 1.02 * size + 4 * MIB
before, together = used(), gpufs.attach("d")
one_by_one = {name: gpufs.attach(f"d/{name}") for name in arrays}
assert used() == before
for name, array in arrays.items():
    assert together[name].address == one_by_one[name].address and together[name].address % 256 == 0
    assert np.array_equal(values(together[name]), array)
assert ON_GPU or Path("/proc/self/maps").read_text().count("memfd:gpufs") == 1
PY
}

@test "packed buffers are written, computed on and resized like any other, and spare their neighbours" {
    py <<'PY'
from attaching import *
gpufs.publish("d", {name: np.full(300, i, "u1") for i, name in enumerate("abcde")})
os.chdir("d")
ctl("map b = b + a + 7", "resize c 5000", "sync")
with open("d", "r+b") as file:
    file.write(b"x" * 300)
expected = dict(a=bytes(300), b=b"\x08" * 300, c=b"\2" * 300 + bytes(4700), d=b"x" * 300, e=b"\4" * 300)
assert {name: bytes(values(buffer)) for name, buffer in gpufs.attach(".").items()} == expected
PY
}

@test "removed tensors' memory comes back by itself, but not from under a process that has the pack" {
    py <<'PY'
from attaching import *
arrays = {f"t{i}": np.full(3 * MIB, i, "u1") for i in range(20)}
gpufs.publish("d", arrays)
kept = gpufs.attach("d/t19")
for i in range(15):
    os.remove(f"d/t{i}")
time.sleep(3)
assert used() == 60 * MIB and np.array_equal(values(kept), arrays["t19"])
del kept
eventually(lambda: used() == 16 * MIB)
assert all(np.array_equal(values(buffer), arrays[name]) for name, buffer in gpufs.attach("d").items())
subprocess.run(["rm", "-r", "d"], check=True)
eventually(lambda: used() == 0)
PY
}

@test "a nested directory gives back all of its memory when it is replaced, or its load is abandoned" {
    py <<'PY'
from attaching import *
tree = {"a": {"b": {"c": np.ones(20 * MIB, "u1")}, "d": np.ones(3)}}
for _ in range(10):
    gpufs.publish("d", tree)
with gpufs._load.loading("d") as load:
    load.fill(gpufs._load.Plan(tree))
gpufs.publish("d", {})
eventually(lambda: used() == 0)
PY
}

@test "holes are reclaimed before anything gets ENOSPC, even with no room for a second copy of the rest" {
    py <<'PY'
from attaching import *
arrays = {f"t{i}": np.full(3 * MIB, i, "u1") for i in range(40)}
gpufs.publish("d", arrays)
for i in range(0, 40, 4):
    os.remove(f"d/t{i}")
    del arrays[f"t{i}"]
ctl(f"alloc filler u8 {38 * MIB}")
assert used() == 128 * MIB
with raises(OSError, "No space"):
    ctl("alloc more u8 1")
assert all(Path("d", name).read_bytes() == array.tobytes() for name, array in arrays.items())
PY
}

@test "moving a pack loses nothing under writes, commands and reads" {
    py <<'PY'
from attaching import *
import threading
gpufs.publish("d", {f"t{i}": np.zeros(MIB, "u1") for i in range(120)})
done, counts = threading.Event(), dict.fromkeys(["t0", "t1", "t2"], 0)

def count(name):
    while not done.wait(0.02):
        counts[name] = (counts[name] + (name != "t2")) % 256
        if name == "t0":
            ctl(f"fill d/t0 {counts[name]}")
        elif name == "t1":
            with open("d/t1", "r+b") as file:
                file.write(bytes([counts[name]]) * MIB)
        assert Path("d", name).read_bytes() == bytes([counts[name]]) * MIB, name

threads = [threading.Thread(target=count, args=[name], daemon=True) for name in counts]
for thread in threads:
    thread.start()
for i in range(10, 120, 10):
    for j in range(i, i + 10):
        os.remove(f"d/t{j}")
    ctl(f"alloc filler{i} u8 {10 * MIB}")
assert all(thread.is_alive() for thread in threads)
done.set()
for thread in threads:
    thread.join()
assert all(Path("d", name).read_bytes() == bytes([number]) * MIB for name, number in counts.items())
PY
}
