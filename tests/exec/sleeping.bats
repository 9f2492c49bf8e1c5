#!/usr/bin/env bats
# Programs that sleep, wake and take turns on a small device.
load ../lib
load ../support/exec

# Each process takes a GPU half a second to start, so what is the server's logic alone runs on cpu.
setup() {
    [[ ! $BATS_TEST_DESCRIPTION =~ too\ small|start\ together|gives\ up|hung|quota|slow\ to\ come|mount\ busy|two\ GPUs ]] || once
    case $BATS_TEST_DESCRIPTION in
    *"through a spill"*) mount_gpufs size=32M,spill=28M ;;
    *"gives up"* | *hung*) mount_gpufs size=32M,sleep_timeout=0.2 ;;
    *"two GPUs"*) need_exec && mount_for_exec size=16M ;;
    *quota*) need_root && mount_gpufs size=32M,user_size=24M,spill=64M ;;
    *) mount_gpufs size=32M ;;
    esac
    cd "$DEV" || return
}
teardown() { unmount_gpufs; }

@test "evict puts a program to sleep, its files stay usable, and prefetch or its next call wakes it" {
    py <<'PY'
from programs import *
app = Program("app")
app.make(4, 1)
app.make(2, 2)
ctl("evict app")
assert app.role() == "asleep" and app.resident() == [False, False] and used() == 0
assert read("app/1") == b"\1" * 4 * MIB
write("app/2", b"\3" * 2 * MIB)
assert app.role() == "asleep"
app.holds(1, 3)
assert app.role() == "exec" and app.resident() == [True, True]
ctl("evict app", "prefetch app")
assert app.role() == "exec" and used() == 6 * MIB
ctl("evict app")
app.free(0)
assert app.role() == "asleep" and app.files() == ["2"]
ctl("fill 2 8", "evict .", "prefetch .", "sync", where="app")
eventually(lambda: app.role() == "exec")
assert app.read(1) == [8]

idler = Program("idler", idle_ms=50)
idler.make(2, 4)
eventually(lambda: idler.resident() == [False])
idler.holds(4)
PY
}

@test "a full device evicts the program or buffer that was used least recently, and no more than it needs" {
    py <<'PY'
from programs import *
old, new = Program("old"), Program("new")
for program in new, old:
    program.make(6, 1)
    program.make(6, 2)
time.sleep(0.25)
ctl("alloc buffer u8 6291456 memory=managed")
new.holds(1, 2)
time.sleep(0.25)
ctl("alloc first u8 6291456")
assert (old.role(), new.role(), info("buffer")["resident"]) == ("asleep", "exec", "yes")
assert sorted(old.resident()) == [False, True]
ctl("alloc second u8 12582912")
assert (old.resident(), new.role(), info("buffer")["resident"]) == ([False, False], "exec", "no")
old.holds(1, 2)
assert new.role() == "asleep"
with raises(ENOMEM):
    old.allocate(4 * MIB)
new.holds(1, 2)
PY
}

# bats test_tags=slow
@test "busy programs that do not fit together take turns, fairly and without thrashing" {
    py <<'PY'
from programs import *
from managing import metric
programs = [Program(name) for name in "abc"]
for program in programs:
    for byte in range(3):
        program.make(8, byte)
start, before = time.monotonic(), metric("evictions_total")
for program, pause in zip(programs, (0, 1000, 10000), strict=True):
    program.work(0, pause)
    program.work(0, pause)
turns = []
def note_turn():
    awake = [pid for pid, (role, _) in rows().items() if role == "exec"]
    assert len(awake) <= 1
    if awake and awake != turns[-1:]:
        turns.extend(awake)
    return all(turns.count(program.pid) >= 3 for program in programs)
eventually(note_turn)
assert len(turns) <= 13, turns
# A turn lasts a quarter of a second, and a switch moves two or three buffers out.
assert metric("evictions_total") - before <= 3 * ((time.monotonic() - start) / 0.25 + 4)
for program in programs:
    assert min(program.halt()[::2]) > 1
    assert program.read(1) + program.read(2) == [1, 2]
PY
}

# bats test_tags=slow
@test "a command gets its turn beside a busy program, and works on the files of one that sleeps" {
    py <<'PY'
from programs import *
ctl("alloc counts u8 20000000 memory=managed", "map counts = counts + 1", "sync")
app = Program("app")
app.make(2, 0)
app.make(20, 5)
app.work(0, 1000)
for _ in range(3):
    ctl("map counts = counts + 1", "sync")
assert app.halt()[0] > 1 and read("counts") == b"\4" * 20000000
ctl("evict app")
os.link("app/2", "weights")
ctl("map weights = weights + 1")
app.send("read", 1)
assert app.answer() == "6"
PY
}

