#!/usr/bin/env bats
# No user's queue holds up, or is charged to, the owner of a buffer. If Bob is still busy with his long kernel afterwards,
# Ann did not wait for it.
load ../lib
load ../support/neighbours

# bats test_tags=slow
@test "an owner's write does not wait for another user's queued reads, which still get the old bytes" {
    load_kernels hold late_copy
    py <<'PY'
for mode in 0o644, 0o666:
    with user(ANN):
        write(f"ann/b{mode}", b"old!")
        os.chmod(f"ann/b{mode}", mode)
with user(BOB):
    ctl(hold("busy", 8000), *(line for mode in (0o644, 0o666) for line in (
        f"alloc read{mode} u32 1", f"run faults.cu:late_copy grid=1 block=1 ../ann/b{mode} read{mode} 0", f"copy ../ann/b{mode} copied{mode}")), where="bob")
with user(ANN):
    with opened(f"ann/b{0o644}") as file:
        os.write(file, b"new!")
    ctl(f"fill b{0o666} 33", "sync", where="ann")
    assert read(f"ann/b{0o644}") + read(f"ann/b{0o666}") == b"new!!!!!"
with user(BOB):
    assert status("bob")["state"] == "busy"
    ctl("sync", where="bob")
    assert {read(f"bob/{name}{mode}") for name in ("copied", "read") for mode in (0o644, 0o666)} == {b"old!"}
PY
}

# bats test_tags=slow
@test "a queued read with no room for a copy fails, and the owner goes on" {
    load_kernels hold
    py <<'PY'
with user(ANN):
    write("ann/b", bytes(40 * MIB))
with user(BOB):
    ctl(hold("busy", 8000), "copy ../ann/b mine", where="bob")
with user(ANN), opened("ann/b") as file:
    os.write(file, b"new!")
with user(BOB):
    assert status("bob")["state"] == "busy"
    with raises(EIO):
        ctl("sync", where="bob")
    assert re.match("error: copy.*owner of a buffer", errors("bob")[0])
    with raises(EIO):
        read("bob/mine")
PY
}

@test "another user's queued write or resize gives way to the owner" {
    load_kernels hold
    py <<'PY'
with user(ANN):
    for name in "filled", "resized":
        write(f"ann/{name}", b"old!")
        os.chmod(f"ann/{name}", 0o666)
with user(BOB):
    ctl(hold("busy"), "fill ../ann/filled 0", "resize ../ann/resized 2", where="bob")
with user(ANN):
    assert read("ann/resized") == b"ol" and read("ann/filled") == b"old!"
with user(BOB):
    assert status("bob")["state"] == "busy"
PY
}

@test "another user's long kernel on a buffer is stopped for its owner, who can clear the failure" {
    load_kernels hold
    py <<'PY'
with user(ANN):
    write("ann/b", b"old!")
    os.chmod("ann/b", 0o666)
with user(BOB):
    ctl(hold("../ann/b"), where="bob")
with user(ANN):
    with raises(EIO):
        read("ann/b")
    ctl("reset", where=MNT / DEVICE)
    assert read("ann/b") == b"old!"
with user(BOB):
    assert re.match("error: run.*owner of a buffer", errors("bob")[0])
PY
}

@test "a cp that waits for its destination does not hold up its source" {
    load_kernels hold
    py <<'PY'
with user(ANN):
    write("ann/b", b"old!")
with user(BOB):
    ctl(hold("busy"), where="bob")
def copy():
    with user(BOB), opened("ann/b", os.O_RDONLY) as source, opened("bob/busy") as target:
        assert os.copy_file_range(source, target, 4) == 4
child = fork_until_waiting(copy)
with user(ANN), opened("ann/b") as file:
    os.write(file, b"new!")
with user(BOB):
    assert status("bob")["state"] == "busy"
    ctl("reset", where="bob")
join(child)
assert read("bob/busy") == b"new!"
PY
}

@test "nor does one that waits for its source hold up another user's destination" {
    load_kernels hold
    py <<'PY'
with user(ANN):
    write("ann/b", b"old!old!")
    os.chmod("ann/b", 0o666)
with user(BOB):
    ctl("fill busy 0", hold("busy", 20000), where="bob")
def copy():
    with user(BOB), opened("bob/busy", os.O_RDONLY) as source, opened("ann/b") as target:
        assert os.copy_file_range(source, target, 4) == 4
child = fork_until_waiting(copy)
with user(ANN), opened("ann/b") as file:
    os.write(file, b"new!new!")
with user(BOB):
    assert status("bob")["state"] == "busy"
    ctl("reset", where="bob")
join(child)
assert read("ann/b") == bytes(4) + b"new!"
PY
}

@test "what only another user keeps alive counts against them, and not its owner" {
    load_kernels hold
    py <<'PY'
def queued():
    ctl(hold("busy"), "copy ../ann/b part size=4", where="bob")
    return lambda: ctl("reset", where="bob")
def held(path, flags=os.O_RDONLY):
    file = os.open(path, flags)
    return lambda: os.close(file)
for keep in queued, lambda: held("ann/b"), lambda: held("ann/.as/b.npy"), lambda: held("ann/.as/b.txt"):
    with user(ANN):
        ctl("alloc b u8 50000000", where="ann")
    with user(BOB):
        let_go = keep()
    with user(ANN):
        os.remove("ann/b")
        ctl("alloc next u8 50000000", where="ann")
        os.remove("ann/next")
    with user(BOB):
        refused("alloc mine u8 50000000", ENOSPC, "user_size", where="bob")
        let_go()
        eventually(lambda: used() < 40 * MIB)
        ctl("alloc mine u8 50000000", where="bob")
        os.remove("bob/mine")
with user(ANN):
    ctl("alloc b u8 50000000", where="ann")
with user(BOB):
    held("ann/b", os.O_PATH)
with user(ANN):
    os.remove("ann/b")
    ctl("alloc next u8 50000000", where="ann")
PY
}

@test "root can stop anyone's work with kill, and no one else can" {
    load_kernels hold bump
    py <<'PY'
for uid, name in (ANN, "ann"), (BOB, "bob"):
    with user(uid):
        ctl(hold("busy"), "fill out 1", where=name)
with user(ANN):
    refused(f"kill {BOB}", EPERM, "only root")
    refused("kill all", EPERM, "only root")
refused("kill nobody-by-this-name", ENOENT, "no user")
ctl(f"kill {BOB}")
assert log()[-1] == "kill: stopped or dropped 2 commands"
with user(BOB):
    with raises(EIO):
        ctl("sync", where="bob")
    assert "root stopped" in errors("bob")[0]
    with raises(EIO):
        read("bob/out")
    ctl("reset", "run faults.cu:bump grid=1 block=1 out", where="bob")
    assert get("bob/out")[0] == 1
with user(ANN):
    assert status("ann")["state"] == "busy"
ctl("kill all")
with user(ANN), raises(EIO):
    ctl("sync", where="ann")
PY
}
