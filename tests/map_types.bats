#!/usr/bin/env bats
# map against NumPy: how values load, mix and store.
load lib
load support/mounted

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
ctl("map wide:f32 = h*2 + b", "map narrow = h*2 + b", "map b = b * 3")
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
