#!/usr/bin/env bats
# Random types, shapes, layouts and slices through each of these commands, at once and in graphs.
# bats file_tags=slow
load ../lib
load ../support/mounted

@test "sort is NumPy's stable sort, bit for bit" {
    py <<'PY'
from array_model import check_sort, repeat
repeat(check_sort, 6)
PY
}

@test "cumsum is NumPy's" {
    py <<'PY'
from array_model import check_cumsum, repeat
repeat(check_cumsum, 5)
PY
}

@test "medians and quantiles are NumPy's" {
    py <<'PY'
from array_model import check_quantile, repeat
repeat(check_quantile, 6)
PY
}

@test "a weighted hist is NumPy's" {
    py <<'PY'
from array_model import check_weighted_hist, repeat
repeat(check_weighted_hist, 3)
PY
}

@test "label is SciPy's" {
    py <<'PY'
from array_model import check_label, repeat
repeat(check_label, 40)
PY
}
