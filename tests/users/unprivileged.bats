#!/usr/bin/env bats
# A mount made by an ordinary user, with the usual small memlock limit.
load ../lib

# Runs the script as root in a mount namespace of its own, in which `as_user COMMAND...` may mount. $1 is that user's $home.
with_user() {
    need setpriv
    unshare -m true || skip "needs a private mount namespace"
    chown -R 65534:65534 "$home"
    {
        # /dev/fuse may be root's alone, so the user gets a node of its own, which only this namespace sees.
        cat <<'SH'
mkdir "$1/dev"
mount -t tmpfs -o mode=755 none "$1/dev"
# A fusermount3 that was unpacked, and not installed, is not setuid.
install -m 4755 "$(command -v fusermount3)" "$1/dev"
PATH=$1/dev:$PATH
mknod -m 666 "$1/dev/fuse" c 10 229
mount --bind "$1/dev/fuse" /dev/fuse
as_user() { setpriv --reuid 65534 --regid 65534 --clear-groups "$@"; }
SH
        cat
    } >"$home/script"
    unshare -m bash -e "$home/script" "$home" 3>&-
}

setup() {
    home=$(mktemp -d)
    cp "$GPUFS" "$home/gpufs"
}

@test "an ordinary user with a 64 KiB memlock limit mounts, copies, computes and unmounts" {
    cp "$TESTS/support/user_session.sh" "$TESTS/kernels/basic.cu" "$home"
    if ((EUID != 0)); then
        bash "$home/user_session.sh" 3>&-
        return
    fi
    with_user <<'SH'
as_user bash "$1/user_session.sh"
SH
}

@test "root's mount and umount clear an ordinary user's dead mount, and its mount leaves a live one alone" {
    once
    need_root
    export -f eventually is_gone fails_with same
    with_user <<'SH'
cd "$1"
trap 'umount -ql gpu || true' EXIT
mount_and_kill() {
    as_user env -u XDG_CONFIG_HOME -u XDG_RUNTIME_DIR HOME="$PWD" ./gpufs mount gpu -o devices=cpu
    fails_with "already mounted" ./gpufs mount gpu -o devices=cpu
    pids=$(as_user awk '$1 == "keeper" || $1 == "server" { print $2 }' gpu/cpu/.info)
    kill -STOP $pids
    kill -KILL $pids
    for pid in $pids; do eventually is_gone "$pid"; done
}
mount_and_kill
./gpufs mount gpu -o devices=cpu
same "$(findmnt -no OPTIONS "$PWD/gpu" | grep -o 'user_id=[0-9]*')" user_id=0
./gpufs umount gpu
mount_and_kill
./gpufs umount gpu
same "$(findmnt -n "$PWD/gpu")" ""
SH
}

@test "umount does not take a new mount that got the old one's device number for a bind mount of it" {
    once
    need_root
    export -f is_gone same
    with_user <<'SH'
cd "$1"
trap 'umount -ql gpu next || true' EXIT
mkdir bin
user_gpufs=(env -u XDG_CONFIG_HOME -u XDG_RUNTIME_DIR HOME="$PWD" PATH="$PATH" ./gpufs)
printf '#!/bin/bash\ndev/fusermount3 "$@" && %s mount next -o devices=cpu\n' "${user_gpufs[*]@Q}" >bin/fusermount3
chmod 755 bin bin/fusermount3
as_user "${user_gpufs[@]}" mount gpu -o devices=cpu
keeper=$(as_user sed -n 's/^keeper //p' gpu/cpu/.info)
said=$(as_user env PATH="$PWD/bin:$PATH" ./gpufs umount gpu 2>&1)
same "$said" ""
is_gone "$keeper"
as_user ./gpufs umount next
SH
}
