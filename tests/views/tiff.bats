#!/usr/bin/env bats
# .as/NAME.tif, in and out, against tifffile and Pillow.
load ../lib
load ../support/mounted

@test "every type imports from strips and tiles, in both byte orders, BigTIFF or not, compressed or not" {
    py <<'PY'
import itertools, tifffile
layouts = ({}, {"rowsperstrip": 7}, {"tile": (16, 32)})
for type_name, layout, order, big, compression in itertools.product(DTYPES, layouts, "<>", (False, True), (None, "zlib")):
    data, case = noise(type_name, (37, 45)), (type_name, layout, order, big, compression)
    if type_name != "bool" or not compression:
        tifffile.imwrite(TMP / "a", data, byteorder=order, bigtiff=big, compression=compression, metadata=None, **layout)
        write(".as/a.tif", read(TMP / "a"))
        equal(get("a"), data, case)
        assert info("a")["type"] == type_name and info("a")["layout"] == "pitched", case
PY
}

@test "Pillow's compressions and modes import with Pillow's pixels" {
    py <<'PY'
import itertools
photo = Image.open(TESTS.parent / "docs/pictures/photo.png").convert("RGB").resize((83, 50))
cases = [*itertools.product("1 L LA P RGB RGBA CMYK I F".split(), "raw tiff_lzw packbits tiff_adobe_deflate zstd lzma".split()),
         ("1", "group3"), ("1", "group4"), ("L", "jpeg"), ("RGB", "jpeg"), ("YCbCr", "jpeg")]
for mode, compression in cases:
    photo.convert(mode).save(TMP / "a.tiff", compression=compression)
    shutil.copyfile(TMP / "a.tiff", ".as/a.tiff")
    expected = picture(TMP / "a.tiff", "RGB" if mode in ("P", "CMYK", "YCbCr") else None)
    assert get("a").shape == expected.shape and abs(get("a").astype("f8") - expected).max() <= (mode == "CMYK"), (mode, compression)
data = noise("u16", (20, 30))
Image.fromarray(data).save(TMP / "a.tif", compression="tiff_lzw", tiffinfo={317: 2})
shutil.copyfile(TMP / "a.tif", ".as/a.TIF")
equal(get("a"), data, "with a predictor")
PY
}

@test "pages are a volume, and ImageJ's and tifffile's further axes are kept" {
    py <<'PY'
import tifffile
grey = {"photometric": "minisblack"}
for type_name, shape, options, expected in (
    ("u16", (5, 6, 7), {"metadata": None}, "u16 5,6,7 pitched"), ("u8", (5, 6, 7, 3), {"metadata": None}, "u8x3 5,6,7 pitched"),
    ("f32", (2, 5, 6, 7), {}, "f32 2,5,6,7 linear"), ("i8", (1, 6, 7), {"tile": (16, 16)}, "i8 1,6,7 pitched"),
    ("u16", (5, 6, 7), {"imagej": True, "metadata": {"axes": "ZYX"}}, "u16 5,6,7 pitched"),
    ("f32", (2, 5, 3, 6, 7), {"imagej": True, "byteorder": ">"}, "f32 2,5,3,6,7 linear"),
    ("u8", (5, 6, 7), {"imagej": True, "colormap": noise("u16", (3, 256))}, "u8 5,6,7 pitched"),
    ("u16", (2, 5, 6, 7), {"imagej": True, "truncate": True, "byteorder": ">"}, "u16 2,5,6,7 linear"),
    ("i32", (5, 6, 7), {"truncate": True}, "i32 5,6,7 pitched"), ("u16", (5, 6, 7), {"ome": True}, "u16 5,6,7 pitched"),
    ("u16", (6, 7, 9), grey | {"planarconfig": "contig", "metadata": None}, "u16 6,7,9 linear"),
    ("u16", (9, 6, 7), grey | {"planarconfig": "separate", "metadata": None}, "u16 9,6,7 pitched"),
    ("u8", (3, 6, 7), {"photometric": "rgb", "planarconfig": "separate"}, "u8 3,6,7 pitched"),
):
    tifffile.imwrite(TMP / "a", data := noise(type_name, shape), **options)
    write(".as/a.tif", read(TMP / "a"))
    equal(get("a"), data, options)
    assert "{type} {shape} {layout}".format(**info("a")) == expected, (info("a"), options)
PY
}

