#!/usr/bin/env bats
# Ordering within and between streams, events, and waits that can be ended.
load ../lib
load ../support/busy

@test "a command returns once it is queued, and .info shows the stream busy" {
    py <<'PY'
ctl(hold("a"), "note later", "fill a 2")
assert (status()["state"], status()["pending"], status("other")["state"], log()) == ("busy", "3", "idle", []), status()
PY
}

@test "reads, views, copies and other streams wait for the work they depend on, with no sync" {
    py <<'PY'
def through_other_stream():
    ctl("copy ../a ../b", where="other")
    return get("b")[0]
def through_cp():
    subprocess.run(["cp", "a", "copy"], check=True)
    return read("copy")[0]
for value, fetch in enumerate((lambda: read("a")[0], lambda: np.load(".as/a.npy")[0], lambda: int(read(".as/a.txt")),
                               lambda: stats("a")["max"], through_other_stream, through_cp), 1):
    ctl(hold("a", 200, value))
    assert fetch() == value
PY
}

@test "a write waits for the kernels that read or write the old contents" {
    py <<'PY'
for value, overwrite in enumerate((lambda: write("a", b"\x63"), lambda: ctl("fill ../a 99", where="other")), 1):
    ctl(f"fill a {value}", "run faults.cu:late_copy grid=1 block=1 a b 200")
    overwrite()
    assert (get("a")[0], get("b")[0]) == (99, value)
    ctl(hold("a", 200))
    overwrite()
    assert get("a")[0] == 99
ctl(hold("a", 200))
os.truncate("a", 0)
assert get("a")[0] == 0
PY
}

@test "a long kernel holds up neither other buffers, nor its const input, nor other streams" {
    py <<'PY'
# A GPU loads a kernel only between others, so this one is loaded first.
ctl("alloc ../c u32 1", "run ../faults.cu:bump grid=1 block=1 ../c", "sync", where="other")
ctl("fill a 5", "sync", "run faults.cu:late_copy grid=1 block=1 a b 60000")
data = rng.bytes(5 * MIB)
write("file", data)
assert read("file") == data and get("a")[0] == 5
ctl("fill ../c 7", "run ../faults.cu:bump grid=1 block=1 ../c", "sync", where="other")
assert get("c")[0] == 8 and status()["state"] == "busy"
PY
}

@test "event times show that two streams overlap" {
    py <<'PY'
ctl("record start1", hold("a", 1500), "record end1")
ctl("record start2", hold("../b", 1500, source="../faults.cu"), "record end2", where="other")
ctl("elapsed start1 end1", "elapsed start2 end2", "elapsed start1 end2", "elapsed start2 end1")
assert [line.split()[:3] for line in log()][0] == ["elapsed", "start1", "end1"]
first, second, both, shared = (float(line.split()[3]) for line in log())
assert first >= 1499 and second >= 1499, log()
assert shared > 0 and both < first + second, log()
PY
}

@test "wait holds a stream until the latest mark, and note logs when the stream gets there" {
    py <<'PY'
ctl("record mark", "sync", hold("a", 700), "note first", "record mark")
assert "event mark" in read("other/.info").decode().splitlines()
ctl("wait mark", "note second", "sync", where="other")
assert log() == ["first"] and log("other") == ["second"]
ctl(hold("a"), "record mark")
ctl("wait mark", "note never", where="other")
ctl("alloc c u8 1")
assert status("other")["state"] == "busy" and log("other") == ["second"]
ctl("reset", where="other")
refused("elapsed mark unknown", ENOENT, "unknown")
PY
}

@test "sync waits for its own stream, and sync device for all" {
    py <<'PY'
ctl(hold("a"))
ctl("sync", where="other")
assert status()["state"] == "busy"
ctl("reset", hold("a", 500), "note done")
ctl("sync device", where="other")
assert status()["state"] == "idle" and log()[-1] == "done"
PY
}

@test "removing, resizing or renaming a buffer or its directory with work queued is safe" {
    py <<'PY'
ctl("alloc c u32 1", hold("a", 400, 7), "copy a b", "resize a 3 fill=2", "copy a kept", hold("c", 1, 9), "copy c last")
os.rename("b", "renamed")
os.unlink("a")
os.unlink("c")
assert [get(name).tolist() for name in ("renamed", "kept", "last")] == [[7], [7, 2, 2], [9]]
for leave in (lambda: shutil.rmtree("other"), lambda: os.rename("other", "moved")):
    ctl("alloc inner u32 1", hold("inner", 300, 5, "../faults.cu"), "note unheard", "copy inner ../last", where="other")
    leave()
    assert get("last")[0] == 5
    ctl("fill last 0", "sync device")
    os.mkdir("other")
PY
}

@test "Ctrl-C ends any wait, and the work goes on" {
    py <<'PY'
import signal
ctl("record start", hold("a"), "record end")
for script in ("exec cat a", "exec dd if=/dev/zero of=a bs=4 count=1 conv=notrunc", "exec cat .as/a.npy", "exec cat .as/a.stats",
               "exec stat .as/a.png", "echo sync >.ctl", "echo sync device >other/.ctl", "echo png a shot >.ctl",
               "echo elapsed start end >.ctl", 'exec "$GPUFS" ctl . sync'):
    process = blocked(shell(script, stdout=subprocess.DEVNULL))
    process.send_signal(signal.SIGINT)
    assert process.wait(20) != 0, script
assert status()["state"] == "busy"
PY
}

@test "a child's exit does not end a shell's wait in sync" {
    ctl run faults.cu:hold grid=1 block=1 a 1000 1
    bash -ec 'trap : CHLD; sleep 0.2 & echo sync >.ctl; grep -x "state idle" .info'
}

@test "a flood of commands waits its turn, and every one runs" {
    py <<'PY'
write(TMP / "flood", "run faults.cu:bump grid=1 block=1 a\n" * 5000)
ctl("alloc gate u32 1")
ctl(hold("../gate", 2500, 0, "../faults.cu"), where="other")
ctl("copy gate b")
flood, deepest = shell(f"exec cat {TMP}/flood >.ctl"), 0
while flood.poll() is None:
    deepest = max(deepest, int(status()["pending"]))
    time.sleep(0.01)
assert flood.returncode == 0 and 0 < deepest <= 1024 and get("a")[0] == 5000, deepest
PY
}
