#!/usr/bin/env bats
# map against NumPy: names, coordinates, neighbours and results.
load ../lib
load ../support/mounted

@test "map is right in every mix of layouts, and a missing OUT has the first buffer's" {
    py <<'PY'
for number, (first, second) in enumerate((("layout=linear", "layout=linear"), ("layout=pitched", "layout=array"),
                                          ("layout=array", "layout=linear"), ("layout=pitched", "layout=pitched memory=pinned"))):
    os.mkdir(f"{number}")
    a, b = put(f"{number}/a", noise("f32", (3, 37, 131)), first), put(f"{number}/b", noise("f32", (3, 37, 131)), second)
    ctl("map o = a*2.5 + b", where=f"{number}")
    close(get(f"{number}/o"), a * 2.5 + b)
    assert all(info(f"{number}/o")[key] == info(f"{number}/a")[key] for key in ("type", "shape", "layout"))
PY
}

@test "map covers every length, scalars, empty buffers and many axes" {
    py <<'PY'
for shape in [(size,) for size in (0, 1, 3, 15, 16, 17, 255, 1025, 1000003)] + [(), (2, 3, 2, 5, 3)]:
    data = put("a", noise("u8", shape))
    ctl("map o = 255 - a")
    equal(get("o"), 255 - data, shape)
    os.unlink("a")
    os.unlink("o")
PY
}

@test "coordinates are signed, and give the channel, the index and the extent" {
    py <<'PY'
ctl("alloc o i32x2 7x5x3", "map o = (@x - 3) + 10*@y + 100*@z + 1000*@c + 10000*(@x - 1 < 0)", "alloc p i64 7x5x3", "map p = @i*1000 + @w*100 + @h*10 + @d")
z, y, x, c = np.indices((3, 5, 7, 2))
equal(get("o"), x - 3 + 10 * y + 100 * z + 1000 * c + 10000 * (x == 0))
equal(get("p"), np.arange(105).reshape(3, 5, 7) * 1000 + 753)
PY
}

@test "one channel serves for all, and img(X,Y,C) picks one" {
    py <<'PY'
img, mask = put("img", noise("u8", (9, 14, 3)), "layout=pitched", True), put("mask", noise("bool", (9, 14)))
ctl("map cut = img * mask", "map bgr = img(@x,@y,2-@c)", "alloc green u8 14x9", "map green = img(@x,@y,1)")
equal(get("cut"), img * mask[..., None])
equal(get("bgr"), img[..., ::-1])
equal(get("green"), img[..., 1])
PY
}

@test "reads elsewhere are clamped, in a buffer of any shape" {
    py <<'PY'
photo = put("photo", noise("u8", (20, 31, 3)), "layout=pitched", True).astype(int)
volume = put("vol", noise("f32", (4, 5, 6)), "layout=pitched")
ctl("map edges = 4 * abs(photo(@x+1,@y) - photo)", "alloc o f32 12x9", "map o = vol(@x-3, @y-2, 99) + vol(0, 0, @x-5)")
equal(get("edges"), np.minimum(255, 4 * abs(photo[:, np.minimum(np.arange(31) + 1, 30)] - photo)))
y, x = np.indices((9, 12))
equal(get("o"), volume[3, np.clip(y - 2, 0, 4), np.clip(x - 3, 0, 5)] + volume[np.clip(x - 5, 0, 3), 0, 0])
PY
}

@test "a coordinate that no axis takes is refused, with the buffer's shape" {
    py <<'PY'
v = put("v", noise("f32", (2, 3, 4, 5)))
colour = put("colour", noise("u8", (2, 3, 4, 5, 3)), channels=True)
ctl("alloc o f32 4,5", "alloc flat f32 4,5")
for text in ("v(@x,@y,1,1)", "sample(v,@x,@y,1,1)", "v(@x,@y,0,@y)", "v(0,0,0,0,0)", "[&]{ int n = 1; return v(@x,@y,1,n); }()"):
    refused(f"map o = {text}", EINVAL, "2,3,4,5")
refused("map o = flat(@x,@y,0,0)", EINVAL, "5x4")
ctl("map o = v(@x,@y,3*1+1) + v(@x,@y,2,@c) + v(@x,@y,1,0)")
equal(get("o"), v[1, 1] + v[0, 2] + v[0, 1])
assert not [line for line in log() if line.startswith("warning:")]
ctl("map o = colour(@x,@y,4,2)")
equal(get("o"), colour[1, 1, :, :, 2])
assert re.match("warning: .*is the channel", log()[-1]), log()
PY
}

@test "rand is said to compile only on cpu, each time that it is used" {
    py <<'PY'
ctl("alloc a i32 4")
write("dice.cu", "#include <stdlib.h>\n__global__ void dice(int *out) { out[threadIdx.x] = rand(); }\n")
for line in ("map a = rand() % 6", "map a = rand() % 6", "run dice.cu:dice grid=1 block=4 a", "compile dice.cu"):
    before = len(log())
    if DEVICE == "cpu":
        ctl(line)
        assert log()[before].startswith("warning: rand() compiles only on cpu"), log()
    else:
        refused(line, EINVAL, r"rand\(\) compiles only on cpu")
before = log()
write("own.cu", "// rand()\n__device__ int rand(int n) { return n * 7; }\n__global__ void own(int *out) { out[threadIdx.x] = rand(*out); }\n")
ctl("run own.cu:own grid=1 block=1 a")
assert log() == before, log()
PY
}

