#!/usr/bin/env bats
# The directories that gpufs.share fills, on a device and a spill that each hold two of them.
load ../lib
load ../support/package

setup_file() { install_package; }

setup() {
    need_package
    mount_gpufs size=16M,spill=16M
    export SERVER_MAY_DIE='signal 9'
    fresh_dir
}
teardown() { unmount_gpufs; }

@test "idle caches give way, oldest first, and nothing else does" {
    py <<'PY'
from attaching import *
from caches import *
for number in range(11):
    cache(f"c{number}", w=8 * MIB)
    if number == 4:
        crash()
assert set(os.listdir()) == {"c7", "c8", "c9", "c10"} and all(map(is_whole, os.listdir()))
eventually(lambda: not os.path.exists("c6"))
with raises(OSError, "more than you may have"):
    cache("huge", w=17 * MIB)
with raises(OSError, "No space"):
    ctl(f"alloc huge u8 {17 * MIB}")
assert len(os.listdir()) == 4

# Each comes back, whichever others must go for that.
held = gpufs.attach("c7", readonly=True)
assert is_whole("c7")
cache("written", w=8 * MIB)
with open("written/w", "r+b") as file:
    file.write(b"mine")
for number in range(4):
    cache(f"d{number}", w=8 * MIB)
ctl(f"alloc plain u8 {8 * MIB}")
assert {"c7", "written", "plain"} < set(os.listdir()) and Path("written/w").read_bytes().startswith(b"mine")
with raises(OSError, "no room"):
    cache("last", w=8 * MIB)
PY
}

@test "a cache replaces only a cache" {
    py <<'PY'
from attaching import *
from caches import *
gpufs.publish("published", {"w": np.ones(3)})
gpufs.publish("text", {"note": "mine"})
os.mkdir("own"), os.mkdir("empty")
Path("own/w").write_text("mine")
for name in ("added", "republished", "plain"):
    cache(name, w=100)
Path("added/notes").write_text("mine")
gpufs.publish("republished/w", np.ones(3))
for name in ("published", "text", "own", "added", "republished"):
    before = Path(f".as/{name}.safetensors").read_bytes()
    with raises(FileExistsError, name):
        cache(name, w=200)
    assert Path(f".as/{name}.safetensors").read_bytes() == before
with loading("of 0.2", origin_of("0.2")) as load:
    load.lay_out([Entry(protocol.DIRECTORY, 0, b"", metadata='{"gpufs.recipe": "{}"}'), Entry(protocol.BUFFER, 0, b"w", 0, "u8", (9,))])
    load.commit()
for name in ("empty", "plain", "of 0.2"):
    cache(name, w=200)
    assert is_whole(name) and os.path.getsize(f"{name}/w") == 200
PY
}

@test "a cache links to what another has, if that is unchanged and the user's own, and outlasts it, up to 256 of them" {
    py <<'PY'
from attaching import *
from caches import *
os.chmod(".", 0o1777)
stranger = User(60001) if os.geteuid() == 0 else None
os.umask(0)
cache("a", w=8 * MIB, head=2 * MIB)
cache("b", w="a/w", head=2 * MIB)
assert os.path.samefile("a/w", "b/w") and used() == 12 * MIB and gpufs.attach("b", readonly=True).keys() == {"w", "head"}
if stranger and not ON_GPU:
    stranger("from caches import *", "with raises(PermissionError, 'not yours'): cache('theirs', w='a/w')")
    held = gpufs.attach("b", readonly=True)
    stranger("assert len(gpufs.attach('a', readonly=True)) == 2")
    del held
with raises(OSError, "has changed"):
    cache("c", w="b/../a/w")
with raises(ConnectionError):
    cache("c", w="a/w", before_commit=crash)
eventually(lambda: os.stat("a/w").st_nlink == 2)
shutil.rmtree("a")
assert Path("b/w").read_bytes() == bytes_of("a", 8 * MIB)
eventually(lambda: used() == 10 * MIB)
ctl("fill b/head 1", "sync")
with raises(OSError, "has changed"):
    cache("c", w="b/w")
assert os.listdir() == ["b"]
cache("0", w=100)
for number in range(1, 260):
    cache(str(number), w=f"{number - 1}/w")
assert set(os.listdir()) == {"b", *map(str, range(5, 260))}
PY
}
