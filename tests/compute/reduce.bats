#!/usr/bin/env bats
# reduce against NumPy.
load ../lib
load ../support/mounted

# bats test_tags=slow
@test "every reduction is NumPy's, over random types, shapes, layouts, slices and axes" {
    py <<'PY'
import reduce_model
reduce_model.reductions_agree_with_numpy()
PY
}

@test "an expression is reduced as it is computed, with broadcasting, slices, coordinates and backticks" {
    py <<'PY'
a, row = put("a", noise("f32", (50, 36))), put("layers.0.bias", noise("f32", 36))
ctl("reduce s = sum((a - `layers.0.bias`) * (a - `layers.0.bias`))", "reduce steps = max(abs(a[1:] - a[:-1])) axis=0",
    "reduce moment = sum(a * @x + a(@x, @y + 1) * @y) axis=1 keepdims")
close(get("s"), np.square(a - row, dtype="f8").sum())
equal(get("steps"), abs(np.diff(a, axis=0)).max(0))
y, x = np.indices(a.shape)
close(get("moment"), (a * x + a[np.minimum(y + 1, 49), x] * y).sum(1, keepdims=True), 1e-4)
assert {info(name)["type"] for name in ("s", "steps", "moment")} == {"f32"}
PY
}

@test "a missing result's type follows the expression, and TYPE or an existing buffer overrides it" {
    py <<'PY'
a = put("a", np.array([200, 100, 255], "u1"))
ctl("alloc cell f64 1")
for line, name, expected in [("count = sum(a > 150)", "i64", 2), ("low = min(a - 255)", "i64", -155), ("half = sum(a * 0.5)", "f32", 277.5),
                             ("full:u8 = sum(a)", "u8", 255), ("cell = mean(a)", "f64", [185]), ("some = max(a > 150)", "bool", True)]:
    ctl(f"reduce {line}")
    out = re.match(r"\w+", line)[0]
    assert info(out)["type"] == name, line
    equal(get(out), expected, line)
PY
}

@test "NaN and infinity spread, are skipped and are found as in NumPy" {
    py <<'PY'
import warnings
warnings.simplefilter("ignore")
nan, inf = np.nan, np.inf
data = put("a", np.array([[1, 5, 5, 1], [1, nan, 9, nan], [nan] * 4, [inf, 1, nan, 2], [inf, -inf, 0, 0], [0] * 4], "f4"))
for op in "sum std min argmax all nanmean nanstd nanmax".split():
    ctl(f"reduce to_{op} = {op}(a) axis=1")
    close(get(f"to_{op}"), getattr(np, op)(data, axis=1), note=op)
PY
}

@test "several empty axes reduce as in NumPy, and have statistics and a histogram" {
    py <<'PY'
for shape in (0, 0), (0, 3, 0), (2, 0, 0, 3):
    for layout in LAYOUTS[:2]:
        data = put("a", np.zeros(shape, "f4"), f"layout={layout}")
        for axes in tuple(range(data.ndim)), tuple(np.flatnonzero(np.equal(shape, 0))), (0,):
            ctl(f"reduce s = sum(a + a[::-1]) axis={spell(axes)}")
            equal(get("s"), data.sum(axes), (shape, axes))
            os.remove("s")
        ctl("hist a[...,::-1] h bins=2")
        assert stats("a")["count"] == 0 and not get("h").any()
        os.remove("a")
PY
}

# bats test_tags=slow
@test "a sum of 2^31 values keeps its digits" {
    py <<'PY'
ctl("alloc down u8 65537,1", "fill down 1", "alloc across u8 32768", "fill across 1", "reduce s:f64 = sum(down * across * 0.1)")
close(get("s"), 0.1 * 65537 * 32768, 1e-13)
PY
}

@test "reductions go in graphs, side by side, and write slices of what they read" {
    py <<'PY'
data = put("a", noise("f64", (300, 400))).copy()
other = put("b", noise("f64", (300, 400)))
ctl("begin g", "reduce a[0,:] = mean(a) axis=0", "reduce s = sum(b)", "reduce a[::-1,-1] = mean(a) axis=1", "end", "replay g 3")
for _ in range(3):
    data[0] = data.mean(0)
    data[::-1, -1] = data.mean(1)
close(get("a"), data, 1e-13)
close(get("s"), other.sum(), 1e-12)
PY
}

@test "a bad reduce names the shapes or the text, and changes nothing" {
    py <<'PY'
ctl("alloc a f32 8x4", "alloc b f32 5", "alloc void f32 0,3", "alloc packed f4e2m1x2 4", "fill b 7")
for line, cause in [
    ("new = sum(a) axis=2", "axis 2.*8x4"), ("new = sum(a) axis=1,-1", "twice"), ("new = sum(a) axis=one", "N,N"), ("new = sum(a + b)", "8x4.*5|5.*8x4"),
    ("b = sum(a) axis=0", "8.*5"), ("b:i32 = sum(a)", "f32, not i32"), ("new = mode(a)", "mode.*sum mean"), ("new = sum(a", "closing"),
    ("new = sum(a) + 1", "part of an expression"), ("new = sum(a, axis=0)", "after the closing"), ("new = sum(a) keepdims keepdims", "repeated"),
    ("new = sum()", "missing"), ("new = a", "usage"), ("sum(a)", "usage"), ("new = sum(1)", "no buffer"), ("new = max(void) axis=0", "no values.*0,3"),
    ("new = sum(packed)", "packed"),
]:
    refused(f"reduce {line}", EINVAL, cause)
assert not os.path.exists("new")
equal(get("b"), [7] * 5)
PY
}
