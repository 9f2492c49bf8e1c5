#!/usr/bin/env bats
# begin, end and replay.
load ../lib
load ../support/busy

@test "a graph records without running, and replays as often as asked" {
    py <<'PY'
ctl("begin step", "run faults.cu:bump grid=1 block=1 a")
assert status()["state"] == "capturing"
ctl("note stepped", "end")
assert get("a")[0] == 0 and log() == [] and "graph step" in read(".info").decode().splitlines()
ctl("replay step", "replay step 20", "sync")
assert get("a")[0] == 21 and log() == ["stepped"] * 21
ctl("begin step", "fill a 3", "end", "replay step")
assert get("a")[0] == 3
PY
}

@test "a graph takes run, map, fill, copy, matmul and transpose, in the order that their buffers need" {
    py <<'PY'
kernels("basic.cu")
m = put("m", noise("f32", (16, 16)) / 8).astype("f8")
ctl("alloc ones f32 16x16", "alloc t f32 16x16", "alloc p f32 16,16", "begin g", "fill ones 0.25", "transpose m t", "matmul m t p",
    "map q = p / 8 + ones(@x-1, @y) / 8", "run basic.cu:add threads=256 q -0.03 256", "copy q m from=+0+0 size=16x8", "end", "replay g 3")
for _ in range(3):
    m[:8] = (m @ m.T / 8 + 0.25 / 8 - 0.03)[:8]
close(get("m"), m)
PY
}

@test "a graph follows its buffers when they move, and sees their new contents" {
    py <<'PY'
ctl("begin g", "run faults.cu:bump grid=1 block=1 a", "run faults.cu:late_copy grid=1 block=1 a b 0", "end", "replay g")
ctl("reserve a 3000000", "replay g", "resize b 2000000", "replay g")
assert get("b")[0] == 3
write("a", b"\x28")
os.rename("a", "renamed")
ctl("shrink renamed", "replay g")
assert get("b")[0] == get("renamed")[0] == 41
PY
}

@test "independent commands are parallel branches on a GPU" {
    need_gpu
    py <<'PY'
ctl("begin g", hold("a", 1500), hold("b", 1500), "end", "record start", "replay g", "record end", "elapsed start end")
assert 1499 <= float(log()[-1].split()[3]) < 3000, log()
PY
}

@test "a graph refuses what it cannot hold, and reset abandons a recording" {
    py <<'PY'
ctl("begin g")
for line in ("resize a 5", "png a shot", "begin inner", "record mark", "sync"):
    with raises(EINVAL, EBUSY):
        ctl(line)
if DEVICE != "cpu":
    refused(f"copy a {MNT}/cpu/elsewhere")
ctl("fill a 1", "reset")
assert status()["state"] == "idle" and get("a").tolist() == [0]
ctl("begin g", "fill a 1", "end")
refused("replay g many", EINVAL, "many")
PY
}

@test "graphs and events outlive the worker" {
    py <<'PY'
ctl("begin g", "run faults.cu:bump grid=1 block=1 a", "end", "replay g", "record before", "sync")
pid = worker()
os.kill(pid, 9)
eventually(lambda: status()["worker"] != str(pid))
ctl("wait before", "replay g 2", "record after", "elapsed before after")
assert get("a")[0] == 3 and float(log()[-1].split()[3]) > 0
PY
}

@test "graphs of removed directories give way to new ones" {
    py <<'PY'
for i in range(70):
    os.mkdir("job")
    ctl(f"begin job{i}", f"note round {i}", "end", f"replay job{i}", "sync", where="job")
    assert log("job") == [f"round {i}"]
    os.rmdir("job")
PY
}
