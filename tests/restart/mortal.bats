#!/usr/bin/env bats
# A server that dies at each of its commit points in turn, or at random, and checks its records as it goes.
# bats file_tags=last
load ../lib

setup() {
    export GPUFS=$BUILD/gpufs-mortal GPUFS_FATE=$BATS_TEST_TMPDIR/fate SERVER_MAY_DIE='signal 9'
    truncate -s 16 "$GPUFS_FATE"
}
teardown() { unmount_gpufs; }

# again HOW FILE [FILTER]: those tests, on a mount whose server is replaced all the while.
again() {
    local every=${EVERY_ON_CPU:-0.1}
    [[ $DEVICE == cpu ]] || every=2
    run env KILL_EVERY="$every" KILL_BY="$1" DEVICES="$DEVICE" JOBS=1 FILTER="${3:-}" "$TESTS/run" "$TESTS"/*/"$2.bats" 3>&-
    [[ $status == 0 && ${lines[-1]} =~ ^[1-9][0-9]*\ passed,\ 0\ failed ]]
}

# bats test_tags=slow
@test "whichever commit the server dies at, each request takes effect once, and nothing leaks" {
    [[ -n ${DEATH_STRIDE:-} ]] || once
    mount_gpufs
    fresh_dir
    "$PYTHON" "$TESTS/support/mortal_model.py" "${DEATH_STRIDE:-1}" 3>&-
}

@test "a request that crashes two servers fails alone, and one that crashes one is done" {
    SERVER_MAY_DIE='signal 6'
    mount_gpufs
    cd "$MNT/cpu"
    py <<'PY'
write("kept", "bytes")
fate = np.memmap(os.environ["GPUFS_FATE"], "i8")
reader = fork(lambda: [equal(read("kept"), b"bytes") for _ in range(2000)])
fate[1] = 99
with raises(EIO):
    os.mkdir("poison")
join(reader)
assert os.listdir() == ["kept"] and status()["restarts"] == "2"
fate[1] = 1
os.mkdir("poison")
assert status()["restarts"] == "3"
PY
    grep -q "fails: it has crashed 2 servers" "$SERVER_LOG"
}

# So often that a kill nearly always lands in the reply to a read.
# bats test_tags=slow
@test "plain files agree with their model through kills" { EVERY_ON_CPU=0.03 again kill files random; }
@test "shaped buffers agree with their model through kills" { again kill reshaping random; }
# bats test_tags=slow
@test "the soak passes through kills" { again kill soak; }
@test "streams agree with a serial order through restarts" { again restart serial; }
