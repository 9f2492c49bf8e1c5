#!/usr/bin/env bats
# .as/NAME[...].FORMAT and pictures of slices, against NumPy and Pillow.
load ../lib
load ../support/mounted

@test "random slices read as .npy and .txt, in every type and layout" {
    py <<'PY'
from slice_model import *
for _ in range(500):
    a = random_buffer("a")
    index = random_index(a.shape)
    name, part = "a" + spell_index(index), a[index]
    got = viewed(name)
    assert got.dtype == a.dtype
    equal(got, part, (a.shape, name))
    assert os.stat(view(name, "npy")).st_size == len(read(view(name, "npy")))
    assert int(info(name)["bytes"]) == part.nbytes
    if a.dtype.kind in "iu":
        assert [int(word) for word in read(view(name, "txt")).split()] == part.ravel().tolist(), (a.shape, name)
PY
}

@test "a large slice reads from any offset, and moves only its own bytes" {
    py <<'PY'
a = put("a", noise("f32", (700, 900, 3)), "layout=pitched", True)
for text, part in (("[::-1, 1::2]", a[::-1, 1::2]), ("[:, 5]", a[:, 5]), ("[3:, :, ::-1]", a[3:, :, ::-1]), ("[:, ::-100, 1]", a[:, ::-100, 1])):
    whole = read(view("a" + text, "npy"))
    assert whole.endswith(part.tobytes())
    with opened(view("a" + text, "npy"), os.O_RDONLY | os.O_DIRECT) as file:
        for offset, size in zip(rng.integers(0, len(whole), 20), rng.choice([1, 5, 1001, 300001], 20), strict=True):
            assert os.pread(file, size, offset) == whole[offset : offset + size]
before = int(status()["bytes_out"])
equal(np.loadtxt(view("a[:2,:2]", "txt"), "f4"), a[:2, :2].reshape(2, 6))
assert int(status()["bytes_out"]) - before == 48
PY
}

@test "pictures and statistics show a slice, and each slice is a file of its own" {
    py <<'PY'
acts, img = put("acts", noise("u8", (2, 4, 9, 11))), put("img", noise("u8", (8, 6, 4)), "layout=pitched", True)
for name, part in (("acts[0,3]", acts[0, 3]), ("acts[0,2]", acts[0, 2]), ("acts[1,:,::-1]", acts[1, 2, ::-1]), ("acts[1,1,:,:3]", acts[1, 1, :, :3]),
                   ("img[...,2::-1]", img[..., 2::-1]), ("img[1:,::2,3]", img[1:, ::2, 3]), ("acts[0,...,:3]", acts[0, ..., :3])):
    equal(picture(view(name, "png")), part, name)
    ctl(f"png {name} out.png crop=2x3+1+1")
    equal(picture("out.png"), part[1:4, 1:3], name)
ctl("png acts[:,::-2] out.png slice=3")
equal(picture("out.png"), acts[1, 1])
equal(picture(view("acts[1,2]", "tif")), acts[1, 2])
found, part = stats("acts[:,::2,1:,::-3]"), acts[:, ::2, 1:, ::-3]
close([found[key] for key in ("count", "min", "max", "mean", "std")], [part.size, part.min(), part.max(), part.mean(), part.std()])
assert stats("acts[:0]")["count"] == 0
assert subprocess.run(["cmp", "-s", view("acts[0]", "npy"), view("acts[1]", "npy")]).returncode == 1
PY
}

@test "a view of a slice follows a symlink, yields to a file of its name, and says what is wrong with its index" {
    py <<'PY'
from slice_model import viewed
a = put("a", noise("i8", (3, 4)))
os.symlink("a", "link")
equal(viewed("link[1][::2]"), a[1, ::2])
with raises(EINVAL):
    read(".as/a[3].txt")
assert re.search(r"read .as/a\[3\].txt: .*out of range.* 3,4$", errors()[-1]), log()
os.mkdir("folder")
assert not any(os.path.exists(f".as/{name}") for name in ("a[old].npy", "none[0].npy", "folder[0].stats", "a[0].safetensors"))
np.save(".as/a[1].npy", np.arange(2))
assert log()[-1].startswith("warning: import a[1].npy: this makes a file"), log()
equal(viewed("a[1]"), [0, 1])
equal(get("a"), a)
PY
}
