#!/usr/bin/env bats
# No user can use up the server's own memory, threads or descriptors, and running out fails only a request.
load ../lib

teardown() { unmount_gpufs; }

start() {
    need_root
    mount_gpufs "$@"
    fresh_dir
    chmod 1777 .
}

# start_limited ULIMIT_ARGUMENTS OPTIONS
start_limited() {
    once
    [[ -z ${SANITIZE:-} ]] || skip "a sanitizer needs more than these limits"
    printf '#!/bin/bash\nulimit %s && exec %q "$@"\n' "$1" "$GPUFS" >"$BATS_TEST_TMPDIR/limited"
    chmod +x "$BATS_TEST_TMPDIR/limited"
    GPUFS=$BATS_TEST_TMPDIR/limited start "${@:2}"
}

@test "user_files bounds every way to make a name, for each user, and df -i shows it" {
    start user_files=20
    py <<'PY'
import json
def left():
    assert os.statvfs(".").f_files == 20
    return os.statvfs(".").f_ffree
header = json.dumps({"t": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}).encode()
with user(ANN):
    for number in range(20):
        assert left() == 20 - number
        write(f"f{number}", b"x")
    for attempt in (lambda: write("more", b""), lambda: os.mkdir("more"), lambda: os.symlink("f0", "more"), lambda: os.mkfifo("more"),
                    lambda: os.link("f0", "more"), lambda: ctl("copy f0 more"), lambda: ctl("png f0 more"),
                    lambda: write(".as/more.npy", read(".as/f0.npy")),
                    lambda: write(".as/more.safetensors", len(header).to_bytes(8, "little") + header + b"x")):
        before = len(errors())
        with raises(ENOSPC):
            attempt()
        assert "user_files" in errors()[before] and not os.path.lexists("more")
    os.rename("f0", "renamed")
    os.rename("renamed", "f1")
    os.link("f1", "link")
    assert left() == 0
    os.remove("f1")
    assert left() == 1
os.chown("link", BOB, -1)
with user(BOB):
    assert left() == 19
with user(ANN):
    for number in range(2, 20):
        os.remove(f"f{number}")
    assert left() == 20
PY
    same "$(df --output=itotal . | tail -n 1 | xargs)" 20
}

@test "by default a user may have a file for each 8 KiB of RAM, as in tmpfs" {
    start
    same "$(stat -f -c %c .)" $(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE) / 8192))
}

