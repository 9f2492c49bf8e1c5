#!/usr/bin/env bats
# Slices, broadcasting, quoted names, random numbers, complex numbers and 8-bit floats in an EXPR, against NumPy.
load ../lib
load ../support/mounted

# bats test_tags=slow
@test "random slices broadcast into random slices, of the same buffer too" {
    py <<'PY'
import slice_model
slice_model.slices_broadcast_into_slices(16)
PY
}

@test "a missing OUT takes the broadcast shape, whatever the rows' lengths" {
    py <<'PY'
for width in (3, 64, 1001):
    a, row, column = put("a", noise("f32", (2, 37, width)), "layout=pitched"), put("row", noise("f32", width)), put("column", noise("f32", (37, 1)))
    ctl("map o = a - row * column", "map outer = column * row", "map d = row[1:] - row[:-1]")
    close(get("o"), a - row * column)
    equal(get("outer"), column * row)
    equal(get("d"), np.diff(row))
    for name in ("a", "row", "column", "o", "outer", "d"):
        os.unlink(name)
PY
}

@test "channels are the last axis of an index, and a slice can be read by coordinates" {
    py <<'PY'
img = put("img", noise("u8", (6, 7, 4)), "layout=pitched", True).copy()
ctl("map img[..., 3] = 255", "map img = img - img[...,0]", "map o:f32 = img[::-1,:,1](@x+1,@y) + sample(img[2:], 0.5, 0, 2) + @h")
img[..., 3] = 255
img = np.maximum(img.astype(int) - img[..., :1], 0)
equal(get("img"), img)
equal(get("o"), img[::-1, np.minimum(np.arange(7) + 1, 6), 1] + img[2, :2, 2].mean() + 6)
PY
}

