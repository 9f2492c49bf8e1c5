#!/usr/bin/env bats
# Stored data is a promise: today's program takes over a live mount of an earlier release, and restores its saved file.
# That release is built from git's history, or in the folder RELEASE if it has not been built there.
# bats file_tags=slow
load ../lib

COMMIT=7d40f6b

build_release() {
    if [[ ! -e $RELEASE/Makefile ]]; then
        rm -rf "$RELEASE.part" && mkdir "$RELEASE.part"
        git -C "$TESTS/.." archive "$COMMIT" | tar -x -C "$RELEASE.part"
        mv "$RELEASE.part" "$RELEASE"
    fi
    [[ -e $RELEASE/build/gpufs && -e $RELEASE/build/libgpufs.so ]] ||
        env -u MAKEFLAGS -u WERROR make -C "$RELEASE" -j"$(nproc)" BUILD=build SANITIZE= CFLAGS=-O0 all >/dev/null
}

setup() {
    RELEASE=$(realpath -m "${RELEASE:-$BUILD/release-$COMMIT}")
    export RELEASE
    [[ -e $RELEASE/Makefile ]] || git -C "$TESTS/.." cat-file -e "$COMMIT" ||
        skip "needs git's history, or release $COMMIT in the folder RELEASE"
    # Each device's run of this file would build it.
    (flock 9 && build_release) 9>"$BUILD/release.lock"

    export SERVER_MAY_DIE='signal 9' INSTALLED=$BATS_TEST_TMPDIR/gpufs
    ln -s "$RELEASE/build/gpufs" "$INSTALLED"
    GPUFS=$INSTALLED mount_gpufs
    fresh_dir
}
teardown() { unmount_gpufs; }

model() { "$PYTHON" "$TESTS/support/upgrade_model.py" "$1" 3>&-; }

@test "today's server takes over all that an earlier release's mount holds" { model restart; }
@test "what today's server took over outlives its own crash" { model crash; }
@test "an earlier release's saved file is restored whole" { model restore; }

@test "under an earlier release's keeper, only a signal to the keeper ends the mount" {
    echo kept >file
    ln -sf "$GPUFS" "$INSTALLED"
    "$GPUFS" restart "$MNT"
    server=$(value_of server .info)
    kill -TERM "$server"
    eventually grep -q "ignores signal 15" "$SERVER_LOG"
    same "$(<file) $(value_of server .info)" "kept $server"
    cd /
    kill -TERM "$server" "$KEEPER_PID"
    eventually is_gone "$KEEPER_PID"
    same "$(ls -A "$MNT")" ""
}

@test "a .ctl that a container holds open through the upgrade stays in the container's part" {
    unshare --mount true || skip "needs the right to make namespaces"
    mkdir mine "$BATS_TEST_TMPDIR/data"
    echo secret >outside
    mkfifo "$BATS_TEST_TMPDIR/"{opened,upgraded}
    exec 6>mine/.ctl
    unshare --mount bash -e 3>&- <<'SH' &
mount --bind mine "$BATS_TEST_TMPDIR/data"
cd "$BATS_TEST_TMPDIR"
umount -l "$MNT"
exec 5>data/.ctl
echo >opened
read -r <upgraded
echo 'alloc own u8 1' >&5
! echo 'copy ../outside taken' >&5
SH
    timeout 60 cat "$BATS_TEST_TMPDIR/opened"
    ln -sf "$GPUFS" "$INSTALLED"
    "$GPUFS" restart "$MNT"
    echo | timeout 60 tee "$BATS_TEST_TMPDIR/upgraded"
    wait $!
    echo 'copy ../outside by_host' >&6
    exec 6>&-
    same "$(echo mine/*)" "mine/by_host mine/own"
}

@test "a program and a server of different releases say which side to upgrade" {
    echo new >"$BATS_TEST_TMPDIR/file"
    fails_with "server is older than this program.*gpufs restart" "$GPUFS" put "$BATS_TEST_TMPDIR/file" .
    ln -sf "$GPUFS" "$INSTALLED"
    "$GPUFS" restart "$MNT"
    fails_with "program's gpufs is older than the mount's server: upgrade" "$RELEASE/build/gpufs" put "$BATS_TEST_TMPDIR/file" .
    fails_with "program's gpufs is older" "$RELEASE/build/gpufs" save . "$BATS_TEST_TMPDIR/saved"
    "$GPUFS" put "$BATS_TEST_TMPDIR/file" .
    same "$(<file)" new
}
