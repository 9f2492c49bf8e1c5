#!/usr/bin/env bats
# .as/DIR.safetensors, both ways.

load lib
load attach/package

setup_file() { mount_gpufs; }
teardown_file() { unmount_gpufs; }
setup() { fresh_dir; }

check() {
    PYTHONPATH=$TESTS/attach "$PYTHON" -c 'from tensors import *; exec(compile(sys.stdin.read(), "test", "exec"))' 3>&-
}

@test "what the safetensors package saves imports by cp and by put, and exports as it loads" {
    need_module safetensors
    check <<'EOF'
from safetensors import safe_open
from safetensors.numpy import load, save_file
random = np.random.default_rng(1)
tensors = {f"layer.{dtype}": (random.random((3, 5, 7)) * 99).astype(dtype) for dtype in "? u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8".split()}
tensors |= {"scalar": np.array(2.5), "empty": np.zeros((4, 0), "f4"), "größe ✓": random.random(3_000_001)}
metadata = {"format": "pt", "note": 'a "quoted"\nline ✓'}
save_file(tensors, HOST / "m.safetensors", metadata)
for copy in (["cp"], [os.environ["GPUFS"], "put"]):
    subprocess.check_call([*copy, HOST / "m.safetensors", ".as/"])
    assert sorted(os.listdir("m")) == sorted(tensors)
    exported = load(Path(".as/m.safetensors").read_bytes())
    assert exported.keys() == tensors.keys()
    for name, tensor in tensors.items():
        for ours in (exported[name], np.load(f"m/.as/{name}.npy")):
            assert ours.dtype == tensor.dtype and np.array_equal(ours, tensor), name
    with safe_open(".as/m.safetensors", "np") as file:
        assert file.metadata() == metadata and file.get_tensor("scalar") == 2.5
    subprocess.check_call(["rm", "-r", "m"])
EOF
}

