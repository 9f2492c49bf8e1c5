# For tests of `gpufs exec`. On a GPU they use its driver, and on cpu the stand-in. GPU is the device's number.

# mount_for_exec [OPTION,...]
mount_for_exec() {
    export GPU=$DEVICE
    if [[ $DEVICE != cpu ]]; then
        mount_gpufs "$@"
    elif [[ -e $BUILD/stand-in/libcuda.so.1 ]]; then
        export GPU=0 LD_LIBRARY_PATH=$BUILD/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
        export GPUFS_STAND_IN_LOG=${BATS_TEST_TMPDIR:-$BATS_FILE_TMPDIR}/calls
        mount_gpufs devices=0:1:cpu "$@"
    fi
    export GPUFS_MOUNT=${MNT:-}
}

need_exec() {
    [[ -e $BUILD/libgpufs-exec.so ]] || skip "needs a build with the CUDA Toolkit"
    need_plain_library
    export NAME=app$BATS_TEST_NUMBER
    cd "$BATS_TEST_TMPDIR" || return
}

# exec_py [OPTION...]: as `py`, under `gpufs exec --name $NAME`.
exec_py() {
    PYTHONPATH=$TESTS/support${PYTHONPATH:+:$PYTHONPATH} "$GPUFS" exec --name "$NAME" "$@" \
        "$PYTHON" -c 'import harness; harness.run_stdin()' 3>&-
}

# with_and_without: the Python on standard input prints the same under `gpufs exec` as it does alone.
with_and_without() {
    cat >script
    py <script >alone
    exec_py "$@" <script >under
    [[ -s alone ]]
    diff alone under
}

is_absent() { [[ ! -e $1 ]]; }
