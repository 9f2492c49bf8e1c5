#!/usr/bin/env bats
# Rights hold for work that is queued or half done, and for what a worker has mapped.
load ../lib
load ../support/neighbours

# bats test_tags=slow
@test "after a chown that raced a resize, the buffer is in the new owner's memory" {
    load_kernels hold
    py <<'PY'
with user(ANN):
    ctl("alloc b u8 20000000", hold("ptr:b", 1500), where="ann")
change = blocked(shell(f"chown {BOB} ann/b"))
with user(ANN):
    ctl("resize b 40000000", where="ann")
assert change.wait() == 0 and os.stat("ann/b").st_uid == BOB and len(read("ann/b")) == 40000000
with user(ANN):
    ctl("sync", "alloc all u8 50000000", where="ann")
with user(BOB):
    refused("alloc more u8 40000000", ENOSPC, "user_size", where="bob")
PY
}

# bats test_tags=slow
@test "chown during resizes, writes and kernels loses no byte, and always moves the charge" {
    load_kernels late_copy
    py <<'PY'
data = rng.bytes(3 * MIB)
write("b", data)
os.chmod("b", 0o666)
def churn():
    for round in range(60):
        with user(ANN):
            ctl(f"resize b {3 * MIB + round % 2 * 5 * MIB}", "run faults.cu:late_copy grid=1 block=1 b ann/out 0")
            with opened("b") as file:
                os.pwrite(file, data[:4096], 0)
child = fork(churn)
for round in range(60):
    os.chown("b", (ANN, BOB)[round % 2], -1)
join(child)
assert read("b")[: len(data)] == data and get("ann/out").tobytes() == data[:4]
with user(ANN):
    ctl("sync device", "alloc all u8 60000000", where="ann")
PY
}

# A kernel would follow the one before it to the worker at once, so a fill keeps this one in the server.
@test "a job that was queued before a chmod gives no way to later bytes" {
    load_kernels hold
    py <<'PY'
from spying import note, spying
with spying():
    note(hold("busy", 1000), "fill out 0")
    os.chmod("ann/b", 0o600)
PY
}

@test "nor does one that ran before it" {
    load_kernels hold
    py <<'PY'
from spying import note, spying
with spying():
    note()
    read("bob/where")
    os.chmod("ann/b", 0o600)
PY
}

@test "nor one that was queued while a chown waited" {
    load_kernels late_copy
    py <<'PY'
from spying import note, spying
with spying():
    os.chmod("ann/b", 0o660)
    os.chown("ann/b", -1, BOB)
    with user(ANN):
        ctl("run faults.cu:late_copy grid=1 block=1 b out 2000", where="ann")
    change = blocked(shell("exec chown 0:0 ann/b"))
    note()
    assert change.wait() == 0
PY
}

@test "a command that waits for the compiler has its rights checked again" {
    load_kernels hold
    py <<'PY'
import signal
with user(ANN):
    write("ann/b", b"open")
compiler = next(pid for pid in children(server()) if b"compile" in read(f"/proc/{pid}/cmdline") and re.search(rb"Uid:\s+%d" % BOB, read(f"/proc/{pid}/status")))
os.symlink("../ann/b", "bob/theirs")
os.kill(compiler, signal.SIGSTOP)
try:
    command = blocked(shell_as(BOB, "echo 'map stolen = theirs' >bob/.ctl"))
    os.chmod("ann/b", 0o600)
    with opened("ann/b") as file:
        os.write(file, b"mine")
finally:
    os.kill(compiler, signal.SIGCONT)
assert command.wait() != 0 and not os.path.exists("bob/stolen")
PY
}

@test "so has points, which may wait for one operand while another is closed to it" {
    load_kernels hold
    py <<'PY'
with user(ANN):
    write("ann/b", b"open")
write("slow", b"\1" * 4)
os.chmod("slow", 0o666)
os.symlink("../slow", "bob/slow")
ctl("alloc out u32 1", "run faults.cu:late_copy grid=1 block=1 slow out 60000")
command = blocked(shell_as(BOB, "echo 'points ../ann/b stolen where slow > 0' >bob/.ctl"))
os.chmod("ann/b", 0o600)
with opened("ann/b") as file:
    os.write(file, b"mine")
ctl("reset")
assert command.wait() != 0 and not os.path.exists("bob/stolen")
with user(BOB):
    assert "no permission to read" in errors("bob")[0]
PY
}

# bats test_tags=slow
@test "a buffer that shrinks as it is lent to another user stays out of its owner's slabs" {
    load_kernels bump
    py <<'PY'
def shrink():
    with user(ANN):
        os.truncate("ann/b", 4)
for _ in range(150):
    with user(ANN):
        write("ann/new", b"")
        os.truncate("ann/new", 8 * MIB)
        os.chmod("ann/new", 0o666)
        os.rename("ann/new", "ann/b")
    child = fork(shrink)
    while os.stat("ann/b").st_size > 4 and info("ann/b")["bytes"] != "4":
        pass
    with user(BOB):
        ctl("run faults.cu:bump grid=1 block=1 ../ann/b", "sync", where="bob")
    join(child)
    assert read("ann/b") == b"\1\0\0\0"
PY
}

