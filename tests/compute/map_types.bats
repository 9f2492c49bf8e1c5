#!/usr/bin/env bats
# map against NumPy: how values load, mix and store.
load ../lib
load ../support/mounted

@test "integers load as signed values wide enough not to wrap" {
    py <<'PY'
for name in ("u8", "u16", "u32", "i32"):
    os.mkdir(name)
    a, b = (put(f"{name}/{letter}", noise(name, 999)).astype("i8") for letter in "ab")
    ctl("map o:i64 = abs(a-b) + (a - b < 0) + a + a" + " + a*b" * (name in ("u8", "u16")), where=name)
    equal(get(f"{name}/o"), abs(a - b) + (a < b) + a + a + (a * b if name in ("u8", "u16") else 0), name)
PY
}

@test "64-bit integers pass through exactly" {
    py <<'PY'
for name in ("i64", "u64"):
    data = put(name, noise(name, 999))
    ctl(f"map o_{name} = {name}")
    equal(get(f"o_{name}"), data)
PY
}

@test "a store to an integer rounds to nearest and saturates, and NaN stores 0" {
    py <<'PY'
values = [0.4, 0.6, -0.6, 99.7, 300, -300, 70000, 1e10, -1e10, 1e30, -1e30, np.inf, -np.inf, np.nan]
put("a", np.array(values, "f4"))
for name in ("u8", "i8", "u16", "i32", "u32", "i64", "u64"):
    limits = np.iinfo(DTYPES[name])
    ctl(f"map {name}:{name} = a")
    assert get(name).tolist() == [0 if v != v else round(min(max(v, int(limits.min)), int(limits.max))) for v in values], (name, get(name))
ctl("map narrow:u8 = i32", "map flags:bool = a > 0.5")
equal(get("narrow"), np.clip(get("i32"), 0, 255))
equal(get("flags"), np.array(values) > 0.5)
PY
}

