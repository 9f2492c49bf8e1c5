#!/usr/bin/env bats
# A shared mapping beside others who change the same page.

load ../lib
load ../support/mounted

export MOUNT_OPTIONS=user_memory=64M

# racing CHANGE: while one process stores to a page's first bytes, CHANGE(n) sets its 100th, and that must last.
racing() {
    py "$1" <<'PY'
import mmap

ctl("alloc a u8 4096")
stop = mmap.mmap(-1, 1)

def store():
    with opened("a") as file, mmap.mmap(file, 4096) as shared:
        count = 0
        while not stop[0]:
            count += 1
            shared[:8] = count.to_bytes(8, "little")
            assert shared[:8] == count.to_bytes(8, "little")
    assert read("a")[:8] == count.to_bytes(8, "little")

def by_write(file, value):
    os.pwrite(file, bytes([value]), 100)
    os.fsync(file)

def by_command(file, value):
    ctl(f"fill a[100:101] {value}")

def by_kernel(file, value):
    write("value", bytes([value]))
    ctl("map a[100:101] = value")

child = fork(store)
try:
    with opened("a") as file:
        for turn in range(2000 if sys.argv[1] == "by_write" else 300):
            globals()[sys.argv[1]](file, turn % 251)
            assert os.pread(file, 1, 100)[0] == os.pread(file, 1, 100)[0] == turn % 251, turn
finally:
    stop[0] = 1
join(child)
PY
}

@test "a mapping's stores do not undo another process's write to the same page" { racing by_write; }
@test "nor a command's result" { racing by_command; }
@test "nor a kernel's" { racing by_kernel; }

@test "stores that were not written back do not undo a put or an import" {
    py <<'PY'
import mmap

for size in 8192, 100:
    new = rng.bytes(size)
    write(TMP / "new", new)
    np.save(TMP / "new.npy", np.frombuffer(new, "u1"))
    for replace in f"$GPUFS put {TMP}/new a", f"cp {TMP}/new.npy .as/a.npy":
        Path("a").unlink(missing_ok=True)
        write("a", bytes(8192))
        with opened("a") as file, mmap.mmap(file, 8192) as shared:
            shared[5] = shared[5000] = 1
            assert shell(replace).wait() == 0
            assert shared[:size] == new, (replace, size)
            shared[7] = new[7] ^ 1
        assert read("a") == new[:7] + bytes([new[7] ^ 1]) + new[8:]
PY
}

@test "nor a truncation, and those after it are kept" {
    py <<'PY'
import mmap

ctl("alloc a u8 8192")
with opened("a") as file, mmap.mmap(file, 8192) as shared:
    for _ in range(50):
        shared[:] = b"\7" * 8192
        shared.flush()
        shared[5] = shared[200] = shared[5000] = 1
        os.ftruncate(file, 100)
        assert shared[200] == shared[201] == 0
        shared[300] = 7
        shared.flush()
        assert read("a") == b"\7" * 5 + b"\1" + b"\7" * 94 + bytes(200) + b"\7" + bytes(7891)
        assert os.fstat(file).st_size == 8192
PY
}

@test "a mapping that only reads sees each write once it has returned" {
    py <<'PY'
import mmap

write("a", bytes(4096))
stop = mmap.mmap(-1, 1)
with opened("a", os.O_RDONLY) as reading, mmap.mmap(reading, 4096, prot=mmap.PROT_READ) as shared:
    def look():
        while not stop[0]:
            shared[0]
    child = fork(look)
    try:
        with opened("a", os.O_WRONLY) as file:
            for turn in range(2000):
                os.pwrite(file, bytes([turn % 251]), 100)
                assert shared[100] == turn % 251, turn
    finally:
        stop[0] = 1
    join(child)
PY
}

@test "a mapping may be larger than its user's share of the server's memory" {
    py <<'PY'
import mmap

def held():
    return int(pairs(MNT / "metrics")["gpufs_host_bytes"])

ctl(f"alloc a u8 {96 * MIB}")
before = held()
with opened("a") as file, mmap.mmap(file, 0) as shared:
    for at in range(0, 96 * MIB, 4096):
        shared[at] = 1
    assert before < held() < 48 * MIB, (before, held())
assert read("a") == (b"\1" + bytes(4095)) * (96 * MIB // 4096)
eventually(lambda: held() <= before)
PY
}
