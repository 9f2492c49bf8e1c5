#!/usr/bin/env bats
# A GPU's own kernels, and how their launches are planned. `cpu` has other loops, so tests/doubles/faulty stands in for it.
load ../lib
[[ $DEVICE != cpu ]] || GPUFS=$BUILD/gpufs-faulty DEVICE=0
load ../support/mounted

@test "transpose is NumPy's, for matrices that are small, thin and larger than a tile" {
    py <<'PY'
from block_model import *
transposes_agree("i16", 1)
PY
}

@test "a broadcast map is NumPy's, with rows that end in part of a group" {
    py <<'PY'
from block_model import *
broadcasts_agree("pitched")
PY
}

# bats test_tags=slow
@test "transpose is NumPy's for other sizes of element" {
    py <<'PY'
from block_model import *
for kind, channels in ("u8", 1), ("u8", 3), ("f64", 4):
    transposes_agree(kind, channels)
PY
}

# bats test_tags=slow
@test "map and points are exact over whole buffers, slices and neighbours" {
    py <<'PY'
import block_model, slice_model
block_model.whole_maps_agree()
block_model.broadcasts_agree("linear")
block_model.ragged_rows_agree()
block_model.points_agree()
slice_model.slices_broadcast_into_slices(4)
PY
}

# bats test_tags=slow
@test "a real transform's second half is mirrored, an inverse is scaled, and a middle axis is turned" {
    py <<'PY'
from fourier import near, transformed
data = put("a", noise("f32", (3, 4, 7)))
ctl("fft a spectrum", "fft spectrum back inverse")
near(get("spectrum"), transformed(data))
near(get("back"), data)
data = put("b", noise("c64", (11, 6, 70)))
ctl("fft b b axis=1")
near(get("b"), transformed(data, (1,)))
PY
}

# bats test_tags=slow
@test "cumsum, sort, quantiles, label and a weighted hist agree with their models" {
    py <<'PY'
from array_model import check_cumsum, check_label, check_quantile, check_sort, check_weighted_hist, repeat
import block_model
block_model.running_sums_agree()
repeat(check_cumsum, 1)
repeat(check_sort, 1)
repeat(check_quantile, 2)
repeat(check_label, 4)
repeat(check_weighted_hist, 1)
PY
}

# bats test_tags=slow
@test "every reduction is NumPy's, over other random cases" {
    SEED=$((${SEED:-1} + 1000)) py <<'PY'
import block_model, reduce_model
block_model.first_extremes_agree()
reduce_model.reductions_agree_with_numpy()
PY
}

# bats test_tags=slow
@test "large reductions, which are split among blocks, are accurate and the same each time" {
    py <<'PY'
data = put("a", (noise("f64", (1500, 200)) + 1e6).astype("f4"))
exact = data.astype("f8") - 1e6
for name, axis in ("all", None), ("down", 0), ("across", 1):
    where = "" if axis is None else f"axis={axis}"
    ctl(f"reduce sum_{name}:f64 = sum(a) {where}", f"reduce std_{name}:f64 = std(a) {where}", f"reduce arg_{name} = argmax(a) {where}")
    equal(get(f"sum_{name}"), data.sum(axis, "f8"))
    close(get(f"std_{name}"), exact.std(axis), 1e-9)
    equal(get(f"arg_{name}"), data.argmax(axis))
    first = read(f"std_{name}")
    ctl(f"reduce std_{name} = std(a) {where}")
    assert read(f"std_{name}") == first
PY
}

@test "stats and hist are NumPy's, with a row that ends in part of a group" {
    py <<'PY'
data = put("a", noise("f32", (301, 403)), "layout=pitched")
ctl("hist a counts bins=100")
equal(get("counts"), np.histogram(data, 100)[0])
close([stats("a")[key] for key in ("count", "min", "max", "std")], [data.size, data.min(), data.max(), data.std(dtype="f8")], 1e-7)
PY
}

@test "diff compares a buffer on another device by way of a copy" {
    mkdir "$MNT/cpu/far"
    printf '%s\n' 'alloc a i16 50x40' 'map a = @i' "copy a $MNT/cpu/far/a" 'fill a[7,9:10] 0' >.ctl
    same "$("$GPUFS" diff 'a[5:]' "$MNT/cpu/far/a[5:]" | sed 's/.*: //')" "1 of 1750 values, by up to 359 at [2,9]"
    same "$("$GPUFS" diff "$MNT/cpu/far" . | sed 's/.*: //')" "1 of 2000 values, by up to 359 at [7,9]"
}

@test "a reduction down columns is NumPy's, with rows that end in part of a group" {
    py <<'PY'
from block_model import *
ragged_columns_agree()
data = noise("f32", (600, 35))
data[5, 1], data[0, 2], data[599, 3], data[7:9, 34] = np.nan, np.inf, -np.inf, (np.inf, -np.inf)
put("a", data, "layout=pitched")
ctl("reduce o = std(a) axis=0")
finite = np.isfinite(data).all(0)
equal(np.isnan(get("o")), ~finite)
close(get("o")[finite], data[:, finite].std(0, "f8"), 1e-6)
PY
}

@test "hist is NumPy's where whole values lie on the edges" {
    py <<'PY'
data = put("a", np.r_[-300:300, 2**24 - 40:2**24 + 40, -2**31, 2**31 - 1].astype("i4"))
for bins, low, high in (256, 0, 256), (25, -50, 200), (7, -21, 0), (1, 5, 6), (20, 2**24 - 30, 2**24 + 30), (8, 0.5, 8.5), (4, -2**31, 2**31):
    ctl(f"hist a counts{bins} bins={bins} range={low}:{high}")
    equal(get(f"counts{bins}"), np.histogram(data, bins, (low, high))[0], (bins, low, high))
PY
}

@test "fill sets elements that repeat every 1, 2, 4 or more bytes, wherever they start" {
    py <<'PY'
for layout in LAYOUTS[:2]:
    for value in (7, 7, 7, 7), (1, 2, 1, 2), (1, 2, 3, 4), (1, 2), (1, 2, 3):
        data = put("a", noise("u8", (3, 301, len(value))), f"layout={layout}", True)
        data[1:, 3:] = value
        ctl(f"fill a[1:,3:] {','.join(map(str, value))}")
        equal(get("a"), data, value)
        data[..., 1:] = value[1:]
        ctl(f"fill a[...,1:] {','.join(map(str, value[1:]))}")
        equal(get("a"), data, value)
        data[:] = value
        ctl(f"fill a {','.join(map(str, value))}")
        equal(get("a"), data, value)
        os.unlink("a")
PY
}
