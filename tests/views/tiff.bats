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
    ("u8", (5, 7, 6), {"photometric": "separated", "planarconfig": "contig", "extrasamples": (0, 0)}, "u8 5,7,6 linear"),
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
for file, cause in ((read(TMP / "unlike"), r"page \[1\] is 6x4"), (b"GIF89a" + good, "signature"), (good[:40], "short")):
    refused_import(".as/a.tif", file, cause)
    equal(get("a"), old)
PY
}

@test "strips and tiles that are left out are zeros, or GDAL's value for no data" {
    py <<'PY'
import itertools, tifffile
def leave_out(index):
    with tifffile.TiffFile(TMP / "a", mode="r+b") as file:
        for tag in file.pages[0].tags:
            if re.fullmatch("(Strip|Tile)(Offsets|ByteCounts)", tag.name):
                tag.overwrite([value * (i != index) for i, value in enumerate(tag.value)])
    return read(TMP / "a")
layouts = (({"rowsperstrip": 16}, 0, np.s_[:16]), ({"rowsperstrip": 16}, 2, np.s_[32:]), ({}, 0, np.s_[:]), ({"tile": (32, 32)}, 1, np.s_[:32, 32:]))
palette = noise("u8", (3, 256))
for (layout, index, place), compression, (type_name, shape, nodata, options) in itertools.product(layouts, (None, "zlib"), (
    ("u16", (), None, {}), ("i16", (), "-9999", {"byteorder": ">"}), ("f32", (), "nan", {}), ("f32", (), "-3.4028234663852886e+38", {}),
    ("u8", (3,), "255", {}), ("u8", (), "7", {"colormap": palette.astype("u2") * 257}), ("u8", (), None, {"colormap": palette.astype("u2") * 257}),
)):
    data = noise(type_name, (37, 45, *shape))
    tifffile.imwrite(TMP / "a", data, compression=compression, extratags=[(42113, "s", 0, nodata)] * bool(nodata), **layout, **options)
    write(".as/a.tif", leave_out(index))
    data[place] = float(nodata or 0)
    equal(get("a"), palette.T[data] if "colormap" in options else data, (layout, compression, type_name, nodata))
tifffile.imwrite(TMP / "a", noise("u8", (32, 32)), tile=(16, 16), extratags=[(42113, "s", 0, "-9999")])
write(".as/a.tif", read(TMP / "a"))
refused_import(".as/a.tif", leave_out(1), "GDAL_NODATA.*-9999")
PY
}

@test "a strip that is cut short, or not listed, is refused in every compression" {
    py <<'PY'
import itertools, tifffile
from PIL import TiffImagePlugin
photo = Image.fromarray(noise("u8", (48, 40, 3)))
def changed(name, change):
    write(TMP / "b", read(TMP / "a.tif"))
    with tifffile.TiffFile(TMP / "b", mode="r+b") as file:
        tag = file.pages[0].tags[name]
        tag.overwrite(change(list(tag.value)))
    return read(TMP / "b")
cases = [*itertools.product(("L", "P"), "raw tiff_lzw packbits tiff_adobe_deflate zstd lzma".split()),
         ("1", "tiff_ccitt"), ("1", "group3"), ("1", "group4"), ("L", "jpeg"), ("RGB", "jpeg"), ("YCbCr", "jpeg")]
TiffImagePlugin.WRITE_LIBTIFF = True
for (mode, compression), strips in itertools.product(cases, (1, 3)):
    image = photo.convert(mode)
    TiffImagePlugin.STRIP_SIZE = len(image.tobytes()) // strips
    image.save(TMP / "a.tif", compression=compression)
    for index, share in itertools.product({0, strips - 1}, (0.3, 0.6, 0.85)):
        cut = changed("StripByteCounts", lambda counts: [*counts[:index], int(counts[index] * share), *counts[index + 1 :]])
        refused_import(".as/a.tif", cut, "bad TIFF")
    for name in ("StripOffsets", "StripByteCounts") * (strips > 1):
        refused_import(".as/a.tif", changed(name, lambda values: values[:-1]), "bad TIFF")
assert os.listdir() == []
data = picture(TESTS.parent / "docs/pictures/photo.png", "RGB")[:48:3, :120:3]
for predictor in (False, True):
    tifffile.imwrite(TMP / "a.tif", data, compression="zlib", predictor=predictor)
    write(".as/a.tif", good := read(TMP / "a.tif"))
    equal(get("a"), data)
    for lost in range(1, 12):
        refused_import(".as/a.tif", changed("StripByteCounts", lambda counts: [counts[0] - lost]), "bad TIFF")
    for at in range(len(good) - 200, len(good) - 5, 7):
        refused_import(".as/a.tif", good[:at] + bytes([good[at] ^ 16]) + good[at + 1 :], "bad TIFF")
PY
}

@test "several series are refused, and a description moves no pixel" {
    py <<'PY'
import tifffile
data = noise("u16", (5, 6, 7))
for ome, series, options in ((True, (data, data), {}), (True, data[:2], {}), (False, (data, data[0]), {}), (False, (data[0], data), {}),
                             (False, (data, data), {"truncate": True})):
    with tifffile.TiffWriter(TMP / "a", ome=ome) as file:
        for each in series:
            file.write(each, **options)
    refused_import(".as/a.tif", read(TMP / "a"), "several series")
with tifffile.TiffWriter(TMP / "a") as file:
    for frame in data:
        file.write(frame)
write(".as/frames.tif", read(TMP / "a"))
equal(get("frames"), data)
images = "".join(f'<Image><Pixels DimensionOrder="XYZCT"><TiffData><UUID FileName="{i}.tif">urn:uuid:{i}</UUID></TiffData></Pixels></Image>' for i in range(3))
for stored, options, expected in (
    (data, {"description": f'<OME UUID="urn:uuid:1">{images}</OME>'}, data), (data[0].T, {"description": '{"shape": [6, 7]}'}, data[0].T),
    (data[0], {"extratags": [(33629, "2I", 5, [1] * 10)]}, data),
):
    tifffile.imwrite(TMP / "a", stored, metadata=None, **options)
    write(".as/a.tif", read(TMP / "a") + data[1:].tobytes())
    equal(get("a"), expected, options)
tifffile.imwrite(TMP / "a", data, imagej=True, truncate=True)
refused_import(".as/a.tif", read(TMP / "a")[: -data[1:].nbytes + 40], "short")
from PIL import TiffImagePlugin
for TiffImagePlugin.WRITE_LIBTIFF in (False, True):
    Image.fromarray(data[0]).save(TMP / "a.tif", description="ImageJ=1.53\nimages=2\nslices=2\n")
    write(".as/a.tif", read(TMP / "a.tif"))
    equal(get("a"), data[0], "a page that was taken from a stack")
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
