#!/usr/bin/env bats
# Memory is taken on demand, counted, capped and given back.
load ../lib
load ../support/mounted
export MOUNT_OPTIONS=size=64M

is_empty() { [[ $(device_used) == 0 && $(device_used cpu) == 0 ]]; }

setup() {
    eventually is_empty
    fresh_dir
}

@test "nothing is taken until it is used, df agrees, and rm gives it back" {
    py <<'PY'
assert used() == 0
space = os.statvfs(".")
assert space.f_blocks * space.f_frsize == space.f_bavail * space.f_frsize == 64 * MIB
write("file", rng.bytes(20 * MIB))
eventually(lambda: 20 * MIB <= used() <= 24 * MIB)
space = os.statvfs(".")
assert space.f_bavail * space.f_frsize == 64 * MIB - used()
with opened("file"):
    os.unlink("file")
    assert used() >= 20 * MIB
eventually(lambda: used() == 0)
PY
}

@test "truncating a file gives its memory back" {
    py <<'PY'
write("file", bytes(40 * MIB))
os.truncate("file", 10)
eventually(lambda: used() <= 4 * MIB)
PY
}

@test "a full device gives ENOSPC, keeps every buffer, and works again after rm" {
    head -c 10M /dev/urandom | tee kept >"$BATS_TEST_TMPDIR/kept"
    head -c 80M /dev/urandom >"$BATS_TEST_TMPDIR/large"
    fails_with "No space left" dd if="$BATS_TEST_TMPDIR/large" of=large bs=1M
    size=$(stat -c %s large)
    ((size >= 48 << 20 && size <= 54 << 20))
    cmp -n "$size" large "$BATS_TEST_TMPDIR/large"
    cmp kept "$BATS_TEST_TMPDIR/kept"
    rm large
    head -c 40M "$BATS_TEST_TMPDIR/large" >again
    cmp -n 40M again "$BATS_TEST_TMPDIR/large"
}

@test "bytes are copied between rows of two widths with no room on the device to pass through" {
    py <<'PY'
data = put("a", noise("u8", (7, 1001, 3000)), "layout=pitched").tobytes()
ctl("alloc b u8 1001x3000x7")
refused(f"alloc spare u8 {len(data)}", ENOSPC)
with opened("a") as source, opened("b") as target:
    assert os.copy_file_range(source, target, len(data) - 9, 4, 5) == len(data) - 9
assert read("b") == bytes(5) + data[4:-5] + bytes(4)
PY
}

@test "after a refused oversized request a small one succeeds" {
    py <<'PY'
refused("alloc huge u8 1000000000", ENOSPC, "room|space")
refused("alloc huge f64 4294967296,4294967296", ENOSPC)
write("file", "data")
for size in (GIB, 1 << 62):
    with raises(ENOSPC, EFBIG):
        os.truncate("file", size)
    with raises(ENOSPC, EFBIG), opened("file") as file:
        os.pwrite(file, b"x", size)
assert os.listdir() == ["file"] and read("file") == b"data"
ctl("alloc small u8 50000000")
assert read("small") == bytes(50000000)
PY
}

@test "a resize, reserve, copy, map or import that does not fit changes nothing" {
    py <<'PY'
import io
image = put("img", noise("u8", (6000, 6000)), "layout=pitched")
before = info("img"), used()
for line in ("resize img 9000x9000", "reserve img 9000x9000", "copy img other", "map other = img + 1", "transpose img other"):
    refused(line, ENOSPC)
file = io.BytesIO()
np.save(file, np.zeros(50 * MIB, "u1"))
refused_import(".as/img.npy", file.getvalue(), "room|space")
assert os.listdir() == ["img"]
eventually(lambda: (info("img"), used()) == before)
equal(get("img"), image)
PY
}

@test "pinned memory counts against cpu" {
    py <<'PY'
ctl("alloc a u8 40000000 memory=pinned")
assert used("cpu") >= 40000000 and (DEVICE == "cpu" or used() == 0)
refused("alloc b u8 40000000 memory=pinned", ENOSPC, "cpu")
PY
}

@test "shrink gives reserved memory back, and mv takes none" {
    py <<'PY'
image = put("img", noise("u8", (100, 100)), "layout=pitched")
ctl("reserve img 6000x6000", "sync")
assert used() >= 36000000
os.mkdir("folder")
copied = status()["bytes_copied"]
os.rename("img", "folder/img")
assert status()["bytes_copied"] == copied
ctl("shrink folder/img", "sync")
eventually(lambda: used() <= 4 * MIB)
equal(get("folder/img"), image)
PY
}