@test "bf16, fp8 and complex tensors keep their types and bytes" {
    check <<'EOF'
types = {"BF16": ("bf16", 2), "F8_E4M3": ("f8e4m3", 1), "F8_E5M2": ("f8e5m2", 1), "C64": ("c64", 8)}
data = os.urandom(24 * len(types))
file = pack({dtype: entry(24 * i, 24 * i + 24, dtype, [3, 8 // size]) for i, (dtype, (_, size)) in enumerate(types.items())}, data)
Path(".as/m.safetensors").write_bytes(file)
for dtype, (name, size) in types.items():
    assert (info("m", dtype)["type"], info("m", dtype)["shape"]) == (name, f"3,{8 // size}")
assert unpack(Path(".as/m.safetensors").read_bytes()) == unpack(file)
EOF
}

@test "a directory made by hand exports dense, with channels last and the size that stat gives" {
    mkdir m m/below
    printf 'alloc m/picture u16x3 101x7\nalloc m/sum i32 4\nfill m/sum 9\n' >.ctl
    head -c $((101 * 7 * 6)) /dev/urandom >m/picture
    printf hello >m/plain
    check <<'EOF'
file = Path(".as/m.safetensors").read_bytes()
assert os.stat(".as/m.safetensors").st_size == len(file) and "m.safetensors" in os.listdir(".as")
assert unpack(file)[1] == {"picture": ("U16", [7, 101, 3], Path("m/picture").read_bytes()),
                           "sum": ("I32", [4], struct.pack("<4i", 9, 9, 9, 9)), "plain": ("U8", [5], b"hello")}
EOF
}

@test "tensors may lie in any order, and the file may come a few bytes at a time" {
    check <<'EOF'
file = pack({"z": entry(0, 3), "b": entry(7, 9), "a": entry(3, 7, "F32", [])}, b"123456789")
with open(".as/m.SafeTensors", "wb", buffering=0) as view:
    for at in range(0, len(file), 5):
        view.write(file[at : at + 5])
assert contents("m") == {"m/z": b"123", "m/a": b"4567", "m/b": b"89"}
EOF
}

@test "an import replaces the whole directory, and only when it is complete" {
    check <<'EOF'
Path(".as/m.safetensors").write_bytes(pack({"a": entry(0, 2), "b": entry(2, 4)}, b"aabb"))
file = pack({"b": entry(0, 3), "c": entry(3, 4)}, b"BBBC")
with open(".as/m.safetensors", "wb", buffering=0) as view:
    view.write(file[:-1])
    assert contents("m") == {"m/a": b"aa", "m/b": b"bb"}
    view.write(file[-1:])
assert contents("m") == {"m/b": b"BBB", "m/c": b"C"} and os.listdir() == ["m"]
EOF
}

@test "an import does not replace what no import made" {
    check <<'EOF'
file = pack({"a": entry(0, 2)}, b"aa")
Path(".as/added.safetensors").write_bytes(file)
os.mkdir("made")
for path in ("added/notes", "made/notes", "file"):
    Path(path).write_text("mine")
before = contents(".")
for name in ("added", "made", "file"):
    try:
        Path(f".as/{name}.safetensors").write_bytes(file)
    except FileExistsError:
        assert contents(".") == before
    else:
        assert False, name
EOF
}

@test "each kind of bad file is refused with its cause, and the old directory stays whole" {
    check <<'EOF'
import re
Path(".as/m.safetensors").write_bytes(pack({"a": entry(0, 2), "b": entry(2, 4)}, b"aabb"))
before = contents(".")
for cause, file in [
    ("overlap|offset", pack({"a": entry(0, 4), "b": entry(2, 6)}, bytes(6))),
    ("gap|offset", pack({"a": entry(0, 2), "b": entry(4, 6)}, bytes(6))),
    ("offset", pack({"a": entry(4, 0, shape=[4])}, bytes(4))),
    ("offset", pack({"a": entry(-4, 0)}, bytes(4))),
    ("offset|shape", pack({"a": entry(0, 4, "F32", [2])}, bytes(4))),
    ("short|ends", pack({"a": entry(0, 400)}, bytes(4))),
    ("short|ends", pack({"a": entry(0, 4)})[:20]),
    ("long|after|past|more", pack({"a": entry(0, 4)}, bytes(5))),
    ("room|large", pack({"a": entry(0, 1 << 45)})),
    ("shape|large|offset", pack({"a": entry(0, 0, shape=[1 << 32, 1 << 32])})),
    ("shape|axes", pack({"a": entry(0, 1, shape=[1] * 9)}, b"x")),
    ("shape", pack({"a": entry(0, 1, shape=[-1, -1])}, b"x")),
    ("F128", pack({"a": entry(0, 16, "F128", [1])}, bytes(16))),
    ("header", struct.pack("<Q", 1 << 40) + b"{}"),
    ("header", struct.pack("<Q", (16 << 20) + 1) + b"{}"),
    ("header|JSON", pack(b'{"a": ')),
    ("header|JSON", pack(b"[]")),
    ("header|JSON", pack(b"[" * 100000)),
    ("duplicate|twice", pack(b'{"a":%s,"a":%s}' % ((json.dumps(entry(0, 1)).encode(),) * 2), b"x")),
    ("metadata", pack({"__metadata__": {"a": 1}})),
]:
    said = refused("m", file)
    assert re.search(cause, said, re.I), (cause, said)
    assert contents(".") == before and os.listdir() == ["m"], said
EOF
}

@test "no tensor's name leads out of the directory, or onto a reserved name" {
    mkdir inner
    cd inner
    check <<'EOF'
for name in ("../out", "a/../../out", "/out", "..", ".", "", ".ctl", ".as", "a\0b", "n" * 300):
    refused("m", pack({name: entry(0, 1)}, b"x"))
    assert os.listdir() == [] and os.listdir("..") == ["inner"], name
EOF
}
