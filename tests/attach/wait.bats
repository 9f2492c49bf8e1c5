#!/usr/bin/env bats
# gpufs.wait, and waits that outlive the server. command/wait.bats has the ways of changing what is waited for.

load ../lib
load ../support/package

setup_file() {
    install_package
    mount_gpufs
    export SERVER_MAY_DIE='signal 9'
}
teardown_file() { unmount_gpufs; }

setup() {
    need_plain_library
    need_package
    fresh_dir
}

@test "wait gives the new version, lets other threads run, times out, and ends at a signal only if its handler raises" {
    py <<'PY'
import signal
import threading
import gpufs
ctl("alloc a u8 4", "sync")
version = gpufs.wait(Path("a"), after=0)
assert version == int(info("a")["version"])
for after in (None, version, str(version)):
    with raises(errno.ETIMEDOUT):
        gpufs.wait("a", after, 0.01)
for wrong in ({"after": -1}, {"after": 2**64}, {"after": 1.5}, {"timeout": -1}, {"timeout": float("nan")}):
    with contextlib.suppress(ValueError, TypeError):
        gpufs.wait("a", **wrong)
        raise AssertionError(wrong)
with raises(errno.EINVAL):
    gpufs.wait(TMP)

handled = []
signal.signal(signal.SIGALRM, lambda *_: handled.append(1))
signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
def change():
    eventually(lambda: len(handled) > 3)
    ctl("fill a 1")
threading.Thread(target=change).start()
assert gpufs.wait("a", version, 60) == int(info("a")["version"]) != version
signal.setitimer(signal.ITIMER_REAL, 0)

def interrupted():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        gpufs.wait("a")
        raise AssertionError("returned")
child = fork_until_waiting(interrupted)
os.kill(child, signal.SIGINT)
join(child)
PY
}

# bats test_tags=slow
@test "what a waiter opens is never older than the version that it was given" {
    py <<'PY'
import gpufs
def rename(number):
    write("next", b"%d" % number)
    os.rename("next", "file")
ways = {
    "file": (rename, lambda: int(read("file"))),
    "array": (lambda number: gpufs.publish("array", np.array([number])), lambda: np.frombuffer(read("array"), int)[0]),
    "tree": (lambda number: gpufs.publish("tree", {"w": np.array([number])}), lambda: np.frombuffer(read("tree/w"), int)[0]),
}
for path, (change, content) in ways.items():
    heard, hear = os.pipe()
    def follow(path=path, content=content, hear=hear):
        version = 0
        for number in range(200):
            version = gpufs.wait(path, version, 60)
            assert content() == number, (path, number)
            os.write(hear, b"1")
    child = fork(follow)
    os.close(hear)
    for number in range(200):
        change(number)
        if not os.read(heard, 1):
            break
    join(child)
PY
}

# bats test_tags=slow
@test "attaching, moving and evicting a buffer give it no new version, and a writer's detach does" {
    py <<'PY'
import gpufs
ctl("alloc small u8 4", "alloc large u8 2048,2048 memory=managed", "map small = 1", "map large = 1", "sync")
def versions():
    return [gpufs.wait(name, 0) for name in ("small", "large")]
before, room = versions(), used()
for options in ({"readonly": True}, {"copy": True}):
    gpufs.attach("small", **options), gpufs.attach("large", **options)
ctl("evict large", "prefetch large", "sync")
held = [gpufs.attach("small"), gpufs.attach("large")]
assert versions() == before
del held
assert not set(after := versions()) & set(before)
eventually(lambda: used() <= room)
assert versions() == after
PY
}

@test "a wait outlives a restart and a crash, which are no change, and still ends at Ctrl-C" {
    py <<'PY'
from waiting import waiter
os.mkdir("d")
ctl("alloc a u8 4", "sync")
before = info("a")["version"], status("d")["version"]
buffer, directory, interrupted = waiter("a"), waiter("d"), waiter("a")
subprocess.run([os.environ["GPUFS"], "restart", "."], check=True)
crash()
assert (info("a")["version"], status("d")["version"]) == before
blocked(interrupted).send_signal(2)
assert interrupted.wait(30) == -2 and buffer.poll() is directory.poll() is None
ctl("fill a 1", "alloc d/b u8 4")
after = tuple(process.communicate()[0].strip() for process in (buffer, directory))
assert after == (info("a")["version"], status("d")["version"]) and not set(after) & set(before)
PY
}

# bats test_tags=slow
@test "while servers are killed, a waiter hears of every publish once" {
    py <<'PY'
import gpufs
heard, hear = os.pipe()
def follow():
    versions, number = [0], 0
    while number >= 0:
        versions.append(gpufs.wait("run", versions[-1], 60))
        number = np.frombuffer(read("run/w"), int)[0]
        os.write(hear, b"%d" % number)
    assert len(set(versions)) == len(versions)
def kill():
    for _ in range(5):
        time.sleep(0.15)
        crash()
follower, killer, last = fork(follow), fork(kill), 0
os.close(hear)
def hand_over(number):
    np.savez(TMP / "run.npz", w=np.array([number]))
    shutil.copyfile(TMP / "run.npz", ".as/run.npz")
    assert int(os.read(heard, 100)) == number
while not is_gone(killer):
    hand_over(last := last + 1)
hand_over(-1)
join(follower, killer)
PY
}

# bats test_tags=slow
@test "the example's running server answers with each trainer's last weights" {
    need_module torch
    py <<'PY'
example = [sys.executable, TESTS / "../docs/examples/weights.py"]
with subprocess.Popen([*example, "serve", "model"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as served:
    errors = []
    for steps in ("1", "400"):
        subprocess.run([*example, "train", "model", steps], check=True)
        assert f"serving version {status('model')['version']}\n" in served.stdout
        print("0.25 0.5", file=served.stdin, flush=True)
        answer = float(served.stdout.readline().removeprefix("answer"))
        hidden = np.tanh(get("model/0.weight") @ [0.25, 0.5] + get("model/0.bias"))
        close(answer, (get("model/2.weight") @ hidden + get("model/2.bias"))[0], 1e-3)
        errors.append(abs(answer - 0.75))
assert served.returncode == 0 and errors[1] < 0.05, errors
PY
}
