#!/usr/bin/env bats
# .as/DIR.safetensors, both ways.

load ../lib
load ../support/package

setup_file() { mount_gpufs; }
teardown_file() { unmount_gpufs; }
setup() { fresh_dir; }

@test "what the safetensors package saves imports by cp and by put, and exports as it loads" {
    need_module safetensors
    py <<'PY'
from tensors import *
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
PY
}

@test "every type of the format keeps its shape and bytes, by cp and by put" {
    py <<'PY'
from tensors import *
types = {"BOOL": ("bool", 8), "BF16": ("bf16", 16), "C64": ("c64", 64), "F8_E4M3": ("f8e4m3", 8), "F8_E5M2": ("f8e5m2", 8),
         "F8_E4M3FNUZ": ("f8e4m3z", 8), "F8_E5M2FNUZ": ("f8e5m2z", 8), "F8_E8M0": ("f8e8m0", 8)}
types |= {f"{kind}{bits}": (f"{kind.lower()}{bits}", bits) for kind in "UIF" for bits in (8, 16, 32, 64) if f"{kind}{bits}" != "F8"}
packed = {"F4": ("f4e2m1x2", 4), "F6_E2M3": ("f6e2m3x4", 6), "F6_E3M2": ("f6e3m2x4", 6)}
header, size = {}, 0
for dtype, (_, bits) in (types | packed).items():
    header[dtype] = entry(size, size := size + 3 * 12 * bits // 8, dtype, [3, 12])
(HOST / "m.safetensors").write_bytes(file := pack(header, data := os.urandom(size)))
for copy in (["cp"], [os.environ["GPUFS"], "put"]):
    subprocess.check_call([*copy, HOST / "m.safetensors", ".as/"])
    for dtype, (name, _) in (types | packed).items():
        assert (info("m", dtype)["type"], info("m", dtype)["shape"]) == (name, f"3,{12 // int(name[-1]) if dtype in packed else 12}")
        assert Path("m", dtype).read_bytes() == data[slice(*header[dtype]["data_offsets"])]
    exported = Path(".as/m.safetensors").read_bytes()
    assert unpack(exported) == unpack(file)
    places = json.loads(exported[8 : -len(data)])
    assert all((len(exported) - len(data) + places[dtype]["data_offsets"][0]) % (bits // 8) == 0 for dtype, (_, bits) in types.items())
    subprocess.check_call(["rm", "-r", "m"])
PY
}

@test "every type that the safetensors package lists loads, and comes back as the package reads it" {
    need_module safetensors
    py <<'PY'
from tensors import *
import safetensors
try:
    safetensors.deserialize(pack({"a": entry(0, 0, "unheard of")}))
except Exception as error:
    dtypes = re.findall(r"`([A-Z]\w+)`", str(error))
# Old versions list nothing.
for dtype in {"BOOL", "F32", *dtypes}:
    size = 8 if dtype == "BOOL" else int(re.search(r"\d+", dtype)[0])
    file = pack({"dense/kernel": entry(0, size, dtype, [2, 4])}, os.urandom(size))
    Path(".as/m.safetensors").write_bytes(file)
    assert safetensors.deserialize(Path(".as/m.safetensors").read_bytes()) == safetensors.deserialize(file), dtype
PY
}

@test "packed rows that are not whole bytes get one axis, and their shape back until they are changed" {
    py <<'PY'
from tensors import *
file = pack({"a": entry(0, 3, "F4", [2, 3]), "b": entry(3, 12, "F6_E3M2", [2, 3, 2]), "c": entry(12, 12, "F4", [0, 1])}, os.urandom(12))
Path(".as/m.safetensors").write_bytes(file)
assert [info("m", name)["shape"] for name in "abc"] == ["3", "3", "0"]
assert unpack(Path(".as/m.safetensors").read_bytes()) == unpack(file)
Path("m/.ctl").write_text("resize a 4\nreshape b u8 9\nalloc d f4e2m1x2 ()\nalloc e f6e2m3x4 5x2\n")
assert {name: tensor[:2] for name, tensor in unpack(Path(".as/m.safetensors").read_bytes())[1].items()} == {
    "a": ("F4", [8]), "b": ("U8", [9]), "c": ("F4", [0, 1]), "d": ("F4", [2]), "e": ("F6_E2M3", [2, 20])}
PY
}

@test "a packed buffer is copied and resized, and whatever would read its values refuses it" {
    py <<'PY'
for name, size in (("f4e2m1x2", 1), ("f6e2m3x4", 3)):
    ctl(f"alloc a {name} 5x2")
    write("a", data := rng.bytes(10 * size))
    ctl("copy a b", "resize b 5x3")
    assert read("b") == data + bytes(5 * size) and info("b")["type"] == name
    for line in ("fill a 1", "resize a 9x9 fill=1", "transpose a t", "png a p", "map o = a", "points a p where @x > 0", "matmul a a o"):
        refused(line, cause=name[:6])
    for extension in ("npy", "txt", "png", "stats"):
        with raises(EINVAL):
            read(f".as/a.{extension}")
        assert name[:6] in errors()[-1] and f"a.{extension}" in errors()[-1]
    for line in (f"alloc c {name[:-1]}3 4", f"alloc c {name}x2 4", f"alloc c {name} 4 layout=array"):
        refused(line)
    os.unlink("a")
    os.unlink("b")
PY
}

@test "the FNUZ and E8M0 floats have the values of their definitions, and fill rounds to the nearest" {
    py <<'PY'
codes = np.arange(256)
def fnuz(fraction_bits, bias):
    exponent, fraction = (codes & 127) >> fraction_bits, codes % (1 << fraction_bits) / (1 << fraction_bits)
    size = np.where(exponent, 1 + fraction, fraction) * 2.0 ** (np.maximum(exponent, 1) - bias)
    return np.where(codes == 128, np.nan, np.where(codes > 128, -size, size))
for name, values in (("f8e4m3z", fnuz(3, 8)), ("f8e5m2z", fnuz(2, 16)), ("f8e8m0", np.where(codes == 255, np.nan, 2.0 ** (codes - 127)))):
    put(name, codes.astype("u1"), type_name=name)
    equal(np.load(f".as/{name}.npy"), values, name)
    equal(np.loadtxt(f".as/{name}.txt", "f4"), values, name)
    for code, value in enumerate(values.tolist()):
        ctl(f"fill {name} {value * (1.02, 1, 0.98)[code % 3]!r}")
        assert read(name)[0] == code, (name, value)
    refused(f"fill {name} {np.nanmax(values) * 1.5}", cause="can hold")
ctl("fill f8e4m3z -1e-9")
assert read("f8e4m3z")[0] == 0
for value in ("0", "-1", "1e-60"):
    refused(f"fill f8e8m0 {value}", cause="can hold")
PY
}

@test "a directory made by hand exports dense, with channels last and the size that stat gives" {
    mkdir m m/below
    printf 'alloc m/picture u16x3 101x7\nalloc m/sum i32 4\nfill m/sum 9\n' >.ctl
    head -c $((101 * 7 * 6)) /dev/urandom >m/picture
    printf hello >m/plain
    py <<'PY'
from tensors import *
file = Path(".as/m.safetensors").read_bytes()
assert os.stat(".as/m.safetensors").st_size == len(file) and "m.safetensors" in os.listdir(".as")
assert unpack(file)[1] == {"picture": ("U16", [7, 101, 3], Path("m/picture").read_bytes()),
                           "sum": ("I32", [4], struct.pack("<4i", 9, 9, 9, 9)), "plain": ("U8", [5], b"hello")}
PY
}

@test "tensors may lie in any order, and the file may come a few bytes at a time" {
    py <<'PY'
from tensors import *
file = pack({"z": entry(0, 3), "b": entry(7, 9), "a": entry(3, 7, "F32", [])}, b"123456789")
with open(".as/m.SafeTensors", "wb", buffering=0) as viewed:
    for at in range(0, len(file), 5):
        viewed.write(file[at : at + 5])
assert contents("m") == {"m/z": b"123", "m/a": b"4567", "m/b": b"89"}
PY
}

@test "an import replaces the whole directory, and only when it is complete" {
    py <<'PY'
from tensors import *
Path(".as/m.safetensors").write_bytes(pack({"a": entry(0, 2), "b": entry(2, 4)}, b"aabb"))
file = pack({"b": entry(0, 3), "c": entry(3, 4)}, b"BBBC")
with open(".as/m.safetensors", "wb", buffering=0) as viewed:
    viewed.write(file[:-1])
    assert contents("m") == {"m/a": b"aa", "m/b": b"bb"}
    viewed.write(file[-1:])
assert contents("m") == {"m/b": b"BBB", "m/c": b"C"} and os.listdir() == ["m"]
PY
}

@test "an import does not replace what no import made" {
    py <<'PY'
from tensors import *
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
        raise AssertionError(name)
PY
}

@test "each kind of bad file is refused with its cause, and the old directory stays whole" {
    py <<'PY'
from tensors import *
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
    ("another format", struct.pack("<Q", 1 << 40) + b"{}"),
    ("another format", b"<html>Not Found</html>"),
    ("another format", b"PK\3\4\0\0\x08\x08" + bytes(64)),
    ("header is limited", struct.pack("<Q", 100_000_001) + b"{}"),
    ("short.*header", struct.pack("<Q", 100_000_000) + b"{}"),
    ("whole bytes", pack({"a": entry(0, 2, "F4", [3])}, bytes(2))),
    ("offset", pack({"a": entry(0, 4, "F6_E2M3", [4])}, bytes(4))),
    ("limit", pack({"a": entry(0, 1) | {"more": [{}] * 20000}}, b"x")),
    ("JSON", pack(b'{"a":%s,}' % json.dumps(entry(0, 1)).encode(), b"x")),
    ("JSON", pack(b"{}\0")),
    ("JSON", pack(b'{"\xff":1}')),
    ("metadata", pack(b'{"__metadata__":{},"__metadata__":{}}')),
    ("header|JSON", pack(b'{"a": ')),
    ("header|JSON", pack(b"[]")),
    ("header|JSON", pack(b"[" * 100000)),
    ("duplicate|twice", pack(b'{"a":%s,"a":%s}' % ((json.dumps(entry(0, 1)).encode(),) * 2), b"x")),
    ("metadata", pack({"__metadata__": {"a": 1}})),
]:
    said = refused("m", file)
    assert re.search(cause, said, re.I), (cause, said)
    assert contents(".") == before and os.listdir() == ["m"], said
PY
}

@test "any name gets a file of its own inside the directory, and is given back by export" {
    mkdir inner
    cd inner
    py <<'PY'
from tensors import *
files = {"dense/kernel": "dense%2Fkernel", "../out": "..%2Fout", "/out": "%2Fout", "..": "%2E.", ".": "%2E", "": "%", ".ctl": "%2Ectl",
         ".as": "%2Eas", "a\0b": "a%00b", "a": "a", "x%2Fy": "x%2Fy", "x%2Fy~1": "x%2Fy~1", "n" * 255: "n" * 255, "__metadata__\0": "__metadata__%00"}
numbered = ["x/y", "p/q%2Fr", "p%2Fq/r", "n" * 256, "n" * 300 + "a", "n" * 300 + "b", "/" * 100, "a" + "✓" * 100, "n" * 1_000_000]
names = [*numbered, *files]
file = pack({name: entry(i, i + 1) for i, name in enumerate(names)}, bytes(range(len(names))))
(HOST / "m.safetensors").write_bytes(file)
for copy in (["cp"], [os.environ["GPUFS"], "put"]):
    subprocess.check_call([*copy, HOST / "m.safetensors", ".as/"])
    assert os.listdir() == ["m"] and os.listdir("..") == ["inner"]
    stored = {names[Path("m", name.decode()).read_bytes()[0]]: name.decode() for name in os.listdir(b"m")}
    assert len(stored) == len(names) and files.items() <= stored.items() and stored["x/y"] == "x%2Fy~2", stored
    assert unpack(Path(".as/m.safetensors").read_bytes()) == unpack(file)
PY
}

@test "a recorded name outlasts new contents and a move of its directory, but not a rename" {
    py <<'PY'
from tensors import *
Path(".as/m.safetensors").write_bytes(pack({"a/b": entry(0, 1), "c/d": entry(1, 2)}, b"12"))
np.save("m/.as/a%2Fb.npy", np.frombuffer(b"new", "u1"))
os.rename("m/c%2Fd", "m/e%2Ff")
os.link("m/a%2Fb", "m/tied")
os.rename("m", "n")
assert {name: tensor[2] for name, tensor in unpack(Path(".as/n.safetensors").read_bytes())[1].items()} == {
    "a/b": b"new", "tied": b"new", "e%2Ff": b"2"}
PY
}

@test "a header may be spelled in any way that the format's own reader takes" {
    py <<'PY'
from tensors import *
tensor = b'{ "more" : [{}, 1e5, null], "data_offsets" : [0, 1], "shape" : [1], "dtype" : "U8" }'
for header, metadata in (
    (b' \n{ "a" : %s }\t\r\n' % tensor, None), (b'{"\\u0061":%s,"__metadata__":null}' % tensor, None), (b'{"a":["U8",[1],[0,1]]}', None),
    (b'{"__metadata__":{"k":"a\\u0000b","\\u0000":"\\ud83d\\ude00"},"a":%s}' % tensor, {"k": "a\0b", "\0": "\U0001f600"}),
    (b'{"a":%s,"__metadata__":{"k":"1","k":"2"}}' % tensor, {"k": "2"}), (b'{"a":%s,"__metadata__":{ }}' % tensor, {}),
):
    Path(".as/m.safetensors").write_bytes(pack(header, b"x"))
    assert unpack(Path(".as/m.safetensors").read_bytes()) == (metadata, {"a": ("U8", [1], b"x")}), header
    assert json.loads(Path(".as/m.metadata").read_text()) == (metadata or {})
PY
}

@test "any directory has DIR.metadata, which is not listed and cannot be written" {
    mkdir m
    touch file
    same "$(<.as/m.metadata)" '{}'
    same "$(echo .as/m.*)" .as/m.safetensors
    [[ ! -e .as/file.metadata ]]
    fails_with denied sh -c 'echo {} >.as/m.metadata'
}

# bats test_tags=slow
@test "a header at the format's limit goes in and out, through a few times its size in memory" {
    py <<'PY'
import json
limit, count = 100_000_000, 30_000
header = {"__metadata__": {f"{i:06}": "" for i in range(1_000_000)} | {"long": ""}}
header |= {f"t/{i:05}": {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]} for i in range(count)}
def compact():
    return json.dumps(header, separators=(",", ":")).encode()
header["__metadata__"]["long"] = "x" * (limit - len(compact()))
file = limit.to_bytes(8, "little") + compact()
write(f"/proc/{server()}/clear_refs", "5")
before = proc_bytes(server(), "VmHWM")
write(".as/m.safetensors", file)
assert len(os.listdir("m")) == count and read(".as/m.safetensors") == file
assert json.loads(read(".as/m.metadata")) == header["__metadata__"]
assert sanitized() or proc_bytes(server(), "VmHWM") - before < 6 * limit
write("m/one more", "x")
with raises(EFBIG):
    read(".as/m.safetensors")
assert "100000000" in errors()[-1]
shutil.rmtree("m")
PY
}

@test "an export says in the log what it leaves out, and a stat says nothing" {
    mkdir -p m/below m/beside whole
    touch m/a whole/a
    ln -s a m/link
    stat .as/m.safetensors
    cat .as/whole.safetensors >/dev/null
    same "$(<.log)" ''
    cat .as/m.safetensors >/dev/null
    same "$(<.log)" 'warning: read .as/m.safetensors: only buffers are exported, which leaves out the subdirectory "below" and 2 more'
}
