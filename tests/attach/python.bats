#!/usr/bin/env bats
# The Python package, installed from a wheel.

load ../lib
load ../support/package

setup_file() {
    install_package
    mount_gpufs
}
teardown_file() { unmount_gpufs; }

setup() {
    need_package
    fresh_dir
}

@test "the wheel serves every Python from 3.10, and carries its types" {
    once
    [[ $(echo "$SITE"/../wheels/*) == */gpufs-*-cp310-abi3-linux_*.whl ]]
    ls "$SITE"/gpufs/{py.typed,_native.pyi}
}

# bats test_tags=slow
@test "the package installs from a git URL" {
    once
    need git
    repository=$BATS_TEST_TMPDIR/repository
    copy_sources "$repository"
    git -C "$repository" init -q
    git -C "$repository" add .
    git -C "$repository" -c user.name=test -c user.email=test@example.org commit -qm sources
    pip_offline install --target "$BATS_TEST_TMPDIR/site" "git+file://$repository#subdirectory=tools/python"
    rm -rf "$repository"
    printf hello >a
    PYTHONPATH=$BATS_TEST_TMPDIR/site py <<'PY'
from attaching import *
assert bytes(np.asarray(gpufs.attach("a"))) == b"hello"
PY
}

@test "NumPy sees every type, pitched strides, scalars and empty buffers" {
    once
    py <<'PY'
from attaching import *
types = dict(u8="u1", i8="i1", u16="u2", i16="i2", u32="u4", i32="i4", u64="u8", i64="i8", f16="f2", f32="f4",
             f64="f8", c64="c8", c128="c16")
for name, dtype in types.items():
    expected = np.random.default_rng(1).integers(100, size=(33, 127, 3)).astype(dtype)
    ctl(f"alloc {name} {name}x3 127x33")
    Path(name).write_bytes(expected.tobytes())
    for array in (np.from_dlpack(gpufs.attach(name)), np.asarray(gpufs.attach(name))):
        assert array.dtype == dtype and np.array_equal(array, expected) and not array.flags.contiguous, name
ctl("alloc scalar f64 ()", "fill scalar 2.5", "alloc empty i16 3,0", "alloc mask bool 2", "fill mask 1")
for convert in (np.from_dlpack, np.asarray):
    scalar = convert(gpufs.attach("scalar"))
    assert scalar.shape == () and scalar == 2.5
    assert convert(gpufs.attach("empty")).shape == (3, 0)
assert np.asarray(gpufs.attach("mask")).tolist() == [True, True]
PY
}

@test "a store from NumPy shows in the file, and a map shows in the array" {
    once
    py <<'PY'
from attaching import *
ctl("alloc a i32 5x3")
array = np.asarray(gpufs.attach("a"))
array[...] = np.arange(15).reshape(3, 5)
assert Path("a").read_bytes() == np.arange(15, dtype="i4").tobytes()
ctl("map a = a * 2", "sync")
assert array.ravel().tolist() == list(range(0, 30, 2))
PY
}

@test "an array keeps the mapping alive, and the last one lets go" {
    once
    py <<'PY'
from attaching import *
ctl("alloc a u8 100", "fill a 7")
for convert in (np.from_dlpack, np.asarray):
    view = convert(gpufs.attach("a"))[10:20]
    assert is_held("a") and view.sum() == 70
    del view
    assert not is_held("a")
PY
}

@test "a capsule is legacy or versioned as asked, and an unused one lets go" {
    py <<'PY'
from attaching import *
import pickle
ctl("alloc a u8 100")
for options, name in (({}, "dltensor"), ({"max_version": (0, 8)}, "dltensor"), ({"max_version": (1, 0)}, "dltensor_versioned")):
    capsule = gpufs.attach("a").__dlpack__(**options)
    assert f'"{name}"' in repr(capsule) and is_held("a")
    del capsule
    assert not is_held("a")
buffer = gpufs.attach("a")
assert hasattr(buffer, "__cuda_array_interface__") == ON_GPU != hasattr(buffer, "__array_interface__")
with raises(BufferError):
    buffer.__dlpack__(dl_device=(10, 0))
with raises(TypeError, "one process"):
    pickle.dumps(buffer)
PY
}

@test "a directory of 1,000 tensors attaches with 1,024 descriptors" {
    py <<'PY'
from attaching import *
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
ctl(*(f"alloc t{i} i32 {i + 1}" for i in range(1000)), *(f"fill t{i} {i}" for i in range(1000)))
os.mkdir("below")
buffers = gpufs.attach(".")
assert {name: buffer.shape for name, buffer in buffers.items()} == {f"t{i}": (i + 1,) for i in range(1000)}
assert len(os.listdir("/proc/self/fd")) < 200
if ON_GPU:
    import ctypes
    cuda, context, value = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_int()
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), buffers["t0"].device) == cuda.cuCtxSetCurrent(context) == 0
for i in range(1000):
    if ON_GPU:
        last = ctypes.c_uint64(buffers[f"t{i}"].address + 4 * i)
        assert cuda.cuMemcpyDtoH_v2(ctypes.byref(value), last, ctypes.c_size_t(4)) == 0 and value.value == i
    else:
        assert (np.from_dlpack(buffers[f"t{i}"]) == i).all()
