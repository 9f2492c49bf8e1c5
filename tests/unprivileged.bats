#!/usr/bin/env bats
# A mount made by an ordinary user, with the usual small memlock limit.
load lib

@test "an ordinary user with a 64 KiB memlock limit mounts, copies, computes and unmounts" {
    home=$(mktemp -d)
    cp "$GPUFS" "$TESTS/support/user_session.sh" "$TESTS/kernels/basic.cu" "$home"
    if ((EUID != 0)); then
        bash "$home/user_session.sh" 3>&-
        return
    fi
    need setpriv
    unshare -m true || skip "needs a private mount namespace"
    chown -R 65534:65534 "$home"
    # /dev/fuse may be root's alone, so the user gets a node of its own, which only this namespace sees.
    unshare -m bash -es "$home" 3>&- <<'SH'
mkdir "$1/dev"
mount -t tmpfs -o mode=755 none "$1/dev"
# A fusermount3 that was unpacked, and not installed, is not setuid.
install -m 4755 "$(command -v fusermount3)" "$1/dev"
PATH=$1/dev:$PATH
mknod -m 666 "$1/dev/fuse" c 10 229
mount --bind "$1/dev/fuse" /dev/fuse
setpriv --reuid 65534 --regid 65534 --clear-groups bash "$1/user_session.sh"
SH
}
