#!/usr/bin/env bats
# Packs: what they cost, who may map one whole, and how their memory comes back.

load ../lib
load ../attach/package

setup_file() { install_package; }

setup() {
    [[ -n ${SITE:-} ]] || skip "needs pip, setuptools and Python's headers"
    mount_gpufs size=128M
    fresh_dir
}
teardown() { unmount_gpufs; }

# Ann has published `d`, in which each buffer is full of its name. Bob is a stranger, and Cy is in her group.
with_users() {
    once
    need_root
    chmod 1777 .
    with_package <<PY
ann, bob, cy = User(60001), User(60002), User(60003, [60001])
ann("""os.umask(0o022)
def publish():
    full = {name: np.frombuffer(name.encode() * 100, "u1") for name in ("secret", "open", "below")}
    gpufs.publish("d", {"inner": {"below": full.pop("below")}} | full)
publish()""")
$(cat)
PY
}

@test "a thousand tensors take their bytes, attached or not, and share one mapping however they are attached" {
    with_package <<'PY'
rng = np.random.default_rng(1)
arrays = {f"t{i}": rng.integers(256, size=96 if i % 2 else 96 << 10, dtype="u1") for i in range(1000)}
size = sum(array.nbytes for array in arrays.values())
gpufs.publish("d", arrays)
assert size <= used() <= 1.02 * size + 4 * MIB
before, together = used(), gpufs.attach("d")
one_by_one = {name: gpufs.attach(f"d/{name}") for name in arrays}
assert used() == before
for name, array in arrays.items():
    assert together[name].address == one_by_one[name].address and together[name].address % 256 == 0
    assert np.array_equal(values(together[name]), array)
assert ON_GPU or Path("/proc/self/maps").read_text().count("memfd:gpufs") == 1
PY
}

@test "packed buffers are written, computed on and resized like any other, and spare their neighbours" {
    with_package <<'PY'
gpufs.publish("d", {name: np.full(300, i, "u1") for i, name in enumerate("abcde")})
os.chdir("d")
ctl("map b = b + a + 7", "resize c 5000", "sync")
with open("d", "r+b") as file:
    file.write(b"x" * 300)
expected = dict(a=bytes(300), b=b"\x08" * 300, c=b"\2" * 300 + bytes(4700), d=b"x" * 300, e=b"\4" * 300)
assert {name: bytes(values(buffer)) for name, buffer in gpufs.attach(".").items()} == expected
PY
}

@test "removed tensors' memory comes back by itself, but not from under a process that has the pack" {
    with_package <<'PY'
import time
arrays = {f"t{i}": np.full(3 * MIB, i, "u1") for i in range(20)}
gpufs.publish("d", arrays)
kept = gpufs.attach("d/t19")
for i in range(15):
    os.remove(f"d/t{i}")
time.sleep(3)
assert used() == 60 * MIB and np.array_equal(values(kept), arrays["t19"])
del kept
eventually(lambda: used() == 16 * MIB)
assert all(np.array_equal(values(buffer), arrays[name]) for name, buffer in gpufs.attach("d").items())
subprocess.run(["rm", "-r", "d"], check=True)
eventually(lambda: used() == 0)
PY
}

@test "a nested directory gives back all of its memory when it is replaced, or its load is abandoned" {
    with_package <<'PY'
tree = {"a": {"b": {"c": np.ones(20 * MIB, "u1")}, "d": np.ones(3)}}
for _ in range(10):
    gpufs.publish("d", tree)
with gpufs._load.loading("d") as load:
    load.fill(gpufs._load.Plan(tree))
gpufs.publish("d", {})
eventually(lambda: used() == 0)
PY
}

@test "holes are reclaimed before anything gets ENOSPC, even with no room for a second copy of the rest" {
    with_package <<'PY'
arrays = {f"t{i}": np.full(3 * MIB, i, "u1") for i in range(40)}
gpufs.publish("d", arrays)
for i in range(0, 40, 4):
    os.remove(f"d/t{i}")
    del arrays[f"t{i}"]
ctl(f"alloc filler u8 {38 * MIB}")
assert used() == 128 * MIB
with raises(OSError, "No space"):
    ctl("alloc more u8 1")
assert all(Path("d", name).read_bytes() == array.tobytes() for name, array in arrays.items())
PY
}

@test "moving a pack loses nothing under writes, commands and reads" {
    with_package <<'PY'
import threading
gpufs.publish("d", {f"t{i}": np.zeros(MIB, "u1") for i in range(120)})
done, counts = threading.Event(), dict.fromkeys(["t0", "t1", "t2"], 0)

def count(name):
    while not done.wait(0.02):
        counts[name] = (counts[name] + (name != "t2")) % 256
        if name == "t0":
            ctl(f"fill d/t0 {counts[name]}")
        elif name == "t1":
            with open("d/t1", "r+b") as file:
                file.write(bytes([counts[name]]) * MIB)
        assert Path("d", name).read_bytes() == bytes([counts[name]]) * MIB, name

threads = [threading.Thread(target=count, args=[name], daemon=True) for name in counts]
for thread in threads:
    thread.start()
for i in range(10, 120, 10):
    for j in range(i, i + 10):
        os.remove(f"d/t{j}")
    ctl(f"alloc filler{i} u8 {10 * MIB}")
assert all(thread.is_alive() for thread in threads)
done.set()
for thread in threads:
    thread.join()
assert all(Path("d", name).read_bytes() == bytes([number]) * MIB for name, number in counts.items())
PY
}

