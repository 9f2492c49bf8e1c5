#!/usr/bin/env bats
# Whatever runs at once, the result is that of the order of submission.
load ../lib
load ../support/mounted

@test "random commands, reads and writes from several processes over several streams match a serial model" {
    "$PYTHON" "$TESTS/support/serial_model.py" 3>&-
}
