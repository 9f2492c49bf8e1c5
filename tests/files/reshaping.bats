#!/usr/bin/env bats
# reshape, resize, reserve, shrink, fill and copy.
load ../lib
load ../support/mounted

@test "reshape gives the same bytes a new meaning, and makes a plain buffer shaped" {
    py <<'PY'
data = rng.bytes(2400)
write("a", data)
for words in ("f32 600", "u16x2 30x20", "u8x4 10x6x10 layout=array", "i64 2,3,5,10", "u8x3 100x8 layout=pitched", "u8 40x60 layout=linear"):
    ctl(f"reshape a {words}")
    assert read("a") == data and info("a")["type"] == words.split()[0], words
    assert "=" not in words or info("a")["layout"] == words.split("=")[1]
os.truncate("a", 0)
assert read("a") == bytes(2400)
PY
}

@test "reshape with only a layout keeps the type, the shape and the values" {
    py <<'PY'
image = put("a", noise("u16", (7, 5, 2)), "layout=pitched", channels=True)
for layout in ("linear", "array", "pitched", "linear"):
    ctl(f"reshape a layout={layout}")
    assert (info("a")["type"], info("a")["layout"]) == ("u16x2", layout)
    equal(get("a"), image)
for words, cause in (("a", "too few"), ("a u8 layout=linear", "too few"), ("a layout=flat", "layout")):
    refused(f"reshape {words}", EINVAL, cause)
PY
}

@test "resize grows one axis while it shrinks another, and what was cropped never comes back" {
    py <<'PY'
for layout in LAYOUTS:
    image = put(layout, noise("u16", (40, 30)), f"layout={layout}")
    for shape, fill in (((10, 90), 7), ((40, 30), 0), ((5, 5), 1), ((40, 30), 65535), ((900, 700), 3)):
        ctl(f"resize {layout} {shape[1]}x{shape[0]}" + f" fill={fill}" * (fill > 0))
        image = resized(image, shape, fill)
        equal(get(layout), image, (layout, shape))
        assert info(layout)["layout"] == layout
PY
}

@test "resize works on any number of axes, and through an empty shape" {
    py <<'PY'
for axes in range(1, 9):
    for layout in ("linear", "pitched"):
        name = f"{layout}{axes}"
        data = put(name, noise("i32", rng.integers(1, 5, axes)), f"layout={layout}")
        for shape in (rng.integers(1, 5, axes), rng.integers(1, 5, axes), [0] * axes, [2] * axes):
            ctl(f"resize {name} {spell(shape)} fill=-5")
            data = resized(data, shape, -5)
            equal(get(name), data, name)
PY
}

@test "open descriptors, stat and cp see a resize at once" {
    py <<'PY'
put("a", np.full((2, 3), 1, "u1"), "layout=pitched")
with opened("a") as file:
    assert os.fstat(file).st_size == os.path.getsize("a") == 6
    ctl("resize a 4x3 fill=2")
    assert os.fstat(file).st_size == os.path.getsize("a") == os.lseek(file, 0, os.SEEK_END) == 12
    assert list(os.pread(file, 99, 0)) == [1, 1, 1, 2, 1, 1, 1, 2, 2, 2, 2, 2]
    ctl("resize a 100x100")
    subprocess.run(["cp", "a", TMP / "copy"], check=True)
    assert os.path.getsize(TMP / "copy") == 10000
    ctl("resize a 1x1")
    assert os.pread(file, 99, 0) == b"\1" and os.fstat(file).st_size == 1
PY
}

@test "a pitched buffer does not move within the capacity that reserve gave it" {
    py <<'PY'
image = put("a", noise("u8", (50, 60)), "layout=pitched")
ctl("reserve a 2000x1000", "sync")
reserved, copied = info("a"), status()["bytes_copied"]
assert int(reserved["capacity"]) >= 2000000 and reserved["extent"] == "60x50"
for shape in ((1000, 2000), (20, 30), (500, 100)):
    ctl(f"resize a {spell(shape)}", "sync")
    image = resized(image, shape)
    assert [info("a")[key] for key in ("pitch", "capacity")] == [reserved["pitch"], reserved["capacity"]]
assert status()["bytes_copied"] == copied
ctl("shrink a")
assert int(info("a")["capacity"]) < 500000
equal(get("a"), image)
PY
}

@test "fill takes one value, or one for each channel, in every type" {
    py <<'PY'
for type_name, text, value in (
    ("u8", "255", 255), ("i8", "-128", -128), ("u16", "513", 513), ("i16", "-2", -2), ("u32", "4294967295", 2**32 - 1),
    ("i32", "-70000", -70000), ("u64", "18446744073709551615", 2**64 - 1), ("i64", "-9007199254740993", -(2**53) - 1),
    ("f16", "0.1", 0.1), ("f32", "-1e-3", -1e-3), ("f32", "nan", np.nan), ("f64", "0.1", 0.1), ("f64", "-inf", -np.inf), ("bool", "1", 1),
    ("bf16", "1.5", 0x3FC0), ("u8x3", "1,2,3", (1, 2, 3)), ("f32x3", "0.5,1,2", (0.5, 1, 2)), ("f64x4", "1,2,3,4", (1, 2, 3, 4)), ("i16x2", "9", 9),
):
    for layout in ("linear", "pitched"):
        ctl(f"alloc a {type_name} 37x5x2 layout={layout}", f"fill a {text}")
        got = get("a")
        equal(got, np.broadcast_to(np.array(value, got.dtype), got.shape), type_name)
        os.unlink("a")
PY
}

@test "copy makes a missing DST like SRC, and fills one of any layout" {
    py <<'PY'
for source in LAYOUTS:
    data = put(source, noise("i16", (4, 9, 33, 2)), f"layout={source}", channels=True)
    ctl(f"copy {source} new-{source}")
    assert info(f"new-{source}") | {"version": 0} == info(source) | {"version": 0}
    equal(get(f"new-{source}"), data)
    for target in LAYOUTS:
        name = f"{source}-{target}"
        ctl(f"alloc {name} i16x2 33x9x4 layout={target}", f"copy {source} {name}")
        equal(get(name), data)
        assert info(name)["layout"] == target
PY
}

@test "copy moves a box, within one buffer too, and refuses one that sticks out" {
    py <<'PY'
a = put("a", noise("f32", (20, 30)), "layout=pitched")
b = put("b", noise("f32", (10, 12)))
ctl("copy a b from=+5+6 to=+1+2 size=7x3", "copy a crop from=+20+15 size=10x5", "copy a a from=+0+0 to=+2+1 size=25x15")
b[2:5, 1:8] = a[6:9, 5:12]
equal(get("crop"), a[15:, 20:])
a[1:16, 2:27] = a[:15, :25].copy()
ctl("alloc bytes u8 30x20")
for words in ("a b", "a b from=+25+0 size=6x1", "a b to=+0+9 size=1x2", "a b from=+1+x size=1x1", "a bytes size=2x2"):
    refused(f"copy {words}")
equal(get("a"), a)
equal(get("b"), b)
PY
}

@test "data moves on the device, and never through the client" {
    ctl alloc a f32 1000x1000
    before=$(grep -E '^bytes_(in|out)' .info)
    "$GPUFS" ctl . < <(printf '%s\n' 'fill a 1' 'copy a b' 'resize b 1500x700' 'reshape b u8 4200000' 'reserve a 2000x2000' sync)
    same "$(grep -E '^bytes_(in|out)' .info)" "$before"
}

@test "random writes, resizes, reserves, shrinks and box copies match NumPy in every layout" {
    "$PYTHON" "$TESTS/support/shape_model.py"
}
