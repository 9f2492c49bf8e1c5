#!/usr/bin/env bats
# gpufs ls -R and -l.
load ../lib
load ../support/mounted

rows() { "$GPUFS" ls "$@" | tr -s ' '; }

@test "ls -R names each buffer by its path, follows no symlink, and counts hard links once, as du does" {
    mkdir -p m/deep empty
    ctl alloc img u8x3 640x480
    printf hello >m/deep/$'a\nb'
    ln img m/same
    ln -s .. m/up
    expected='TYPE SHAPE LAYOUT BYTES NAME
- - - - empty/
u8x3 640x480 pitched 921600 img
- - - - m/
- - - - m/deep/
u8 5 linear 5 m/deep/a\x0ab
u8x3 640x480 pitched 921600 m/same
- - - - m/up
total '$(find . -type f -print0 | du -bc --files0-from=- | tail -n 1 | cut -f 1)
    same "$(rows -R)" "$expected"
    same "$(rows "$PWD/" -R)" "$expected"
    same "$(rows -R empty)" $'TYPE SHAPE LAYOUT BYTES NAME\ntotal 0'
    same "$(rows -R "$MNT" | tail -n 1)" "total 921605"
}

@test "ls -R goes on past a directory that it may not read, and then fails" {
    need_root
    need setpriv
    mkdir -m 700 closed
    printf 123 | tee closed/unseen open >private
    chmod 644 open
    chmod 600 private
    cp "$GPUFS" "$BATS_TEST_TMPDIR/gpufs"
    run setpriv --reuid=60001 --regid=60001 --clear-groups /proc/self/fd/7 ls -R 7<"$BATS_TEST_TMPDIR/gpufs"
    same "$status $(tr -s ' ' <<<"$output")" "1 TYPE SHAPE LAYOUT BYTES NAME
- - - - closed/
gpufs: ./closed: Permission denied
u8 3 linear 3 open
- - - - private
total 6"
}

@test "ls -l shows the kind of memory, and a buffer as attached for just as long as it is" {
    ctl <<<$'alloc a u8 100\nalloc host f32 4 memory=pinned'
    mkdir sub
    mkfifo "$BATS_TEST_TMPDIR/input"
    "$BUILD/test-attach" hold a <"$BATS_TEST_TMPDIR/input" >"$BATS_TEST_TMPDIR/output" 3>&- &
    exec 7>"$BATS_TEST_TMPDIR/input"
    eventually test -s "$BATS_TEST_TMPDIR/output"
    same "$(rows -l)" "TYPE SHAPE LAYOUT BYTES MEMORY RESIDENT ATTACHED NAME
u8 100 linear 100 device yes yes a
f32 4 linear 16 pinned yes no host
- - - - - - - sub/"
    exec 7>&-
    wait $!
    eventually grep -qx 'attached no' .as/a.info
    same "$(rows -lR | sed -n '2p;$p')" $'u8 100 linear 100 device yes no a\ntotal 116'
}

@test "ls refuses an unknown option, and takes a name that starts with a dash after --" {
    run "$GPUFS" ls -x
    same "$status" 2
    mkdir ./-x
    same "$(rows -- -x)" "TYPE SHAPE LAYOUT BYTES NAME"
}
