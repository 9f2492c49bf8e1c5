#!/usr/bin/env bats
# PNG files that a device encodes. `cpu` leaves that to threads, so the test device of tests/doubles/faulty stands in for it.
load ../lib
[[ $DEVICE != cpu ]] || export GPUFS=$BUILD/gpufs-faulty DEVICE=0
export SERVER_MAY_DIE='signal 9'
load ../support/mounted

start_worker() { ctl <<<$'alloc warm u8 1\nmap warm = 1\nsync'; }

# bats test_tags=slow
@test "the device's files hold the exact pixels, at every depth and at odd sizes" {
    start_worker
    py <<'PY'
import io
import pngs
from device_pngs import on_device
for channels, (height, width) in zip((1, 2, 3, 4, 1, 1), ((513, 517), (401, 333), (299, 301), (257, 259), (1, 262147), (3001, 89)), strict=True):
    for name in "u8", "u16":
        data = noise(name, (height, width, channels))
        data[: height // 3] //= 64
        data[:, width // 2 :] = data[0, 0]
        put("a", data if channels > 1 else data[..., 0], f"layout={rng.choice(LAYOUTS[:2])}", channels > 1)
        file = on_device("a")
        shown = np.atleast_3d(picture(io.BytesIO(file)))
        # Of 16 bits with several channels, Pillow keeps the high bytes alone.
        equal(pngs.decode16(file) if name == "u16" and channels > 1 else shown, data, (name, channels))
        os.remove("a")
PY
}

@test "runs of every length, and counts that would make a code too long, are coded rightly" {
    start_worker
    py <<'PY'
import io
from device_pngs import on_device
lengths = np.r_[1:700, 1023:1027, 262144 - 3, 300000]
fibonacci = np.rint(1.618 ** np.arange(1, 26)).astype(int)
for steps in (np.repeat(rng.integers(1, 256, len(lengths)), lengths), rng.permutation(np.repeat(np.arange(25), fibonacci)), np.zeros(600000)):
    data = put("a", np.cumsum(steps).astype("u1")[None])
    equal(picture(io.BytesIO(on_device("a"))), data)
    os.remove("a")
PY
}

# bats test_tags=slow
@test "the device colours as the threads do, and finds an automatic range itself" {
    start_worker
    py <<'PY'
import io
from device_pngs import on_device
for name, options in [("f32", ""), ("f32", "cmap=magma invert"), ("f64", "depth=16 range=-1:1"), ("i16", "crop=600x500+7+9"),
                      ("u8", "scale=log range=1:200"), ("f16", "nan")]:
    data = noise(name, (520, 610))
    if options == "nan":
        data[3, 4:7], options = (np.nan, np.inf, -np.inf), ""
    put("a", data)
    shown = picture(io.BytesIO(on_device("a", options)))
    ctl("evict a", f"png a shot {options}")
    equal(shown, picture("shot"), (name, options))
    assert info("a")["resident"] == "no"
    os.remove("a")
PY
}

@test "the device's files are about as small as the threads', on noise, a photograph and a flat drawing" {
    start_worker
    py <<'PY'
from device_pngs import on_device
drawing = np.full((600, 800, 3), 250, "u1")
for x, y, side in rng.integers(20, 500, (40, 3)):
    drawing[y : y + side // 3, x : x + side // 2] = rng.integers(0, 256, 3)
for data in noise("u8", (600, 800, 3)), picture(TESTS / "../docs/pictures/photo.png"), drawing:
    put("a", data, channels=True)
    size = len(on_device("a"))
    ctl("evict a", "png a shot")
    assert size <= 1.05 * os.path.getsize("shot"), (size, os.path.getsize("shot"))
    os.remove("a")
PY
}

@test "a reader part-way through the device's file gets the rest of it after a crash" {
    start_worker
    py <<'PY'
from device_pngs import on_device
put("a", noise("u8", (700, 600)) // 16)
whole = on_device("a")
with opened(".as/a.png", os.O_RDONLY | os.O_DIRECT) as file:
    start = os.read(file, 4096)
    crash()
    assert start + b"".join(iter(lambda: os.read(file, 1 << 16), b"")) == whole
PY
}
