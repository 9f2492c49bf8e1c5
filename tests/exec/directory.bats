#!/usr/bin/env bats
# A program's directory and files, as the server keeps them.
load ../lib

setup_file() { mount_gpufs size=64M,user_files=40; }
teardown_file() { unmount_gpufs; }
setup() { cd "$DEV" || return; }
teardown() { rm -rf "${DEV:?}"/*; }

@test "each allocation is a numbered file that says where it came from, and goes when it is freed" {
    py <<'PY'
from programs import *
app = Program("app")
app.make(3, 7)
app.allocate(5)
assert app.files() == ["1", "2"] and os.stat("app").st_mode & 0o777 == 0o700
assert read("app/1") == b"\7" * 3 * MIB and os.stat("app/2").st_size == 5
facts = info("app/1")
assert (facts["type"], facts["pid"], facts["caller"]) == ("u8", str(app.pid), "main")
assert int(facts["address"], 16) == app.addresses[0]
write("app/1", b"\5" * 3 * MIB)
app.holds(5)
assert rows() == {app.pid: ("exec", 6 * MIB)}
app.outside(1234)
eventually(lambda: status("app")["outside"] == "1234")
with opened("app/1") as reader:
    app.free(0)
    assert not os.path.exists("app/1")
    app.make(3, 9)
    assert app.files() == ["2", "3"] and os.read(reader, 4) == b"\5" * 4
app.free(2)
app.make(4, 8)
assert app.files() == ["2", "4"] and read("app/4") == b"\x08" * 4 * MIB
app.free(3)
eventually(lambda: used() == 2 * MIB)
assert app.measure() == [62 * MIB, 64 * MIB]
for size in 63 * MIB, 1 << 40, (1 << 64) - 1:
    with raises(ENOMEM):
        app.allocate(size)
assert app.files() == ["2"]
for number in range(38):
    write(f"other{number}", "")
with raises(EDQUOT):
    app.allocate(MIB)
for number in range(38):
    os.remove(f"other{number}")
app.end()
eventually(is_empty)
PY
}

@test "a live buffer can be reshaped and renamed, but not removed, replaced, moved or resized" {
    py <<'PY'
from programs import *
app = Program("app")
app.allocate(1024 * 30, 600, 1024)
app.write(0, 3)
app.make(1, 4)
equal(picture("app/.as/1.png"), np.full((30, 600), 3))
np.save(TMP / "other.npy", np.zeros(4))
write("other", "x")
for state in "awake", "asleep":
    ctl("reshape 1 u8x3 200x30", "reshape 2 f32 16x16384", where="app")
    equal(get("app/1"), np.full((30, 200, 3), 3))
    for line in "resize 1 201x30", "resize 2 16x16", "resize 2 32x16384", "reshape 2 f32 16x16384 layout=pitched":
        refused(line, EBUSY, "program that is running", where="app")
    for change in (
        lambda: os.remove("app/2"),
        lambda: os.rename("app/2", "out"),
        lambda: os.rename("other", "app/2"),
        lambda: os.rename("app/1", "app/2"),
        lambda: os.rmdir("app"),
        lambda: write("app/.as/2.npy", read(TMP / "other.npy")),
        lambda: os.chown("app/2", ANN, -1) if os.geteuid() == 0 else os.remove("app/1"),
    ):
        with raises(EBUSY):
            change()
    assert app.role() == state.replace("awake", "exec")
    ctl("evict app")
app.holds(3, 4)
os.rename("app/2", "app/weights")
os.rename("app", "renamed")
app.free(1)
assert os.listdir("renamed") == ["1"]
app.kill()
assert os.listdir() == ["other"] and not os.path.exists("renamed")
PY
}

@test "a killed program leaves nothing but what the user put there, or with keep ordinary buffers" {
    py <<'PY'
from programs import *
app, kept = Program("app"), Program("kept", "run", keep=True)
app.make(2, 1)
ctl("copy 1 mine", where="app")
os.link("app/1", "linked")
app.kill()
assert os.listdir("app") == ["mine"] and not os.path.exists("app/1")
assert read("linked") == read("app/mine") == b"\1" * 2 * MIB

kept.make(2, 5)
kept.kill()
with raises(EEXIST):
    Program("kept", "another run").allocate(1)
later = Program("kept", "run", keep=True)
later.make(2, 6)
ctl("evict kept")
later.kill()
assert [read(f"kept/{name}") for name in kept.files()] == [b"\5" * 2 * MIB, b"\6" * 2 * MIB]
assert info("kept/1")["pid"] == str(kept.pid) and info("kept/1")["attached"] == "no"
ctl("resize 1 10", where="kept")
shutil.rmtree("kept")
PY
}

@test "children share the directory, and a handle names a buffer until it is freed" {
    # A child of fork() abandons what its parent's threads may have been changing.
    ASAN_OPTIONS=detect_leaks=0:${ASAN_OPTIONS:-} py <<'PY'
from programs import *
parent, child, stranger = Program("app", "run"), Program("app", "run"), Program("stranger")
parent.make(2, 1)
child.make(2, 2)
# CUDA itself does not work after a fork.
if DEVICE == "cpu":
    forked = parent.fork()[0]
    parent.make(2, 3)
    assert info("app/3")["pid"] == str(forked)
    parent.exit(0)
    eventually(lambda: parent.files() == ["1", "2"])
assert [int(info(f"app/{name}")["pid"]) for name in parent.files()] == [parent.pid, child.pid]

handle = parent.export(0)
stranger.write(stranger.take(handle), 9)
ctl("evict app")
assert [each.role() for each in (parent, child, stranger)] == ["asleep"] * 3
parent.holds(9)
with raises(EINVAL):
    child.take(handle[:16] + "00" * 16 + handle[48:])
parent.kill()
assert child.files() == ["2"]
stranger.holds(9)
with raises(EINVAL):
    child.take(handle)
child.end()
stranger.end()
eventually(is_empty)
PY
}
