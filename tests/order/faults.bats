#!/usr/bin/env bats
# No kernel takes the mount down.
load ../lib
load ../support/busy

survives() {
    py "$1" <<'PY'
import faults
faults.survive_with_buffers(getattr(faults, sys.argv[1]))
PY
}

@test "an illegal address is logged, keeps every other buffer, and the next kernel runs" { survives illegal_address; }
@test "so does a trap" { survives trap; }
@test "so does kill -9 of the worker" { survives killed_worker; }
@test "so does reset during a kernel, while another process waits in sync" { survives reset; }

@test "a failed stream refuses commands until reset, and other streams go on" {
    py <<'PY'
ctl("run faults.cu:stray grid=1 block=1 a 16")
eventually(lambda: status()["state"] == "failed")
assert errors()[0].startswith("error: run faults.cu:stray grid=1 block=1 a 16: ")
for line in ("sync", "fill b 1", "note text", "run faults.cu:bump grid=1 block=1 b"):
    refused(line, EIO)
with raises(EIO):
    ctl("sync device", where="other")
ctl("run ../faults.cu:bump grid=1 block=1 ../b", "sync", where="other")
ctl("reset", "sync")
assert status()["state"] == "idle" and get("b")[0] == 1
PY
}

@test "what failed work was to write reads as EIO, until reset or an overwrite" {
    py <<'PY'
ctl("alloc c u32 1", hold("a", 1000), "run faults.cu:trapped grid=1 block=1 a", "copy a b", "fill c 1")
for path in ("a", "b", "c", ".as/a.npy", ".as/a.txt"):
    with raises(EIO):
        read(path)
write("a", b"good")
ctl("fill ../b 7", where="other")
assert read("a") == b"good" and get("b")[0] == 7
ctl("reset")
assert get("c")[0] == 0
PY
}

@test "reset drops the queued work of its own stream" {
    py <<'PY'
ctl(hold("a"), "fill b 1", "note dropped", "reset", "sync")
assert get("b")[0] == 0 and "dropped" not in log() and status()["pending"] == "0"
PY
}

@test "what a dropped command was to write stays unreadable behind an earlier resize or another stream's write" {
    py <<'PY'
ctl("alloc c u32 1", "alloc d u32 1", "alloc e u32 1", "sync")
ctl(hold("a", 1000), "record failing", "resize c 100", "fill c 1")
ctl("wait failing", "fill ../d 2", where="other")
ctl("fill d 3")
os.kill(worker(), 9)
with raises(EIO):
    ctl("sync")
ctl("sync", where="other")
for name in "cd":
    with raises(EIO):
        read(name)
assert get("e")[0] == 0
ctl("reset")
assert list(get("c")) == [0] * 100 and get("d")[0] == 2
PY
}

@test "a buffer that is truncated while points compiles fails that command, and not the worker" {
    py <<'PY'
import signal
write("data", bytes(8 * MIB))
ctl("alloc warm u8 1", f"map warm = (int){os.getpid()}", "sync")
pid = worker()
compiler = next(child for child in children(server()) if f"compile\0{DEVICE}".encode() in read(f"/proc/{child}/cmdline"))
os.kill(compiler, signal.SIGSTOP)
try:
    search = blocked(shell("echo 'points data found where data == 77' >.ctl"))
    os.truncate("data", 0)
finally:
    os.kill(compiler, signal.SIGCONT)
assert search.wait() != 0 and "truncated meanwhile" in errors()[-1], errors()
assert worker() == pid
PY
}

@test "reset in the device's directory reaches the work and the failures of directories that were removed" {
    py <<'PY'
top = MNT / DEVICE
ctl("alloc held i32 1", "alloc failed i32 1")
for name in ("held", "failed"):
    os.mkdir("gone")
    ctl(hold(f"../{name}", source="../faults.cu"), where="gone")
    os.rmdir("gone")
    if name == "failed":
        os.kill(worker(), 9)
        with raises(EIO):
            read(name)
        assert f"user {os.getuid()}" in errors()[-1]
        refused("sync device", EIO, "gone has failed.*signal 9")
        ctl("sync device")
    ctl("reset", where=top)
    ctl("sync device")
    equal(get(name), [0])
PY
}
