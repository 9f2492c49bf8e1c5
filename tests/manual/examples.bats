#!/usr/bin/env bats
# The scripts in docs/examples, against NumPy.
load ../lib
load ../support/mounted

example() {
    cp "$TESTS"/../docs/examples/*.cu .
    cat "$TESTS/../docs/examples/$1.ctl" >.ctl
}

@test "the Mandelbrot line counts the steps that NumPy counts" {
    example mandelbrot
    py <<'PY'
y, x = np.indices((600, 900))
c = (3 * x / 900 - 2) + 1j * (2 * y / 600 - 1)
z, steps = np.zeros_like(c), np.zeros(c.shape, int)
for _ in range(64):
    inside = abs(z) <= 2
    z[inside] = z[inside] ** 2 + c[inside]
    steps += inside
# Single precision moves a few points on the boundary.
assert (get("steps") != steps).mean() < 0.002
assert picture("mandelbrot.png", "RGB").shape == (600, 900, 3)
PY
}

@test "the shared-memory blur is the mean of each 5x5 neighbourhood" {
    py <<'PY'
Image.fromarray(noise("u8", (75, 101, 3))).save(".as/photo.png")
PY
    example blur
    py <<'PY'
padded = np.pad(get("photo"), ((2, 2), (2, 2), (0, 0)), "edge")
equal(picture(".as/blurred.png"), np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (0, 1)).mean(axis=(3, 4)).round())
PY
}

@test "the texture rotation is a bilinear rotation" {
    py <<'PY'
Image.fromarray(noise("u8", (520, 600, 3))).save(".as/photo.png")
PY
    example rotate
    py <<'PY'
photo, (v, u), angle = get("photo").astype("f8"), np.indices((512, 512)) - 255.5, np.radians(30)
x, y = (np.clip(at + 255.5, 0, 511) for at in (u * np.cos(angle) - v * np.sin(angle), u * np.sin(angle) + v * np.cos(angle)))
def weight(at, side):
    return (at % 1 if side else 1 - at % 1)[..., None]
expected = sum(photo[y.astype(int) + dy, x.astype(int) + dx] * weight(y, dy) * weight(x, dx) for dy in (0, 1) for dx in (0, 1))
# A GPU keeps eight bits of each weight.
assert abs(get("rotated")[..., :3] - expected).max() < 3 and (get("rotated")[..., 3] == 255).all()
PY
}

# bats test_tags=slow
@test "the detector script goes from a master file to the spots that SciPy finds, which are those that were planted" {
    py <<'PY'
from detector import write_master
from scipy import ndimage

def find_spots(frames):
    master = write_master(TMP, frames, per_file=5)
    path = f"{Path(os.environ['GPUFS']).parent}:{os.environ['PATH']}"
    subprocess.run([TESTS / "../docs/examples/detector.sh", master, TMP / "spots.csv", "."], check=True, env=os.environ | {"PATH": path})
    heading, *rows = (TMP / "spots.csv").read_text().splitlines()
    assert heading == "x,y,frame,intensity,pixels" and not os.listdir()
    return np.array([row.split(",") for row in rows], "f8").reshape(-1, 5)

z, y, x = np.indices((12, 90, 130))
planted = np.array([(20.3, 11.6, 2.5, 4000), (95.5, 70.2, 7, 2500), (63.8, 30, 9.4, 1500), (31.5, 75.5, 4, 900)])
light = 20 + x / 10 + sum(peak * np.exp(-((x - a) ** 2 + (y - b) ** 2) / 3 - (z - c) ** 2) for a, b, c, peak in planted)
frames = rng.poisson(light).astype("u4")
frames[:, 44:48], frames[:, 5, 100], frames[3, 60, 60] = 2**32 - 1, 50000, 900  # a gap, a hot pixel and a cosmic ray

background = np.median(frames, 0)
net = frames - background
labels, count = ndimage.label(net > 5 * np.sqrt(np.maximum(background, 1)))
numbers = range(1, count + 1)
spots = np.c_[np.array(ndimage.center_of_mass(net, labels, numbers))[:, ::-1], ndimage.sum(net, labels, numbers), np.bincount(labels.ravel())[1:]]
found = find_spots(frames)
close(found, sorted(spots[spots[:, 4] >= 3], key=lambda spot: -spot[3]), 1e-6)
assert abs(found[:, :3] - planted[:, :3]).max() < 0.1, found
assert len(find_spots(np.full_like(frames, 7))) == 0
PY
}

@test "flat-fielding undoes each pixel's offset and gain, and finds the peaks that were planted" {
    py <<'PY'
dark, gain = rng.uniform(900, 1400, (60, 80)), rng.uniform(0.5, 1.5, (60, 80))
gain[30, 40] = 0
scene = np.full(dark.shape, 500.0)
peaks = [(70, 4), (9, 21), (55, 50)]
for x, y in peaks:
    scene[y - 1 : y + 2, x - 1 : x + 2] += np.outer([1, 3, 1], [1, 3, 1]) * 100
for name, light, count in ("darks", 0, 8), ("flats", 4000, 8), ("frames", scene, 12):
    np.save(f".as/{name}.npy", rng.normal(dark + gain * light, 5, (count, *dark.shape)).astype("u2"))
np.save(TMP / "peaks.npy", peaks)
PY
    example flatfield
    py <<'PY'
dark = get("darks").mean(0)
gain = get("flats").mean(0) - dark
gain, level = np.where(gain > 100, gain, np.nan), gain.mean()
corrected = (get("frames") - dark) * level / gain
close(get("corrected"), corrected)
image = corrected.mean(0) - np.nanmean(corrected)
close(np.loadtxt("peaks.csv", delimiter=","), [(x, y, image[y, x]) for x, y in np.load(TMP / "peaks.npy")])
PY
}

@test "the first layer where two runs of a model differ is the one that was disturbed" {
    py <<'PY'
weights, tokens = noise("f32", (12, 32, 32)) / 6, noise("f32", (6, 32))
for run in "good", "bad":
    state, layers = tokens, {}
    for number, weight in enumerate(weights):
        state = state + np.tanh(state @ weight)
        if run == "bad":
            state[:, 0] += 1e-6
            state[[1, 4], 7] += [0.5, 0.25] if number == 3 else 0
        layers[f"layer.{number}"] = state
    np.savez(TMP / "run.npz", **layers)
    shutil.copyfile(TMP / "run.npz", f".as/{run}.npz")

def diverge(*words):
    path = f"{Path(os.environ['GPUFS']).parent}:{os.environ['PATH']}"
    return subprocess.check_output([TESTS / "../docs/examples/diverge.sh", *words], text=True, env=os.environ | {"PATH": path}).splitlines()

heading, *rows = diverge("good", "bad", "0.001")
assert heading.startswith("layer.3 is"), heading
close(np.loadtxt(rows, delimiter=","), [(1, 0.5), (4, 0.25)], 1e-3)
assert diverge("good", "bad")[0].startswith("layer.0 is")
assert diverge("good", "good") == ["the runs agree"]
assert sorted(os.listdir()) == ["bad", "good"]
PY
}
