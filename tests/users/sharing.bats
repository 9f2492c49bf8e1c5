#!/usr/bin/env bats
# Several users at once on each other's buffers. SOAK_SECONDS sets the length.
# bats file_tags=last,slow
load ../lib

teardown() { unmount_gpufs; }

@test "users share buffers at random, with no wrong byte or right, and every quota comes back" {
    once
    need_root
    mount_gpufs user_size=256M,user_memory=8M
    fresh_dir
    "$PYTHON" "$TESTS/support/sharing_model.py" "${SOAK_SECONDS:-6}" 3>&-
}

@test "the same holds with packs, on a device that must evict" {
    once
    need_root
    mount_gpufs managed=on,size=32M,user_size=20M,spill=192M,user_memory=8M
    fresh_dir
    EVICTING=1 "$PYTHON" "$TESTS/support/sharing_model.py" "${SOAK_SECONDS:-6}" 3>&-
}
