#!/usr/bin/env bats
# Managed memory with attached programs and whole models, on a device that holds one model.
load ../lib
load ../support/package

setup_file() { install_package; }

setup() {
    need_package
    mount_gpufs size=32M,managed=on
    fresh_dir
}
teardown() { unmount_gpufs; }

@test "a pack moves as a unit, and an attach brings it back and keeps it" {
    py <<'PY'
from attaching import *
from weights import *
a, b = publish("a"), publish("b")
assert (resident("a"), resident("b")) == ({False}, {True}) and holds("a", a)
tensor = gpufs.attach("a/t1")
assert (resident("a"), resident("b")) == ({True}, {False}) and np.array_equal(values(tensor), a["t1"])
for line in "evict a", "evict a/t0":
    with raises(OSError, "busy"):
        ctl(line)
with raises(OSError, "no more can be evicted"):
    gpufs.attach("b")
assert np.array_equal(values(gpufs.attach("b/t0", copy=True)), b["t0"]) and resident("b") == {False}
del tensor
attached = gpufs.attach("b", readonly=True)
assert all(np.array_equal(values(attached[name]), array) for name, array in b.items()) and holds("a", a)
PY
}

@test "what an attached program stored is in the next eviction" {
    py <<'PY'
from attaching import *
from weights import *
a = publish("a")
ctl("evict a", "prefetch a")
tensor = gpufs.attach("a/t1")
store(tensor, np.full(96, 7, "u1"))
a["t1"][:] = 7
del tensor
ctl("evict a")
assert resident("a") == {False} and holds("a", a)
PY
}

@test "an evicted pack is written, thinned out and tidied where it is" {
    py <<'PY'
from attaching import *
from weights import *
a = publish("a")
ctl("evict a")
for name in list(a)[10:]:
    os.remove(f"a/{name}")
    del a[name]
Path("a/t1").write_bytes(b"x" * 96)
a["t1"][:] = ord("x")
assert figure("spilled") < 6 * MIB
ctl("prefetch a/t0")
assert resident("a") == {True} and used() == 6 * MIB and holds("a", a)
PY
}

@test "a model too large for the device is attached and computed on in host memory" {
    py <<'PY'
from attaching import *
from weights import *
a = publish("a", 100)
attached = gpufs.attach("a")
assert resident("a") == {False} and attached["t0"].memory == ("pinned" if ON_GPU else "host")
os.chdir("a")
ctl("map t0 = t2", "sync")
assert np.array_equal(values(attached["t0"]), a["t2"])
PY
}

@test "gpufs load --managed makes a model that gives way, and a plain load one that does not" {
    unmount_gpufs
    mount_gpufs size=32M
    fresh_dir
    py <<'PY'
import hub
weights = {"w": noise("u8", 20 * MIB), "bias": noise("f32", 5)}
hub.save(TMP / "m.safetensors", weights)
def load(*words):
    return subprocess.run([os.environ["GPUFS"], "load", *words[:-1], TMP / "m.safetensors", words[-1]], check=False).returncode
assert load("--managed", "a") == load("--managed", "b") == load("c") == 0 and load("d") == 1
assert [(info(f"{name}/w")["memory"], info(f"{name}/bias")["resident"]) for name in "abc"] == [("managed", "no")] * 2 + [("device", "yes")]
equal(get("a/w"), weights["w"])
PY
}

# bats test_tags=slow
@test "from_pretrained brings an evicted model back, and reads no weights for it" {
    has_module torch && has_module transformers || skip "needs torch and transformers: run make torch"
    py <<'PY'
from attaching import *
from pretrained import *
import gc
folder = make()
check(folder, "LlamaForCausalLM", "m")
gc.collect()
ctl("evict m")
before = moved()
assert figure("spilled") > 0
check(folder, "LlamaForCausalLM", "m")
assert figure("spilled") == 0 and moved() == before
PY
}

@test "a tensor that is attached alone in host memory can be attached again and computed on" {
    once
    need_root
    py <<'PY'
from attaching import *
from weights import *
stranger = User(60001)
a = publish("a", 100)
os.chmod("a/t0", 0o666)
stranger('alone = gpufs.attach("a/t0")')
assert np.array_equal(values(gpufs.attach("a/t0")), a["t0"])
os.chdir("a")
ctl("map t0 = t2", "sync")
assert Path("t0").read_bytes() == a["t2"].tobytes()
PY
}

@test "a pack still gives way after one of its files has outgrown the device" {
    py <<'PY'
from attaching import *
from weights import *
stays = rng.bytes(19 * MIB)
load(grows=b"small", stays=stays)
os.truncate("m/files/grows", 40 * MIB)
ctl(f"alloc b u8 {20 * MIB}")
assert Path("m/files/stays").read_bytes() == stays
PY
}

@test "a large file that has stepped out of a pack in host memory is zero past a truncation" {
    once
    need_root
    py <<'PY'
from attaching import *
from weights import *
stranger = User(60001)
load(large=b"x" * 40 * MIB, private=b"keeps the stranger from the whole pack")
os.chmod("m/files/large", 0o666)
stranger('gpufs.attach("m/files/large")')
eventually(lambda: subprocess.run(["truncate", "-s", "1", "m/files/large"]).returncode == 0)
os.truncate("m/files/large", 40 * MIB)
assert Path("m/files/large").read_bytes().count(b"x") == 1
PY
}

@test "an eviction neither makes a model load again, nor hides that a kernel could have written to it" {
    py <<'PY'
import hub
weights = {"w": noise("u32", 1000)}
hub.save(TMP / "m.safetensors", weights)
kernels("faults.cu")
def moved_by_load():
    before = status()["bytes_in"]
    subprocess.run([os.environ["GPUFS"], "load", TMP / "m.safetensors", "m"], check=True)
    return status()["bytes_in"] != before
assert moved_by_load()
ctl("evict m", "prefetch m", "evict m")
assert not moved_by_load()
ctl("alloc out u32 1", "run faults.cu:scribble grid=1 block=1 m/w out", "evict m", "sync")
assert moved_by_load()
equal(get("m/w"), weights["w"])
PY
}