@test "sample interpolates between whole coordinates" {
    py <<'PY'
img = put("img", noise("u8", (6, 8)), "layout=pitched").astype("f8")
ctl("alloc o f32 36x14", "map o = sample(img, @x/4.0 - 0.5, @y/2.0)")
across = np.array([np.interp(np.arange(36) / 4 - 0.5, np.arange(8), row) for row in img])
close(get("o"), np.array([np.interp(np.arange(14) / 2, np.arange(6), column) for column in across.T]).T)
PY
}

@test "an expression that reads OUT sees the old values" {
    py <<'PY'
data = put("a", noise("i32", (300, 700)) // 4, "layout=pitched")
ctl("map a = a(@w-1-@x, @h-1-@y) + a", "map a = a - 1")
equal(get("a"), data[::-1, ::-1] + data - 1)
os.link("a", "same")
ctl("map a = same(@x-1, @y)")
equal(get("a"), (data[::-1, ::-1] + data - 1)[:, np.maximum(np.arange(700) - 1, 0)])
PY
}

@test "a buffer wins over a function of its name, and a symlink gives any buffer a name" {
    py <<'PY'
os.mkdir("other")
gamma, far = put("gamma", noise("f32", 9)), put("other/far-away.bin", noise("f32", 9))
low, e5 = put("min", noise("f32", 9)), put("e5", noise("f32", 9))
os.symlink("other/far-away.bin", "near")
ctl("map o = gamma + min * near + e5 * 1e5")
close(get("o"), gamma + low * far + e5 * 1e5)
PY
}

@test "a bad map is refused with its cause, and makes nothing" {
    py <<'PY'
ctl("alloc a f32 4x3", "alloc b f32 5x3", "alloc rgb f32x3 4x3", "alloc packed f4e2m1x2 4")
for line, cause in (("map o = a + b", "shape|5x3"), ("map b = a", "shape|5x3"), ("map a = rgb", "channel"), ("map a:u8 = 1", "f32"),
                    ("map o:u9 = a", "u9"), ("map o", "="), ("map o =", "."), ("map o = a + @q", "@q"), ("map o = (a", "."),
                    ("map o = packed", "f4e2m1"), ("map o = a +* 2", ".")):
    refused(line, EINVAL, cause)
for line in ("map o = 1", "map o = a + nothing"):
    with raises(EINVAL, ENOENT):
        ctl(line)
assert "nothing" in "".join(log()).replace("error: map o = a + nothing", "")
assert not os.path.exists("o") and status()["state"] == "idle"
PY
}

@test "an integer divided by zero gives 0, and division otherwise groups as in C" {
    py <<'PY'
a = put("a", np.array([7, -7, 9, 5, -(2**31)], "i4")).astype("i8")
b = put("b", np.array([2, 2, 0, -3, -1], "i4")).astype("i8")
with np.errstate(all="ignore"):
    quotient = np.where(b == 0, 0, np.trunc(a / b)).astype("i8")
    ctl("map q:i64 = 3 * a / b / 2 * -5 + 1000 * (a % b)", "map f:f64 = (int)a / (int)b % 4 + a % 2.5 / 2")
    equal(get("q"), np.where(b == 0, 0, np.trunc(3 * a / b / 2)) * -5 + 1000 * np.where(b == 0, 0, a - quotient * b))
    ctl("map r:i64 = [&]{ long long n = a, m = a; n /= b > 99 ? 1 : b; m %= b; return n + 1000 * m; }()")
    equal(get("r"), quotient + 1000 * np.where(b == 0, 0, a - quotient * b))
    close(get("f"), np.fmod(quotient, 4) + np.fmod(a, 2.5) / 2)
PY
}

@test "a long chain of choices is a table, and operators nested past their limit are refused" {
    py <<'PY'
a, table = put("a", rng.integers(0, 400, 999, "u2")), rng.integers(0, 9999, 400)
ctl("map o = " + "".join(f"a=={key}?{value}:" for key, value in enumerate(table)) + "0")
equal(get("o"), table[a])
refused("map o = " + "- " * 300 + "a", E2BIG, "256 levels")
PY
}

@test "the norms take mixed types" {
    py <<'PY'
a = put("a", np.arange(1, 9, dtype="u1")).astype("f8")
ctl("map o:f32 = norm3d(a, 2, 0.5) + norm4d(a, a, 1, 1) * rhypot(a, 3) - rnorm3d(a, 1, 1) * rnorm4d(1, 1, 1, a)")
close(get("o"), np.sqrt(a * a + 4.25) + np.sqrt((2 * a * a + 2) / (a * a + 9)) - ((a * a + 2) * (a * a + 3)) ** -0.5)
PY
}

@test "a new result of a type that no array has is pitched" {
    py <<'PY'
a = put("a", noise("u8", (5, 7)), "layout=array")
ctl("map o:f64 = a")
equal(get("o"), a)
assert info("o")["layout"] == "pitched"
PY
}

@test "expressions that look alike do not share a program" {
    py <<'PY'
a, b = put("a", noise("i8", (3, 40))).astype(int), put("b", noise("i8", (3, 40))).astype(int)
wide, real = put("wide", a.astype("i2") * 200).astype(int), put("real", a.astype("f4") / 2)
ctl("alloc o i32 3,40")
for text, wanted in 2 * [
    ("a - b + a", 2 * a - b), ("a - b + b", a), ("b - a + b", 2 * b - a), ("a - -1", a + 1), ("a - 1", a - 1), ("a - 11", a - 11),
    ("wide - 1", wide - 1), ("real * 2", a), ("a * 2", a * 2), ("a[0] * 2", a[[0] * 3] * 2), ("a[:,:1] * 2", a[:, [0] * 40] * 2),
    ("a[:,::-1] * 2", a[:, ::-1] * 2),
]:
    ctl(f"map o = {text}")
    equal(get("o"), wanted, text)
PY
}