PY
    rm t*
}

@test "a failure to attach is an OSError with its cause and the path" {
    py <<'PY'
from attaching import *
with raises(FileNotFoundError, "'missing'"):
    gpufs.attach("missing")
host = Path(os.environ["BATS_TEST_TMPDIR"], "host")
host.write_text("hello")
with raises(OSError, "not a buffer in a gpufs mount"):
    gpufs.attach(host)
ctl("alloc a u8 100")
os.symlink(host, "b")
try:
    gpufs.attach(".")
except OSError as error:
    assert error.filename == "./b" and not is_held("a")
else:
    raise AssertionError("it did not fail")
PY
}

@test "a forked child attaches by itself, and leaves its parent's attachments alone" {
    once
    py <<'PY'
from attaching import *
ctl("alloc a u8 100", "alloc b u8 100")
a = np.asarray(gpufs.attach("a"))
if os.fork() == 0:
    a[0] = 1
    del a
    np.asarray(gpufs.attach("b"))[0] = 2
    os._exit(0)
assert os.wait()[1] == 0
assert is_held("a") and not is_held("b")
assert (a[0], np.asarray(gpufs.attach("b"))[0]) == (1, 2)
PY
}

@test "publish stores NumPy arrays of any order under any name, and replaces them" {
    py <<'PY'
from attaching import *
grid = np.arange(24).reshape(4, 6)
for array in (grid.astype("f4"), grid.T, grid[::2, ::-3], grid.astype(">u2"), grid > 5, np.float64(2.5), grid[:0], grid[0]):
    gpufs.publish("odd 'name'\n", array)
    stored = np.load(".as/odd 'name'\n.npy")
    assert stored.dtype.name == array.dtype.name and np.array_equal(stored, array), array
picture = np.random.default_rng(1).integers(256, size=(20, 30, 3), dtype="u1")
gpufs.publish(Path("x").resolve(), picture)
assert np.array_equal(Image.open(".as/x.png"), picture)
assert sorted(os.listdir()) == ["odd 'name'\n", "x"]
os.chmod("x", 0o640)
os.symlink("x", "link")
gpufs.publish("link", np.arange(2, dtype="u1"))
assert Path("link").is_symlink() and Path("x").read_bytes() == b"\0\1" and os.stat("x").st_mode & 0o777 == 0o640
PY
}

@test "a publish that fails names its cause, and leaves the old buffer and nothing else" {
    py <<'PY'
from attaching import *
gpufs.publish("x", np.arange(3, dtype="u1"))
with raises(TypeError, "str"):
    gpufs.publish("x", np.array(["text"]))
with raises(OSError, "shape"):
    gpufs.publish("x", np.zeros((1,) * 9))
with raises(OSError, "no room"):
    gpufs.publish("x", np.broadcast_to(np.uint8(0), (1 << 44,)))
with raises(OSError, "not a directory on a gpufs device"):
    gpufs.publish(Path(os.environ["BATS_TEST_TMPDIR"], "x"), [1])
os.mkdir("folder")
with raises(IsADirectoryError):
    gpufs.publish("folder", [1])
assert sorted(os.listdir()) == ["folder", "x"] and Path("x").read_bytes() == b"\0\1\2"
PY
}

