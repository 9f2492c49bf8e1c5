#!/usr/bin/env bats
# What only the cpu device has: its loops over strips, its math functions and its BLAS.
load ../lib
load ../support/mounted

# bats test_tags=slow
@test "the commonest functions are right to about the last place, and right at the ends" {
    once
    py <<'PY'
bits = np.random.default_rng(1).integers(0, 2**32, 200000, "u4").view("f4")
ends = np.array([0, -0.0, 1, np.inf, -np.inf, np.nan, 1e-45, 3.4e38, 88.72, -103.9, np.pi, np.pi / 2], "f4")
a = put("a", np.concatenate([bits, noise("f32", (100000,)) * 10, ends]))
with np.errstate(all="ignore"):
    for name in ("exp", "tanh", "log", "log10", "sin", "cos"):
        ctl(f"map o = {name}(a)")
        got, wanted = get("o"), getattr(np, name)(a.astype("f8")).astype("f4")
        numbers = ~np.isnan(wanted)
        equal(np.isnan(got), ~numbers, name)
        assert np.abs(got.view("i4").astype("i8") - wanted.view("i4"))[numbers].max() <= 1, name
    a = put("doubles", np.concatenate([noise("f64", (100000,)) * 10.0 ** np.linspace(-20, 3, 100000), ends]))
    for name, units in (("exp", 1), ("tanh", 3)):
        ctl(f"map wide = {name}(doubles)")
        got, wanted = get("wide"), getattr(np, name)(a.astype(np.longdouble)).astype("f8")
        equal(np.isnan(got), np.isnan(a), name)
        assert np.abs(got.view("i8") - wanted.view("i8"))[~np.isnan(a)].max() <= units, name
PY
}

@test "min and max take -0 for less than 0, and pass over NaN, in either order" {
    once
    py <<'PY'
for kind in "f4", "f8":
    put(f"a{kind}", np.array([0, -0.0, 0, -0.0, np.nan, -2, 3] * 9, kind))
    put(f"b{kind}", np.array([-0.0, 0, 0, -0.0, -1, np.nan, 3] * 9, kind))
    for name, wanted in ("max", [0, 0, 0, -0.0, -1, -2, 3]), ("min", [-0.0, -0.0, 0, -0.0, -1, -2, 3]):
        ctl(f"map o{kind} = {name}(a{kind}, b{kind})")
        assert read(f"o{kind}") == np.array(wanted * 9, kind).tobytes(), (name, get(f"o{kind}"))
PY
}

@test "a stencil gives the edge of each buffer, whatever its width and the result's" {
    once
    py <<'PY'
for wide, narrow in ((70001, 70001), (301, 40), (9, 8), (5, 2)):
    a, b = put(f"a{wide}", noise("i16", (3, wide))), put(f"b{wide}", noise("i16", (3, narrow)))
    ctl(f"map o{wide}:i32 = a{wide}(@x-4,@y) + 2*b{wide}(@x+4,@y) + 3*a{wide}(@x+5,@y) - a{wide}")
    x, a, b = np.arange(wide), a.astype("i4"), b.astype("i4")
    equal(get(f"o{wide}"), a.take(x - 4, 1, mode="clip") + 2 * b.take(x + 4, 1, mode="clip") + 3 * a.take(x + 5, 1, mode="clip") - a)
PY
}

# bats test_tags=slow
@test "ties and NaN are settled as in NumPy, across strips, runs of rows and blocks" {
    once
    py <<'PY'
random, names = np.random.default_rng(2), ("argmax", "nanmin", "nanmean", "nanstd")
for shape in ((1300, 2100), (70001, 9), (9, 70001), (140001, 3)):
    data = random.integers(-3000, 1, shape).astype("f4")
    data[random.random(shape) < 1e-5] = np.nan
    put("a", data)
    for axis in (0, 1):
        ctl(*(f"reduce {name}_ = {name}(a) axis={axis}" for name in names))
        equal(get("argmax_"), data.argmax(axis), (shape, axis))
        equal(get("nanmin_"), np.nanmin(data, axis), (shape, axis))
        close(get("nanmean_"), np.nanmean(data, axis, "f8"), 1e-6, (shape, axis))
        close(get("nanstd_"), np.nanstd(data, axis, "f8"), 1e-6, (shape, axis))
        for name in names:
            os.unlink(f"{name}_")
    os.unlink("a")
PY
}

@test "a product that the cores share is right for tall, wide and stacked matrices and vectors" {
    once
    py <<'PY'
for left, right in (((301, 200), (200, 99)), ((99, 200), (200, 301)), ((3, 101, 90), (90, 77)), ((1501, 1400), (1400,)), ((1400,), (1400, 1501))):
    a, b = put("a", noise("f32", left)), put("b", noise("f32", right))
    ctl("matmul a b o", "fill o nan", "matmul a b o")
    close(get("o"), a.astype("f8") @ b, 1e-3, (left, right))
    for name in "abo":
        os.unlink(name)
PY
}

@test "many small products are right when cores and streams work on them at once" {
    once
    py <<'PY'
stacks = {}
for seed, stream in enumerate(("one", "two")):
    os.mkdir(stream)
    stacks[stream] = put(f"{stream}/a", np.random.default_rng(seed).integers(-9, 9, (3000, 24, 24)).astype("f4"))
for _ in range(3):
    for stream in stacks:
        write(f"{stream}/.ctl", "".join(f"matmul a a o{i}\n" for i in range(8)).encode())
    for stream, a in stacks.items():
        wanted = a @ a
        for i in range(8):
            equal(get(f"{stream}/o{i}"), wanted, stream)
PY
}

@test "the server does not load the BLAS" {
    once
    printf '%s\n' 'alloc a f32 8,8' 'matmul a a b' sync >.ctl
    py <<'PY'
assert b"openblas" in read(f"/proc/{worker()}/maps")
assert b"openblas" not in read(f"/proc/{server()}/maps")
PY
}
