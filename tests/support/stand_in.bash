# For tests against the driver in tests/doubles/stand_in, whose header lists its switches.

use_stand_in() {
    once
    [[ -e $BUILD/stand-in/libcuda.so.1 ]] || skip "needs a build with the CUDA Toolkit"
    export LD_LIBRARY_PATH=$BUILD/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export GPUFS_STAND_IN_LOG=$BATS_TEST_TMPDIR/calls
    touch "$GPUFS_STAND_IN_LOG"
}

use_its_cufft() {
    local number
    for number in 10 11 12; do ln -s "$BUILD/stand-in/libcuda.so.1" "$BATS_TEST_TMPDIR/libcufft.so.$number"; done
    LD_LIBRARY_PATH=$BATS_TEST_TMPDIR:$LD_LIBRARY_PATH
}

teardown() { unmount_gpufs; }

# mount_with SWITCHES [OPTION,...]: serves both GPUs unless told otherwise, from the mount's root.
mount_with() {
    export GPUFS_STAND_IN=$1
    mount_gpufs devices=0:1:cpu "${@:2}"
    cd "$MNT" || return
}