@test "PyTorch shares stores and maps both ways, in pitched, bf16, fp8 and scalar tensors, and publishes" {
    need_module torch
    py <<'PY'
from attaching import *
import torch

def cat(name):
    return subprocess.check_output(["cat", name])

def bytes_of(tensor):
    return tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()

ctl("alloc a f32x3 127x33")
assert cat("a") == bytes(127 * 33 * 12)
tensor, values = torch.from_dlpack(gpufs.attach("a")), torch.rand(33, 127, 3)
assert tensor.device == torch.device(TORCH_DEVICE) and not tensor.is_contiguous()
tensor.copy_(values)
assert torch.equal(tensor.cpu(), values) and cat("a") == bytes_of(values)
ctl("map a = a * 2", "sync")
assert torch.equal(tensor.cpu(), values * 2)

for name, dtype in dict(bf16=torch.bfloat16, f8e4m3=torch.float8_e4m3fn, f8e5m2=torch.float8_e5m2, bool=torch.bool,
                        c64=torch.complex64, i64=torch.int64).items():
    for source in (values[..., 0].T * 9, values[0, 0, 0], values[:0]):
        for device in {"cpu", TORCH_DEVICE}:
            gpufs.publish(name, source.to(dtype).to(device))
            assert f"type {name}\n" in Path(f".as/{name}.info").read_text() and cat(name) == bytes_of(source.to(dtype))
        tensor = torch.from_dlpack(gpufs.attach(name))
        assert (tensor.dtype, tensor.shape) == (dtype, source.shape) and bytes_of(tensor) == cat(name), name

ctl("alloc b u8 100", "fill b 3", "alloc pinned i32 4 memory=pinned", "fill pinned 5")
view = torch.from_dlpack(gpufs.attach("b").__dlpack__())[:10]
assert is_held("b") and view.sum() == 30
del view
assert not is_held("b")
pinned = torch.from_dlpack(gpufs.attach("pinned"))
assert pinned.tolist() == [5] * 4 and (not ON_GPU or pinned.is_pinned())
PY
}

# bats test_tags=slow
@test "a second PyTorch process gets the results of one that was killed, from the same copy of the weights" {
    need_module torch
    export PYTHONPATH=$TESTS/attach:$TESTS/support:$PYTHONPATH
    "$PYTHON" -m model first >"$BATS_TEST_TMPDIR/first" 3>&- &
    first=$!
    has_result() { [[ -s $BATS_TEST_TMPDIR/first ]] || is_gone "$first"; }
    eventually has_result
    kill -KILL "$first"
    second=$("$PYTHON" -m model second)
    same "$second" "$(cat "$BATS_TEST_TMPDIR/first")"
}

@test "CuPy attaches by DLPack and by the CUDA array interface, and publishes" {
    need_gpu
    need_module cupy
    py <<'PY'
from attaching import *
import cupy
cupy.cuda.Device(int(os.environ["DEVICE"])).use()
expected = np.random.default_rng(1).random((33, 127, 3), dtype="f4")
ctl("alloc a f32x3 127x33", "alloc scalar i64 ()", "fill scalar 9")
for convert in (cupy.from_dlpack, cupy.asarray):
    Path("a").write_bytes(expected.tobytes())
    array = convert(gpufs.attach("a"))
    assert np.array_equal(array.get(), expected)
    array += 1
    array.device.synchronize()
    assert Path("a").read_bytes() == (expected + 1).tobytes()
    assert convert(gpufs.attach("scalar")).get() == 9
for path in ("copy", f"{os.environ['MNT']}/cpu/copy"):
    gpufs.publish(f"{path}-dict", {"t": array.T, "host": expected})
    assert Path(f"{path}-dict/t").read_bytes() == (expected + 1).T.tobytes()
    gpufs.publish(path, array.T)
    assert Path(path).read_bytes() == (expected + 1).T.tobytes()
PY
}

@test "a directory attaches, and its small buffers' memory returns by itself" {
    py <<'PY'
from attaching import *
names = [f"t{i}" for i in range(10)]
for name in names:
    Path(name).write_text(name)
buffers = gpufs.attach(".")
assert list(buffers) == names == list(gpufs.attach(".", copy=True))
# What they grow by meanwhile goes back with them.
with open("t0", "a") as file:
    file.write("+" * 5000)
ctl("resize t1 7000")
held = used()
del buffers
eventually(lambda: used() <= held - 14 * MIB)
assert Path("t0").read_text() == "t0" + "+" * 5000 and Path("t1").read_text() == "t1".ljust(7000, "\0")
assert all(Path(name).read_text() == name for name in names[2:])
PY
}

@test "shrink gives back at once what an attach took" {
    py <<'PY'
from attaching import *
for name in "abcdefgh":
    Path(name).write_text(name)
buffers = gpufs.attach(".")
held = used()
del buffers
ctl(*(f"shrink {name}" for name in "abcdefgh"), "sync")
assert used() <= held - 12 * MIB and all(Path(name).read_text() == name for name in "abcdefgh")
PY
}

