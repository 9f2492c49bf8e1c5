#!/usr/bin/env bats
# The warning for a launch with an axis that its kernel never reads.
load ../lib

teardown() { unmount_gpufs; }

only_wrong_launches_are_warned_of() {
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
    said = warnings(f"run axes.cu:{launch} v 300")
    assert len(said) == bool(unread) and all(re.search(rf"never reads \S*{unread},", line) for line in said), (launch, said)
assert warnings("begin g", "run axes.cu:scale over=v v 300", "end")
PY
}

@test "a launch with an axis that the kernel never reads draws a warning, and a right launch none" {
    mount_gpufs
    cd "$DEV"
    only_wrong_launches_are_warned_of
}

@test "NVRTC's code draws the same warnings, on a stand-in driver" {
    once
    [[ -e $BUILD/stand-in/libcuda.so.1 ]] || skip "needs a build with the CUDA Toolkit"
    export LD_LIBRARY_PATH=$BUILD/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export GPUFS_STAND_IN_LOG=$BATS_TEST_TMPDIR/calls
    mount_gpufs devices=0:cpu
    cd "$MNT/0"
    only_wrong_launches_are_warned_of
}
