#!/usr/bin/env bats
# Each device call fails in turn, on the test device of tests/doubles/faulty. support/sweep.py says what must then hold.
# bats file_tags=slow

load ../lib

setup() { once; }

@test "a mount that cannot start says why" {
    py <<'PY'
from sweep import *
sweep_mounting()
PY
}

@test "a failed append keeps what the file held, small or large" {
    py <<'PY'
from sweep import *
for size, more in ((100, 5000), (70000, 2 * MIB), (2 * MIB, MIB + 1)):
    sweep(lambda: store("a", noise(size)), lambda: store("a", noise(more), size),
          {"a": noise(size) + noise(more)}, may_change={"a": size}, reaches=["copy", "lane_wait"])
PY
}

@test "a failed read gives an error, never wrong bytes" {
    py <<'PY'
from sweep import *
def read_back():
    with open("a", "rb", buffering=0) as file:
        assert b"".join(iter(lambda: file.read(MIB), b"")) == noise(5 * MIB)
sweep(lambda: store("a", noise(5 * MIB)), read_back, reaches=["copy", "lane_wait"])
PY
}

@test "a failed truncation never shows junk or bytes that were cut off" {
    py <<'PY'
from sweep import *
def work():
    os.truncate("a", 1000)
    os.truncate("a", 5 * MIB)
sweep(lambda: store("a", noise(MIB)), work, {"a": noise(MIB)[:1000].ljust(5 * MIB, b"\0")}, may_change={"a": 1000})
PY
}

@test "a failed alloc leaves no name and no memory" {
    py <<'PY'
from sweep import *
sweep(tuple, lambda: ctl("alloc a u8 3001x1000"), {"a": bytes(3001000)}, reaches=["chunk_create", "range_reserve", "map", "clear"])
sweep(tuple, lambda: ctl("alloc a u8 3001 memory=pinned"), {"a": bytes(3001)}, reaches=["pin"])
PY
}

@test "a failed resize, reserve, shrink or reshape changes nothing" {
    py <<'PY'
from sweep import *
def prepare():
    ctl("alloc a u8 1001x700", "reserve a 2000x1200")
    store("a", noise(700700))
resized = np.pad(np.frombuffer(noise(700700), "u1").reshape(700, 1001)[:500], ((0, 0), (0, 3999)), constant_values=7)
sweep(prepare, lambda: ctl("resize a 5000x500 fill=7"), {"a": resized.tobytes()})
for command in ("reserve a 3000x1200", "shrink a", "reshape a u16 350350"):
    sweep(prepare, lambda: ctl(command))
PY
}

@test "a failed fill or copy keeps every other buffer" {
    py <<'PY'
from sweep import *
def prepare():
    ctl("alloc a u16x3 101x70")
    store("a", noise(42420))
sweep(prepare, lambda: ctl("fill a 1,2,3"), {"a": b"\1\0\2\0\3\0" * 7070}, may_change={"a": 0})
sweep(prepare, lambda: ctl("copy a b"), {"b": noise(42420)}, may_change={"b": 0})
PY
}

@test "a failed move to another device leaves the buffer where it was" {
    py <<'PY'
from sweep import *
def work():
    os.rename("a", "../cpu/a")
    assert Path("../cpu/a").read_bytes() == noise(MIB)
sweep(lambda: store("a", noise(MIB)), work, {"a": None})
PY
}

@test "a failed copy_file_range keeps its source" {
    py <<'PY'
from sweep import *
def work():
    with open("a", "rb") as source, open("b", "wb") as target:
        while os.copy_file_range(source.fileno(), target.fileno(), 8 * MIB):
            pass
        os.fsync(target.fileno())
sweep(lambda: store("a", noise(3 * MIB)), work, {"b": noise(3 * MIB)}, may_change={"b": 0})
PY
}

@test "a failed import leaves the old buffer or directory whole" {
    py <<'PY'
from sweep import *
import io, json

def encodings(seed):
    pixels = np.frombuffer(noise(30000, seed), "u1").reshape(100, 300)
    npy, png = io.BytesIO(), io.BytesIO()
    np.save(npy, pixels)
    Image.fromarray(pixels).save(png, "PNG")
    header = json.dumps({name: {"dtype": "U8", "shape": [15000], "data_offsets": [at, at + 15000]} for name, at in (("x", 0), ("y", 15000))})
    return {"npy": npy.getvalue(), "png": png.getvalue(), "safetensors": len(header).to_bytes(8, "little") + header.encode() + pixels.tobytes()}

old, new, data = encodings(1), encodings(2), noise(30000, 2)
for kind in old:
    view = Path(f".as/a.{kind}")
    expected = {"a/x": data[:15000], "a/y": data[15000:]} if kind == "safetensors" else {"a": data}
    sweep(lambda: view.write_bytes(old[kind]), lambda: view.write_bytes(new[kind]), expected)
PY
}

