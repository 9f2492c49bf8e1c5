#!/usr/bin/env bats
# Replacing a file is atomic: whoever opens or reads it meanwhile gets the old one or the new one.
load ../lib
load ../support/mounted

@test "open and stat never fail while others rename over a file" {
    py <<'PY'
from replacing import *
race(lambda: is_whole(read("a")) and os.stat("a").st_size > 1000, rename_over, rename_over, rename_over)
PY
}

@test "nor do they for its views" {
    py <<'PY'
import io
from replacing import *
race(lambda: is_whole(np.load(io.BytesIO(read(".as/a.npy"))).tobytes()) and os.stat(".as/a.npy").st_size > 1000, rename_over)
PY
}

@test "nor does a command that reads it" {
    py <<'PY'
from replacing import *
race(lambda: ctl("png a shot") or is_whole(picture("shot").tobytes()), rename_over)
PY
}

@test "nor does a tensor while its directory is imported again" {
    py <<'PY'
from replacing import *
race(lambda: is_whole(read("model/a")), import_model)
PY
}

@test "get during put gives one file or the other" {
    py <<'PY'
gpufs = os.environ["GPUFS"]
files = {bytes([1]) * (40 * MIB): TMP / "one", bytes([2]) * (23 * MIB + 5): TMP / "two"}
for data, path in files.items():
    write(path, data)
subprocess.run([gpufs, "put", TMP / "one", "a"], check=True)
putting = shell(f"until [ -e {TMP}/stop ]; do for file in one two; do {gpufs} put {TMP}/$file a || exit; done; done")
try:
    for _ in range(25):
        subprocess.run([gpufs, "get", "a", TMP / "got"], check=True)
        assert read(TMP / "got") in files
finally:
    write(TMP / "stop", "")
    assert putting.wait() == 0
PY
}

@test "a reader that is part-way through keeps the old content to its end, and then sees the new" {
    py <<'PY'
old, new = rng.bytes(300000), rng.integers(0, 256, 100000, "u1")
write("a", old)
with opened("a", os.O_RDONLY) as midway, opened("a", os.O_RDONLY) as fresh, opened("a", os.O_RDONLY) as seeking:
    start = os.read(midway, 1000)
    os.read(seeking, 1000)
    np.save(".as/a.npy", new)
    assert start + os.read(midway, MIB) == old and os.read(midway, MIB) == b""
    assert os.pread(midway, MIB, 0) == os.read(fresh, MIB) == new.tobytes()
    assert os.pread(seeking, 10, 5000) == new[5000:5010].tobytes()
PY
}

@test "a reader that closes just as its file is replaced keeps no memory" {
    py <<'PY'
import io
file = io.BytesIO()
np.save(file, np.zeros(3 * MIB, "u1"))
before = used()
write(".as/a.npy", file.getvalue())
def read_a_part():
    while not (TMP / "stop").exists():
        with opened("a", os.O_RDONLY) as reader:
            os.read(reader, 200000)
readers = [fork(read_a_part) for _ in range(4)]
for _ in range(150):
    write(".as/a.npy", file.getvalue())
write(TMP / "stop", "")
join(*readers)
os.remove("a")
eventually(lambda: used() <= before, 10)
PY
}

@test "a size that no device could hold is EFBIG, and changes nothing" {
    py <<'PY'
write("a", b"kept")
with opened("a") as file, opened("a", os.O_RDONLY) as source:
    for attempt in (lambda: os.truncate("a", 10**15), lambda: os.posix_fallocate(file, 0, 10**15),
                    lambda: os.pwrite(file, b"x", 10**15), lambda: os.copy_file_range(source, file, 4, 0, 10**15)):
        with raises(EFBIG):
            attempt()
assert read("a") == b"kept"
PY
}

@test "a view that is opened to be mapped for writing says why that cannot work" {
    py <<'PY'
np.save(".as/old.npy", np.arange(5))
for name, options in ("new", {"mode": "w+", "dtype": "f4", "shape": (100, 100)}), ("old", {"mode": "r+"}):
    with raises(EINVAL):
        np.lib.format.open_memmap(f".as/{name}.npy", **options)
    assert re.match(f"error: import {name}.npy: .*through mmap.*map the buffer itself", errors()[-1]), errors()
assert os.listdir() == ["old"] and list(get("old")) == [0, 1, 2, 3, 4]
PY
}

@test "a copy inside the mount that is part-way through keeps the old content" {
    py <<'PY'
old = rng.bytes(300000)
write("a", old)
with opened("a", os.O_RDONLY) as source, opened("twin", os.O_WRONLY | os.O_CREAT) as target:
    assert os.copy_file_range(source, target, 1000) == 1000
    np.save(".as/a.npy", noise("u8", 500000))
    while os.copy_file_range(source, target, MIB):
        pass
assert read("twin") == old
PY
}