@test "halves load as f32, and store rounded" {
    py <<'PY'
half = put("h", noise("f16", 999))
brain = from_bf16(put("b", to_bf16(noise("f32", 999)), type_name="bf16"))
ctl("map wide:f32 = h*2 + b", "map narrow:f16 = h*2 + b", "map b = b * 3")
equal(get("wide"), half.astype("f4") * 2 + brain)
equal(get("narrow"), get("wide").astype("f2"))
bits = (brain * 3).view("u4")
equal(get("b"), (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
PY
}

@test "decimal literals are f32 unless a buffer is f64" {
    py <<'PY'
put("single", np.ones(1, "f4"))
put("twofold", np.ones(1, "f8"))
ctl("map a = (single + 1e-10) - 1", "map b = twofold * 0.1")
assert (get("a")[0], get("b")[0]) == (0, 0.1)
PY
}

# bats test_tags=slow
@test "integers do not wrap, however large a product or a shift" {
    py <<'PY'
values = {"b": ("u8", 200), "h": ("u16", 65535), "u": ("u32", 4000000000), "q": ("u64", 2**64 - 59)}
for name, (kind, value) in values.items():
    put(name, np.array([value], DTYPES[kind]))
b, h, u, q = (value for _, value in values.values())
for number, (out, text, expected) in enumerate((
    ("u32", "u*u", 2**32 - 1), ("f64", "u*u", 1.6e19), ("u64", "q*q", 2**64 - 1), ("f64", "h*h*h*h*h", float(h**5)),
    ("u64", "q*q*q % 1000003", q**3 % 1000003), ("u64", "(u * 0x9E3779B9 * 2654435761u) >> 40", u * 0x9E3779B9 * 2654435761 >> 40),
    ("i64", "(b > 0) * 100000 * 100000 + (1 << 40)", 10**10 + 2**40), ("u8", "1 << b", 255), ("u32", "u | (1 << b) & 255", u),
    ("f64", "(1 << b) + (u >> b)", 2.0**200), ("f64", "b > 300 ? 0.5 : -q*q / 4.0", -q * q / 4),
    ("u64", "[&]{ int shift = 3; unsigned long long n = q*q; n += q*q*q >> 128; return b ? n + shift : q*q; }()", (q * q + (q**3 >> 128) + 3) % 2**64),
)):
    ctl(f"map o{number}:{out} = {text}")
    assert get(f"o{number}").tolist() == [expected], (text, get(f"o{number}"), expected)
assert not log(), log()
ctl("points u found where u*u > 0")
assert read("found") == b"0, 0, 4000000000\n"
refused("map past:f64 = " + "*".join("q" * 17), EINVAL, "1024 bits")
refused("map past:f64 = b << 300", EINVAL, "255 bits")
refused("map o = b + 18446744073709551616", EINVAL, "64 bits")
PY
}

@test "variables, casts and unsigned literals keep C's rules" {
    py <<'PY'
a = put("a", noise("u32", 99)).astype("u8")
ctl("map x = [&]{ unsigned n = a; return (n * 1664525 + 1013904223) >> 8; }()", "map y = (unsigned)a * 1664525 / 3 ^ static_cast<unsigned>(a) << 9 >> 3",
    "map z:u64 = a * 0x9E3779B97F4A7C15 >> 40")
equal(get("x"), (a * 1664525 + 1013904223) % 2**32 >> 8)
equal(get("y"), a * 1664525 % 2**32 // 3 ^ (a << 9) % 2**32 >> 3)
equal(get("z"), a * np.uint64(0x9E3779B97F4A7C15) >> 40)
PY
}

@test "an integer keeps its digits where it meets a float, and pow gives a float" {
    py <<'PY'
put("a", np.array([4097], "i4"))
put("big", np.array([2**24 + 1], "i4"))
put("h", np.array([65535], "u2"))
put("f", np.array([2**24], "f4"))
for number, (out, text, expected) in enumerate((
    ("i32", "pow(a,2)", 16785409), ("f32", "pow(a,2) / 2 - 8392704 + pow(2,-2)", 0.75), ("u32", "pow(h,2.0)", 65535**2), ("i64", "pow(3,33) + 0*a", 3**33),
    ("i32", "floor(big)", 2**24 + 1), ("f32", "big - f", 1), ("u8", "big > f", 1), ("i32", "max(big, 0.5)", 2**24 + 1),
    ("i32", "sample(big, 0.5)", 2**24 + 1), ("i64", "big * 1000.1", round((2**24 + 1) * 1000.1)), ("i64", "llround(big * big * 33)", (2**24 + 1) ** 2 * 33),
)):
    ctl(f"map o{number}:{out} = {text}")
    assert get(f"o{number}").tolist() == [expected], (text, get(f"o{number}"))
PY
}

@test "a store to a half rounds once" {
    py <<'PY'
a = put("a", np.array([65519.999999, 65520, 1 + 2**-11 + 2**-40, 2**-25 + 2**-70, 1 + 2**-8 + 2**-40]))
put("n", np.array([2**30 + 2**22 + 1], "i4"))
ctl("map h:f16 = a", "map b:bf16 = a", "map m:bf16 = n")
equal(get("h"), a.astype("f2"))
assert (get("h")[0], from_bf16(get("b"))[4], from_bf16(get("m"))[0]) == (65504, 1 + 2**-7, 2**30 + 2**23)
PY
}

@test "a ~ that leaves an unsigned value negative is refused, with a spelling that gives NumPy's value" {
    py <<'PY'
put("a", np.array([5], "u1"))
put("w", np.array([5], "u8"))
put("m", np.array([True]))
put("n", np.array([5], "i2"))
for line, expected in (("map o = ~a", 250), ("map o = ~a", 250), ("map p = ~w", 2**64 - 6), ("map q = ~m", 0), ("map r = ~(a | 2) >> 1", 124),
                       ("map s:i32 = ~a == 250", 1), ("map t = [&]{ return ~a; }()", 250), ("map u = n * ~m", 0), ("map v:i16 = ~a", 250)):
    refused(line)
    wrong, right = re.fullmatch(rf"error: {re.escape(line)}: (.*) is negative.* write (.*)", log()[-1]).groups()
    ctl(line.replace(wrong, right))
    assert get(line[4]).tolist() == [expected], line
before = log()
for number, (out, text, expected) in enumerate((("u16", "1023 & ~a", 1018), ("i16", "~n", -6), ("u8", "a & ~1", 4), ("u8", "(unsigned char)~a", 250), ("u8", "~a + 256", 250))):
    ctl(f"map o{number}:{out} = {text}")
    assert get(f"o{number}").tolist() == [expected] and log() == before, (text, log())
PY
}

# bats test_tags=slow
@test "math functions and constants take mixed types" {
    py <<'PY'
a, img = put("a", noise("f32", 500)).astype("f8"), put("img", noise("u8", 500)).astype("f8")
x = np.arange(500)
ctl("map o = max(a,0) + min(img,2.5) + sqrt(img) + sin(@x) + abs(a-img) + pow(img,2)/999 + atan2(a,img+1) + fmod(img,7)",
    "map p = exp(a) + log(img+1) + floor(a) + hypot(a,img) + fminf(a,1) + rsqrtf(img+1) + M_PI + (isnan(a) ? 9 : img % 3)")
close(get("o"), np.maximum(a, 0) + np.minimum(img, 2.5) + img**0.5 + np.sin(x) + abs(a - img) + img**2 / 999 + np.arctan2(a, img + 1) + img % 7, 1e-4)
close(get("p"), np.exp(a) + np.log(img + 1) + np.floor(a) + np.hypot(a, img) + np.minimum(a, 1) + (img + 1) ** -0.5 + np.pi + img % 3, 1e-4)
PY
}
