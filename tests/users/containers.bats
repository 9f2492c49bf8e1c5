#!/usr/bin/env bats
# The socket that has a path, and clients in other namespaces.

load ../lib

setup() {
    export HOST=$BATS_TEST_TMPDIR
    SOCKET=$HOST/run/gpufs.sock
    mkdir "$HOST/run" "$HOST/elsewhere"
    head -c 3000000 /dev/urandom >"$HOST/data"
}
teardown() { unmount_gpufs; }

# contained SCRIPT: runs it with a network, pids and mounts of its own.
contained() { unshare --net --pid --mount --fork --mount-proc bash -ec "$1" 3>&-; }

# use_everything SCRIPT: in a container, after that.
use_everything() {
    # shellcheck disable=SC2016
    contained "$1"'
        "$GPUFS" put "$HOST/data" a
        "$BUILD/test-attach" dump a | cmp - "$HOST/data"
        printf XYZ | "$BUILD/test-attach" store a
        "$GPUFS" load "$HOST/source.safetensors" loaded
        "$BUILD/test-attach" -r dump loaded/x | cmp - source/x'
    same "$(head -c 3 a)" XYZ
}

mount_for_containers() {
    contained true || skip "needs the right to make namespaces"
    mount_gpufs "$@"
    fresh_dir
    mkdir source
    echo hello >source/x
    cp .as/source.safetensors "$HOST"
}

@test "put, load and attach work from other namespaces through the default socket, which goes with the mount" {
    mount_for_containers
    name=${MNT#/}
    default=/run/gpufs/${name//\//-}.sock
    ((${#default} < 108)) || default=/run/gpufs/$KEEPER_PID.sock
    same "$(stat -c %A "$default")" srw-rw-rw-
    use_everything ""
    unmount_gpufs
    [[ ! -e $default ]]
}

@test "a container that has the socket at another path names it in GPUFS_SOCKET, and is told to if it does not" {
    mount_for_containers "socket=$SOCKET"
    move="mount --bind '$HOST/run' '$HOST/elsewhere'; mount -t tmpfs none '$HOST/run';"
    fails_with "$SOCKET.*GPUFS_SOCKET" contained "$move '$GPUFS' put '$HOST/data' a"
    use_everything "$move export GPUFS_SOCKET='$HOST/elsewhere/gpufs.sock';"
}

@test "a contained user has their own rights, and their hold ends with the container" {
    need setpriv
    once
    mount_for_containers "socket=$SOCKET"
    cp "$BUILD/test-attach" "$BUILD"/libgpufs.so* .
    mkdir run
    client="mount --bind '$HOST/run' run
        GPUFS_SOCKET=run/gpufs.sock LD_LIBRARY_PATH=. setpriv --reuid=65534 --regid=65534 --clear-groups ./test-attach"
    fails_with EACCES contained "$client dump source/x"
    same "$(contained "$client -c dump source/x")" hello
    chmod 666 source/x
    same "$(contained "$client hold source/x" </dev/null)" $'attached\nhello'
    eventually truncate -s 1 source/x
}

@test "a killed server's socket is taken over, and a live one's or any other file is left alone" {
    once
    mount_gpufs "socket=$SOCKET,allow_other=off"
    same "$(stat -c %a "$SOCKET")" 600
    second=("$GPUFS" mount "$HOST/second" -o)
    fails_with "$SOCKET: Address already in use" "${second[@]}" "devices=cpu,socket=$SOCKET"
    fails_with "Address already in use" "${second[@]}" "devices=cpu,socket=$HOST/data"
    fails_with "outside the mount" "${second[@]}" "devices=cpu,socket=$HOST/second/s"
    fails_with "No such file" "${second[@]}" "devices=cpu,socket=$HOST/absent/s"
    fails_with "limited to 107" "${second[@]}" "devices=cpu,socket=$HOST/$(printf %0108d 0)"
    fails_with "absolute path" "${second[@]}" "devices=cpu,socket=relative"
    [[ -S $SOCKET && -s $HOST/data ]]
    kill -KILL "$KEEPER_PID" "$SERVER_PID"
    eventually is_gone "$SERVER_PID"
    fusermount3 -uz "$MNT"
    mount_gpufs "socket=$SOCKET"
    unmount_gpufs
    [[ ! -e $SOCKET ]]
}
