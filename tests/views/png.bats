#!/usr/bin/env bats
# Pictures in and out: .as/NAME.png and the png command.
load ../lib
load ../support/mounted

@test "every colour type, depth, interlace and kind of transparency imports with the right pixels" {
    py <<'PY'
import io, itertools
from pngs import *
for colour, interlace, keyed, size in itertools.product(CHANNELS, (0, 1), (False, True), ((11, 13), (1, 1), (2, 3))):
    for depth in DEPTHS[colour] if not keyed or colour < GRAY_ALPHA else ():
        samples, chunks = rng.integers(0, 1 << depth, (*size, CHANNELS[colour])), b""
        expected = samples * (255 // ((1 << depth) - 1)) if depth < 8 else samples
        if colour == PALETTE:
            palette = rng.integers(0, 256, (1 << depth, 3 + keyed), "u1")
            chunks = chunk(b"PLTE", palette[:, :3].tobytes()) + (chunk(b"tRNS", palette[:, 3].tobytes()) if keyed else b"")
            expected = palette[samples[..., 0]]
        elif keyed:
            chunks = chunk(b"tRNS", samples[0, 0].astype(">u2").tobytes())
            expected = np.dstack([expected, (samples != samples[0, 0]).any(axis=2) * (65535 if depth == 16 else 255)])
        file, case = encode(samples, depth, colour, interlace, chunks), (colour, depth, interlace, keyed, size)
        if depth == 8 and colour != PALETTE:
            equal(np.atleast_3d(picture(io.BytesIO(file))), samples, "Pillow reads this test's own file")
        write(".as/a.png", file)
        equal(np.atleast_3d(get("a")), expected, case)
        assert get("a").dtype == ("u2" if depth == 16 else "u1") and info("a")["layout"] == "pitched", case
PY
}

@test "a picture that bends the standard imports with the pixels that Pillow gives" {
    py <<'PY'
import io
from pngs import *
for case, file in odd_files(rng):
    write(".as/a.png", file)
    got = np.atleast_3d(get("a"))
    with Image.open(io.BytesIO(file)) as image:
        image.load()
        alpha = "transparency" in image.info or "A" in image.mode
        mode = ("L" if image.mode[0] == "L" else "RGB") + "A" * alpha
        equal(got, np.atleast_3d(image.convert("RGBA").convert(mode)), case)
PY
}

@test "a chunk that decides no pixel may hold anything, anywhere, under any checksum" {
    py <<'PY'
import itertools
from pngs import *
samples = rng.integers(0, 256, (4, 5, 4))
good = encode(samples, 8, RGBA)
kinds = b"bKGD cHRM cICP eXIf gAMA hIST iCCP iTXt mDCV pHYs sBIT sPLT sRGB tEXt tIME tRNS zTXt acTL fcTL fdAT PLTE prVt"
for kind, size, spoilt in itertools.product(kinds.split(), (0, 1, 7, 1000), (False, True)):
    extra = chunk(kind, rng.bytes(size))
    extra = flip(extra, -1) if spoilt else extra
    write(".as/a.png", good[:8] + extra * (kind != b"PLTE") + good[8:33] + extra + good[33:52] + extra + good[52:-12] + extra + good[-12:])
    equal(get("a"), samples, (kind, size, spoilt))
    os.unlink("a")
PY
}

@test "a picture with no IEND imports when it is closed, even in pieces from several writers" {
    py <<'PY'
from pngs import *
samples = rng.integers(0, 256, (20, 20, 1))
write(TMP / "a.png", encode(samples, 8, GRAY)[:-12])
for script in ("cp $a .as/", '"$GPUFS" put $a .as/', "cp $a .as/.a; mv .as/.a .as/a.png", "{ head -c 52 $a; tail -c +53 $a; } >.as/a.png"):
    assert shell(f"a={TMP}/a.png; {script}").wait() == 0, (script, log())
    equal(get("a"), samples[..., 0], script)
    os.unlink("a")
PY
}

@test "far more may come before or after the pixels than they take" {
    py <<'PY'
from pngs import *
good, frames = encode(np.full((1, 2, 1), 65), 8, GRAY), chunk(b"fdAT", bytes(MIB)) * 70
for file in (good[:-12] + frames + good[-12:], good + frames, good[:33] + frames + good[33:]):
    write(".as/a.png", file)
    assert read("a") == b"AA"
    os.unlink("a")
PY
}

@test "an index past the end of a palette is black, and a late tRNS counts" {
    py <<'PY'
from pngs import *
file = encode(np.array([[[0], [1], [200]]]), 8, PALETTE, 0, chunk(b"PLTE", b"abcdef"))
write(".as/a.png", file[:-12] + chunk(b"tRNS", b"\7") + file[-12:])
assert read("a") == b"abc\7def\xff\0\0\0\xff"
PY
}

@test "no flipped bit and no cut gives wrong pixels" {
    py <<'PY'
from pngs import *
samples, palette = rng.integers(0, 4, (3, 3, 1)), rng.integers(0, 255, (4, 4), "u1")
text = chunk(b"tEXt", b"a\0b")
good = encode(samples, 2, PALETTE, 1, chunk(b"PLTE", palette[:, :3].tobytes()) + chunk(b"tRNS", palette[:, 3].tobytes()) + text)
taken = set()
for file in [flip(good, at, bit) for at in range(len(good)) for bit in (0, 5)] + [good[:size] for size in range(1, len(good))]:
    try:
        write(".as/a.png", file)
    except OSError:
        assert os.listdir() == []
    else:
        equal(get("a"), palette[samples[..., 0]], file)
        os.unlink("a")
        taken.add(file)
assert flip(good, good.index(text) + 8) in taken
assert not any(flip(good, at) in taken for at in range(good.index(b"IDAT") + 4, len(good) - 12))
PY
}

@test "a bad or short picture is refused with its cause, and leaves the old buffer whole" {
    py <<'PY'
from pngs import *
old = put("a", noise("f32", (3, 4)))
samples = rng.integers(0, 256, (20, 20, 1))
good = encode(samples, 8, GRAY)
def flipped(at):
    return good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]
for file, cause in (
    (b"GIF89a" + good, "signature|not a png"), (flipped(30), "crc|checksum"), (flipped(100), "crc|checksum"), (good[:20], "."),
    (good[:200], "short"), (good[:-17], "short"), (header(1, 1, 3) + good[33:], "depth|bit"), (header(1, 1, 8, 9) + good[33:], "colou?r"),
    (header(0, 1) + good[33:], "width|zero|0"), (header(20, 21) + good[33:], "."), (header(20, 20) + chunk(b"IEND"), "."),
    (encode(samples, 8, PALETTE), "palette|PLTE"), (header(1, 1) + chunk(b"IDAT", zlib.compress(b"\7x")) + chunk(b"IEND"), "filter"),
    (good[:33] + chunk(b"IDAT", flip(zlib.compress(bytes(420)), -1)) + chunk(b"IEND"), "damaged"),
    (good[:33] + chunk(b"IDAT", flip(zlib.compress(bytes(425)), -1)) + chunk(b"IEND"), "damaged"),
    (header(20, 10) + good[8:], "IHDR"), (SIGNATURE + good[33:], "IHDR"), (good[:33] + chunk(b"tRNS", b"1") + good[33:], "tRNS"),
):
    refused_import(".as/a.png", file, cause)
    refused_import(".as/new.png", file, cause)
    equal(get("a"), old)
assert os.listdir() == ["a"]
PY
}