@test "a read-only Buffer says so by every protocol" {
    py <<'PY'
from attaching import *
gpufs.publish("a", np.arange(5))
buffer = gpufs.attach("a", readonly=True)
assert buffer.readonly and not gpufs.attach("a").readonly and values(buffer).tolist() == [0, 1, 2, 3, 4]
if ON_GPU:
    assert buffer.__cuda_array_interface__["data"] == (buffer.address, True)
else:
    assert not np.asarray(buffer).flags.writeable and not np.from_dlpack(buffer).flags.writeable
PY
}

@test "copy=True gives private buffers of a file or a tree, with hard links kept, and holds none of the originals" {
    py <<'PY'
from attaching import *
shared = np.arange(7, dtype="u1")
gpufs.publish("d", {"a": shared, "b": shared, "inner": {"c": np.ones((2, 3))}, "none": np.ones(0)})
Path("d/loose").write_bytes(b"xyz")
tree, one = gpufs.attach("d", copy=True, recursive=True), gpufs.attach("d/a", copy=True)
assert not is_held("d/a") and not is_held("d/loose")
ctl("fill d/a 9", "fill d/inner/c 9", "sync")
assert tree["a"].address == tree["b"].address != one.address and tree["none"].shape == (0,)
assert np.array_equal(values(tree["a"]), shared) and np.array_equal(values(one), shared)
assert np.array_equal(values(tree["inner"]["c"]), np.ones((2, 3))) and bytes(values(tree["loose"])) == b"xyz"
PY
}

@test "from_dlpack with copy=True copies what is attached, though it is read-only, pitched or removed" {
    need_module torch
    py <<'PY'
from attaching import *
import torch
expected = torch.rand(33, 127, 3)
ctl("alloc a f32x3 127x33", "alloc empty u8 0,3", "alloc pinned i32 4 memory=pinned", "fill pinned 5")
Path("a").write_bytes(expected.numpy().tobytes())
buffer = gpufs.attach("a", readonly=True)
os.remove("a")
copy = torch.from_dlpack(buffer, copy=True)
assert copy.device == torch.device(TORCH_DEVICE) and torch.equal(copy.cpu(), expected)
copy += 1
assert torch.equal(torch.from_dlpack(buffer).cpu(), expected)
del buffer
assert torch.equal(copy.cpu(), expected + 1)
assert torch.from_dlpack(gpufs.attach("empty"), copy=True).shape == (0, 3)
array = np.from_dlpack(gpufs.attach("pinned", readonly=True), copy=True)
array += 1
assert array.tolist() == [6] * 4 and np.fromfile("pinned", "i4").tolist() == [5] * 4
PY
}

@test "a nested dict is published and attached as it was, under any names, with hard links for what shares memory" {
    py <<'PY'
from attaching import *
grid = np.arange(24, dtype="f4").reshape(4, 6)
odd = {name: np.array([i]) for i, name in enumerate(["dense/kernel", "dense%2Fkernel", ".ctl", "..", "", "x" * 300, "é\0"])}
tree = {"w": grid, "turned": grid.T, "a/b": {"tied": grid[:], "deep": {"big": grid.astype(">i8")}, "none": {}},
        "scalar": 2.5, "empty": grid[:0], "odd": odd}

def check(got, expected):
    assert list(got) == sorted(expected), list(got)
    for name, value in expected.items():
        check(got[name], value) if isinstance(value, dict) else np.testing.assert_array_equal(values(got[name]), value)

gpufs.publish("d", tree)
check(gpufs.attach("d", recursive=True), tree)
check(gpufs.attach(".", recursive=True, readonly=True), {"d": tree})
check(gpufs.attach("d"), tree)
check(gpufs.attach("d/a%2Fb"), tree["a/b"])
check(gpufs.attach("."), {})
check(gpufs.attach_directory("d"), {name: value for name, value in tree.items() if not isinstance(value, dict)})
assert os.path.samefile("d/w", "d/a%2Fb/tied") and not os.path.samefile("d/w", "d/turned")
assert np.array_equal(np.load("d/.as/turned.npy"), grid.T)
gpufs.publish("d", {"other": grid})
assert os.listdir("d") == ["other"] and os.listdir() == ["d"]
gpufs.publish("d", {})
assert os.listdir("d") == []
PY
}

