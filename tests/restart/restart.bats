#!/usr/bin/env bats
# The keeper: what outlives a crash of the server, `gpufs restart`, and the loss of the keeper itself.
load ../lib

setup() {
    export SERVER_MAY_DIE='signal 9'
    INSTALLED=$BATS_TEST_TMPDIR/gpufs
    ln -s "$GPUFS" "$INSTALLED"
    GPUFS=$INSTALLED mount_gpufs
    fresh_dir
}
teardown() {
    unmount_gpufs
    [[ -z ${CGROUP:-} ]] || rmdir "$CGROUP"
}

mount_mortal() {
    unmount_gpufs
    export GPUFS=$BUILD/gpufs-mortal GPUFS_FATE=$BATS_TEST_TMPDIR/fate
    truncate -s 16 "$GPUFS_FATE"
    mount_gpufs
    fresh_dir
}

# install_script COMMANDS: the next restart runs these instead.
install_script() {
    rm -f "$INSTALLED"
    printf '#!/bin/bash\n%s\n' "$1" >"$INSTALLED"
    chmod +x "$INSTALLED"
}

@test "every kind of buffer, with its name, owner, mode, times and links, outlives the server" {
    py <<'PY'
kinds = {"small": "", "pitched": "layout=pitched", "array": "layout=array", "pinned": "memory=pinned", "evicted": "memory=managed"}
arrays = {name: put(name, noise("f32", (30, 70)), options) for name, options in kinds.items()}
arrays["large"] = put("large", noise("u8", 5 * MIB))
os.mkdir("source")
put("source/t", arrays["small"])
shutil.copyfile(".as/source.safetensors", TMP / "model.safetensors")
subprocess.run([os.environ["GPUFS"], "load", TMP / "model.safetensors", "packed"], check=True)
arrays["packed/t"] = arrays["small"]
ctl("evict evicted", "note a line", "record start", "sync")
refused("fill missing 1", ENOENT)
os.link("small", "source/link")
os.symlink("../large", "source/symlink")
os.chmod("pitched", 0o2640)
if os.geteuid() == 0:
    os.chown("large", ANN, BOB)

def everything():
    listed = subprocess.run("ls -lARi --full-time; df --output=used,iused .", shell=True, capture_output=True, check=True)
    space = {key: status()[key] for key in ("used", "spilled", "event")}
    return listed.stdout, [info(name) for name in arrays], log(), space

before = everything()
for count in (1, 2):
    crash()
    assert everything() == before
    for name, array in arrays.items():
        equal(get(name), array, name)
    assert (status()["restarts"], status()["keeper"]) == (str(count), os.environ["KEEPER_PID"])
moved = status()["bytes_in"]
subprocess.run([os.environ["GPUFS"], "load", TMP / "model.safetensors", "packed"], check=True)
assert status()["bytes_in"] == moved
ctl("map sum = evicted + pinned + pitched + array + small", "record stop", "elapsed start stop")
close(get("sum"), sum(arrays[name] for name in kinds))
assert int(info("sum")["version"]) > max(int(facts["version"]) for facts in before[1])
for name in os.listdir():
    shutil.rmtree(name) if os.path.isdir(name) else os.unlink(name)
eventually(lambda: used() == used("cpu") == 0 and not any("memfd:gpufs " in link for link in links(keeper())))
PY
}

@test "a crash fails a running kernel's stream and outputs, and still carries out the resize behind it" {
    py <<'PY'
kernels("faults.cu")
data = put("data", noise("u32", 1000))
ctl("alloc out u32 1", "run faults.cu:bump grid=1 block=1 out", "sync", hold("out"), "resize data 900000 fill=7")
old_worker = worker()
waiter = blocked(shell("echo sync >.ctl", stderr=subprocess.PIPE))
crash()
assert is_gone(old_worker) and waiter.wait(30) != 0 and b"Input/output error" in waiter.stderr.read()
assert re.match("error: run faults.cu:hold .*server was lost", errors()[0]) and status()["state"] == "failed"
equal(get("data"), resized(data, (900000,), 7))
crash()
with raises(EIO):
    read("out")
ctl("reset", "run faults.cu:bump grid=1 block=1 out")
assert get("out")[0] == 2
PY
}

