#!/usr/bin/env bats
# The worker comes and goes with the work, and compiled code outlives it.
load ../lib

teardown() { unmount_gpufs; }

@test "a worker starts on demand, exits when idle, and starts again" {
    mount_gpufs worker_idle=1
    fresh_dir
    py <<'PY'
kernels("faults.cu")
ctl("alloc a u32 1", "fill a 1", "sync")
assert status()["worker"] == "-" and children(server()) == []
ctl(hold("a", 2500, 5))
pid = worker()
assert pid in children(server()) and get("a")[0] == 5
eventually(lambda: is_gone(pid) and status()["worker"] == "-" and children(server()) == [])
ctl("run faults.cu:bump grid=1 block=1 a")
assert get("a")[0] == 6 and errors() == []
PY
}

@test "a worker lets go of a buffer that is removed" {
    mount_gpufs size=64M
    fresh_dir
    py <<'PY'
kernels("faults.cu")
for _ in range(10):
    ctl("alloc a u32 12000000", "run faults.cu:bump grid=1 block=1 a", "sync")
    os.unlink("a")
eventually(lambda: used() <= 4 * MIB)
eventually(lambda: DEVICE != "cpu" or not any(
    int(end, 16) - int(start, 16) >= 48000000 for start, end in re.findall(r"(\w+)-(\w+) .*memfd", read(f"/proc/{worker()}/maps").decode())))
PY
}

@test "a later mount finds compiled code in the disk cache, and compiles again if that is damaged" {
    export XDG_CACHE_HOME=$BATS_TEST_TMPDIR/cache
    session() {
        mount_gpufs
        fresh_dir
        printf 'alloc a u8 2\nmap a = 65 + @x\n' >.ctl
        same "$(cat a)" AB
        unmount_gpufs
    }
    entries() { stat -c '%n %i %s' "$XDG_CACHE_HOME"/gpufs/*; }
    session
    first=$(entries)
    session
    same "$(entries)" "$first"
    truncate -s -100 "$XDG_CACHE_HOME"/gpufs/*
    session
    same "$(entries | cut -d ' ' -f 1,3)" "$(cut -d ' ' -f 1,3 <<<"$first")"
}

@test "workers are the OOM killer's first choice, and the server is not" {
    mount_gpufs
    fresh_dir
    printf '%s\n' 'alloc n i32 1' 'map n = 41' sync >.ctl
    same "$(cat "/proc/$(value_of worker .info)/oom_score_adj")" 1000
    same "$(cat "/proc/$SERVER_PID/oom_score_adj")" "$(cat /proc/self/oom_score_adj)"
}
