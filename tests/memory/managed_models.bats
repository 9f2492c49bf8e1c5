#!/usr/bin/env bats
# The seeded models and the soak, on a device that holds a quarter of their data.
# bats file_tags=last
load ../lib

teardown() { unmount_gpufs; }

# under SIZE PROGRAM ARGUMENT...
under() {
    mount_gpufs "managed=on,size=$1"
    fresh_dir
    EVICTING=1 "$PYTHON" "$TESTS/support/$2" "${@:3}" 3>&-
    (($(awk -v device="device=\"$DEVICE\"" '/^gpufs_device_(evictions|restores)_total/ && index($1, device) && $2 > 20' "$MNT/metrics" | wc -l) == 2))
}

@test "plain files match their model" { under 4M file_model.py "$BATS_TEST_TMPDIR"; }
@test "shaped buffers match their model" { under 8M shape_model.py; }
# bats test_tags=slow
@test "several processes over several streams match a serial order" { under 12M serial_model.py; }
# bats test_tags=slow
@test "the soak passes" { under 16M soak.py "${SOAK_SECONDS:-6}"; }