@test "dd writes a large file straight through ten kills" {
    py <<'PY'
data = rng.bytes(8 * MIB)
writer = subprocess.Popen(["dd", "of=large", "bs=1M", "iflag=fullblock", "status=none"], stdin=subprocess.PIPE)
for _ in range(10):
    feeder = fork(lambda: (writer.stdin.write(data), writer.stdin.flush()))
    time.sleep(rng.random() * 0.005)
    crash()
    join(feeder)
writer.stdin.close()
assert writer.wait() == 0 and read("large") == data * 10 and status()["restarts"] == "10"
PY
}

@test "a view that changes under a reader is not mixed across a crash" {
    py <<'PY'
put("a", noise("u8", (300, 300)))
with opened(".as/a.png", os.O_RDONLY) as file:
    os.read(file, 100)
    ctl("fill a 1", "sync")
    crash()
    with raises(ESTALE):
        os.read(file, 100)
assert "read it again" in errors()[0]
PY
}

@test "restart waits for queued work, starts the installed program, and keeps what a remount set" {
    "$GPUFS" mount "$MNT" -o remount,size=64M
    install_script "touch '$BATS_TEST_TMPDIR/ran'; exec '$GPUFS' \"\$@\""
    py <<'PY'
kernels("faults.cu")
ctl("alloc a u32 1", hold("a", 500, 41), "run faults.cu:bump grid=1 block=1 a")
old = server()
subprocess.run([os.environ["GPUFS"], "restart", MNT], check=True)
assert is_gone(old) and (TMP / "ran").exists()
assert get("a")[0] == 42 and not errors() and (status()["restarts"], status()["size"]) == ("1", str(64 * MIB))
PY
}

@test "if the installed program cannot take over, the old one goes on and the command says why" {
    echo kept >file
    rm "$INSTALLED"
    fails_with "old server goes on: cannot run .*No such file" "$GPUFS" restart "$MNT"
    install_script "exit 7"
    fails_with "exited with status 7" "$GPUFS" restart "$MNT"
    install_script "exec '$GPUFS' \"\$@\" colour=red"
    fails_with 'unknown option "colour"' "$GPUFS" restart "$MNT"
    # As a later release's records would look to this one.
    install_script "cat <&4 >'$BATS_TEST_TMPDIR/records'; printf '\\x63' | dd of='$BATS_TEST_TMPDIR/records' bs=1 seek=8 conv=notrunc status=none
        exec '$GPUFS' \"\$@\" 4<>'$BATS_TEST_TMPDIR/records'"
    fails_with "records are of version 99" "$GPUFS" restart "$MNT"
    ctl alloc b u8 1
    same "$(<file) $(value_of server .info) $(value_of restarts .info)" "kept $SERVER_PID 0"
    # A crash does not depend on what is installed.
    py <<'PY'
crash()
PY
    same "$(<file)" kept
}

@test "a signal ends the wait of a restart, and commands go on" {
    py <<'PY'
kernels("faults.cu")
os.mkdir("other")
ctl("alloc a u32 1", hold("a"))
restarter = blocked(shell('exec "$GPUFS" restart "$MNT"'))
command = blocked(shell("echo alloc b u8 1 >other/.ctl"))
write("file", "plain files go on")
restarter.terminate()
assert restarter.wait(30) != 0 and command.wait(30) == 0 and status()["restarts"] == "0"
ctl("reset")
PY
}

# restart_past_halted_clients [FILE HALTED THAWED]: a signal halts each, or else that file of the cgroup at $CGROUP.
restart_past_halted_clients() {
    py "$@" <<'PY'
import signal

def set_freezer(value):
    Path(os.environ["CGROUP"], sys.argv[1]).write_text(value)

def trade_signal_for_freezer(client):
    os.waitpid(client.pid, os.WUNTRACED)
    Path(os.environ["CGROUP"], "cgroup.procs").write_text(str(client.pid))
    set_freezer(sys.argv[2])
    client.send_signal(signal.SIGCONT)

GPUFS = os.environ["GPUFS"]
data = put("data", noise("u8", 200 * MIB))
subprocess.run([GPUFS, "save", ".", TMP / "saved"], check=True)

def stopped_part_way(*words):
    """Lets the command go on in short steps, until the server has moved some of its bytes."""
    def moved():
        return int(status()["bytes_in"]) + int(status()["bytes_out"])
    for _ in range(20):
        shutil.rmtree("again", ignore_errors=True)
        before, client = moved(), subprocess.Popen([GPUFS, *words], stderr=subprocess.DEVNULL)
        while client.poll() is None:
            client.send_signal(signal.SIGSTOP)
            if moved() > before and pairs(MNT / "metrics")["gpufs_connections"] == "1":
                return client
            client.send_signal(signal.SIGCONT)
            time.sleep(0.0005)
    raise AssertionError("it always finished first")

for restarts, words in enumerate([("save", ".", TMP / "other"), ("restore", TMP / "saved", "again")], 1):
    client = stopped_part_way(*words)
    try:
        if sys.argv[1:]:
            trade_signal_for_freezer(client)
        ctl("fill data[0:1] 7")
        subprocess.run([GPUFS, "restart", MNT], check=True)
    finally:
        client.send_signal(signal.SIGCONT)
        if sys.argv[1:]:
            set_freezer(sys.argv[3])
    assert status()["restarts"] == str(restarts)
    if client.wait(30) != 0:
        assert not os.path.exists("again") and not (TMP / "other").exists()
    assert read("data") == b"\7" + data[1:].tobytes()
shutil.rmtree("again", ignore_errors=True)
os.unlink("data")
eventually(lambda: used() == 0)
PY
}

