#!/usr/bin/env bats
# .as/NAME.jpg, in and out, against Pillow.
load ../lib
load ../support/mounted

@test "grey, colour and CMYK pictures import with Pillow's pixels, progressive or not" {
    py <<'PY'
import itertools
photo = Image.open(TESTS.parent / "docs/pictures/photo.png").convert("RGB").resize((83, 50))
inks = Image.fromarray(noise("u8", (50, 83, 4)), "CMYK")
for image, progressive, subsampling in itertools.product((photo, photo.convert("L"), inks), (False, True), (0, 1, 2)):
    image.save(TMP / "a.jpeg", progressive=progressive, subsampling=subsampling, icc_profile=bytes(100000))
    write(".as/a.jpeg", read(TMP / "a.jpeg") + b"what a phone adds")
    equal(get("a"), picture(TMP / "a.jpeg", "L" if image.mode == "L" else "RGB"), (image.mode, progressive, subsampling))
    assert info("a")["layout"] == "pitched" and info("a")["type"] == ("u8" if image.mode == "L" else "u8x3")
PY
}

@test "Exif's orientation is applied, in either byte order" {
    py <<'PY'
from PIL import ImageOps
for order in "<>":
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = order
        exif.update({271: "camera", 274: orientation})
        Image.fromarray(noise("u8", (21, 34, 3))).save(TMP / "a.jpg", exif=exif.tobytes())
        shutil.copyfile(TMP / "a.jpg", ".as/a.JPG")
        equal(get("a"), ImageOps.exif_transpose(Image.open(TMP / "a.jpg")), (order, orientation))
PY
}

@test "a short or damaged picture is refused, and leaves the old buffer" {
    py <<'PY'
old = put("a", noise("f32", (3, 4)))
for progressive in (False, True):
    Image.fromarray(noise("u8", (24, 24, 3))).save(TMP / "a.jpg", progressive=progressive)
    good = read(TMP / "a.jpg")
    for size in range(1, len(good) - 2, 5):
        refused_import(".as/a.jpg", good[:size], "short")
    refused_import(".as/a.jpg", good[:-60] + good[-2:], "corrupt")
for table in list(re.finditer(b"\xff\xc4", good))[2:]:
    refused_import(".as/a.jpg", good[: table.start()] + good[-2:], "short after . of its scans")
refused_import(".as/a.jpg", read(TESTS.parent / "docs/pictures/edges.png"), "signature")
scan = good[good.rindex(b"\xff\xc4", 0, good.rindex(b"\xff\xda")) : -2]
refused_import(".as/a.jpg", good[:-2] + scan * 1000 + good[-2:], "JPEG")
equal(get("a"), old)
PY
}

@test "an export is the PNG's picture in 8 bits with no alpha, and has its true size" {
    py <<'PY'
photo = picture(TESTS.parent / "docs/pictures/photo.png", "RGB")
photo = np.tile(photo, (2, 2, 1))
grey, clear = photo[..., 1], np.zeros(photo.shape[:2], "u1")
for name, data, expected in (
    ("grey", grey, grey), ("rgb", photo, photo), ("rgba", np.dstack([photo, clear]), photo), ("la", np.dstack([grey, clear]), grey),
    ("deep", grey.astype("u2") * 257, grey), ("real", np.linspace(-1, 1, 256, dtype="f4")[None], np.arange(256)[None]),
):
    put(name, data, channels=data.ndim == 3)
    assert os.stat(f".as/{name}.png").st_size != os.stat(f".as/{name}.jpg").st_size == len(read(f".as/{name}.jpeg"))
    with Image.open(f".as/{name}.jpg") as image:
        got = np.asarray(image, int)
        assert image.format == "JPEG" and got.shape == expected.shape and abs(got - expected).mean() < 1.5, name
ctl("alloc wide u8 70000x1")
with raises(EFBIG):
    read(".as/wide.jpg")
assert "65500" in errors()[-1]
PY
}

@test "an export of noise, in many strips, has the pixels that Pillow's own JPEG has" {
    py <<'PY'
for shape in (2311, 1003), (301, 2999, 3), (17, 65500), (65500, 9):
    data = noise("u8", shape)
    put("a", data, channels=len(shape) == 3)
    theirs = TMP / "theirs.jpg"
    Image.fromarray(data).save(theirs, quality=95, subsampling=0)
    equal(picture(".as/a.jpg"), picture(theirs))
    os.remove("a")
PY
}
