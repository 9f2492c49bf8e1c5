#!/usr/bin/env bats
# Attaching beside a program's own use of CUDA: on a GPU, or else against the stand-in driver.

load ../lib
load ../support/package

setup_file() { install_package; }

setup() {
    need_package
    if [[ $DEVICE == cpu ]]; then
        [[ -e $BUILD/stand-in/libcuda.so.1 ]] || skip "needs a build with the CUDA Toolkit"
        export LD_LIBRARY_PATH=$BUILD/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        mount_gpufs devices=0:cpu
        cd "$MNT/0" || return
    else
        mount_gpufs
        fresh_dir
    fi
}
teardown() { unmount_gpufs; }

@test "attaching and detaching, on any thread, leave the capture of a graph whole" {
    [[ $DEVICE != cpu ]] || need_plain_library
    py <<'PY'
from attaching import *
import ctypes, threading
ctl("alloc a u8 100", "alloc pinned u8 100 memory=pinned")
cuda, context, stream, graph = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), gpufs.attach("a").device) == 0
assert cuda.cuCtxSetCurrent(context) == cuda.cuStreamCreate(ctypes.byref(stream), 1) == 0

def on_another_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()

def captured(work):
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0
    work()
    return cuda.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0

for name in ("a", "pinned"):
    held = [gpufs.attach(name), gpufs.attach(name).__dlpack__(copy=True)]
    assert is_held(name) and captured(held.clear) and not is_held(name)
    assert captured(lambda: held.append(gpufs.attach(name))) and is_held(name)
    assert captured(lambda: on_another_thread(held.clear)) and not is_held(name)
# The thread is as strict as it was.
assert not captured(lambda: cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(1)))
PY
}

@test "PyTorch captures a graph while an attached tensor is freed, and replays it" {
    need_gpu
    need_module torch
    py <<'PY'
from attaching import *
import torch
torch.cuda.set_device(TORCH_DEVICE)
ctl("alloc kept f32 100", "fill kept 1", "alloc freed f32 100")
kept, freed = (torch.from_dlpack(gpufs.attach(name)) for name in ("kept", "freed"))
kept += 1
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    kept += 1
    del freed
    kept += 1
graph.replay()
assert kept.tolist() == [4] * 100 and not is_held("freed")
PY
}

@test "a detach waits for the kernels of every stream, during a capture too" {
    need_gpu
    need_module torch
    py <<'PY'
from attaching import *
import ctypes, torch
copy = ctypes.CDLL("libcuda.so.1").cuMemcpyAsync
torch.cuda.set_device(TORCH_DEVICE)
ctl("alloc a i32 1000", "alloc pinned i32 1000 memory=pinned")
busy, capturing, other = torch.cuda.Stream(), torch.cuda.Stream(), torch.zeros(1000, dtype=torch.int32, device=TORCH_DEVICE)
for name in ("a", "pinned"):
    for value, captures in enumerate((False, True), 1):
        other.fill_(value).add_(0)
        torch.cuda.synchronize()
        tensor, graph = torch.from_dlpack(gpufs.attach(name)), torch.cuda.CUDAGraph()
        # A second attachment keeps the memory mapped, so that unmapping cannot do the waiting.
        again = gpufs.attach(name)
        with torch.cuda.stream(busy):
            torch.cuda._sleep(2_000_000_000)
            assert copy(*map(ctypes.c_uint64, (again.address, other.data_ptr(), 4000, busy.cuda_stream))) == 0
        with torch.cuda.stream(capturing):
            if captures:
                graph.capture_begin()
                other.add_(0)
            del tensor
            if captures:
                graph.capture_end()
        assert busy.query() and np.fromfile(name, "i4").tolist() == [value] * 1000, (name, captures)
        del again
PY
}

@test "pinned memory attaches read-only, whether or not the GPU offers that" {
    printf '%s\n' 'alloc a u8 100 memory=pinned' 'fill a 65' >.ctl
    for switches in "" no-read-only; do
        export GPUFS_STAND_IN=$switches
        "$BUILD/test-attach" -r dump a | cmp - a
        ASAN_OPTIONS=handle_segv=0 TSAN_OPTIONS=handle_segv=0 run "$BUILD/test-attach" -r store a <<<changed
        ((status != 0))
        same "$(tr -d A <a)" ""
    done
}

@test "arrays on a GPU and on the host are published together to either, and retrieved" {
    [[ $DEVICE != cpu ]] || need_plain_library
    py <<'PY'
from attaching import *
from gpufs._copies import memory_of

class OnGpu(gpufs._arrays.Array):
    def __init__(self, array):
        super().__init__(array)
        Path(name := f"source{array.size}").write_bytes(array.tobytes())
        self.buffer = gpufs.attach(name)
        self.device = self.buffer.device
    def dense(self):
        return memory_of(self.buffer._attachment)

gpufs._plan.adopt = lambda array: OnGpu(array) if array.dtype == "u2" else gpufs._arrays.adopt(array)
chance = np.random.default_rng(1)
arrays = {f"{kind}-{size}": chance.integers(256, size=size, dtype=kind) for size in (1, 301, 3 * MIB + 1) for kind in ("u2", "u1")}
small = {name: array for name, array in arrays.items() if array.size < MIB}
for folder in Path("."), Path(os.environ["MNT"], "cpu"):
    for state in arrays, small:
        gpufs.publish(folder / "d", state)
        got = gpufs.retrieve(folder / "d")
        assert all((folder / "d" / name).read_bytes() == array.tobytes() == got[name].tobytes() for name, array in state.items())
    for array in arrays.values():
        gpufs.publish(folder / "x", array)
        assert (folder / "x").read_bytes() == array.tobytes()
PY
}
