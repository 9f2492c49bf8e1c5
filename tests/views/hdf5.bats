#!/usr/bin/env bats
# .as/DIR.h5, in and out, against h5py.
load ../lib
load ../support/mounted

@test "an HDF5 file becomes a tree, and what is no array of numbers is left out with a warning" {
    py <<'PY'
from detector import *
arrays = {f"types/{name}": noise(name, (3, 4)) for name in DTYPES}
arrays |= {f"big/endian/{name}": noise(name, 5).astype(">" + dtype) for name, dtype in DTYPES.items() if name != "bool"}
arrays |= {"scalar": np.float32(2), "empty": np.zeros((0, 3)), "größe": np.arange(3), ".ctl": np.arange(2)}
frames = noise("u16", (40, 100, 130))
def make(path, **options):
    with h5py.File(path, "w", **options) as file:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, compression="gzip" if "big" in name else None)
        write_bitshuffled(file, "frames", frames, (1, 100, 130))
        file.create_group("nothing")
        file["a note"], file["twin"], file["types/up"] = "text", file["frames"], file["/"]
        file["soft"], file["broken"] = h5py.SoftLink("/frames"), h5py.SoftLink("/gone")
make(TMP / "d.h5", userblock_size=1024)
for way in (lambda: shutil.copyfile(TMP / "d.h5", ".as/d.h5"), lambda: make(".as/d.h5")):
    way()
    assert re.search('warning: import d.h5: .*leaves out "a note" .3 in all.$', log()[-1]), log()
    for name, array in (arrays | {"frames": frames}).items():
        got = get("d/" + name.replace(".ctl", "%2Ectl"))
        equal(got, array, name)
        assert got.dtype == array.dtype.newbyteorder("<")
    assert os.listdir("d/nothing") == [] and os.stat("d/frames").st_nlink == 3
    assert os.access("d/big/endian", os.X_OK) and os.stat("d/big").st_mode & 0o100
with h5py.File(".as/d.h5", "r") as file:
    equal(file[".ctl"], [0, 1])
PY
}

@test "an export is what h5py expects, with groups and hard links, and has its true size" {
    py <<'PY'
import h5py, mmap
os.makedirs("d/sub/deeper")
os.mkdir("d/none")
arrays = {f"sub/{name}": put(f"d/sub/{name}", noise(name, (3, 4)), "layout=pitched") for name in DTYPES}
arrays["rgb"] = put("d/rgb", noise("u8", (700, 800, 3)), channels=True)
arrays["empty"] = put("d/empty", np.zeros((0, 2), "f4"))
arrays["sub/deeper/größe"] = put("d/sub/deeper/größe", np.float64(2.5))
arrays["narrow"] = from_bf16(put("d/narrow", to_bf16(noise("f32", 3000)), type_name="bf16"))
arrays |= {f"sub/deeper/n{i}": put(f"d/sub/deeper/n{i}", np.arange(i + 1)) for i in range(40)}
os.link("d/rgb", "d/sub/twin")
os.symlink("rgb", "d/symlink")
arrays["sub/twin"] = arrays["rgb"]
with opened("d/sub/deeper/n0") as descriptor, mmap.mmap(descriptor, 8) as mapped:
    mapped[0] = arrays["sub/deeper/n0"][0] = 7
    write(TMP / "d.h5", whole := read(".as/d.h5"))
assert os.stat(".as/d.h5").st_size == len(whole) and '"symlink"' in log()[-1]
write(".as/again.hdf5", whole)
with h5py.File(TMP / "d.h5", "r+") as file:
    file["sub/deeper/added"] = 1
    del file["sub/deeper/added"]
for path in (TMP / "d.h5", ".as/d.h5", ".as/again.h5"):
    with h5py.File(path, "r") as file:
        assert sorted(file) == ["empty", "narrow", "none", "rgb", "sub"] and len(file["sub/deeper"]) == 41
        assert file["rgb"] == file["sub/twin"]
        for name, array in arrays.items():
            equal(file[name][()], array, name)
            assert file[name].dtype == array.dtype
ctl("alloc d/sub/packed f4e2m1x2 4")
with raises(EINVAL):
    read(".as/d.h5")
assert "sub/packed" in errors()[-1]
PY
}

@test "through .as a file cannot name another, and a bad one leaves the old directory" {
    py <<'PY'
import h5py
secret = np.arange(4)
with h5py.File(TMP / "other.h5", "w") as file:
    file["x"] = secret
write(TMP / "raw", secret.tobytes())
def made(fill):
    with h5py.File(TMP / "d.h5", "w") as file:
        fill(file)
    return read(TMP / "d.h5")
layout = h5py.VirtualLayout((4,), "i8")
layout[:] = h5py.VirtualSource(TMP / "other.h5", "x", (4,))
outward = h5py.ExternalLink(str(TMP / "other.h5"), "/")
good = made(lambda file: file.create_dataset("old", data=np.arange(5000), compression="gzip"))
write(".as/d.h5", good)
for file, cause in (
    (made(lambda file: file.update(link=outward)), "other.h5.*cannot name another"),
    (made(lambda file: file.update(a=h5py.SoftLink("/z/x"), z=outward)), "cannot name another"),
    (made(lambda file: file.create_virtual_dataset("v", layout)), "virtual.*gpufs import"),
    (made(lambda file: file.create_dataset("e", (4,), "i8", external=[(str(TMP / "raw"), 0, 32)])), "another file"),
    (made(lambda file: file.create_group("g/" * 33)), "32 deep"),
    (made(lambda file: file.create_dataset("huge", (1 << 40,), "f4", chunks=(1024,))), "unpacks to"),
    (made(lambda file: file.create_dataset("unwritten", (4,), "f4", chunks=(4,))), "/unwritten: .*never written.*--sparse"),
    (good[:-30], "cut short"), (good[:-30] + bytes(30), r"/old: the chunk at \[\d+\] is damaged"), (b"hello" * 200, "not an HDF5"),
):
    refused_import(".as/d.h5", file, cause)
    assert os.listdir("d") == ["old"]
    equal(get("d/old"), np.arange(5000))
assert b"hdf5" not in read(f"/proc/{server()}/maps")
PY
}

@test "an export needs the right to read all that is below" {
    ((EUID == 0)) || skip "needs root"
    py <<'PY'
os.makedirs("d/sub")
put("d/sub/a", np.arange(3))
for path, mode in (("d/sub", 0o744), ("d/sub", 0o711), ("d/sub/a", 0o600)):
    os.chmod(path, mode)
    with user(ANN), raises(EACCES):
        read(".as/d.h5")
    os.chmod(path, 0o755)
with user(ANN):
    assert read(".as/d.h5").endswith(np.arange(3).tobytes())
PY
}
