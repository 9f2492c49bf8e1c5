#!/usr/bin/env bats
# The type of a result, and spellings that NumPy and C disagree on.
load ../lib
load ../support/mounted
export SERVER_MAY_DIE="signal 9"

setup() {
    fresh_dir
    ctl <<'CTL'
alloc frame u16 4
alloc dark f32 4
fill dark 115.25
alloc mask bool 4
fill mask[1:] 1
CTL
    printf 'd\0n\0x\0\202\0' >frame
}

@test "a missing OUT drops no fraction and no sign" {
    py <<'PY'
frame, dark, mask = get("frame").astype("f8"), get("dark"), get("mask")
byte, rgb = put("byte", np.array([0, 3, 200, 255], "u1")).astype(int), put("rgb", noise("u8", (4, 3)), channels=True)
z = put("z", np.array([3 + 4j] * 4, "c8"))
put("counts", np.array([1, 2, 3, 2**62 + 1], "u8"))
put("scale", np.array([127, 128, 126, 127], "u1"), type_name="f8e8m0")
for text, kind, expected in (
    ("frame - dark", "f32", [-15.25, -5.25, 4.75, 14.75]), ("mask * dark", "f32", dark * mask), ("dark * mask", "f32", dark * mask),
    ("frame - 115", "i32", frame - 115), ("byte / 2.0", "f32", byte / 2), ("byte / 2", "u8", byte // 2), ("-byte", "i16", -byte),
    ("4 * abs(byte - 3)", "u8", [12, 0, 255, 255]), ("max(byte - 9, 0)", "u8", [0, 0, 191, 246]), ("byte + @w - 1 - @x", "u8", [3, 5, 201, 255]),
    ("mask * 255", "u8", mask * 255), ("mask + mask", "u8", mask * 2), ("mask - 1", "i8", mask - 1), ("!mask", "bool", ~mask),
    ("mask * rgb", "u8x3", mask[:, None] * rgb), ("abs(z)", "f32", [5] * 4), ("byte * 1j", "c64", byte * 1j), ("byte + z", "c64", byte + z),
    ("(float)byte / -2", "f32", byte / -2), ("[&]{ return byte - 0.5; }()", "f32", byte - 0.5), ("pow(frame, 4)", "f64", frame**4),
    ("byte - 40000", "i32", byte - 40000), ("-byte * byte", "i32", -byte * byte), ("byte * byte - 1", "i32", byte * byte - 1),
    ("byte * 1e50", "f64", byte * 1e50), ("byte * 1e-50", "f64", byte * 1e-50), ("dark * 1e-50 * 1e50", "f32", dark),
    ("2 - counts", "i64", [1, 0, -1, 1 - 2**62]), ("dark - 3 * scale", "f32", dark - [3, 6, 1.5, 3]),
):
    ctl(f"map o = {text}", f"map o = {text}")
    assert info("o")["type"] == kind, (text, info("o")["type"])
    equal(get("o"), expected, text)
    os.remove("o")
refused("map o = (long)counts + 1", cause="o:u64 or o:f64")
refused("map o = counts - 1", cause="o:i64 or o:u64")
refused("reduce o = max(counts - 1)", cause="o:i64 or o:u64")
refused("map fresh = absent + 1", errno.ENOENT, cause='there is no buffer "absent"')
ctl("map o:u64 = counts - 1")
equal(get("o"), np.array([0, 1, 2, 2**62], "u8"))
PY
}

# bats test_tags=slow
@test "a missing OUT has NumPy's promotion of any types" {
    py <<'PY'
import map_model
map_model.missing_results_are_promoted()
PY
}

@test "a type that an earlier command chose takes only what suits it, even after a crash" {
    py <<'PY'
ctl("map d = frame + 1", "map b = frame > 105", "map small = mask * 9", "map single = dark", "alloc wide i32 4", "reduce top = max(frame)")
ctl("sync")
crash()
ctl("resize d 4")
for line, cause in (("d = frame - dark", '"d" is u16.* f32'), ("d = d - 115", '"d" is u16.* i32'), ("d[1:] = -1", "is u16"),
                    ("single = wide * 1.0", '"single" is f32.* f64'),
                    ("small = frame", '"small" is u8.* u16'), ("top = top / 7.0", "top:u16"), ("d = frame + absent", 'no buffer "absent"')):
    refused(f"map {line}", cause=cause)
equal(get("d"), [101, 111, 121, 131])
ctl("map d = d * 1000", "map small = frame > 105", "map b = 7")
equal(get("d"), [65535] * 4)
equal(get("small"), [0, 1, 1, 1])
ctl("map d:u16 = frame - dark")
equal(get("d"), [0, 0, 5, 15])
PY
}

@test "a type that was named is rounded and saturated to" {
    py <<'PY'
ctl("alloc made u16 4", "map named:u16 = frame", "copy frame copied")
for name in ("made", "named", "copied"):
    ctl(f"map {name} = frame - dark")
    equal(get(name), [0, 0, 5, 15])
PY
}

@test "reduce refuses an OUT that could spoil its result, unless the type is spelled" {
    py <<'PY'
ctl("reduce s = max(frame)", "alloc byte u8 ()", "alloc single f32 ()", "alloc half f16 ()")
for line, cause in (("s = sum(frame*1000)", '"s" is u16.*s:u16'), ("s = mean(frame)", "is u16"), ("s = min(frame - 105)", "is u16"),
                    ("byte = max(frame)", "is u8"), ("half = sum(dark)", "is f16"), ("single = sum(frame*frame)", "is f32")):
    refused(f"reduce {line}", cause=cause)
assert get("s") == 130
for line, expected in (("s:u16 = sum(frame*1000)", 65535), ("s = sum(mask)", 3), ("byte = argmax(frame)", 3), ("single = mean(frame)", 115)):
    ctl(f"reduce {line}")
    assert get(re.match(r"\w+", line)[0]) == expected, line
PY
}

@test "a sum of f16 may pass the largest f16" {
    py <<'PY'
put("h", np.full(5, 60000, "f2"))
ctl("reduce total = sum(h)", "cumsum h totals")
assert get("total") == 300000 and get("total").dtype == "f4"
equal(get("totals"), 60000 * np.arange(1, 6))
ctl("alloc half f16 ()")
refused("reduce half = nansum(h)", cause="needs f32")
PY
}

@test "reduce names a missing buffer, and not the axis that it would have had" {
    py <<'PY'
for text in ("sum(frames - dark) axis=2", "sum(frames) axis=0", "sum(frames[0] * M_PI + dark) axis=1"):
    refused(f"reduce s = {text}", cause='no buffer "frames"')
refused("reduce s = sum(dark * M_PI + (float)abs(frame)) axis=2", cause="no axis 2")
PY
}

@test "fft keeps the digits of wide integers" {
    py <<'PY'
put("n", np.array([2**24 + 1, 0], "i4"))
ctl("fft n wide", "fft frame narrow")
equal(get("wide"), [2**24 + 1] * 2)
assert info("narrow")["type"] == "c64"
PY
}

@test "a chain of comparisons is refused, with a spelling that gives Python's value" {
    py <<'PY'
for text in ("105 < frame < 125", "125 >= frame + 1 > 105", "frame == 110 == 110", "110 == frame < 125", "not frame > 115"):
    refused(f"map b = {text}", cause="write")
    ctl(f"map b = {log()[-1].rpartition('write ')[2]}")
    equal(get("b"), [eval(text) for frame in get("frame").tolist()], text)
refused("points frame found where 105 < frame < 125", cause="105 < frame && frame < 125")
refused("reduce s = sum(105 < frame < 125)", cause="do not chain")
PY
}

@test "other spellings that NumPy and C disagree on are refused, and those that they agree on run" {
    py <<'PY'
for line, cause in (("o = frame & 4 == 0", "brackets"), ("o = 0 != frame ^ 100", "brackets"), ("o = frame * 0,5", r"drop frame \* 0"),
                    ("o = frame + (1, 2)", "drop 1"), ("frame+= dark", "usage"), ("o = frame = 3", "compile"), ("o = --frame", "compile")):
    refused(f"map {line}", cause=cause)
assert not {"o", "frame+"} & set(os.listdir())
for text, expected in (("(105 < frame) == (frame < 125)", [0, 1, 1, 0]), ("frame > 105 & frame < 125 & mask", [0, 1, 1, 0]),
                       ("frame < 105 != frame < 125", [0, 1, 1, 0]), ("not (frame > 105) or frame > 125 and mask", [1, 0, 0, 1]),
                       ("min<int>(frame, 110) > 105", [0, 1, 1, 1])):
    ctl(f"map o:u8 = {text}")
    equal(get("o"), expected, text)
PY
}