# make_group PARENT
make_group() {
    [[ -e $1/cgroup.procs ]] || skip "needs that version of cgroups"
    CGROUP=$(mktemp -d "$1/gpufs-test.XXXXXX") || skip "needs the right to make a cgroup"
    export CGROUP
}

@test "a stopped client neither fails a restart nor holds up commands" { restart_past_halted_clients; }

@test "a client that is frozen by cgroup v2 does not fail a restart" {
    make_group "$(findmnt -nft cgroup2 -o TARGET)"
    restart_past_halted_clients cgroup.freeze 1 0
}

@test "a client that is frozen by cgroup v1 does not fail a restart" {
    make_group /sys/fs/cgroup/freezer
    restart_past_halted_clients freezer.state FROZEN THAWED
}

# bats test_tags=slow
@test "crashes and restarts end while imports replace a directory, and others hold its parent's lock" {
    py <<'PY'
np.savez(TMP / "model.npz", a=np.arange(3))
write(".as/model.npz", read(TMP / "model.npz"))
model = read(".as/model.safetensors")

def replace():
    write(".as/model.safetensors", model)
    os.stat("model")

def create():
    write(f"file{os.getpid()}", b"")
    os.unlink(f"file{os.getpid()}")

def until_stopped(step):
    while not (TMP / "stop").exists():
        step()

shutil.rmtree("model")
workers = [fork(until_stopped, step) for step in (replace, create, create)]
try:
    for _ in range(40):
        subprocess.run([os.environ["GPUFS"], "restart", MNT], check=True)
        time.sleep(0.02)
        crash()
finally:
    (TMP / "stop").touch()
join(*workers)
assert status()["restarts"] == "80"
PY
}

@test "the mount's start time outlives its servers, and a touch" {
    started=$(value_of gpufs_start_time_seconds "$MNT/metrics")
    ((started <= EPOCHSECONDS && started > EPOCHSECONDS - 600))
    is_later() { ((EPOCHSECONDS > started)); }
    eventually is_later
    touch "$MNT" "$MNT/help"
    "$GPUFS" restart "$MNT"
    same "$(value_of gpufs_start_time_seconds "$MNT/metrics")" "$started"
}

@test "another user may not restart the server" {
    need_root
    cp "$GPUFS" "$BATS_TEST_TMPDIR/copy"
    cd "$BATS_TEST_TMPDIR"
    chmod 755 .
    fails_with "only root and the user who mounted" setpriv --reuid 60001 --regid 60001 --clear-groups ./copy restart "$MNT"
}

# A sanitizer would report SIGSEGV, and leaves SIGILL alone.
@test "if servers keep dying, the keeper backs off and keeps the memory" {
    once
    SERVER_MAY_DIE='signal 4'
    echo kept >file
    py <<'PY'
while b"servers keep dying" not in read(os.environ["SERVER_LOG"]):
    assert int(status()["restarts"]) < 20
    crash(4)
assert read("file") == b"kept\n"
PY
}

@test "a signal to a keeper that has no server unmounts" {
    once
    SERVER_MAY_DIE='signal 4'
    cd /
    py <<'PY'
while b"next starts in 2 s" not in read(os.environ["SERVER_LOG"]):
    dying = int(status(MNT / "cpu")["server"])
    os.kill(dying, 4)
    eventually(lambda: is_gone(dying))
    time.sleep(0.1)
os.kill(keeper(), 15)
eventually(lambda: is_gone(keeper()))
assert not os.path.ismount(MNT) and os.listdir(MNT) == []
PY
}

