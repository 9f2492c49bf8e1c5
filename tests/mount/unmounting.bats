#!/usr/bin/env bats
# gpufs umount, when another mount namespace has the filesystem too.
load ../lib

setup() {
    once
    need_root
    unshare -m true || skip "needs a private mount namespace"
    export HOME=$BATS_TEST_TMPDIR
    cd "$HOME" || return
    mkdir gpu root bound
    mkfifo input
    export -f eventually is_gone same
}

# after_hold SETUP CHECKS: mounts, and runs SETUP in a namespace that lasts until descriptor 7 is closed.
after_hold() {
    # shellcheck disable=SC2016
    unshare -m bash -ec '
        "$GPUFS" mount gpu -o devices=cpu
        trap "umount -ql gpu || true" EXIT
        keeper=$(sed -n "s/^keeper //p" gpu/cpu/.info)
        unshare -m bash -ec "$1; echo ready; read -r" <input >said &
        exec 7>input
        eventually test -s said
        eval "$2"' - "$@" 3>&-
}

@test "umount says at once that a container's bind mount keeps the server, which ends with the container" {
    # shellcheck disable=SC2016
    checks='"$GPUFS" umount gpu 2>words
        grep -q "server goes on" words
        kill -0 "$keeper"
        exec 7>&-
        eventually is_gone "$keeper"'
    after_hold 'mount --bind gpu/cpu bound' "$checks"
    rm said
    # shellcheck disable=SC2016
    after_hold 'mount -t tmpfs none root; mkdir root/gpu root/old; mount --bind gpu root/gpu; cd root; pivot_root . old' "$checks"
}

@test "umount waits for a namespace that only inherited the mount" {
    # shellcheck disable=SC2016
    after_hold : '"$GPUFS" umount gpu 2>words 7>&- &
        unmounted() { ! findmnt "$PWD/gpu" >/dev/null; }
        eventually unmounted
        exec 7>&-
        wait $!
        is_gone "$keeper"
        same "$(<words)" ""'
}
