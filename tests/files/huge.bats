#!/usr/bin/env bats
# Offsets and indices past 32 bits.
# bats file_tags=slow
load ../lib
load ../support/mounted

setup() {
    need_gigabytes
    fresh_dir
}

@test "a plain file reads, writes, appends and truncates past 4 GiB" {
    py <<'PY'
with opened("file", os.O_RDWR | os.O_CREAT) as file:
    marks = {at: rng.bytes(5000) for at in (0, 2 * GIB - 2500, 4 * GIB - 2500, 4 * GIB + MIB)}
    for at, data in marks.items():
        os.pwrite(file, data, at)
    with open("file", "ab") as appender:
        appender.write(b"end")
    assert os.fstat(file).st_size == 4 * GIB + MIB + 5003
    assert all(os.pread(file, 5000, at) == data for at, data in marks.items())
    assert os.pread(file, 100, MIB) == bytes(100) and os.pread(file, 9, 4 * GIB + MIB + 5000) == b"end"
    os.copy_file_range(file, file, 5000, 4 * GIB + MIB, 3 * GIB)
    assert os.pread(file, 5000, 3 * GIB) == marks[4 * GIB + MIB]
    os.ftruncate(file, 4 * GIB + 1)
    assert os.pread(file, 9999, 4 * GIB - 2500) == marks[4 * GIB - 2500][:2501]
PY
}

@test "map and stats are right around 2 GiB, 4 GiB and the last byte of 5 GiB" {
    py <<'PY'
size = 5 * GIB
ctl(f"alloc big u8 {size}", "map big = (@i >> 28) + (@i & 127)")
with opened("big") as file:
    for at in (0, 2 * GIB - 500, 4 * GIB - 500, size - 1000):
        index = np.arange(at, at + 1000)
        equal(np.frombuffer(os.pread(file, 1000, at), "u1"), (index >> 28) + (index & 127), at)
    os.pwrite(file, b"\xff", size - 1)
got, total = stats("big"), size * (19 + 127) // 2 + 255 - (19 + 127)
assert [got[key] for key in ("count", "min", "max", "sum")] == [size, 0, 255, total], got
PY
}

@test "so are fill, points and copy" {
    py <<'PY'
size = 5 * GIB
spots = [2 * GIB - 1, 2 * GIB, 4 * GIB - 1, 4 * GIB, size - 1]
ctl(f"alloc big u8 {size}", "fill big 9")
with opened("big") as file:
    for at in spots:
        assert os.pread(file, 1, at) == b"\x09"
        os.pwrite(file, b"\xff", at)
ctl("points big found where big != 9", "alloc piece u8 3", f"copy big piece from=+{4 * GIB - 1} size=3")
assert read("found").decode().splitlines() == [f"{at}, 0, 255" for at in spots]
assert list(read("piece")) == [255, 255, 9]
PY
}