@test "a chmod that has no room to move an exposed buffer changes nothing" {
    load_kernels bump
    py <<'PY'
with user(ANN):
    ctl("alloc b u32 10000000", where="ann")
    os.chmod("ann/b", 0o666)
with user(BOB):
    ctl("run faults.cu:bump grid=1 block=1 ../ann/b", "sync", where="bob")
with user(ANN), raises(ENOSPC):
    os.chmod("ann/b", 0o600)
assert os.stat("ann/b").st_mode & 0o777 == 0o666 and get("ann/b")[0] == 1
PY
}

@test "stat of a view tells its size only to those who may read it" {
    py <<'PY'
with user(ANN):
    put("ann/b", noise("u8", (50, 60)))
    os.chmod("ann/b", 0o640)
for path in "ann/.as/b.png", "ann/.as/b.npy", ".as/ann.safetensors":
    with user(BOB):
        assert os.stat(path).st_size == 0, path
    with user(BOB, [ANN]):
        assert os.stat(path).st_size == len(read(path)) > 3000, path
PY
}

@test "a view follows a symlink with the caller's supplementary groups" {
    py <<'PY'
with user(ANN):
    write("ann/b", b"\1\2")
    os.chmod("ann", 0o750)
os.symlink("../ann/b", "bob/link")
with user(BOB, [ANN]):
    assert read("bob/.as/link.txt") == b"1 2\n"
with user(BOB), raises(ENOENT, EACCES):
    read("bob/.as/link.txt")
PY
}

@test "chmod of a view or a reserved name succeeds, and warns that it protects nothing" {
    py <<'PY'
with user(ANN):
    np.save("ann/.as/b.npy", np.arange(3))
    os.chmod("ann/.as/b.npy", 0o644)
    assert log("ann") == []
    for count, path in enumerate(("ann/.as/b.npy", "ann/.ctl", "ann/.as"), 1):
        os.chmod(path, 0o700)
        assert len(log("ann")) == count and re.match("warning:.*protect nothing", log("ann")[-1])
np.save(TMP / "private.npy", np.arange(3))
os.chmod(TMP / "private.npy", 0o600)
subprocess.run(["cp", "-p", TMP / "private.npy", ".as/"], check=True)
assert os.stat("private").st_mode & 0o777 == 0o600 and log() == []
PY
}

@test "only work that really replaces a failed buffer's bytes makes it readable" {
    py <<'PY'
os.mkdir("other")
ctl("alloc a u32 1", "alloc b u32 1", "alloc c u32 1", "alloc slow u32 1", hold("slow", 0), "run faults.cu:bump grid=1 block=1 c", "sync")
ctl(hold("a"), "fill b 1", "fill c 1")
os.kill(worker(), 9)
with raises(EIO):
    ctl("sync")
with opened("a") as source, opened("b") as target, raises(EIO):
    os.copy_file_range(source, target, 4)
with raises(EIO):
    ctl("run ../faults.cu:bump grid=1 block=1 ../b", "sync", where="other")
assert "overwrite it" in errors("other")[0]
os.symlink("../c", "other/c")
ctl("reset", "map c = 7", "fill ../a 7", "sync", "reset", where="other")
assert get("a")[0] == get("c")[0] == 7
ctl("alloc d u32 1", "map d = 5", hold("../slow", source="../faults.cu"), where="other")
os.symlink("../b", "other/b")
ctl("map b = 5", "reset", where="other")
with raises(EIO):
    read("b")
PY
}

@test "a worker's result of the wrong size fails the read" {
    py <<'PY'
import ctypes, signal, socket, struct
put("b", np.arange(1000, dtype="f4"))
assert stats("b")["max"] == 999
pid = worker()
line = ctypes.CDLL(None).syscall(438, os.pidfd_open(pid), 3, 0)  # pidfd_getfd: this test plays the worker
assert line >= 0
os.kill(pid, signal.SIGSTOP)
eventually(lambda: b"\tT" in read(f"/proc/{pid}/status"))
SAY_DONE = 11
with opened(".as/b.stats", os.O_RDONLY) as viewed, socket.socket(fileno=line) as link:
    (job,) = struct.unpack_from("Q", link.recv(1 << 16), 8)
    link.send(struct.pack("IiQQ", SAY_DONE, 0, job, 0))
    with raises(EIO):
        os.read(viewed, 1000)
assert stats("b")["max"] == 999
PY
}

@test "stack and append need the rights that copy does, and a pattern the right to list" {
    py <<'PY'
with user(ANN):
    ctl("alloc open u8 4", "fill open 7", "alloc closed u8 4", "stack open open log", where="ann")
    os.chmod("ann/closed", 0o600), os.chmod("ann/log", 0o666), os.chmod("ann", 0o711)
with user(BOB):
    refused("stack ../ann/open ../ann/closed new", EACCES, "closed", where="bob")
    refused("stack ../ann/op* new", EACCES, "list", where="bob")
    refused("append ../ann/open[0] ../ann/open", EACCES, "write", where="bob")
    ctl("append ../ann/open ../ann/log", "begin g", where="bob")
    refused("append ../ann/open ../ann/log", EACCES, "your own", where="bob")
    ctl("reset", where="bob")
equal(get("ann/log"), np.full((3, 4), 7))
PY
}

# bats test_tags=slow
@test "a sort's working memory gives way to its user's next buffer" {
    py <<'PY'
with user(ANN):
    ctl("alloc a f32 3000000", "sort a a", "sync", "alloc rest u8 40000000", where="ann")
    refused("sort a a", ENOSPC, "user_size", where="ann")
PY
}
