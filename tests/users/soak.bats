#!/usr/bin/env bats
# Everything at once, while clients and workers are killed. SOAK_SECONDS sets the length.
# bats file_tags=last,slow
load ../lib
load ../support/mounted

@test "32 clients mix verified work while clients and workers die, with no wrong byte, hang or leak" {
    "$PYTHON" "$TESTS/support/soak.py" "${SOAK_SECONDS:-6}" 3>&-
}
