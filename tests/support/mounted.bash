# One mount for the whole file, with MOUNT_OPTIONS, and a new directory for each test.

setup_file() { mount_gpufs ${MOUNT_OPTIONS:+"$MOUNT_OPTIONS"}; }
teardown_file() { unmount_gpufs; }

setup() { fresh_dir; }

# A failed test may have left a kernel running, which the next must not wait for.
teardown() {
    cd /
    [[ -d $TEST_DIR ]] || return 0
    tail -n 15 "$TEST_DIR/.log" | cut -c 1-300
    echo reset >"$TEST_DIR/.ctl"
    rm -rf "$TEST_DIR"
}