@test "an old client gets its buffer alone, which later goes back, and is told when a pack is in use" {
    once
    with_package <<'PY'
gpufs.publish("d", {name: np.full(MIB // 4, ord(name), "u1") for name in "abcd"})
with old_attach("d/b") as b, old_attach("d/c") as c:
    assert b == (b"b" * (MIB // 4)).ljust(2 * MIB, b"\0") and c[:1] == b"c" and used() == 6 * MIB
    assert [values(buffer)[0] for buffer in gpufs.attach("d").values()] == list(b"abcd")
eventually(lambda: used() == 2 * MIB)
buffers = gpufs.attach("d")
assert [values(buffer)[0] for buffer in buffers.values()] == list(b"abcd") and used() == 2 * MIB
with raises(OSError, "busy"), old_attach("d/b"):
    pass
assert "too old" in Path("d/.log").read_text()
PY
}

@test "a user with rights to all of a pack shares it with its owner, and one without gets only their own part" {
    with_users <<'PY'
ann("os.system('chmod -R g+w d; chmod 666 d/open')", "mine = gpufs.attach('d')")
cy("tree = gpufs.attach('d', recursive=True)", "one = gpufs.attach('d/inner/below')",
   "assert b'secret' in mapping_of(tree['open']) and one.address == tree['inner']['below'].address")
assert used() == 2 * MIB
bob("with raises(OSError, 'no right to all'): gpufs.attach('d/open')",
    "assert b'secret' not in mapping_of(gpufs.attach('d/open', copy=True))")
ann("del mine")
cy("del tree, one")
bob("assert set(mapping_of(gpufs.attach('d/open'))) == set(b'open\\0')", "with raises(PermissionError): gpufs.attach('d')")
PY
}

@test "those who have a pack keep it through a crash, with its rights, and it is freed when they let go" {
    export SERVER_MAY_DIE='signal 9'
    with_users <<'PY'
ann("os.system('chmod -R g+w d; chmod 666 d/open')", "mine = gpufs.attach('d')")
cy("tree = gpufs.attach('d', recursive=True)")
crash()
bob("with raises(OSError, 'no right to all'): gpufs.attach('d/open')")
cy("store(gpufs.attach('d/open'), np.full(400, 7, 'u1'))")
ann("assert values(mine['open'])[0] == 7", "del mine", "os.system('rm -r d')")
crash()
cy("assert values(tree['open'])[0] == 7")
assert used() == 2 * MIB
cy("del tree")
eventually(lambda: used() == 0)
PY
}

@test "a pack is withheld for one buffer that is private, behind a closed directory, moved away or removed" {
    with_users <<'PY'
for change in ("chmod 600 d/secret", "chmod 644 d/secret", "mv d/secret d/inner; chmod 700 d/inner", "mv d/secret hidden",
               "rm d/secret", "mv d/secret hidden; ln -s ../hidden/secret d/secret"):
    for attach in ("[gpufs.attach('d/open')]", "gpufs.attach('d').values()"):
        ann("os.system('rm -rf d hidden; mkdir -m 700 hidden')", "publish()", f"assert os.system('chmod -R a+w d; {change}') == 0")
        bob("try:", f"    assert not any(b'secret' in mapping_of(buffer) for buffer in {attach})",
            "except PermissionError as error:", "    assert error.filename == 'd/secret'")
PY
}

@test "after a chmod, a user who had the pack sees none of the buffer's later bytes" {
    with_users <<'PY'
ann("os.system('chmod -R a+w d')")
bob("held = gpufs.attach('d/open')", "assert b'secret' in mapping_of(held)")
ann("os.chmod('d/secret', 0o600)", "with open('d/secret', 'r+b') as file: file.write(b'newer!')")
bob("assert b'newer!' not in mapping_of(held)", "del held", "assert b'newer!' not in mapping_of(gpufs.attach('d/open'))")
assert Path("d/secret").read_bytes().startswith(b"newer!")
PY
}

@test "another user's kernel is lent one buffer of a pack, and never the pack" {
    with_users <<'PY'
ann("os.chmod('d/open', 0o666)")
bob("os.symlink('d/open', 'theirs')", "ctl('map theirs = 65', 'sync')", "Path('worker').write_text(str(figure('worker')))")
worker = Path("/proc", Path("worker").read_text())
lent = [file.read_bytes() for file in (worker / "map_files").iterdir() if os.readlink(file).startswith("/memfd:gpufs (")]
assert any(memory.startswith(b"AAAA") for memory in lent) and not any(b"secret" in memory for memory in lent)
ann("publish()", "os.chmod('d/open', 0o666)", "mine = gpufs.attach('d')")
bob("ctl('map out = theirs', 'sync')", "assert Path('out').read_bytes() == b'open' * 100",
    "with raises(OSError, 'busy'): ctl('map theirs = 1')")
PY
}

@test "a pack that only another user keeps alive counts against that user" {
    unmount_gpufs
    mount_gpufs user_size=64M
    fresh_dir
    with_users <<'PY'
ann("gpufs.publish('big', {'small': np.ones(1), 'large': np.ones(50 * MIB, 'u1')})", "os.system('chmod -R a+w big')")
bob("held = gpufs.attach('big/small')")
ann("os.system('rm -r big')", "ctl(f'alloc again u8 {50 * MIB}')")
bob("with raises(OSError, 'No space'): ctl(f'alloc more u8 {50 * MIB}')", "del held", "ctl(f'alloc more u8 {50 * MIB}')")
PY
}