@test "open pictures share one copy, and count against user_memory" {
    start user_memory=40M
    py <<'PY'
with user(ANN):
    for name in "abcd":
        put(name, noise("u8", (3000, 4000)))
readers = [shell_as(ANN, "exec 3<.as/a.png; echo; read", stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(6)]
assert all(reader.stdout.readline() for reader in readers)
with user(ANN), contextlib.ExitStack() as files:
    with raises(ENOMEM):
        for name in "bcd":
            files.enter_context(opened(f".as/{name}.png", os.O_RDONLY))
    assert "user_memory" in errors()[-1]
with user(BOB):
    equal(picture(".as/d.png"), get("d"))
for reader in readers:
    reader.communicate(b"\n")
with user(ANN):
    equal(picture(".as/d.png"), get("d"))
PY
}

@test "so do imports, symlinks, graphs and queued commands, and all of it comes back" {
    start user_memory=2M
    py <<'PY'
import io
file = io.BytesIO()
Image.fromarray(np.zeros((2000, 2000), "u1")).save(file, "png")
refused_import(".as/flat.png", file.getvalue(), "user_memory")
def count_until_full(make):
    with raises(ENOMEM):
        for count in range(5000):
            make(count)
    assert "user_memory" in errors()[-1]
    return count
def count_links():
    count = count_until_full(lambda number: os.symlink("x" * 4000, f"link{number}"))
    for number in range(count):
        os.remove(f"link{number}")
    return count
first = count_links()
ctl("begin g")
assert count_until_full(lambda _: ctl("note " + "x" * 60000)) < 40
ctl("reset")
kernels("faults.cu")
ctl("alloc a u32 1", hold("a"))
write(TMP / "script", f"note {'x' * 10000}\n" * 1000)
writer = blocked(shell(f"exec cat {TMP}/script >.ctl"))
assert int(status()["pending"]) < 220
ctl("reset")
assert writer.wait() == 0
ctl("sync")
eventually(lambda: count_links() >= first - 1)
PY
}

@test "a user's logs are bounded together, and the oldest lines go" {
    start user_memory=2M
    py <<'PY'
with user(BOB):
    ctl("note kept", "sync")
for number in range(100):
    os.mkdir(f"d{number}")
    ctl(*["note " + "x" * 1900] * 130, "sync", where=f"d{number}")
assert sum(len(read(f"d{number}/.log")) for number in range(100)) <= 16 * MIB
assert log("d0") == [] and len(log("d99")) == 130
with user(BOB):
    assert log() == ["kept"]
PY
}

@test "a server that runs out of host memory refuses requests, keeps its buffers, and recovers" {
    export SERVER_MAY_DIE='signal 9'
    start_limited '-v 200000' size=16M,user_files=100M,user_memory=100G
    py <<'PY'
data = rng.bytes(3 * MIB)
write("kept", data)
os.mkdir("flood")
with raises(ENOMEM):
    for count in range(10**6):
        os.symlink("x" * 4000, f"flood/{count}")
for attempt in lambda: write("more", b""), lambda: ctl("alloc more u8 1"), lambda: read(".as/kept.png"):
    with contextlib.suppress(OSError):
        attempt()
assert read("kept") == data and "host memory" in errors("flood")[0]
shutil.rmtree("flood")
# The heap and the records keep their addresses, so the bytes go where the device has some already.
with open("kept", "r+b") as file:
    file.write(data[::-1])
assert picture(".as/kept.png").tobytes() == data[::-1]
for count in range(10000):
    os.mknod(f"small{count}")
crash()
assert read("kept") == data[::-1] and len(os.listdir()) > 10000
PY
}

@test "under a limit on its addresses, the default user_files leaves room for other users" {
    start_limited '-v 200000' size=16M,user_size=4M
    py <<'PY'
with user(ANN), raises(ENOSPC):
    for count in range(10**6):
        os.mknod(f"f{count}")
assert count == 200000 // 8
with user(BOB):
    write("mine", b"room")
PY
}

@test "with no thread to be had, the user with the most waiters gives way, and the mount goes on" {
    start_limited '-s 65536'
    py <<'PY'
import resource
kernels("faults.cu")
write("other", b"here")
for uid, name in (ANN, "ann"), (BOB, "bob"):
    with user(uid):
        os.mkdir(name)
        ctl("alloc busy u32 1", hold("busy", source="../faults.cu"), where=name)
        worker(name)
patient = blocked(shell_as(BOB, "exec cat bob/busy", stdout=subprocess.DEVNULL))
room = proc_bytes(server(), "VmSize") + 300 * MIB
resource.prlimit(server(), resource.RLIMIT_AS, (room, resource.RLIM_INFINITY))
readers = [shell_as(ANN, "exec cat ann/busy", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) for _ in range(100)]
eventually(lambda: sum(reader.poll() is not None for reader in readers) > 70)
assert read("other") == b"here" and patient.poll() is None
with user(ANN):
    assert "cannot start another thread" in errors("ann")[0]
    with contextlib.suppress(BlockingIOError):
        ctl("reset", where="ann")
for reader in readers:
    reader.wait(30)
with user(BOB):
    ctl("reset", where="bob")
assert patient.wait(30) == 0
PY
}

# bats test_tags=slow
@test "a command that waits at the release of .ctl counts against its writer" {
    once
    start user_memory=2G
    py <<'PY'
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
kernels("faults.cu")
ctl("alloc mine u32 1", hold("mine", 0), "sync")
with user(ANN):
    ctl("alloc busy u32 1", hold("busy"))
    files = [os.open(".ctl", os.O_WRONLY) for _ in range(2400)]
def write_unfinished_lines():
    eventually((TMP / "closed").exists)
    for file in files:
        os.write(file, b"sync")
child = fork(write_unfinished_lines)
for file in files:
    os.close(file)
write(TMP / "closed", "")
join(child)
with user(ANN):
    eventually(lambda: any("requests that wait" in line for line in errors()), 30)
ctl(hold("mine", 3000), "sync", f"kill {ANN}")
PY
}

@test "one user's blocked O_DIRECT reads do not hold up another's" {
    start
    py <<'PY'
kernels("faults.cu")
write("other", bytes(4 * MIB))
with user(ANN):
    ctl(f"alloc busy u32 {80 * MIB}", hold("busy"))
reader = blocked(shell_as(ANN, "exec dd if=busy of=/dev/null iflag=direct bs=320M status=none"))
subprocess.run(["dd", "if=other", "of=/dev/null", "iflag=direct", "bs=4M", "status=none"], check=True)
with user(ANN):
    assert status()["state"] == "busy"
    ctl("reset")
assert reader.wait() == 0
PY
}

@test "one user's large files leave descriptors for the others" {
    start_limited '-n 1024'
    py <<'PY'
def fill_up(name):
    with raises(ENOSPC):
        for count in range(1024):
            ctl(f"alloc {name}{count} u8 {1100 * 1024}")
    assert "descriptors" in errors()[-1]
    return count
with user(ANN):
    most = fill_up("ann")
with user(BOB):
    ctl("alloc a u32 1", "map a = 7")
    assert get("a")[0] == 7 and 500 < most < 800 and fill_up("bob") > 100
write("mine", bytes(3 * MIB))
with user(ANN):
    for count in range(most):
        os.remove(f"ann{count}")
    assert fill_up("again") > 400
PY
}

@test "a user with little user_memory still gets the whole of a long text" {
    start user_memory=1M
    py <<'PY'
with user(ANN):
    data = put("a", noise("i64", 200000))
    shutil.copyfile(".as/a.txt", "copied")
    assert read("copied").split() == [b"%d" % value for value in data]
PY
}
