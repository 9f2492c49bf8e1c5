#!/usr/bin/env bats
# Replacing a directory is atomic: whoever walks or attaches it meanwhile gets the old one or the new one.

load ../lib
load ../support/package

setup_file() { install_package; }

setup() {
    need_package
    mount_gpufs
    fresh_dir
}
teardown() { unmount_gpufs; }

@test "an attach during publishes gets one whole version" {
    py <<'PY'
from attaching import *
import threading
def version(number):
    return {"a": np.array([number]), "inner": {f"t{i}": np.array([number]) for i in range(20)}}
gpufs.publish("d", version(0))
writer = threading.Thread(target=lambda: [gpufs.publish("d", version(number)) for number in range(1, 150)])
seen = {int(values(gpufs.attach("d/a"))[0])}
writer.start()
while 149 not in seen:
    alive, tree = writer.is_alive(), gpufs.attach("d", recursive=True)
    (number,) = {int(values(buffer)[0]) for buffer in (tree["a"], *tree["inner"].values())}
    assert len(tree["inner"]) == 20 and (alive or number == 149)
    seen.add(number)
PY
}

@test "and so it does where a buffer is outside the pack, whether the next version has that name or not" {
    py <<'PY'
from attaching import *
attach_apart = gpufs._attach._attach_apart
for names in "ab", "a":
    gpufs.publish("d", {"a": np.array([0]), "b": np.array([0])})
    ctl("reserve d/b 1000000")
    def publish_first(waiting, wants):
        assert [each.name for each in waiting] == ["b"]
        gpufs._attach._attach_apart = attach_apart
        gpufs.publish("d", {name: np.array([1]) for name in names})
        attach_apart(waiting, wants)
    gpufs._attach._attach_apart = publish_first
    assert {name: values(buffer)[0] for name, buffer in gpufs.attach("d").items()} == dict.fromkeys(names, 1)
PY
}

@test "a walk that is inside a directory as it is replaced finds all of the new one, and later nothing" {
    export SERVER_MAY_DIE='signal 9'
    py <<'PY'
from attaching import *
import io
def publish(number):
    gpufs.publish("d", {"inner": {"below": {f"t{number}": np.array([number])}}})
def content(path):
    return Path(f"/proc/self/fd/{old}", path).read_bytes()
publish(0)
before = used()
# The way there stays open only for a moment, which a busy machine may miss.
for number in range(1, 100):
    old = os.open("d", os.O_RDONLY)
    publish(number)
    top = f"/proc/self/fd/{old}"
    try:
        assert os.listdir(top) == ["inner"] and os.listdir(f"{top}/inner/below") == [f"t{number}"]
        assert content(".ctl") == content("inner/.ctl") == Path(".ctl").read_bytes()
        assert f"t{number}.npy" in os.listdir(f"{top}/inner/below/.as")
        assert np.load(io.BytesIO(content(f"inner/below/.as/t{number}[:1].npy"))) == number
        assert values(gpufs.attach(top, recursive=True)["inner"]["below"][f"t{number}"]) == number
        views = os.open(f"{top}/inner/below/.as", os.O_RDONLY)
        break
    except (AssertionError, FileNotFoundError):
        os.close(old)
        if number == 99:
            raise
with raises(FileNotFoundError):
    os.open(".temporary", os.O_CREAT | os.O_WRONLY, dir_fd=views)
crash()
eventually(lambda: os.listdir(top) == os.listdir(views) == [])
with raises(FileNotFoundError, "not a directory on a gpufs device"):
    gpufs.attach(top)
os.close(old)
os.close(views)
eventually(lambda: used() == before)
PY
}

# bats test_tags=slow
@test "a large publish on cpu reuses the memory of the one before last, which shows no old byte and gives way" {
    need_root
    once
    unmount_gpufs
    mount_gpufs size=400M
    fresh_dir
    py <<'PY'
from attaching import *
os.chmod(".", 0o1777)
bob = User(60002)

def chunks():
    files = Path(f"/proc/{figure('server')}/maps").read_text().splitlines()
    spans = ((line.split()[0].split("-"), line.split()[4]) for line in files if "memfd:gpufs " in line)
    return {inode for (start, end), inode in spans if int(end, 16) - int(start, 16) >= 128 * MIB}

def publish(byte, short=0):
    gpufs.publish("d", {"a": np.full(1000 - short, byte, "u1"), "b": np.full(129 * MIB - short, byte, "u1")})

publish(1)
publish(2)
both = chunks()
publish(3, short=7)
assert len(both) == 2 and chunks() == both
held = gpufs.attach("d")["b"]
whole = mapping_of(held)
assert whole.count(3) == 1000 + 129 * MIB - 14 and 1 not in whole and 2 not in whole
del held

# Someone else gets new memory, and what was attached is not kept.
bob("""with gpufs._load.loading("bobs") as load:
    load.lay_out(gpufs._load.Plan({"b": np.empty(129 * MIB, "u1")}).entries, gpufs._protocol.OVERWRITES)
    assert not any(mapping_of(load.attach()[0])[::4096])""")
publish(4)
eventually(lambda: len(chunks()) == 1)

publish(5)
assert len(chunks()) == 2
ctl("alloc large u8 250000000")
assert (gpufs.retrieve("d")["b"] == 5).all()
PY
}