# bats test_tags=slow
@test "programs that take two GPUs in opposite orders do not deadlock" {
    local pids=() pid first
    cat >"$BATS_TEST_TMPDIR/script" <<'PY'
from cuda_program import *

cuda, addresses, first = Driver(device=None), {}, int(os.environ["FIRST"])
for device in first, 1 - first:
    cuda.use(device)
    addresses[device] = cuda.upload(np.zeros(3 * MIB, "u4"))
write(TMP / NAME, "")
eventually(lambda: (TMP / f"from{1 - first}").exists())
for _ in range(40):
    for device, address in addresses.items():
        cuda.use(device)
        cuda.add(address, 16, 10000)
        cuda.call("cuCtxSynchronize")
for device, address in addresses.items():
    cuda.use(device)
    equal(cuda.download(address, 16), np.full(16, 40))
PY
    for first in 0 1; do
        NAME=from$first FIRST=$first exec_py <"$BATS_TEST_TMPDIR/script" &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid"; done
    [[ $(grep -c '^gpufs_device_evictions_total{device="[01]"} [1-9]' "$MNT/metrics") == 2 ]]
}

# bats test_tags=slow
@test "programs that start together, and allocate in their sleep, each get all that would fit alone" {
    py <<'PY'
from concurrent.futures import ThreadPoolExecutor
from programs import *
def live(name):
    for round in range(4):
        program = Program(f"{name}{round}")
        for byte in range(3):
            program.make(10, byte)
        with raises(ENOMEM):
            program.allocate(4 * MIB)
        program.holds(0, 1, 2)
        program.process.kill()
        program.process.wait()
with ThreadPoolExecutor() as pool:
    list(pool.map(live, "abcd"))
eventually(is_empty)
PY
}

@test "two programs change places through a spill that holds only one" {
    py <<'PY'
from programs import *
first, second = Program("first"), Program("second")
for program in first, second:
    for byte in range(7):
        program.make(4, byte)
for program in first, second, first:
    program.holds(*range(7))
PY
}

# Their buffers could begin to change places, and would then be unable to finish or to go back.
# bats test_tags=slow
@test "with a spill that is too small, one program goes on, and the other says what to do and then wakes" {
    py 2>"$BATS_TEST_TMPDIR/said" <<'PY' || { cat "$BATS_TEST_TMPDIR/said" && false; }
from programs import *
def remount(size):
    subprocess.run([os.environ["GPUFS"], "mount", MNT, "-o", f"remount,spill={size}"], check=True)
def advice(start):
    return re.findall(rf"gpufs: {start}: .*remount,spill=(\w+)", read(os.environ["BATS_TEST_TMPDIR"] + "/said").decode())
first, second = Program("first"), Program("second")
remount("2M")
for byte, mebibytes in enumerate((10, 4, 6)):
    first.make(mebibytes, byte)
with raises(ENOMEM):
    first.allocate(14 * MIB)
with raises(ENOMEM):
    second.allocate(24 * MIB)
assert not advice("first is out of memory") and advice("second is out of memory") == ["20M"]
remount("22M")
second.make(8, 3)
second.make(16, 4)
first.send("read", 1)
eventually(lambda: advice("first is waiting to wake"))
second.holds(3, 4)
assert not first.has_answered()
remount(*advice("first is waiting to wake"))
assert first.answer() == "1"
second.holds(3, 4)
first.holds(0, 1, 2)
PY
}

@test "a sleep gives up and says why, and the program goes on" {
    py <<'PY'
from programs import *
app = Program("app")
app.make(20, 1)
for obstacle, why in (app.hang, "kernels did not end"), (app.stay, "capturing a graph"):
    obstacle(1)
    refused("evict app", EBUSY, f"process {app.pid} could not sleep: .*{why}")
    assert why in errors("app")[-1]
    refused("alloc big u8 20000000", ENOSPC, why)
    app.holds(1)
    obstacle(0)
with app.stopped():
    refused("evict app", EBUSY, "stopped")
ctl("evict app")
app.holds(1)
PY
}