@test "a shell builtin hears of a bad header, and an import replaces its buffer only at close" {
    fails_with Invalid bash -c "printf '%040d' 0 >.as/a.png"
    py <<'PY'
from pngs import *
write("a", "old")
with opened(".as/a.PNG", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as file:
    os.write(file, encode(np.full((1, 2, 1), 65), 8, GRAY))
    assert read("a") == b"old"
assert read("a") == b"AA"
PY
}

@test "u8 and u16 pictures are exact, in every layout and channel count" {
    py <<'PY'
from pngs import decode16
for layout in LAYOUTS:
    for channels in (1, 2, 4) if layout == "array" else (1, 2, 3, 4):
        for type_name, decode in (("u8", picture), ("u16", lambda path: decode16(read(path)))):
            data = noise(type_name, (19, 23, channels))
            put("a", data if channels > 1 else data[..., 0], f"layout={layout}", channels > 1)
            equal(np.atleast_3d(decode(".as/a.png")), data, (layout, type_name, channels))
            os.unlink("a")
PY
}

@test "a large noisy picture survives the round trip" {
    py <<'PY'
data = put("a", noise("u8", (2160, 3840, 3)) // 16 + np.arange(3840, dtype="u2").astype("u1")[:, None] // 2, "layout=pitched", True)
equal(picture(".as/a.png"), data)
shutil.copyfile(".as/a.png", ".as/b.png")
equal(get("b"), data)
PY
}

@test "16-bit samples are little-endian in the buffer" {
    ctl alloc a u16 2x1
    printf '\x34\x12\xff\x00' >a
    same "$(cat .as/a.txt)" "4660 255"
    py <<'PY'
equal(picture(".as/a.png"), [[4660, 255]])
equal(np.load(".as/a.npy"), [[4660, 255]])
PY
}

@test "other types scale from the finite minimum to maximum, NaN is magenta, and bool is black and white" {
    py <<'PY'
ramp = np.array([[-100, -80, -60], [0, 100, 155]])
for type_name in ("i16", "i32", "i64", "f16", "f32", "f64"):
    put(type_name, ramp.astype(DTYPES[type_name]))
    equal(picture(f".as/{type_name}.png"), ramp + 100, type_name)
put("odd", np.array([[1, 2, 6, np.nan, np.inf, -np.inf]], "f4"))
equal(picture(".as/odd.png", "RGB")[0], [[0] * 3, [51] * 3, [255] * 3, [255, 0, 255], [255] * 3, [0] * 3])
mask = put("mask", noise("bool", (5, 9)))
equal(picture(".as/mask.png", "L"), mask * 255)
PY
}

@test "a constant, an all-NaN and a one-pixel buffer each give a valid picture" {
    printf '%s\n' 'alloc flat f32 9x4' 'fill flat 3' 'alloc nans f32 9x4' 'fill nans nan' 'alloc dot f64 1x1' >.ctl
    py <<'PY'
assert picture(".as/flat.png").shape[:2] == (4, 9) and len(np.unique(picture(".as/flat.png"))) == 1
equal(picture(".as/nans.png", "RGB"), np.broadcast_to([255, 0, 255], (4, 9, 3)))
assert picture(".as/dot.png").shape[:2] == (1, 1)
PY
}

@test "pngcheck accepts what is exported" {
    need pngcheck
    for type in u8 u8x2 u8x3 u16x4 f32 bool; do
        ctl alloc $type $type 901x700
        size=$(stat -c %s $type)
        head -c "$size" /dev/urandom >$type
        pngcheck .as/$type.png
    done
}

@test "three axes that end in 3 or 4 are a colour picture, and other volumes show their middle slice" {
    py <<'PY'
for name, shape in (("rgb", (6, 7, 3)), ("rgba", (6, 7, 4))):
    data = put(name, noise("u8", shape))
    equal(picture(f".as/{name}.png"), data)
volume = put("volume", noise("u8", (5, 6, 7)), "layout=pitched")
equal(picture(".as/volume.png"), volume[2])
ctl("png volume shot slice=4")
equal(picture("shot"), volume[4])
refused("png volume shot slice=5", EINVAL, "slice")
PY
}

@test "png takes range, invert, depth, crop and cmap, and replaces a plain file" {
    py <<'PY'
from pngs import decode16
data = put("a", np.arange(50, 102, dtype="u1").reshape(4, 13), "layout=pitched").astype(int)
write("shot", bytes(100000))
for options, expected in (("", data), ("range=auto", (data - 50) * 5), ("range=60:77", np.clip((data - 60) * 15, 0, 255)),
                          ("invert", 255 - data), ("crop=5x2+3+1", data[1:3, 3:8]), ("cmap=gray", data),
                          ("range=auto invert crop=13x4+0+0", 255 - (data - 50) * 5)):
    ctl(f"png a shot {options}")
    equal(picture("shot"), expected, options)
    assert read("shot").endswith(b"IEND\xaeB`\x82")
ctl("png a shot depth=16 range=50:101")
equal(decode16(read("shot"))[..., 0], (data - 50) * 1285)
ctl("png a shot range=auto cmap=viridis")
colours = picture("shot", "RGB").reshape(-1, 3).astype(int)
assert abs(colours[[0, 25, -1]] - [[68, 1, 84], [33, 142, 141], [253, 231, 37]]).max() <= 6, colours[[0, 25, -1]]
kept = read("shot")
for option in ("range=5", "range=a:b", "cmap=jet", "depth=12", "crop=5x5+10+0", "crop=big", "upside-down"):
    refused(f"png a shot {option}")
assert read("shot") == kept
PY
}

@test "an open picture is one snapshot" {
    py <<'PY'
import io
data = put("a", noise("u8", (300, 300)), "layout=pitched")
with open(".as/a.png", "rb", buffering=0) as file:
    start = file.read(100)
    ctl("resize a 10x10", "fill a 0")
    equal(picture(".as/a.png"), np.zeros((10, 10)))
    equal(picture(io.BytesIO(start + file.readall())), data)
PY
}
