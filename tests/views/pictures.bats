#!/usr/bin/env bats
# The options of `png` that choose a range, a scale, colours and a size.
load ../lib
load ../support/mounted

@test "percentiles are NumPy's, whatever the outliers" {
    py <<'PY'
def check(data, low, high, spelled):
    ctl(f"png a shot depth=16 range={spelled}")
    finite = np.isfinite(data)
    shot = picture("shot") if not np.isnan(data).any() else picture("shot")[..., 1].astype(int) * 257
    levels = np.clip((data[finite].astype("f8") - low) / (high - low), 0, 1) * 65535
    assert np.abs(shot[finite] - levels).max() <= (0.51 if shot.dtype != int else 257), spelled
for type_name in ("u8", "i16", "i64", "f16", "f32", "f64"):
    data = noise(type_name, (401, 700))
    if type_name in ("f32", "f64"):
        data[5, 5:8] = 1e30, -np.inf, np.inf
    put("a", data)
    values = data[np.isfinite(data)].astype("f8")
    for ends in (1, 99), (0, 50.5), (33.333, 66.667):
        check(data, *np.percentile(values, ends), "{}%:{}%".format(*ends))
    check(data, 0, np.percentile(values, 90), "0:90%")
    os.unlink("a")
data = put("a", np.array([[1, 2, 4, 8, np.nan]], "f4"))
check(data, *np.percentile([1, 2, 4, 8], (10, 90)), "10%:90%")
sparse = put("sparse", np.eye(300, dtype="f4") * 5)
ctl("png sparse shot range=1%:99%")
equal(picture("shot"), sparse * 51)
PY
}

@test "a logarithmic scale spans the values above zero, and the rest are black" {
    py <<'PY'
data = put("a", np.array([[-1, 0, 1e-3, 1e-2, 1, 100]], "f8"))
for options, levels in ("", [0, 0, 0, 51, 153, 255]), ("range=0.01:1000", [0, 0, 0, 0, 102, 204]), ("invert", [255, 255, 255, 204, 102, 0]):
    ctl(f"png a shot scale=log {options}")
    equal(picture("shot"), [levels], options)
put("counts", np.array([[0, 1, 2, 32]], "u1"))
ctl("png counts shot scale=log")
equal(picture("shot"), [[0, 0, 51, 255]])
ctl("png a shot scale=log range=0%:50%")
equal(picture("shot"), [[0, 0, 0, round(255 * np.log(10) / np.log(505)), 255, 255]])
refused("png a shot scale=log range=0:1", EINVAL, "above 0")
PY
}

@test "the colour maps have their published ends and middle, and no jump" {
    py <<'PY'
put("ramp", np.arange(256, dtype="u1")[None])
published = {"viridis": "440154 21918c fde725", "magma": "000004 b73779 fcfdbf", "turbo": "30123b a4fc3c 7a0403", "coolwarm": "3b4cc0 dddcdc b40426"}
for name, colours in published.items():
    ctl(f"png ramp shot cmap={name}")
    shot = picture("shot")[0]
    assert shot[[0, 128, 255]].tobytes().hex(" ", 3) == colours, name
    assert np.abs(np.diff(shot.astype(int), axis=0)).max() <= 8, name
PY
}

@test "fit shrinks to the means of boxes, keeps the proportions, and takes only that off the device" {
    py <<'PY'
for type_name, layout, channels in ("f32", "linear", 1), ("u8", "pitched", 3), ("f16", "array", 1), ("i64", "pitched", 1):
    data = rng.integers(0, 256, (240, 1280, channels)).astype(DTYPES[type_name])
    put("a", data if channels > 1 else data[..., 0], f"layout={layout}", channels > 1)
    for fit, side in ("640x9999", 2), ("1000x30", 8), ("16x16", 80):
        ctl(f"png a shot fit={fit} range=0:255")
        means = data.astype("f8").reshape(240 // side, side, 1280 // side, side, channels).mean((1, 3))
        assert np.abs(np.atleast_3d(picture("shot")) - means).max() <= 0.501, (type_name, fit)
    ctl("png a shot fit=5000x5000 range=0:255")
    equal(np.atleast_3d(picture("shot")), data)
    os.unlink("a")
volume = np.zeros((3, 1000, 1000), "f4")
volume[2, 100:300, 500:700], volume[2, 299, 699] = 1, np.nan
put("volume", volume)
ctl("sync")
before = int(status()["bytes_out"])
ctl("png volume shot slice=2 crop=400x200+300+100 fit=2x2")
assert int(status()["bytes_out"]) - before == 2 * 4
equal(picture("shot"), [[[0, 0, 0], [255, 0, 255]]])
# Boxes of two sizes each way, with gaps, and with one value that is not finite.
gappy = rng.integers(0, 256, (100, 1001)).astype("f4")
gappy[rng.random(gappy.shape) < 0.2], gappy[0, 0] = -1, np.inf
put("gappy", gappy)
ctl("png gappy[:,::-1] shot fit=70x7 range=0:255 ignore=-1")
rows = np.split(gappy[:, ::-1], np.arange(1, 7) * 100 // 7)
means = [[box[box != -1].mean() for box in np.split(row, np.arange(1, 70) * 1001 // 70, 1)] for row in rows]
assert np.abs(picture("shot") - np.minimum(means, 255)).max() <= 0.501
put("flat", np.full((100, 100), 0.1))
ctl("png flat shot fit=7x7")
equal(picture("shot"), np.zeros((7, 7)))
PY
}

@test "channels=first and channels=last make an axis the colours" {
    py <<'PY'
for count in (3, 4):
    planes = put(f"a{count}", noise("u8", (count, 50, 70)), "layout=pitched")
    ctl(f"png a{count} shot channels=first")
    equal(picture("shot"), planes.transpose(1, 2, 0))
batch = put("batch", noise("u8", (5, 3, 8, 6)).repeat(2, 2).repeat(2, 3))
ctl("png batch shot channels=first slice=4 crop=8x4+2+2 fit=4x4")
equal(picture("shot"), batch[4, :, 2:6:2, 2:10:2].transpose(1, 2, 0))
frames = put("frames", noise("u8", (2, 5, 7, 3)))
ctl("png frames shot channels=last slice=0")
equal(picture("shot"), frames[0])
refused("png frames shot channels=first", EINVAL, "C,H,W.*2,5,7,3")
PY
}

@test "a bad option is refused by name" {
    py <<'PY'
ctl("alloc a f32 4x4")
for option in ("range=99%:1%", "range=1%:101%", "range=%:5", "range=1%%:5", "scale=sqrt", "fit=0x5", "fit=5", "fit=5x5x5", "fit=70000x1",
               "cmap=jet", "channels=3"):
    refused(f"png a shot {option}", EINVAL, "bad " + option.partition("=")[0])
assert os.listdir() == ["a"]
PY
}
