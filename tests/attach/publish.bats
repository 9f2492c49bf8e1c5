#!/usr/bin/env bats
# gpufs.publish stores the values that an array shows, or refuses it, and leaves nothing else behind.

load ../lib
load ../support/package

setup_file() {
    install_package
    mount_gpufs
    export SERVER_MAY_DIE='signal 9'
}
teardown_file() { unmount_gpufs; }

setup() {
    need_package
    fresh_dir
}

@test "tensors that compute their values are stored as those values, and linked only to themselves" {
    need_module torch
    py <<'PY'
from attaching import *
import torch
from torch.utils._pytree import tree_map_only

class Scaled(torch.Tensor):
    """As a quantizer's: a wrapper with no address, or else one that shares the address of its codes."""
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, codes, scale, wraps):
        self = cls._make_wrapper_subclass(cls, codes.shape, device=codes.device) if wraps else cls._make_subclass(cls, codes)
        self.codes, self.scale, self.wraps = codes, scale, wraps
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        if function is torch.ops.aten.detach.default:
            return cls(arguments[0].codes, arguments[0].scale, arguments[0].wraps)
        return function(*tree_map_only(cls, lambda each: each.codes * each.scale, arguments), **keywords or {})

for device in {"cpu", TORCH_DEVICE}:
    codes = torch.arange(6.0, device=device).reshape(2, 3)
    for wraps in (True, False):
        double, triple = Scaled(codes, 2, wraps), Scaled(codes, 3, wraps)
        gpufs.publish("d", {"codes": codes, "double": double, "triple": triple, "tied": double})
        gpufs.publish("alone", triple)
        for name, scale in {"d/codes": 1, "d/double": 2, "d/triple": 3, "alone": 3}.items():
            assert np.fromfile(name, "f4").tolist() == [scale * i for i in range(6)], (device, wraps, name)
        assert os.path.samefile("d/double", "d/tied")
PY
}

@test "views of one memory that show different values are each stored as they show" {
    need_module torch
    py <<'PY'
from attaching import *
import torch
for device in {"cpu", TORCH_DEVICE}:
    z, small = torch.tensor([[1 + 2j, 3 - 4j], [5j, 6]], device=device), torch.tensor([1, -2], dtype=torch.int8, device=device)
    tensors = {"z": z, "conj": z.conj(), "imag": z.imag, "negated": z.conj().imag, "turned": z.T, "bits": z.view(torch.int64),
               "row": z[0], "repeated": z[0].expand(2, 2), "small": small, "small negated": small._neg_view(),
               "zeros": torch._efficientzerotensor(3, device=device)}
    gpufs.publish("d", tensors)
    for name, tensor in tensors.items():
        assert np.load(f"d/.as/{name}.npy").tolist() == tensor.clone().tolist(), (device, name)
PY
}

@test "arrays that are made as they are asked for, and freed at once, are not taken for each other" {
    py <<'PY'
from attaching import *
from collections.abc import Mapping

class Lazy(Mapping):
    def __len__(self):
        return 50
    def __iter__(self):
        return map(str, range(50))
    def __getitem__(self, name):
        return np.full(4, int(name)) if int(name) % 2 else [int(name)] * 4

gpufs.publish("d", Lazy())
assert all(np.fromfile(f"d/{i}", "i8").tolist() == [i] * 4 for i in range(50))
PY
}

@test "what has no values of a buffer's kind is refused by its name, and the old ones stay" {
    need_module torch
    py <<'PY'
from attaching import *
import torch, warnings
from torch._subclasses import FakeTensorMode
warnings.simplefilter("ignore")
ones = torch.ones(2, 2)
gpufs.publish("d", {"x": ones})
for array, cause in (
    (ones.to("meta"), "no values"),
    (FakeTensorMode(allow_non_fake_inputs=True).from_tensor(ones), "no values"),
    (ones.to_sparse(), "dense"),
    (ones.to_sparse_csr(), "dense"),
    (torch.nested.nested_tensor([ones, ones[:1]]), "dense"),
    (torch.quantize_per_tensor(ones, 0.5, 0, torch.quint4x2), "quint4x2"),
    (torch.masked.masked_tensor(ones, torch.eye(2).bool()), "no mask"),
    (np.ma.masked_equal([1, 2], 2), "no mask"),
):
    with raises(TypeError, "x: "):
        gpufs.publish("d", {"x": array})
    with raises(TypeError, cause):
        gpufs.publish("d/x", array)
    assert os.listdir("d") == ["x"] and np.fromfile("d/x", "f4").tolist() == [1] * 4
gpufs.publish("whole", np.ma.masked_equal([1, 2], 3))
assert np.fromfile("whole", "i8").tolist() == [1, 2]
PY
}

