#!/usr/bin/env bats
# Offsets and indices past 32 bits.
load lib
load support/mounted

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

@test "map, stats, points, fill and copy are right around 2 GiB, 4 GiB and the last byte of 5 GiB" {
    py <<'PY'
size = 5 * GIB
ctl(f"alloc big u8 {size}", "map big = (@i >> 28) + (@i & 127)")
spots = [2 * GIB - 1, 2 * GIB, 4 * GIB - 1, 4 * GIB, size - 1]
expected = lambda index: (index >> 28) + (index & 127)
with opened("big") as file:
    for at in (0, 2 * GIB - 500, 4 * GIB - 500, size - 1000):
        equal(np.frombuffer(os.pread(file, 2000, at)[:1000], "u1"), expected(np.arange(at, at + 1000)), at)
    for at in spots:
        os.pwrite(file, b"\xff", at)
    got = stats("big")
    total = size * (19 + 127) // 2 + sum(255 - expected(at) for at in spots)
    assert [got[key] for key in ("count", "min", "max", "sum")] == [size, 0, 255, total], got
    ctl("points big found where big == 255")
    assert [int(line.split(b",")[0]) for line in read("found").splitlines()] == spots
    ctl("alloc piece u8 3", f"copy big piece from=+{4 * GIB - 1} size=3")
    assert list(read("piece")) == [255, 255, expected(4 * GIB + 1)]
    ctl("fill big 9")
    assert all(os.pread(file, 1, at) == b"\x09" for at in spots)
PY
}
