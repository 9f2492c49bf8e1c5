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

# A new number in a cast must be compiled, which gives the mapping time to read the page again.
def by_kernel(file, value):
    ctl(f"map a[100:101] = {value} + 0 * (int){time.time_ns() % 10**9}")

child = fork(store)
try:
    with opened("a") as file:
        for turn in range(1, 2000 if sys.argv[1] == "by_write" else 4):
            globals()[sys.argv[1]](file, turn % 251)
            assert os.pread(file, 1, 100)[0] == os.pread(file, 1, 100)[0] == turn % 251, turn
finally:
    stop[0] = 1
join(child)
PY
}

@test "a mapping's stores do not undo another process's write to the same page" { racing by_write; }
@test "nor a kernel's result" { racing by_kernel; }

@test "stores that were not written back do not undo a replacement" {
    py <<'PY'
import io
import mmap

for size in 8192, 100:
    new, npy = rng.bytes(size), io.BytesIO()
    np.save(npy, np.frombuffer(new, "u1"))
    write(f"a{size}", bytes(8192))
    with opened(f"a{size}") as file, mmap.mmap(file, 8192) as shared:
        with opened(f".as/a{size}.npy", os.O_WRONLY) as importing:
            shared[5] = shared[5000] = new[5] ^ 1
            os.write(importing, npy.getvalue())
        assert shared[:size] == new
        shared[7] = new[7] ^ 1
    assert read(f"a{size}") == new[:7] + bytes([new[7] ^ 1]) + new[8:]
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
