#!/usr/bin/env bats
# .as/DIR.npz, in and out, against NumPy.
load ../lib
load ../support/mounted

@test "NumPy's archives import, compressed or not, and written straight into .as" {
    py <<'PY'
arrays = {name: noise(name, (3, 4, 5)) for name in DTYPES}
arrays |= {"scalar": np.float32(2), "empty": np.zeros((0, 3)), "large": noise("f32", (900, 1000)), "größe": np.arange(3),
           "turned": np.asfortranarray(noise("i16", (4, 5, 6))), "big": noise("f64", 7).astype(">f8")}
for save in (np.savez, np.savez_compressed):
    save(TMP / "d.npz", **arrays)
    for way in (lambda: shutil.copyfile(TMP / "d.npz", ".as/d.npz"), lambda: save(".as/d.npz", **arrays)):
        np.savez(".as/d.npz", gone=[1])
        way()
        assert sorted(os.listdir("d")) == sorted(arrays)
        for name, array in arrays.items():
            equal(get(f"d/{name}"), array, name)
            assert get(f"d/{name}").dtype == array.dtype.newbyteorder("<")
assert errors() == []
np.savez(".as/d.npz")
assert os.listdir("d") == [] and np.load(".as/d.npz").files == []
PY
}

@test "an export is what NumPy and zipfile expect, and has its true size" {
    py <<'PY'
import zipfile
os.makedirs("d/sub")
arrays = {name: put(f"d/{name}", noise(name, (3, 4)), "layout=pitched") for name in DTYPES}
arrays["rgb"] = put("d/rgb", noise("u8", (700, 800, 3)), channels=True)
arrays["empty"] = put("d/empty", np.zeros((0, 2), "f4"))
arrays["narrow"] = from_bf16(put("d/narrow", to_bf16(noise("f32", 600000)), type_name="bf16"))
write(TMP / "d.npz", file := read(".as/d.npz"))
assert os.stat(".as/d.npz").st_size == len(file) and zipfile.ZipFile(TMP / "d.npz").testzip() is None
assert 'subdirectory "sub"' in log()[-1]
write(".as/again.npz", file)
for path in (TMP / "d.npz", ".as/d.npz", ".as/again.npz"):
    with np.load(path) as archive:
        assert sorted(archive.files) == sorted(arrays)
        for name, array in arrays.items():
            equal(archive[name], array, name)
            assert archive[name].dtype == array.dtype
PY
}

@test "no array's name leads out of the directory, and each comes back on export" {
    py <<'PY'
arrays = {name: np.arange(count) for count, name in enumerate(("../out", "/root", "a/b", "a%2Fb", ".ctl", "..", "", "x" * 300, "a.npy"))}
np.savez(".as/d.npz", **arrays)
assert os.listdir() == ["d"] and len(os.listdir("d")) == len(arrays)
with np.load(".as/d.npz") as archive:
    assert sorted(archive.files) == sorted(arrays)
    for name, array in arrays.items():
        equal(archive[name + ".npy"], array, name)
PY
}

@test "a bad archive is refused with its cause, and leaves the old directory" {
    py <<'PY'
import io, warnings, zipfile
warnings.simplefilter("ignore")
def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()
def archive(*members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as out:
        for member in members:
            out.writestr(*member)
    return file.getvalue()
array = npy(old := noise("u8", 500))
write(".as/d.npz", archive(("__MACOSX/", b""), ("__MACOSX/._old.npy", b"x"), ("old.npy", array)))
good = archive(("a.npy", array))
for file, cause in (
    (good[:-30], "short"), (good[:300] + bytes([good[300] ^ 1]) + good[301:], "a.npy.*CRC"), (array, "but a .npy"),
    (archive(("a.npy", array), ("a", array)), "twice"), (archive(("notes.txt", "hello")), "notes.txt.*a .npy"),
    (archive(("a.npy", array[:-1])), "describes"), (archive(("a.npy", array + b"x")), "describes"), (archive(("a.npy", array[:20])), "too short"),
    (archive(("words.npy", npy(["a"]))), "words.npy.*string"), (archive(("a.npy", npy([{}]))), "object"),
):
    refused_import(".as/d.npz", file, cause)
    assert os.listdir("d") == ["old"]
    equal(get("d/old"), old)
write("d/mine", "kept")
refused_import(".as/d.npz", good, "mine")
PY
}

@test "damage anywhere in a large member is found, and the member is named" {
    py <<'PY'
for save, count in ((np.savez, 9 * MIB), (np.savez_compressed, 100000)):
    arrays = {"first": noise("i16", 20000), "second": noise("u8", count)}
    save(TMP / "d.npz", **arrays)
    write(".as/d.npz", good := read(TMP / "d.npz"))
    for name, at in (("first", 30000), ("second", 50000), ("second", len(good) // 2), ("second", len(good) - 1000)):
        refused_import(".as/d.npz", good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :], f"{name}.npy.*(CRC|damaged)")
    for name, array in arrays.items():
        equal(get(f"d/{name}"), array, name)
PY
}
