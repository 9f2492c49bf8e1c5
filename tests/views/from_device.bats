#!/usr/bin/env bats
# Views whose bytes cross a bus. On `cpu` the test device of tests/doubles/faulty stands in for a GPU.
load ../lib
[[ $DEVICE != cpu ]] || export GPUFS=$BUILD/gpufs-faulty DEVICE=0
load ../support/mounted

@test "views that are fetched ahead or in pieces have each buffer's own bytes" {
    py <<'PY'
os.mkdir("d")
arrays = {
    name: put(f"d/{name}", noise("i32", (1201, 1003)), f"layout={layout}")
    for name, layout in (("a", "linear"), ("b", "pitched"), ("c", "linear"))
}
shutil.copyfile(".as/d.npz", TMP / "d.npz")
with np.load(TMP / "d.npz") as archive:
    for name, array in arrays.items():
        equal(archive[name], array, name)
shutil.copyfile("d/.as/b[::-1,1:].npy", TMP / "b.npy")
equal(np.load(TMP / "b.npy"), arrays["b"][::-1, 1:])
equal(np.loadtxt("d/.as/b[::9].txt", "i4"), arrays["b"][::9])
PY
}

@test "a view does not give bytes that were fetched before a write" {
    py <<'PY'
put("a", np.zeros(6 * MIB, "u1"))
with opened(".as/a.npy", os.O_RDONLY) as file:
    for _ in range(4):
        os.read(file, MIB // 2)
    ctl("fill a 7")
    assert os.read(file, MIB // 2) == b"\7" * (MIB // 2)
PY
}
