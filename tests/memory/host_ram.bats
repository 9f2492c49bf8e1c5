#!/usr/bin/env bats
# The spill and the host's RAM. The server sees a /proc/meminfo and cgroups of the test's making.
load ../lib

setup() {
    once
    need_root
    export HOST=$BATS_TEST_TMPDIR
    mkdir -p "$HOST/cgroup/memory" "$HOST/mnt"
    printf 'MemTotal: 1 kB\nMemAvailable:   %d kB\n' $((1 << 30)) >"$HOST/meminfo"
    unshare -m mount --bind "$HOST/meminfo" /proc/meminfo || skip "needs a mount namespace"
}

# on_host OPTIONS: runs the Python on standard input.
on_host() {
    cat >"$HOST/script"
    export -f py
    # shellcheck disable=SC2016
    unshare -m bash -ec '
        mount --bind "$HOST/meminfo" /proc/meminfo
        mount --bind "$HOST/cgroup" /sys/fs/cgroup
        export MNT=$HOST/mnt DEV=$HOST/mnt/cpu
        "$GPUFS" mount "$MNT" -o "devices=cpu,$0" 3>&-
        trap "cd / && umount $MNT" EXIT
        cd "$DEV"
        py <"$HOST/script"' "$1"
}

# bats test_tags=slow
@test "the spill leaves the host a tenth of its RAM, within a cgroup too, unless its size is given" {
    on_host managed=on <<'PY'
from made_up_host import *
MAKE = f"alloc a u8 {16 * MIB}", "fill a 7", "sync"
ctl(*MAKE)
meminfo = read(HOST / "meminfo")
set_files(NEARLY_FULL)
refused("evict a", ENOSPC, "the host has no more RAM to spare")
set_files({"meminfo": meminfo})

versions = {"0::": ("memory.max", "memory.current", "memory.stat", "")}
versions[":memory:"] = ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_")
for key, (limit, usage, counts, total) in versions.items():
    if key not in read("/proc/self/cgroup").decode():
        continue
    set_files({f"cgroup/{limit}": f"{100 * MIB}\n", f"cgroup/{usage}": f"{80 * MIB}\n"})
    refused("evict a", ENOSPC, f"spill of {10 * MIB}, and the host has no more")
    set_files({f"cgroup/{counts}": f"anon 0\n{total}inactive_file {4 * MIB}\n{total}active_file {4 * MIB}\n"})
    ctl("evict a", f"alloc b u8 {80 * MIB}")
    set_files({f"cgroup/{usage}": "0\n"})
    refused("evict b", ENOSPC, f"spill of {75 * MIB}: raise that with .*remount,spill=96M")
    os.remove("b")
    os.remove("a")
    ctl(*MAKE)
    eventually(lambda: spill_bytes() == 0)
    set_files({f"cgroup/{limit}": "max\n"})

set_files(NEARLY_FULL)
subprocess.run([os.environ["GPUFS"], "mount", MNT, "-o", "remount,spill=16M"], check=True)
subprocess.run([os.environ["GPUFS"], "restart", MNT], check=True)
ctl("evict a")
assert read("a") == b"\7" * 16 * MIB
PY
}

# bats test_tags=slow
@test "host copies go when the host is short of RAM" {
    on_host managed=on,spill=1G <<'PY'
from made_up_host import *
before = spill_bytes()
ctl(f"alloc a u8 {16 * MIB}", "fill a 7", "evict a", "prefetch a", "sync")
time.sleep(0.4)
assert spill_bytes() == before + 16 * MIB
set_files(NEARLY_FULL)
eventually(lambda: spill_bytes() == before)
assert read("a") == b"\7" * 16 * MIB
PY
}
