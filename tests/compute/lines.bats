#!/usr/bin/env bats
# sort, cumsum, quantiles, label and weights, each at its edges. array_model.bats has the random cases.
load ../lib
load ../support/mounted

@test "sort is stable, keeps NaN last in either order, and works in place" {
    py <<'PY'
put("a", np.array([[2, np.nan, -0.0, 0.0, -np.inf, 2], [3, 3, 1, np.inf, 3, -1]], "f4"))
ctl("sort a up indices", "sort a down indices descending", "sort a[:,:0] none", "sort a a axis=0")
equal(get("up"), [[4, 2, 3, 0, 5, 1], [5, 2, 0, 1, 4, 3]])
equal(get("down"), [[0, 5, 2, 3, 4, 1], [3, 0, 1, 4, 2, 5]])
equal(get("a"), [[2, 3, 0, 0, -np.inf, -1], [3, np.nan, 1, np.inf, 3, 2]])
assert get("none").shape == (2, 0)
PY
}

# bats test_tags=slow
@test "long lines are sorted and summed onto slices that overlap them" {
    py <<'PY'
data = put("a", noise("u8", (3, 50_000))).copy()
ctl("sort a[:2] a[1:,::-1]", "sort a[0] a[0,:]")
equal(get("a"), [np.sort(data[0]), *np.sort(data[:2])[:, ::-1]])
data = put("b", noise("i64", 3_000_000))
ctl("cumsum b[:-1] b[1:]")
equal(get("b")[1:], np.cumsum(data[:-1]))
PY
}

# bats test_tags=slow
@test "floats that NumPy lacks are sorted by their values" {
    py <<'PY'
for name in "bf16", "f8e4m3", "f8e5m2z", "f8e8m0":
    put(name, np.arange(1 << 16, dtype="u2") if name == "bf16" else np.arange(256, dtype="u1"), type_name=name)
    ctl(f"map values:f32 = {name}", f"sort {name} order indices")
    equal(get("order"), np.argsort(get("values"), kind="stable"), name)
    os.remove("values"), os.remove("order")
PY
}

# bats test_tags=slow
@test "sorts that wait in a queue share their working memory, and then give it back" {
    py <<'PY'
data = put("a", noise("f32", 1 << 20))
kernels("faults.cu")
ctl("alloc flag i32 1", "copy a b", "sync")
before = used()
ctl(hold("flag"), *["sort a b"] * 20)
assert used() - before <= 20 * MIB, used() - before
ctl("reset", "sort a b descending")
equal(get("b"), np.sort(data)[::-1])
eventually(lambda: used() <= before)
PY
}

@test "cumsum widens integers, and a median lies between the middle two, or is NaN" {
    py <<'PY'
put("a", np.array([[200, 100, 7, 255], [1, 2, 3, 9]], "u8").astype("u1"))
put("f", np.array([[1, np.nan, 4, 2], [np.nan] * 4], "f4"))
ctl("cumsum a sums", "reduce m = median(a) axis=1", "reduce all = median(f) axis=1", "reduce some = nanquantile(f) axis=1 q=0.75")
equal(get("sums"), [[200, 300, 307, 562], [1, 3, 6, 15]])
equal(get("m"), [150, 2.5])
equal(get("all"), [np.nan, np.nan])
equal(get("some"), [3, np.nan])
assert [info(name)["type"] for name in ("sums", "m", "some")] == ["u64", "f64", "f32"]
PY
}

# bats test_tags=slow
@test "quantiles are NumPy's along and across lines of any length, with ties and NaN" {
    py <<'PY'
for shape, axis in ((5, 37), 0), ((4096, 17), 0), ((4097, 7), 0), ((40, 3), 1), ((3, 65536), 1), ((2, 65537), 1):
    data = np.round(noise("f32", shape), 2)
    data[0, 0] = np.nan
    put("a", data)
    ctl(f"reduce all = quantile(a) axis={axis} q=0.3", f"reduce some = nanmedian(a) axis={axis}")
    np.testing.assert_allclose(get("all"), np.quantile(data.astype("f8"), 0.3, axis), 1e-6, err_msg=shape)
    np.testing.assert_allclose(get("some"), np.nanmedian(data.astype("f8"), axis), 1e-6, err_msg=shape)
    for name in "a", "all", "some":
        os.remove(name)
PY
}

@test "label numbers regions in the order of their first elements, and weights sum each one" {
    py <<'PY'
put("a", np.array([[0, 5, 0, 1], [2, 0, 0, 1], [2, 2, 0, 0]], "u1"))
ctl("label a spots", "label a joined diagonal", "label a[:0] none", "hist spots sums bins=3 range=1:4 weights=a", "sync")
equal(get("spots"), [[0, 1, 0, 2], [3, 0, 0, 2], [3, 3, 0, 0]])
equal(get("joined"), [[0, 1, 0, 2], [1, 0, 0, 2], [1, 1, 0, 0]])
equal(get("sums"), [5, 2, 6])
assert log() == ["regions 3", "regions 2", "regions 0"], log()
PY
}

@test "each of them refuses a bad line with its cause, and makes nothing" {
    py <<'PY'
ctl("alloc a f32 3,4", "alloc z c64 4", "alloc rgb u8x3 4x4", "alloc one f32 ()", "alloc four u8 2,2,2,2", "alloc five f32 5")
for line, cause in [
    ("sort z new", "c64"), ("sort a new axis=2", "no axis 2"), ("sort a new axis=0,1", "along one"), ("sort one new", "no axis -1"),
    ("sort a new backwards", "backwards"), ("sort a new indices indices", "indices"), ("sort a a indices", "i64.*f32"),
    ("cumsum a five", "shape 3,4.*shape 5"), ("label rgb new", "one channel"), ("label four new", "three axes"), ("label a a", "i32"),
    ("hist a new weights=five", "do not broadcast"), ("hist a new weights=z", "c64"), ("hist a five bins=5 weights=a", "f64"),
    ("reduce new = median(z)", "complex"), ("reduce new = quantile(a)", "q=Q"), ("reduce new = quantile(a) q=50", "0 to 1"),
    ("reduce new = quantile(a) q=nan", "0 to 1"), ("reduce new = median(a) q=0.5", "unexpected"),
]:
    refused(line, EINVAL, cause)
assert not os.path.exists("new")
PY
}