@test "without its keeper the server goes on, and says that it is unguarded" {
    echo kept >file
    kill -KILL "$KEEPER_PID"
    eventually grep -q unguarded "$SERVER_LOG"
    head -c 5000000 /dev/zero >extra
    same "$(<file) $(value_of keeper .info)" "kept -"
    mkdir -p "$BATS_TEST_TMPDIR/.config/gpufs"
    echo "mountpoint = $MNT" >"$BATS_TEST_TMPDIR/.config/gpufs/mount.conf"
    HOME=$BATS_TEST_TMPDIR "$GPUFS" doctor | grep "^warning .*unguarded"
    fails_with "keeper has gone" "$GPUFS" restart "$MNT"
    cd /
    "$GPUFS" umount "$MNT"
    is_gone "$SERVER_PID"
}

@test "a signal to the server alone loses nothing, unless the keeper has gone" {
    echo kept >file
    for signal in TERM INT HUP; do
        kill -"$signal" "$SERVER_PID"
        eventually grep -q "ignores signal $(kill -l "$signal"): .* process $KEEPER_PID" "$SERVER_LOG"
    done
    same "$(<file) $(value_of server .info)" "kept $SERVER_PID"
    cd /
    kill -KILL "$KEEPER_PID"
    eventually is_gone "$KEEPER_PID"
    kill -TERM "$SERVER_PID"
    eventually is_gone "$SERVER_PID"
    same "$(ls -A "$MNT")" ""
}

# bats test_tags=slow
@test "while no server can take over, requests fail and the data waits for one that can" {
    once
    need prlimit
    [[ -z ${SANITIZE:-} ]] || skip "a sanitizer cannot run under a limit on memory"
    echo kept >file
    prlimit --pid "$KEEPER_PID" --data=30000000:
    kill -KILL "$SERVER_PID"
    eventually is_gone "$SERVER_PID"
    fails_with "Host is down" timeout 100 df "$MNT"
    fails_with "no server can take over" "$GPUFS" restart "$MNT"
    fails_with "already mounted" "$GPUFS" mount "$MNT"
    prlimit --pid "$KEEPER_PID" --data=unlimited:
    eventually grep -qs kept file
    grep -q "requests fail until a server can take over" "$SERVER_LOG"
    : >"$SERVER_LOG"
}

# bats test_tags=slow
@test "servers that are each killed before they serve do not hang requests" {
    once
    mount_mortal
    py <<'PY'
fate = np.memmap(os.environ["GPUFS_FATE"], "i8")
first = server()
fate[0] = -1
with contextlib.suppress(ProcessLookupError):
    os.kill(first, 9)
eventually(lambda: is_gone(first))
with raises(EHOSTDOWN):
    os.statvfs(MNT)
PY
    cd /
    "$GPUFS" umount "$MNT"
}

@test "a nested tree that was being built aside is freed after a crash" {
    once
    mount_mortal
    py <<'PY'
os.makedirs("source/inner/most")
for name in ("a", "inner/b", "inner/most/c"):
    put(f"source/{name}", noise("u8", 3 * MIB))
subprocess.run([os.environ["GPUFS"], "save", "source", TMP / "saved"], check=True)
shutil.rmtree("source")
files = pairs(MNT / "metrics")["gpufs_files"]
fate = np.memmap(os.environ["GPUFS_FATE"], "i8")
for commit in range(1, 10000, 3):
    fate[0] = commit
    subprocess.run([os.environ["GPUFS"], "restore", TMP / "saved", "again"], stderr=subprocess.DEVNULL, check=False)
    outlived, fate[0] = fate[0] > 0, 0
    shutil.rmtree("again", ignore_errors=True)
    eventually(lambda: used() == 0 and pairs(MNT / "metrics")["gpufs_files"] == files, 10)
    if outlived:
        break
assert int(status()["restarts"]) > 3
PY
}

@test "umount, and a signal to the keeper or to both processes, end both after a restart" {
    for ending in umount both keeper; do
        "$GPUFS" restart "$MNT"
        server=$(value_of server .info)
        cd /
        case $ending in
        umount) "$GPUFS" umount "$MNT" ;;
        both) kill -STOP "$server" && kill -TERM "$server" "$KEEPER_PID" && sleep 0.1 && kill -CONT "$server" ;;
        keeper) kill -HUP "$KEEPER_PID" ;;
        esac
        eventually is_gone "$KEEPER_PID"
        is_gone "$server"
        same "$(ls -A "$MNT")" ""
        unmount_gpufs
        mount_gpufs
        fresh_dir
    done
}
