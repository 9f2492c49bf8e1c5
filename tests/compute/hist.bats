#!/usr/bin/env bats
# hist against numpy.histogram.
load ../lib
load ../support/mounted

# bats test_tags=slow
@test "hist counts as NumPy does, in random types, shapes, layouts, bins and ranges" {
    py <<'PY'
for number, name in enumerate("u8 i16 i64 f16 f32 f64".split()):
    for _ in range(4):
        layout = LAYOUTS[number % 2]
        data = put("a", noise(name, (int(rng.integers(1, 200)), int(rng.integers(2, 900)))), f"layout={layout}")
        bins = int(rng.choice([1, 7, 100] if name == "f16" else [1, 7, 256, 1000, 20000]))
        limits = tuple(sorted(map(float, rng.choice(data.ravel(), 2) * 1.25))) if rng.random() < 0.5 else None
        ctl(f"hist a h bins={bins}" + (" range={!r}:{!r}".format(*limits) if limits else ""))
        assert info("h")["type"] == "u64"
        equal(get("h"), np.histogram(data, bins, limits or (data.min().item(), data.max().item()))[0], (name, data.shape, bins, limits))
        os.remove("a"), os.remove("h")
PY
}

@test "values on an edge, and next to one, go where NumPy puts them" {
    py <<'PY'
for name, low, high in ("f32", -0.7, 3.3), ("f32", 1000.1, 1003), ("f64", 0.1, 0.7):
    edges = np.linspace(low, high, 101).astype(DTYPES[name])
    data = put("a", np.r_[edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    ctl(f"hist a h bins=100 range={low}:{high}")
    equal(get("h"), np.histogram(data, 100, (low, high))[0], name)
    os.remove("a")
data = put("rgb", noise("u8", (40, 50, 3)), channels=True)
ctl("hist rgb levels range=0:256")
equal(get("levels"), np.bincount(data.ravel(), minlength=256))
ctl("hist rgb fine bins=131072 range=0:256")
equal(get("fine"), np.bincount(data.ravel().astype(int) * 512, minlength=131072))
PY
}

@test "hist leaves out what is not finite, and takes NumPy's range for one value or none" {
    py <<'PY'
for values in [1, np.nan, 2, np.inf, 4, -np.inf], [3, 3, 3], [np.nan], []:
    data = put("a", np.array(values, "f4"))
    ctl("hist a h bins=5", "hist a same bins=5 range=3:3")
    equal(get("h"), np.histogram(data[np.isfinite(data)], 5)[0], values)
    equal(get("same"), np.histogram(data[np.isfinite(data)], 5, (3, 3))[0], values)
    os.remove("a")
put("wide", np.array([-1.7e308, -1, 1.7e308]))
ctl("hist wide h bins=5")
equal(get("h"), [1, 0, 1, 0, 1])
PY
}

@test "a graph's hist finds its range at each replay, and one onto its own buffer sees the old values" {
    py <<'PY'
data = put("a", noise("f32", 100_000))
ctl("begin g", "map a = a * a", "hist a h", "end", "replay g 2")
equal(get("h"), np.histogram((data * data) * (data * data), 256)[0])
counts = get("h")
ctl("hist h h")
equal(get("h"), np.histogram(counts, 256)[0])
PY
}

@test "hist reads and writes slices" {
    py <<'PY'
data = put("a", noise("f32", (30, 40)))
ctl("alloc table u64 9,2", "fill table 7", "hist a[::-2,3:] table[::-1,1] bins=9")
equal(get("table").T, [[7] * 9, np.histogram(data[::-2, 3:], 9)[0][::-1]])
PY
}

@test "a bad hist says why, and changes nothing" {
    py <<'PY'
ctl("alloc a f32 10", "alloc z c64 10", "alloc h u64 4", "fill h 9")
for options, cause in [("bins=0", "1 to"), ("bins=16777217", "1 to"), ("bins=many", "many"), ("range=2:1", "LO at most HI"),
                       ("range=0:inf", "finite"), ("range=1", "LO:HI"), ("range=:1", "LO:HI"), ("bins=5", "shape 5.*shape 4")]:
    refused(f"hist a h {options}", EINVAL, cause)
refused("hist h a bins=10", EINVAL, "u64.*f32")
refused("hist z new", EINVAL, "c64")
refused("hist none new", ENOENT, "none")
equal(get("h"), [9] * 4)
assert not os.path.exists("new")
PY
}