@test "a failed export gives an error, never a wrong picture or array" {
    py <<'PY'
from sweep import *
import io

def prepare():
    ctl("alloc a u8 300x100")
    store("a", noise(30000))

def export(kind, decode):
    assert np.asarray(decode(io.BytesIO(Path(f".as/a.{kind}").read_bytes())), "u1").tobytes() == noise(30000)

for kind, decode in (("png", Image.open), ("npy", np.load), ("txt", np.loadtxt)):
    sweep(prepare, lambda: export(kind, decode))
PY
}

@test "a failed put leaves the old buffer under the name" {
    py <<'PY'
from sweep import *
source = Path(os.environ["BATS_TEST_TMPDIR"], "a")
source.write_bytes(noise(3 * MIB))
sweep(lambda: store("a", noise(100)), lambda: gpufs("put", source, "."), {"a": noise(3 * MIB)})
PY
}

@test "a failed load leaves the old directory, and a failed move of a pack leaves its bytes" {
    py <<'PY'
from sweep import *
import json, struct

def source(**tensors):
    header, size = {}, 0
    for name, data in tensors.items():
        header[name] = {"dtype": "U8", "shape": [len(data)], "data_offsets": [size, size := size + len(data)]}
    path, text = Path(os.environ["BATS_TEST_TMPDIR"], "".join(tensors)), json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + b"".join(tensors.values()))
    return path

old, new = source(a=noise(3 * MIB), b=noise(100), c=noise(200)), source(d=noise(3 * MIB, 1))
def prepare():
    return gpufs("load", old, "m")
sweep(prepare, lambda: gpufs("load", new, "m"), dict.fromkeys(["m/a", "m/b", "m/c"]) | {"m/d": noise(3 * MIB, 1)},
      reaches=["chunk_create", "copy"])

# A request that cannot be met makes the server move the pack at once.
def remove_and_ask_for_room():
    os.remove("m/a")
    size = dict(line.split(None, 1) for line in Path(".info").read_text().splitlines())["size"]
    try:
        ctl(f"alloc all u8 {size.strip()}")
    except OSError as error:
        assert error.strerror.startswith("No space"), error

sweep(prepare, remove_and_ask_for_room, {"m/a": None}, reaches=["chunk_create", "copy"])
PY
}

@test "a failed eviction or restore loses no byte" {
    py <<'PY'
from sweep import *
def prepare():
    os.mkdir("plain")
    store("plain/large", noise(3 * MIB))
    store("plain/small", noise(100))
    gpufs("load", ".as/plain.safetensors", "pack")
def evicted():
    prepare()
    ctl("evict plain", "evict pack")
def written_since():
    evicted()
    ctl("prefetch pack")
    store("pack/small", noise(100, 1))
sweep(prepare, lambda: ctl("evict plain", "evict pack"), reaches=["copy", "lane_wait"])
sweep(evicted, lambda: ctl("prefetch ."), reaches=["chunk_create", "map", "copy", "lane_wait"])
sweep(written_since, lambda: ctl("evict pack"), reaches=["digest", "copy"])
PY
}

@test "a kernel that cannot be started keeps its inputs, and runs after a reset" {
    py <<'PY'
from sweep import *
# A worker starts while the server exports, so each has a sweep in which the order of calls is fixed.
sweep(lambda: None, lambda: ctl("record started"), reaches=["start"])
def prepare():
    ctl("alloc a u8 300x100", "alloc b u8 300x100", "record started")
    store("a", noise(30000))
sweep(prepare, lambda: ctl("map b = 255 - a"), {"b": bytes(255 - x for x in noise(30000))}, may_change={"b": 0},
      reaches=["chunk_export", "chunk_import", "load", "launch"])
PY
}

@test "a kernel whose array cannot be made keeps the array's bytes" {
    py <<'PY'
from sweep import *
def prepare():
    ctl("alloc a u8 64 layout=array", "alloc b u8 64")
    store("a", noise(64))
    store("k.cu", b"__global__ void k(cudaTextureObject_t a, unsigned char *b) { b[threadIdx.x] = tex1D<unsigned char>(a, threadIdx.x); }")
sweep(prepare, lambda: ctl("run k.cu:k grid=1 block=64 tex:a b"), {"b": noise(64)}, may_change={"b": 0},
      reaches=["array_create", "array_copy", "array_object"])
PY
}