@test "a dict larger than the frame that it passes through arrives whole" {
    py <<'PY'
from attaching import *
gpufs._load.FRAME, gpufs._load.MAPPED_FROM = 3 * MIB + 1, 100 * MIB
arrays = {f"t{size}": np.random.default_rng(size).integers(256, size=size, dtype="u1") for size in (1, 7 * MIB, 5, 2 * MIB, 0, 9)}
gpufs.publish("d", arrays)
assert all(Path("d", name).read_bytes() == array.tobytes() for name, array in arrays.items())
PY
}

@test "a publish of a dict that fails names its cause, and leaves the old directory and nothing else" {
    py <<'PY'
from attaching import *
one = np.ones(1, "u1")
gpufs.publish("d", {"old": one, "inner": {"x": one + 1}})
loop = {}
loop["again"] = loop
with raises(TypeError, "a/b: gpufs has no type for str"):
    gpufs.publish("d", {"a": {"b": np.array(["text"])}})
with raises(TypeError, "not plain data"):
    gpufs.publish("d", {len: one})
with raises(ValueError, "nested"):
    gpufs.publish("d", loop)
with raises(OSError, "axes"):
    gpufs.publish("d", {"a": np.zeros((1,) * 9)})
with raises(OSError, "no room"):
    gpufs.publish("d", {"a": np.broadcast_to(np.uint8(0), (1 << 44,))})
with raises(OSError, "not a directory on a gpufs device"):
    gpufs.publish(TMP / "d", {"a": one})
with raises(FileExistsError, "not a directory"):
    gpufs.publish("d/old", {"a": one})
Path("d/inner/notes").write_text("mine")
with raises(FileExistsError, '"notes"'):
    gpufs.publish("d", {"a": one})
assert os.listdir() == ["d"] and Path("d/old").read_bytes() == b"\1" and Path("d/inner/notes").read_text() == "mine"
gpufs.publish("d", {"inner": {"notes": one}})
assert Path("d/inner/notes").read_bytes() == b"\1"
PY
}

@test "the default mount is /gpu, or else the user's only one, or root's, and never a stranger's" {
    once
    py <<'PY'
from attaching import *
def choice(**owners):
    lines = [f"2 1 0:9 / /{point.replace('_', chr(92) + '040')} rw shared:1 - fuse.gpufs gpufs rw,user_id={uid},group_id=0\n" for point, uid in owners.items()]
    (TMP / "mounts").write_text("".join(["1 1 0:8 / /gpu rw - tmpfs tmpfs rw\n", *lines, "3 2 0:7 / /covered rw - tmpfs tmpfs rw\n"]))
    return str(gpufs._place._mount())

gpufs._place.MOUNTS, os.geteuid = bytes(TMP / "mounts"), lambda: 1000
os.environ.pop("GPUFS_MOUNT", None)
assert choice(mine=1000, gpu=0) == "/gpu" and choice(roots=0, my_own=1000) == "/my own" and choice(theirs=7, roots=0) == "/roots"
assert choice(covered=1000, mine=1000) == "/mine"
with raises(OSError, "GPUFS_MOUNT"):
    choice(one=1000, two=1000)
with raises(FileNotFoundError, "not mounted"):
    choice(theirs=7)
PY
}

@test "PyTorch publishes a dict from any mix of devices, and gets back each of safetensors' narrow types" {
    need_module torch
    need_module safetensors
    py <<'PY'
from attaching import *
import safetensors.torch, torch
names = ["float8_e8m0fnu", "float8_e4m3fnuz", "float8_e5m2fnuz", "float4_e2m1fn_x2", "bfloat16", "bool", "complex64"]
tensors = {name: torch.randint(2, (5, 16), dtype=torch.uint8).view(getattr(torch, name)) for name in names if hasattr(torch, name)}
on_device = {name: tensor.view(torch.uint8).to(TORCH_DEVICE).view(tensor.dtype) for name, tensor in tensors.items()}
safetensors.torch.save_file(tensors, TMP / "narrow.safetensors")
subprocess.run([os.environ["GPUFS"], "load", TMP / "narrow.safetensors", "loaded"], check=True)
gpufs.publish("host", tensors)
gpufs.publish("mixed", tensors | dict(list(on_device.items())[::2]))
gpufs.publish("device", on_device)
for directory in ("loaded", "host", "mixed", "device"):
    for name, tensor in tensors.items():
        got = torch.from_dlpack(gpufs.attach(directory)[name])
        assert (got.dtype, got.shape) == (tensor.dtype, tensor.shape), (directory, name)
        assert torch.equal(got.view(torch.uint8).cpu(), tensor.view(torch.uint8)), (directory, name)
PY
}