# bats test_tags=slow
@test "a stopped or hung program holds up no one, and one that cannot wake waits with its data" {
    py <<'PY'
from programs import *
stuck, other, third = Program("stuck"), Program("other"), Program("third")
stuck.make(14, 1)
other.make(14, 2)
with stuck.stopped():
    third.make(14, 3)
    other.holds(2)
    third.holds(3)
    with raises(ENOMEM):
        third.allocate(8 * MIB)
stuck.hang(1)
other.holds(2)
third.holds(3)
assert stuck.role() == "exec"
stuck.hang(0)

third.end()
ctl("evict other")
stuck.make(14, 4)
with stuck.stopped():
    other.send("read", 0)
    assert not other.has_answered(0.5)
    small = Program("small")
    small.make(2, 5)
    ctl("evict small")
    small.holds(5)
assert other.answer() == "2"

ctl("evict other")
stuck.stay(1)
other.send("read", 0)
with other.stopped():
    stuck.stay(0)
    time.sleep(0.5)
    stuck.holds(1, 4)
assert other.answer() == "2"
PY
}

# bats test_tags=slow
@test "another user's pressure costs a program time alone, and a quota evicts only the user's own" {
    py <<'PY'
from programs import *
ann, bob = Program("ann", uid=ANN), Program("bob", uid=BOB)
ann.make(20, 1)
with raises(EINVAL):
    bob.take(ann.export(0))
with user(BOB):
    refused("evict ann", EACCES)
    with raises(EACCES):
        read("ann/1")
    ctl("alloc wall u8 20000000")
assert ann.role() == "asleep"
ann.send("read", 0)
assert not ann.has_answered(0.5)
os.remove("wall")
assert ann.answer() == "1"

bob.make(6, 2)
second = Program("second", uid=ANN)
second.make(6, 3)
assert (ann.role(), bob.role()) == ("asleep", "exec")
assert second.measure() == [18 * MIB, 24 * MIB]
with raises(ENOMEM):
    second.allocate(20 * MIB)
ann.holds(1)
PY
}

# bats test_tags=slow
@test "a sleep that is slow to come delays only those who need the room" {
    py <<'PY'
from programs import *
slow, bystander, waiter = Program("slow"), Program("bystander"), Program("waiter")
slow.make(20, 1)
bystander.make(2, 2)
slow.hang(1)
waiter.send("allocate", 20 * MIB)
for _ in range(15):
    ctl("evict bystander")
    bystander.holds(2)
    time.sleep(0.1)
assert not waiter.has_answered() and slow.role() == "exec"
slow.hang(0)
waiter.answer()
slow.holds(1)
PY
}

@test "programs live through a crash and a restart, asleep or awake, and one killed with the server leaves nothing" {
    export SERVER_MAY_DIE='signal 9'
    py <<'PY'
from programs import *
awake, asleep, doomed = Program("awake"), Program("asleep"), Program("doomed")
for byte, program in enumerate((awake, asleep, doomed)):
    program.make(4, byte)
awake.outside(77)
assert os.path.exists("doomed/1")
os.kill(server(), signal.SIGSTOP)
doomed.process.kill()
doomed.process.wait()
crash()
for replace in crash, lambda: subprocess.run([os.environ["GPUFS"], "restart", MNT], check=True):
    ctl("evict asleep")
    replace()
    assert (awake.role(), asleep.role()) == ("exec", "asleep")
    with raises(EBUSY):
        os.remove("asleep/1")
    asleep.holds(1)
    awake.free(awake.make(2, 9))
    ctl("evict awake")
    awake.holds(0)
    eventually(lambda: status("awake")["outside"] == "77")
assert sorted(os.listdir()) == ["asleep", "awake"] and not os.path.exists("doomed")
awake.make(2, 1)
assert awake.files() == ["1", "4"]
PY
}

@test "a program keeps the mount busy, and if that is ended all the same, only one that sleeps loses its memory" {
    cd /
    py <<'PY'
from programs import *
awake, asleep = Program("awake"), Program("asleep")
awake.make(2, 1)
asleep.make(2, 2)
ctl("evict asleep", where=HOME)
assert b"busy" in subprocess.run(["fusermount3", "-u", MNT], check=False, capture_output=True).stderr
os.kill(keeper(), signal.SIGTERM)
eventually(lambda: is_gone(keeper()))
with raises(EIO):
    asleep.read(0)
with raises(EIO, ECONNREFUSED):
    awake.allocate(MIB)
awake.holds(1)
awake.free(0)
PY
}
