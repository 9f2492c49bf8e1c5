#!/usr/bin/env bats
# What a mistake in an expression is told. driver.bats asks NVRTC the same.
load ../lib
load ../support/mounted

@test "a mistake in an expression gets one line, in the user's terms" {
    py <<'PY'
import mistakes
mistakes.check()
PY
}
