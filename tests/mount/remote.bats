#!/usr/bin/env bats
# A mount used from another machine, played by an sshd of the test's own on loopback.

load ../lib

setup_file() {
    PATH=$PATH:/usr/sbin
    [[ $DEVICE == cpu && $EUID == 0 ]] && command -v sshd sshfs ssh-keygen | (($(wc -l) == 3)) || return 0
    mount_gpufs
    local keys=$BATS_FILE_TMPDIR port
    port=$("$PYTHON" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    ssh-keygen -q -t ed25519 -N '' -f "$keys/host"
    ssh-keygen -q -t ed25519 -N '' -f "$keys/user"
    echo "[127.0.0.1]:$port $(<"$keys/host.pub")" >"$keys/known"
    printf '%s\n' "ListenAddress 127.0.0.1:$port" "HostKey $keys/host" "AuthorizedKeysFile $keys/user.pub" \
        'PidFile none' 'StrictModes no' 'AuthenticationMethods publickey' 'Subsystem sftp internal-sftp' >"$keys/sshd"
    printf '%s\n' 'HostName 127.0.0.1' "Port $port" "IdentityFile $keys/user" 'IdentitiesOnly yes' \
        "UserKnownHostsFile $keys/known" 'BatchMode yes' >"$keys/ssh"
    mkdir -p /run/sshd
    "$(command -v sshd)" -D -e -f "$keys/sshd" >"$keys/log" 2>&1 3>&- &
    export SSHD_PID=$! SSH_CONFIG=$keys/ssh FAR=$keys/far
    eventually ssh -F "$SSH_CONFIG" server true
    mkdir "$FAR"
    sshfs -F "$SSH_CONFIG" -o direct_io,dir_cache=no,attr_timeout=0,entry_timeout=0,sshfs_sync,no_readahead \
        "server:$MNT" "$FAR" 3>&-
}

teardown_file() {
    [[ -n ${SSHD_PID:-} ]] || return 0
    fusermount3 -uz "$FAR" || true
    kill "$SSHD_PID"
    unmount_gpufs
}

setup() {
    once
    need_root
    [[ -n ${SSHD_PID:-} ]] || skip "needs sshd and sshfs"
    fresh_dir
    far=$FAR/${PWD#"$MNT/"}
}

remote_ctl() { ssh -F "$SSH_CONFIG" server "$GPUFS" ctl "$PWD" "$@"; }

@test "ssh runs gpufs ctl with words or a script, and brings back errors" {
    remote_ctl alloc a u8 4 </dev/null
    remote_ctl <<<$'fill a 65\nnote done\nsync' | grep 'done'
    same "$(<a)" AAAA
    fails_with '^error: resize a 0x' remote_ctl resize a 0x </dev/null
}

@test "buffers copy both ways through sshfs" {
    head -c 5000000 /dev/urandom >"$BATS_TEST_TMPDIR/data"
    cp "$BATS_TEST_TMPDIR/data" "$far/"
    cmp "$BATS_TEST_TMPDIR/data" data
    cmp "$BATS_TEST_TMPDIR/data" "$far/data"
}

@test ".ctl, .log and the status files work through sshfs" {
    echo 'alloc a u8 2' >"$far/.ctl"
    echo 'fill a 66' >"$far/.ctl"
    same "$(<"$far/a")" BB
    echo 'resize a 3 fill=67' >"$far/.ctl"
    same "$(<"$far/a")" BBC
    fails_with 'write error' bash -c "echo frobnicate >'$far/.ctl'"
    grep '^error: frobnicate' "$far/.log"
    same "$(value_of bytes "$far/.as/a.info")" 3
    same "$(<"$FAR/help")" "$(<"$MNT/help")"
}

@test "a picture goes in and out of .as through sshfs" {
    photo=$TESTS/../docs/pictures/photo.png
    cp "$photo" "$far/.as/"
    cp "$far/.as/photo.png" "$BATS_TEST_TMPDIR/"
    "$PYTHON" -c 'import sys, PIL.Image; a, b = (PIL.Image.open(p).tobytes() for p in sys.argv[1:]); assert a == b' \
        "$photo" "$BATS_TEST_TMPDIR/photo.png"
}
