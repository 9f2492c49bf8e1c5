#!/usr/bin/env bats
# A launch with an axis that its kernel never reads.
load ../lib

teardown() { unmount_gpufs; }

only_wrong_launches_are_stopped() {
    py <<'PY'
kernels("axes.cu")
ctl("alloc v f32 2,300", "alloc row f32 1,300", "alloc volume f32 2,2,2")
def warnings(*lines):
    before = len(log())
    ctl(*lines)
    return [line for line in log()[before:] if line.startswith("warning:")]
for launch, unread in (
    ("scale over=v", "threadIdx.y"), ("scale over=v", "threadIdx.y"), ("scale grid=1x2", "y"), ("scale over=v block=64", "blockIdx.y"),
    ("scale threads=600", ""), ("scale over=row", ""), ("scale_rows over=v", ""), ("deep over=volume", ""),
    ("either<false> over=v", "threadIdx.y"), ("either<true> over=v", ""), ("one_block threads=300", "blockIdx.x"), ("one_block threads=200", ""),
    ("tally over=v", "threadIdx.y"), ("queue grid=4", ""),
):
    line = f"run axes.cu:{launch} v 300"
    if unread and "grid=" not in launch:
        refused(line, cause=rf"never reads \S*{unread},")
        continue
    said = warnings(line)
    assert len(said) == bool(unread) and all(re.search(rf"never reads \S*{unread},", line) for line in said), (launch, said)
assert warnings("begin g", "run axes.cu:scale grid=1x2 v 300", "end")
PY
}

@test "a launch with an axis that the kernel never reads is refused, or with grid= warned of" {
    mount_gpufs
    cd "$DEV"
    only_wrong_launches_are_stopped
}

@test "NVRTC's code is judged in the same way, on a stand-in driver" {
    once
    [[ -e $BUILD/stand-in/libcuda.so.1 ]] || skip "needs a build with the CUDA Toolkit"
    export LD_LIBRARY_PATH=$BUILD/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export GPUFS_STAND_IN_LOG=$BATS_TEST_TMPDIR/calls
    mount_gpufs devices=0:cpu
    cd "$MNT/0"
    only_wrong_launches_are_stopped
}

@test "a kernel that reads no index gets no spare threads" {
    mount_gpufs
    cd "$DEV"
    cat >k.cu <<'CU'
__global__ void once(int *v) { v[0] += 1; }
__global__ void count(int *v) { atomicAdd(v + 1, 1); }
CU
    py <<'PY'
ctl("alloc v i32 2", "run k.cu:once threads=1 v", "run k.cu:count threads=100 v")
refused("run k.cu:once threads=2 v", cause="never reads threadIdx.x")
equal(get("v"), [1, 100])
PY
}
