#!/usr/bin/env bats
# Random programs on a small device, against a reference. PROGRAM_STEPS makes the runs longer.
# bats file_tags=slow
load ../lib

teardown() { unmount_gpufs; }

# model STEPS: a GPU takes a second to start each process and each server.
model() {
    local steps=$1
    [[ $DEVICE == cpu ]] || steps=$((steps / 3))
    export SERVER_MAY_DIE='signal 9'
    mount_gpufs size=32M
    "$PYTHON" "$TESTS/support/program_model.py" "${PROGRAM_STEPS:-$steps}" 3>&-
}

@test "programs agree with their model through kills, crashes and restarts" { model 150; }

@test "programs agree with their model when the server lets other threads in at every chance" {
    once
    GPUFS=$BUILD/gpufs-yielding model 120
}

@test "programs agree with their model when the server dies at its commits" {
    once
    export GPUFS=$BUILD/gpufs-mortal GPUFS_FATE=$BATS_TEST_TMPDIR/fate
    truncate -s 16 "$GPUFS_FATE"
    LOSSES=12 model 150
}
