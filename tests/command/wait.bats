#!/usr/bin/env bats
# `gpufs wait`, and the versions of directories. attach/wait.bats has Python's side, and crashes.
load ../lib
load ../support/mounted

@test "a directory's version changes with its names and when it is replaced, and with nothing else" {
    py <<'PY'
os.mkdir("d")
seen = [status("d")["version"]]
def replace():
    np.savez(TMP / "d.npz", x=np.ones(3))
    shutil.rmtree("d")
    shutil.copyfile(TMP / "d.npz", ".as/d.npz")
def away_and_back():
    os.rename("d", "e")
    os.rename("e", "d")
for change in (lambda: write("d/a", "1"), lambda: ctl("alloc b u8 4", where="d"), lambda: os.rename("d/a", "d/c"),
               lambda: os.link("d/c", "d/a"), lambda: os.unlink("d/a"), lambda: os.mkdir("d/sub"), away_and_back, replace,
               lambda: shutil.copyfile(TMP / "d.npz", ".as/d.npz")):
    change()
    seen.append(status("d")["version"])
assert len(set(seen)) == len(seen), seen
ctl("fill x 2", "sync", where="d"), get("d/x"), os.listdir("d"), write("beside", "1"), os.utime("d")
assert status("d")["version"] == seen[-1]
PY
}

@test "wait returns at each way of changing a buffer, with the version that .info then has" {
    py <<'PY'
from waiting import waiter
put("w", np.ones((4, 4), "f4"))
array = read(".as/w.npy")
def overwrite():
    with opened("v") as fd:
        os.write(fd, b"\1")
changes = [
    lambda: ctl("copy w v"), overwrite, lambda: write(".as/v.npy", array),
    *(lambda line=line: ctl(line) for line in ("fill v 2", "reshape v i32 2,8", "resize v 500,500", "map v = v + 1")),
    lambda: os.rename("w", "v"),
]
for number, change in enumerate(changes):
    process = waiter("v")
    change()
    assert process.communicate()[0] == info("v")["version"] + "\n" and process.returncode == 0, number
PY
}

@test "wait follows a name through directories that are missing or replaced, symlinks and a removal" {
    py <<'PY'
from waiting import waiter
def imported(value):
    np.savez(TMP / "run.npz", w=np.full(3, value))
    shutil.copyfile(TMP / "run.npz", "top/.as/run.npz")
os.symlink("top/run", "latest")
os.symlink(os.path.abspath("latest"), TMP / "outside")
paths = ["top/run/w", "latest/w", f"{TMP}/outside/w", os.path.abspath("top/run/w")]
processes = [waiter(path) for path in paths]
os.mkdir("top")
for value in range(2):
    imported(value)
    assert {process.communicate()[0] for process in processes} == {info("top/run/w")["version"] + "\n"}
    processes = [waiter(path) for path in paths]
inside = waiter(".", cwd="top/run")
shutil.rmtree("top")
blocked(processes[0])
os.makedirs("top")
imported(5)
assert {process.communicate()[0] for process in processes} == {info("top/run/w")["version"] + "\n"}
inside.communicate()
assert inside.returncode == 0
os.mkdir("other")
process = waiter("latest")
os.symlink("other", "next")
os.rename("next", "latest")
assert process.communicate()[0] == status("other")["version"] + "\n"
PY
}

@test "wait returns at once for a version that has gone by, times out with 124, and says what is wrong with its words" {
    echo one >a
    version=$("$GPUFS" wait a --after 0)
    same "$version" "$(value_of version .as/a.info)"
    run "$GPUFS" wait --timeout 0.05 a
    same "$status $output" "124 gpufs: a: no change came in time"
    run "$GPUFS" wait missing/a --timeout=0
    same "$status" 124
    echo two >a
    same "$("$GPUFS" wait a --after "$version" --timeout 0)" "$(value_of version .as/a.info)"
    mkfifo pipe
    for path in pipe .log .as/a.npy; do
        fails_with "only a buffer or a directory" "$GPUFS" wait "$path"
    done
    ln -s loop loop
    fails_with "symlinks" "$GPUFS" wait loop
    fails_with 'no directory "a"' "$GPUFS" wait a/b
    fails_with 'no "77", and none can be made' "$GPUFS" wait "$MNT/77/a"
    fails_with "not in a gpufs mount" "$GPUFS" wait "$BATS_TEST_TMPDIR"
    fails_with "not in a gpufs mount" "$GPUFS" wait "$BATS_TEST_TMPDIR/a/b"
    fails_with 'bad timeout "-1"' "$GPUFS" wait a --timeout -1
    fails_with 'bad timeout "nan"' "$GPUFS" wait a --timeout nan
    fails_with 'bad version "new"' "$GPUFS" wait a --after new
    fails_with usage "$GPUFS" wait a b
}

@test "a wait is woken by nothing that happens to other files, goes on after Ctrl-Z, and ends at Ctrl-C or a kill" {
    py <<'PY'
from waiting import waiter, wakings
os.mkdir("busy")
ctl("alloc a u8 4", "alloc b u8 4", "sync")
interrupted, killed, stopped = (waiter("a") for _ in range(3))
blocked(stopped)
before = [wakings(process.pid) for process in (interrupted, killed, stopped)]
for number in range(100):
    write(f"busy/{number}", "1"), ctl("fill b 1"), read("a")
assert [wakings(process.pid) for process in (interrupted, killed, stopped)] == before
interrupted.send_signal(2), killed.kill(), stopped.send_signal(19)
assert (interrupted.wait(30), killed.wait(30)) == (-2, -9)
eventually(lambda: b"T (stopped)" in read(f"/proc/{stopped.pid}/status"))
stopped.send_signal(18)
blocked(stopped)
ctl("fill a 1")
assert stopped.communicate()[0] == info("a")["version"] + "\n"
PY
}

@test "wait works in a bind mount of a part, whose parent is the host's" {
    need_root
    unshare -m true || skip "needs the right to make namespaces"
    mkdir part "$BATS_TEST_TMPDIR/bound"
    echo 1 >part/a
    same "$(unshare -m sh -c "mount --bind part '$BATS_TEST_TMPDIR/bound' && cd '$BATS_TEST_TMPDIR/bound' &&
        '$GPUFS' wait ../bound/a --after 0 --timeout 10")" "$(value_of version part/.as/a.info)"
}

@test "wait tells a version only to one who may read it" {
    need_root
    py <<'PY'
os.mkdir("closed", 0o700)
write("private", "1"), write("public", "1")
os.chmod("private", 0o600)
def ask(path):
    with open(os.environ["GPUFS"], "rb") as program:
        return subprocess.run(["gpufs", "wait", path, "--after", "0"], executable=f"/proc/self/fd/{program.fileno()}", pass_fds=[program.fileno()],
                              user=ANN, group=ANN, extra_groups=[], capture_output=True, text=True, timeout=30)
assert ask("public").stdout == info("public")["version"] + "\n"
for path in ("private", "closed", "closed/missing"):
    assert "no permission" in ask(path).stderr, path
PY
}