@test "colour planes are interleaved, pictures are turned upright, and thumbnails are left out" {
    py <<'PY'
import tifffile
from PIL import ImageOps
data = noise("u8", (20, 37, 3))
for orientation in range(1, 10):
    image = Image.fromarray(data)
    image.getexif()[274] = orientation
    for stored, options in ((data, {}), (data.transpose(2, 0, 1), {"planarconfig": "separate", "tile": (16, 16)})):
        with tifffile.TiffWriter(TMP / "a") as file:
            file.write(data[::4, ::4], subfiletype=1, metadata=None)
            file.write(stored, photometric="rgb", metadata=None, extratags=[(274, "H", 1, orientation)], **options)
            file.write(data[::2, ::2], subfiletype=1, metadata=None)
        write(".as/a.tif", read(TMP / "a"))
        equal(get("a"), ImageOps.exif_transpose(image), (orientation, options))
PY
}

@test "samples of 4 and 12 bits keep their values" {
    py <<'PY'
import tifffile
for bits, type_name in ((4, "u8"), (12, "u16")):
    data = rng.integers(0, 1 << bits, (5, 7))
    rows = np.packbits((data[..., None] >> np.arange(bits)[::-1] & 1).reshape(5, -1), axis=1)
    tifffile.imwrite(TMP / "a", rows, metadata=None)
    with tifffile.TiffFile(TMP / "a", mode="r+b") as file:
        file.pages[0].tags["ImageWidth"].overwrite(7)
        file.pages[0].tags["BitsPerSample"].overwrite(bits)
    write(".as/a.tif", read(TMP / "a"))
    equal(get("a"), data, bits)
    assert info("a")["type"] == type_name
PY
}

@test "tifffile and Pillow can write straight into .as, seeking and reading as they go" {
    py <<'PY'
import tifffile
data = noise("u8", (5, 60, 70))
for options in ({}, {"compression": "zlib"}, {"imagej": True}):
    tifffile.imwrite(".as/a.tif", data, **options)
    equal(get("a"), data, options)
    os.unlink("a")
first, *others = map(Image.fromarray, data)
first.save(".as/a.tif", save_all=True, append_images=others, compression="tiff_lzw")
equal(get("a"), data)
PY
}

@test "no cut gives wrong pixels, and a bad file leaves the old buffer" {
    py <<'PY'
import tifffile
data = noise("u16", (3, 5, 6))
for options in ({"metadata": None}, {"compression": "zlib", "tile": (16, 16)}, {"imagej": True}):
    tifffile.imwrite(TMP / "a", data, photometric="minisblack", **options)
    good, refusals = read(TMP / "a"), 0
    for size in range(1, len(good), 3):
        try:
            write(".as/a.tif", good[:size])
        except OSError:
            assert os.listdir() == []
            refusals += 1
        else:
            equal(get("a"), data, (options, size))
            os.unlink("a")
    assert refusals > 50
old = put("a", noise("f32", (3, 4)))
with tifffile.TiffWriter(TMP / "unlike") as file:
    file.write(data[0])
    file.write(data[0, 1:])
for file, cause in ((read(TMP / "unlike"), "page 2 is 6x4"), (b"GIF89a" + good, "signature"), (good[:40], "short")):
    refused_import(".as/a.tif", file, cause)
    equal(get("a"), old)
PY
}

@test "an export has the exact values and shape, its true size, and imports again" {
    py <<'PY'
import tifffile
shapes = [((19, 23), False), ((5, 6, 7), False), ((2, 3, 6, 7), False), ((6, 7, 3), False), ((9,), False), ((), False)]
for type_name in DTYPES:
    for shape, channels in shapes + [((*lead, 6, 7, count), True) for count in (2, 3, 4) for lead in ((), (5,))]:
        data = put("a", noise(type_name, shape), "layout=pitched" * (len(shape) == 2), channels)
        write(TMP / "a", file := read(".as/a.tif"))
        equal(tifffile.imread(TMP / "a"), data, (type_name, shape))
        assert os.stat(".as/a.tiff").st_size == len(file)
        write(".as/b.tif", file)
        equal(get("b"), data, (type_name, shape))
        assert get("b").dtype == (data.dtype if type_name != "bool" else "u1")
        os.unlink("a")
for name, shape in (("u8", (9, 8, 3)), ("u8", (9, 8, 4)), ("u16", (9, 8)), ("f32", (9, 8))):
    data = put(f"{name}{shape[-1]}", noise(name, shape))
    equal(picture(f".as/{name}{shape[-1]}.tif"), data, "Pillow")
bits = put("narrow", to_bf16(noise("f32", (5, 6))), type_name="bf16")
equal(tifffile.imread(".as/narrow.tif"), from_bf16(bits))
ctl("alloc empty u8 0,5", "alloc deep u8 65536,1,1")
for name, cause in (("empty", "empty"), ("deep", "65535 pages")):
    with raises(EINVAL, EFBIG):
        read(f".as/{name}.tif")
    assert cause in errors()[-1]
PY
}
