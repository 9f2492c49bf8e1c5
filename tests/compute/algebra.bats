#!/usr/bin/env bats
# points, transpose and matmul against NumPy.
load ../lib
load ../support/mounted

@test "points lists each element where the condition holds, in row order" {
    py <<'PY'
for layout in LAYOUTS:
    os.mkdir(layout)
    data = put(f"{layout}/a", noise("f32", (300, 1001)), f"layout={layout}")
    write(f"{layout}/found", "old text " * 99999)
    ctl("points a found where a > 1.5 && @x != 5", where=layout)
    y, x = np.nonzero((data > 1.5) & (np.arange(1001) != 5))
    equal(np.loadtxt(f"{layout}/found", "f4", delimiter=","), np.stack([x, y, data[y, x]], axis=1))
PY
}

@test "points lists all of more matches than it first makes room for" {
    py <<'PY'
put("a", np.ones((300, 1001), "u1"))
ctl("points a found where a > 0")
y, x = np.indices((300, 1001)).reshape(2, -1)
equal(np.loadtxt("found", int, delimiter=","), np.stack([x, y, np.ones_like(x)], axis=1))
PY
}

@test "points gives z for a volume and a value for each channel, and an empty file for no match" {
    py <<'PY'
volume, pixels = np.zeros((3, 4, 5), "i2"), np.zeros((2, 3, 3), "u1")
volume[2, 1, 4], volume[0, 3, 0], pixels[1, 2] = -7, 9, (1, 2, 3)
put("vol", volume, "layout=pitched")
put("rgb", pixels, "layout=pitched", True)
ctl("points vol a where vol != 0", "points rgb b where rgb(@x,@y,0) > 0", "points vol c where vol > 99")
assert (read("a"), read("b"), read("c")) == (b"0, 3, 0, 9\n4, 1, 2, -7\n", b"2, 1, 1, 2, 3\n", b"")
refused("points vol a vol > 0", EINVAL, "where")
PY
}

@test "transpose swaps the last two axes, for any element size and layout" {
    py <<'PY'
for name, shape, channels, layout in (("u8", (33, 1001), (), "pitched"), ("f32", (3, 65, 31), (), "array"), ("u8", (40, 50), (3,), "pitched"),
                                      ("f64", (2, 3, 4, 5), (), "linear"), ("i16", (1, 70), (), "linear"), ("f32", (17, 19), (4,), "linear")):
    data = put("a", noise(name, shape + channels), f"layout={layout}", bool(channels))
    ctl("transpose a b")
    equal(get("b"), data.swapaxes(len(shape) - 1, len(shape) - 2), (name, shape))
    os.unlink("a")
    os.unlink("b")
square = put("square", noise("i32", (100, 100)), "layout=pitched")
ctl("transpose square square", "alloc line u8 9", "alloc wrong i32 100x99")
equal(get("square"), square.T)
refused("transpose line b", EINVAL, "ax[ei]s")
refused("transpose square wrong")
PY
}

@test "matmul is right in f16, bf16, f32 and f64, in every layout" {
    py <<'PY'
for name, tolerance in (("f16", 2e-2), ("bf16", 1e-1), ("f32", 1e-4), ("f64", 1e-12)):
    for layout in LAYOUTS if name in ("f16", "f32") else LAYOUTS[:2]:
        def matrix(file, shape):
            if name == "bf16":
                return from_bf16(put(file, to_bf16(noise("f32", shape)), f"layout={layout}", type_name=name)).astype("f8")
            return put(file, noise(name, shape), f"layout={layout}").astype("f8")
        product = matrix("a", (37, 53)) @ matrix("b", (53, 29))
        ctl("matmul a b o")
        assert info("o")["type"] == name
        close(from_bf16(get("o")) if name == "bf16" else get("o"), product, tolerance, (name, layout))
        for file in "abo":
            os.unlink(file)
PY
}

@test "matmul takes a stack by a stack, by one matrix and by one column, with and without gaps" {
    py <<'PY'
for layout, room in ("linear", "5,3,37"), ("pitched", "5,3,37"), ("linear", "5,4,37"):
    for shape in (5, 37, 11), (37, 11), (37, 1):
        a, b = put("a", noise("f64", (5, 3, 37)), f"layout={layout}"), put("b", noise("f64", shape))
        ctl(f"reserve a {room}", "matmul a b o")
        close(get("o"), a @ b, 1e-12, (layout, room, shape))
        for file in "abo":
            os.unlink(file)
PY
}

@test "matmul overwrites its result, which may be an operand, and refuses what does not multiply" {
    py <<'PY'
a = put("a", noise("f32", (130, 130))).astype("f8")
ctl("alloc o f32 130x130", "fill o nan", "matmul a a o", "matmul a a a", "alloc small f32 3,4", "alloc ints i32 4,4", "alloc wide f64 4,4")
close(get("o"), a @ a, 1e-3)
close(get("a"), a @ a, 1e-3)
for words, cause in (("a small new", "130"), ("a a small", "."), ("ints ints new", "i32"), ("small wide new", "f64|type")):
    refused(f"matmul {words}", EINVAL, cause)
assert not os.path.exists("new")
PY
}
