#!/usr/bin/env bats
# Status files, while what they tell of goes away.
load ../lib
load ../support/mounted

# With these, the server's freed memory holds nothing that it could still use.
export GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.perturb=165

@test "a directory may be removed while its .info waits to learn the free space" {
    py <<'PY'
from concurrent.futures import ThreadPoolExecutor

first = server()
os.mkdir("d")
write("d/.ctl", "sync\n")
write("removed", b"1")
# The kernel does not forget a file that is held like this, so the server waits a moment for its memory.
with opened("removed", os.O_PATH), ThreadPoolExecutor() as pool:
    os.unlink("removed")
    reading = pool.submit(read, "d/.info")
    time.sleep(0.05)
    os.rmdir("d")
    error = reading.exception()
assert error is None or error.errno == ENOENT, error
assert server() == first
PY
}
