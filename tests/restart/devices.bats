#!/usr/bin/env bats
# A server that takes over when a GPU has come, gone or been reset.
load ../lib
load ../support/stand_in

setup() { use_stand_in; }

export SERVER_MAY_DIE='signal 9'

@test "after a crash, a GPU that has gone fails its own buffers alone, and they come back with it" {
    mount_with ""
    py <<'PY'
from gpus import *
data = fill("0") | fill("1") | {"cpu/a": put("cpu/a", noise("u8", 100))}
put("0/unwanted", noise("u8", 3 * MIB))
gpus("b")
for turn in range(2):
    crash()
    os.statvfs(".")
    check({path: array for path, array in data.items() if path not in ("0/small", "0/large")})
    for path in "0/small", "0/large":
        for change in (read, lambda path: write(path, b"new"), lambda path: os.truncate(path, 1), lambda path: os.rename(path, "1/moved")):
            with raises(errno.ENODEV):
                change(path)
    refused("alloc b u8 4", errno.ENODEV, "device 0 is absent, because the NVIDIA driver no longer lists", where="0")
    refused("resize ../0/large 100", errno.ENODEV, where="1")
    refused("copy ../0/small copied", errno.ENODEV, "is kept", where="1")
    ctl("map small = small", "sync", where="1")
    data[f"1/new{turn}"] = put(f"1/new{turn}", noise("u8", 3 * MIB))
os.remove("0/unwanted")
gpus("")
assert "would lose the use of device 1" in restart().stderr
assert re.search(r"^0 .* absent$", read("devices").decode(), re.M)
gpus("ba")
assert restart().returncode == 0
check(data)
ctl("prefetch evicted", "map small = small", "sync", where="0")
for path in data:
    os.remove(path)
eventually(lambda: used("0") == used("1") == 0)
PY
}

@test "after a crash, a GPU that has appeared is left out, and the mount's keep their names" {
    printf b >"$GPUFS_STAND_IN_LOG.gpus"
    mount_with "" devices=all
    py <<'PY'
from gpus import *
data = fill("0")
gpus("ab")
crash()
check(data)
write(os.environ["GPUFS_STAND_IN_LOG"], b"")
ctl("map small = small", "sync", where="0")
assert re.findall("context .", read(os.environ["GPUFS_STAND_IN_LOG"]).decode()) == ["context 1"]
assert not os.path.exists("1") and re.search(r"^0 .* Stand-in 1$", read("devices").decode(), re.M)
PY
}

@test "after a reset of the GPU and a crash, its old buffers fail and new ones work" {
    mount_with "" devices=0:cpu
    py <<'PY'
from gpus import *
data = fill("0")
gpus("ab!")
crash()
for path in "0/small", "0/large":
    with raises(errno.ENODEV):
        read(path)
    del data[path]
data["0/new"] = put("0/new", noise("u8", 70))
os.remove("0/small"), os.remove("0/large")
ctl("prefetch evicted", where="0")
check(data)
PY
}

@test "gpufs restart leaves the old server in place if the new one could not open its GPU" {
    mount_with "" devices=0:cpu
    py <<'PY'
from gpus import *
data, old = fill("0"), server()
gpus("")
result = restart()
assert result.returncode == 1 and "would lose the use of device 0" in result.stderr, result
assert server() == old
check(data)
crash()
assert restart().returncode == 0
PY
}

@test "an answered write and a queued resize wait for their GPU" {
    mount_with "" devices=0:cpu
    py <<'PY'
from gpus import *
data = put("0/a", noise("u8", 3 * MIB))
written = put("0/b", noise("u8", 4096))
os.chdir("cpu")
kernels("faults.cu")
ctl("alloc busy u32 1", hold("busy"), f"resize ../0/a {5 * MIB} fill=7")
os.chdir("..")
with opened("0/b") as file:
    os.pwrite(file, b"late", 10)
    written[10:14] = list(b"late")
    gpus("")
    crash()
    crash()
    with raises(errno.ENODEV):
        read("0/a")
    gpus("ab")
    assert restart().returncode == 0
check({"0/a": resized(data, (5 * MIB,), 7), "0/b": written})
PY
}