@test "points searches a slice, in its own coordinates" {
    py <<'PY'
v, limit = put("v", noise("i16", (2, 3, 4, 5, 2)), channels=True), put("limit", noise("i16", 3) // 2 + 9000)
ctl("points v[1, 2, :, ::2, ::-1] found where v[1,2,:,::2,::-1] > limit", "points v[0,0,1,:,0] row where @x % 2")
part = v[1, 2, :, ::2, ::-1]
assert read("found").decode() == "".join(f"{x}, {y}, {part[y, x, 0]}, {part[y, x, 1]}\n" for y, x in np.argwhere((part > limit[:, None]).any(-1)))
assert read("row").decode() == "".join(f"{x}, 0, {v[0, 0, 1, x, 0]}\n" for x in (1, 3))
PY
}

@test "a name in backticks may hold anything, and C's own names and arrays keep their meaning" {
    py <<'PY'
os.mkdir("model")
w, odd = put("model/layers.0.weight", noise("f32", (3, 4))), noise("f32", 4)
put("odd", odd)
os.rename("odd", 'a "`b` = c;')
ctl('map `o.1 x`:f64 = `model/layers.0.weight`[1] * `a "``b`` = c;` + `model/layers.0.weight[2]`')
close(get("o.1 x"), w[1] * odd + w[2])
real, _ = put("real", noise("f32", 4)), put("w", noise("f32", 4))
ctl("map o = real + [&]{ float u[2] = {1, 2}, w[2] = {3, 4}; int normal = 1, arg = 0; return w[@x % 2] + u[normal] + arg; }()")
close(get("o"), real + [5, 6, 5, 6])
PY
}

@test "uniform and normal depend only on the seed and the index" {
    py <<'PY'
ctl("alloc a f32 200000", "alloc b f64x2 400x500", "alloc c f32 400000", "alloc n f32 200000")
ctl("map a = uniform(7)", "map b = uniform(7.0 + @c)", "map c[::2] = uniform(7)", "map n = normal(7)")
a, b, n = get("a"), get("b").reshape(-1, 2), get("n").astype("f8")
equal(get("c")[::2], a)
close(b[:, 0], a, 1e-7)
assert 0 <= a.min() and a.max() < 1 and len(set(b[:, 0])) == a.size
assert abs(np.sort(a) - np.arange(a.size) / a.size).max() < 0.005
import math
assert abs(np.array([(1 + math.erf(x / 2**0.5)) / 2 for x in np.sort(n)]) - np.arange(n.size) / n.size).max() < 0.005
assert abs(np.corrcoef([a, b[:, 1], n, abs(n), np.roll(a, 1), np.roll(n, 1)]) - np.eye(6)).max() < 0.012
PY
}

@test "complex buffers do arithmetic with any other, and read as text" {
    py <<'PY'
z, w, n = put("z", noise("c64", (3, 5))), put("w", noise("c128", 5)), put("n", noise("i32", (3, 5)))
for line, expected, tolerance in (
    ("p = z * conj(z[::-1]) / (2 + 0.5j - z) + (imag(z) > 0 ? -z : 1) + sample(z, @x + 0.5, 0)",
     z * z[::-1].conj() / (2 + 0.5j - z) + np.where(z.imag > 0, -z, 1) + (z[0] + z[0, [1, 2, 3, 4, 4]]) / 2, 1e-5),
    ("q:c128 = exp(w) + log(w) * sqrt(w) + pow(w, -3) + pow(2, w) + n * z / n", np.exp(w) + np.log(w) * np.sqrt(w) + w**-3 + 2**w + z, 1e-12),
    ("r:f32 = abs(z) + 2 * real(z) + 3 * imag(z) + 4 * arg(z) + (z == z) + isnan(z) + arg(real(z))", abs(z) + 2 * z.real + 3 * z.imag + 4 * np.angle(z) + 1 + np.angle(z.real), 1e-5),
):
    ctl(f"map {line}")
    np.testing.assert_allclose(get(line[0]), expected, tolerance, tolerance)
equal([[complex(word) for word in line.split()] for line in read(view("q", "txt")).decode().splitlines()], get("q"))
refused("map r = z", EINVAL, "compile")
refused("map p = floor(z)", EINVAL, "compile")
PY
}

@test "8-bit floats load every code, and store to the nearest" {
    py <<'PY'
def decode(code, exponent, bias):
    fraction = 7 - exponent
    power, rest = (code & 127) >> fraction, code % (1 << fraction) / (1 << fraction)
    return (-1.0 if code & 128 else 1.0) * (rest + (power > 0)) * 2.0 ** (max(power, 1) - bias)

tables = {name: np.array([decode(code, exponent, bias) for code in range(256)])
          for name, exponent, bias in (("f8e4m3", 4, 7), ("f8e5m2", 5, 15), ("f8e4m3z", 4, 8), ("f8e5m2z", 5, 16))}
tables["f8e8m0"] = 2.0 ** (np.arange(256) - 127)
tables["f8e5m2"][[124, 252]] = np.inf, -np.inf
for name, codes in (("f8e4m3", [127, 255]), ("f8e5m2", [125, 126, 127, 253, 254, 255]), ("f8e4m3z", 128), ("f8e5m2z", 128), ("f8e8m0", 255)):
    table = tables[name]
    table[codes] = np.nan
    put(name, np.arange(256, dtype="u1"), type_name=name)
    equal(np.loadtxt(view(name, "txt"), "f4"), table.astype("f4"), name)
    top = np.isfinite(table[:128]).sum() if name != "f8e8m0" else 255
    low, high = table[: top - 1], table[1:top]
    put("x", np.array([low, low * 0.51 + high * 0.49, low * 0.49 + high * 0.51, (low + high) / 2]))
    ctl(f"map stored:{name} = x")
    codes = np.arange(top - 1)
    equal(np.frombuffer(read("stored"), "u1").reshape(4, -1), [codes, codes, codes + 1, codes + (1 if name == "f8e8m0" else codes % 2)], name)
    os.unlink("x")
    os.unlink("stored")
ctl("alloc all f32 5,256", "map all = " + "".join(f"@y == {row} ? {name} : " for row, name in enumerate(tables)) + "0")
equal(get("all"), list(tables.values()))
PY
}

@test "shapes that do not broadcast are named as they were made, and nothing is made" {
    py <<'PY'
ctl("alloc a f32 3,4", "alloc b f32 5x3", "alloc v f32 7")
for line, cause in (("map o = a + b", "a has the shape 3,4 and b has 5x3"), ("map b = a", "3,4.* 5x3"), ("map o = v[1:] - v", r"v\[1:\] has the shape 6 and v has 7"),
                    ("map a[0,...] = a", "3,4.* 4:"), ("map o = a[3]", "out of range"), ("map o = v[@x]", r"v\(X"), ("map o = `a", "not closed"),
                    ("points v found where a > 0", "3,4.* 7")):
    refused(line, EINVAL, cause)
refused("map o = `no.such`", ENOENT, "no.such")
assert sorted(name for name in os.listdir() if name[0] != ".") == ["a", "b", "v"]
PY
}
