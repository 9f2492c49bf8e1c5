#!/usr/bin/env bats
# However the server ends, it leaves no process, and so no memory, behind.
load ../lib

setup() {
    mount_gpufs
    fresh_dir
    cp "$TESTS/kernels/faults.cu" .
    printf '%s\n' 'alloc a u32 10000000' 'run faults.cu:bump grid=1 block=1 a' sync 'run faults.cu:hold grid=1 block=1 a 120000 1' >.ctl
    WORK=$PWD
    WORKERS=$(pgrep -P "$SERVER_PID")
    cd /
}

teardown() { unmount_gpufs; }

all_gone() {
    for pid in $KEEPER_PID $SERVER_PID $WORKERS; do
        eventually is_gone "$pid"
    done
}

unmounted() { ! is_mounted "$MNT"; }

# Starts two clients that wait for the kernel, runs the command, and expects both to fail.
with_waiting_clients() {
    py "$WORK" "$@" <<'PY'
clients = [blocked(shell(script, cwd=sys.argv[1], stdout=subprocess.DEVNULL)) for script in ("exec cat a", "echo sync >.ctl")]
subprocess.run(sys.argv[2:], check=True)
assert all(client.wait(30) != 0 for client in clients)
PY
}

@test "an unmount with a kernel running leaves no process" {
    "$GPUFS" umount "$MNT"
    all_gone
    unmounted
}

@test "SIGTERM unmounts, fails the clients that wait, and leaves no process" {
    with_waiting_clients kill -TERM "$KEEPER_PID"
    all_gone
    unmounted
}

@test "after a lazy unmount open files still work, and the last close ends the server" {
    echo data >"$WORK/file"
    exec 5<"$WORK/file"
    fusermount3 -uz "$MNT"
    unmounted
    same "$(cat <&5)" data
    exec 5<&-
    all_gone
}

@test "after kill -9 of both processes clients get errors, workers exit, and mounting again clears the stale mount" {
    with_waiting_clients kill -KILL "$KEEPER_PID" "$SERVER_PID"
    all_gone
    fails_with "not connected" ls "$DEV"
    "$GPUFS" mount "$MNT" -o "devices=$DEVICE" 3>&-
    contents=$(ls -A "$DEV")
    mounts=$(grep -cF " $MNT " /proc/self/mounts)
    "$GPUFS" umount "$MNT"
    same "$mounts $contents" "1 "
    unmounted
}

@test "SIGTERM after a lazy unmount leaves the next mount at that path alone" {
    cd "$WORK"
    fusermount3 -uz "$MNT"
    "$GPUFS" mount "$MNT" -o "devices=$DEVICE" 3>&-
    echo kept >"$DEV/file"
    kill -TERM "$KEEPER_PID"
    all_gone
    cd /
    same "$(cat "$DEV/file")" kept
    "$GPUFS" umount "$MNT"
}

@test "a server outlives a limit on the size of files, and a hangup under nohup" {
    once
    "$GPUFS" umount "$MNT"
    (ulimit -f 10000 && exec nohup "$GPUFS" mount "$MNT" -f -o devices=cpu) &>/dev/null 3>&- &
    eventually is_mounted "$MNT"
    echo kept >"$DEV/file"
    kill -HUP $!
    fails_with "too large" truncate -s 50M "$DEV/big"
    same "$(cat "$DEV/file")" kept
    "$GPUFS" umount "$MNT"
}

@test "a first start that runs out of memory fails with its cause, and leaves no mount" {
    once
    [[ -z ${SANITIZE:-} ]] || skip "a sanitizer cannot run under a limit on memory"
    "$GPUFS" umount "$MNT"
    # Each step has room for one more thread, so that each of them fails in turn.
    for ((limit = 20000; limit < 300000; limit += 4000)); do
        run bash -c 'ulimit -d "$1" -s 8192 && exec timeout -s KILL 60 "$GPUFS" mount "$MNT" -o devices=cpu' - "$limit" 3>&-
        ((status != 0)) || break
        same "$status" 1
        [[ $output == *"cannot start a thread"* || $output == *memory* ]]
        unmounted
    done
    ((limit > 20000))
    echo works >"$DEV/file"
    "$GPUFS" umount "$MNT"
}

@test "a typo in mount.conf does not stop umount of a named folder" {
    mkdir -p "$BATS_TEST_TMPDIR/.config/gpufs"
    echo nonsense >"$BATS_TEST_TMPDIR/.config/gpufs/mount.conf"
    HOME=$BATS_TEST_TMPDIR "$GPUFS" umount "$MNT"
    unmounted
}