@test "a publish that is killed half-way leaves the old buffer, and no other name or memory" {
    py <<'PY'
from attaching import *
import signal
gpufs.publish("x", np.arange(3, dtype="u1"))
before = used()
for number in (signal.SIGTERM, signal.SIGKILL):
    if os.fork() == 0:
        gpufs._arrays.Array.dense = lambda array: signal.raise_signal(number) if used() > before else os._exit(1)
        gpufs.publish("x", np.ones(20 * MIB, "u1"))
    assert os.waitstatus_to_exitcode(os.wait()[1]) == -number
    assert os.listdir() == ["x"] and Path("x").read_bytes() == b"\0\1\2"
    eventually(lambda: used() <= before)
PY
}

@test "a key may start with .publish-, and publishing one member does not block the next dict" {
    py <<'PY'
from attaching import *
gpufs.publish("d", {".publish-1": [1], "member": [2]})
assert list(gpufs.attach("d")) == [".publish-1", "member"]
old = gpufs.attach("d/member")
gpufs.publish("d/member", [3, 4])
assert values(old).tolist() == [2] and values(gpufs.attach("d")["member"]).tolist() == [3, 4]
gpufs.publish("d", {"other": [5]})
assert os.listdir("d") == ["other"]
PY
}

@test "a publish goes on when the server is lost half-way" {
    py <<'PY'
from attaching import *
dense = gpufs._arrays.Array.dense
def crash_first(array):
    gpufs._arrays.Array.dense = dense
    crash()
    return dense(array)
for path, what, member in (("x", [1, 2], "x"), ("y", [1, 2] * 5000, "y"), ("d", {"x": [1, 2]}, "d/x")):
    gpufs._arrays.Array.dense = crash_first
    gpufs.publish(path, what)
    assert np.fromfile(member, "i8").tolist()[-2:] == [1, 2]
assert sorted(os.listdir()) == ["d", "x", "y"]
PY
}

@test "an array of any size around that of one request replaces the last, whether or not anyone looked at that" {
    py <<'PY'
from attaching import *
for size in 0, 1, gpufs._load.PARCEL, gpufs._load.PARCEL + 1:
    for value in range(1, 7):
        changed = os.stat(".").st_mtime_ns
        gpufs.publish("x", np.full(size, value, "u1"))
        assert os.stat(".").st_mtime_ns > changed
        if value % 3 == 0:
            assert Path("x").read_bytes() == bytes([value]) * size
    for name in ".", "..", ".ctl", "x/below", "n" * 300:
        with raises(OSError):
            gpufs.publish(name, np.ones(size, "u1"))
assert os.listdir() == ["x"]
PY
}

@test "threads and forked children that publish at once each store their own values" {
    py <<'PY'
from attaching import *
from concurrent.futures import ThreadPoolExecutor
def publish(number):
    for _ in range(20):
        gpufs.publish(f"x{number}", np.full(MIB, number, "u1"))
        assert Path(f"x{number}").read_bytes() == bytes([number]) * MIB
publish(0)
for number in (1, 2):
    if os.fork() == 0:
        publish(number)
        os._exit(0)
list(ThreadPoolExecutor().map(publish, (3, 4)))
assert os.wait()[1] == os.wait()[1] == 0
PY
}

@test "a large array arrives whole in any order of axes or bytes, and is left with no one attached" {
    py <<'PY'
from attaching import *
grid = np.arange(3 * MIB, dtype="u4").reshape(1024, -1)
for array in grid, grid.T, grid[::-2], grid.astype(">u4"):
    gpufs.publish("x", array)
    assert np.array_equal(np.load(".as/x.npy"), array) and "attached no" in Path(".as/x.info").read_text()
PY
}
