# For tests against the driver in tests/doubles/stand_in, whose header lists its switches.

setup() {
    once
    [[ -e $BUILD/stand-in/libcuda.so.1 ]] || skip "needs a build with the CUDA Toolkit"
    export LD_LIBRARY_PATH=$BUILD/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export GPUFS_STAND_IN_LOG=$BATS_TEST_TMPDIR/calls
    touch "$GPUFS_STAND_IN_LOG"
}

teardown() { unmount_gpufs; }

# mount_with SWITCHES DEVICES [OPTION,...]: and goes to the mount's root.
mount_with() {
    export GPUFS_STAND_IN=$1
    mount_gpufs "devices=$2" "${@:3}"
    cd "$MNT" || return
}
