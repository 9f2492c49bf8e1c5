#!/usr/bin/env bats
# Random expressions over every type. For a longer run: SEED=7 MAP_ROUNDS=20 TEST_TIMEOUT=3600 tests/run FILE
load ../lib
load ../support/mounted

# bats test_tags=slow
@test "random integer expressions are exact, and store to every type" {
    py <<'PY'
import map_model
map_model.integers_are_exact()
PY
}

@test "each integer operator is exact on its own" {
    py <<'PY'
import map_model
map_model.each_operator_is_exact()
PY
}

@test "a store rounds once, from any type to any other" {
    py <<'PY'
import map_model
map_model.stores_round_once()
PY
}

# bats test_tags=slow
@test "operators and functions on floats agree with NumPy, in any mix of types" {
    py <<'PY'
import map_model
map_model.floats_agree_with_numpy()
PY
}
