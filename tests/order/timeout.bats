#!/usr/bin/env bats
# kernel_timeout. Other faults have a mount without it, since a busy GPU may take longer than this to report one.
load ../lib
load ../support/busy
export MOUNT_OPTIONS=kernel_timeout=4

@test "a kernel that outruns kernel_timeout is logged, keeps every other buffer, and the next kernel runs" {
    py <<'PY'
import faults
faults.survive_with_buffers(faults.timeout)
PY
}

# bats test_tags=slow
@test "kernel_timeout counts each kernel's own time, not its wait in the queue" {
    py <<'PY'
ctl(*[hold("a", 1000, value) for value in range(6)], "sync")
assert get("a")[0] == 5
PY
}
