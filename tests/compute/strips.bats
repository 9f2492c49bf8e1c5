#!/usr/bin/env bats
# What only the cpu device has: its loops over strips, its math functions and its BLAS.
load ../lib
load ../support/mounted

# bats test_tags=slow
@test "functions are right to about the last place and at the ends, and the same wherever a value lies" {
    once
    py <<'PY'
from scipy import special

FUNCTIONS = {
    **{f"{name}(a)": getattr(np, name) for name in "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()},
    **{f"a{name}(a)": getattr(np, f"arc{name}") for name in "sin cos tan sinh cosh tanh".split()},
    "exp10(a)": lambda a: 10**a, "erf(a)": lambda a: special.erf(a.astype("f8")),
    "pow(a,1.75)": lambda a: a**1.75, "atan2(a,-2)": lambda a: np.arctan2(a, -2), "hypot(a,3)": lambda a: np.hypot(a, 3),
}  # fmt: skip
expression = " : ".join(f"@y == {row} ? {text}" for row, text in enumerate(FUNCTIONS)) + " : 0"
ends = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 1e-45, 3.4e38, 88.72, -103.9, np.pi, np.pi / 2]
for size in 4, 8:
    bits = np.random.default_rng(1).integers(0, 256, 10000 * size, "u1").view(f"f{size}")
    values = np.concatenate([noise(f"f{8 * size}", (10000,)) * 3, bits, np.array(ends + [1000], f"f{size}")])
    results = []
    for width in len(values), 7, 1:
        put("a", np.tile(values[:width], (len(FUNCTIONS), 1)))
        ctl(f"map o = {expression}")
        results.append(get("o"))
        equal(results[-1], results[0][:, :width], (size, width))
        for name in "ao":
            os.unlink(name)
    for got, (text, function) in zip(results[0], FUNCTIONS.items(), strict=True):
        with np.errstate(all="ignore"):
            wanted = function(values.astype(np.longdouble)).astype(values.dtype)
        equal(np.isnan(got), np.isnan(wanted), text)
        units = np.abs(got.view(f"i{size}").astype(object) - wanted.view(f"i{size}").astype(object))
        assert units[~np.isnan(wanted)].max() <= 4, (text, size, values[~np.isnan(wanted) & (units > 4)])
        assert text != "log10(a)" or got[-1] == 3
PY
}

# bats test_tags=slow
@test "short and long rows are each done once, through many tiles, broadcast, strided and in place" {
    once
    py <<'PY'
for shape in (9001, 5, 3), (301, 7, 45), (3, 4, 9001):
    a, b = put("a", noise("f32", shape)), put("b", noise("f32", (shape[1], 1)))
    ctl("map o = a + b", "map a[1:,:,::-2] = a[1:,:,::-2] - b", "map o = o + @x + 2*@y + 4*@z")
    z, y, x = np.indices(shape, "f4")
    equal(get("o"), a + b + x + 2 * y + 4 * z, shape)
    a[1:, :, ::-2] -= b
    equal(get("a"), a, shape)
    for name in "abo":
        os.unlink(name)
PY
}

@test "a copy or a fill that the cores share reaches each element, and no other" {
    once
    py <<'PY'
for shape in (1_500_001,), (3, 500_001), (1301, 1201), (37, 5, 9001):
    data = put("a", noise("f32", shape))
    ctl("copy a b", "copy a[...,1:] c", "fill a[...,1:] 7")
    equal(get("b"), data, shape)
    equal(get("c"), data[..., 1:], shape)
    data[..., 1:] = 7
    equal(get("a"), data, shape)
    for name in "abc":
        os.unlink(name)
ctl("alloc rgb u8x3 1500001", "fill rgb 1,2,3")
assert read("rgb") == b"\1\2\3" * 1500001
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
