#!/usr/bin/env bats
# libgpufs, from C.

load ../lib

setup_file() { mount_gpufs; }
teardown_file() { unmount_gpufs; }

setup() {
    fresh_dir
    HOST=$BATS_TEST_TMPDIR
    PLACE=device
    [[ $DEVICE != cpu ]] || PLACE=host
}

teardown() { exec 7>&-; }

client() { "$BUILD/test-attach" "$@"; }
letters() { head -c "$2" /dev/zero | tr '\0' "$1"; }
letter_file() { letters "$@" | dd of="$1" bs=1M status=none; }
random_file() { head -c "$2" /dev/urandom | tee "$HOST/$1" >"$1"; }
used_is_at_most() { (($(device_used) <= $1)); }

# start_client VERB PATH: it stays attached until let_go.
start_client() {
    mkfifo "$HOST/input"
    "$BUILD/test-attach" "$@" <"$HOST/input" >"$HOST/output" 2>&1 3>&- &
    CLIENT=$!
    exec 7>"$HOST/input"
    eventually attached_or_failed
    same "$(cat "$HOST/output")" attached
}
attached_or_failed() { [[ -s $HOST/output ]]; }

# Leaves what the client saw at its end in $HOST/seen.
let_go() {
    exec 7>&-
    wait "$CLIENT"
    tail -n +2 "$HOST/output" >"$HOST/seen"
}

@test "a buffer's type, shape and strides come in NumPy's order, with channels last" {
    printf '%s\n' 'alloc a f32x3 127x33' 'alloc b bf16 2,3,4,5' 'alloc c f64 ()' 'alloc d i16 0' \
        'alloc e f8e4m3x2 7' >.ctl
    printf hello >plain
    pitch=$(value_of pitch .as/a.info)
    ((pitch > 127 * 12))
    same "$(client describe a b c d e plain)" "$PLACE f32 3 33/$pitch 127/12 3/4
$PLACE bf16 1 2/120 3/40 4/10 5/2
$PLACE f64 1
$PLACE i16 1 0/2
$PLACE f8e4m3 2 7/2 2/1
$PLACE u8 1 5/1"
}

@test "the strides lead to the file's bytes in every layout and memory" {
    printf 'alloc %s\n' 'a u16x2 101x7x3 layout=linear' 'b u16x2 101x7x3' 'c u16x2 101x21 layout=array' \
        'd u16x2 101x21 memory=pinned' >.ctl
    for name in a b c d; do random_file "$name" $((101 * 21 * 4)); done
    client dump a b c d | cmp - <(cat "$HOST"/{a,b,c,d})
}

@test "a file that grew in many steps attaches as one range" {
    random_file grown 70000001
    client dump grown | cmp - "$HOST/grown"
}

@test "buffers of 64 B, 16 KiB and 4 MiB each attach with their own bytes" {
    letter_file a 64
    letter_file b 16384
    letter_file c 4194304
    client dump a b c | cmp - <(letters a 64 && letters b 16384 && letters c 4194304)
}

@test "a small buffer comes without its neighbours' bytes" {
    for name in a b c d e; do letter_file "$name" 64; done
    client granule c | cmp - <(letters c 64 && head -c $((2097152 - 64)) /dev/zero)
    same "$(cat b d)" "$(letters b 64 && letters d 64)"
}

@test "a store by the client shows in the file" {
    letter_file a 3000000
    printf XYZ | client store a
    same "$(head -c 5 a)" XYZaa
}

@test "a write and a command show in a client that is attached already" {
    ctl 'alloc a u8 8'
    start_client hold a
    printf 'fill a 66\nsync\n' >.ctl
    printf AA | dd of=a conv=notrunc,fsync status=none
    let_go
    same "$(cat "$HOST/seen")" AABBBBBB
}

@test "attaching waits for queued work" {
    ctl 'alloc a u8 4'
    ctl 'map a = [&]{ unsigned x = @i; for (int n = 0; n < 20000000; n++) x = (x ^ x >> 7) * 5 + 1; return x == 7 ? 0 : 65 + @i; }()'
    same "$(client dump a)" ABCD
}

@test "what would move or shrink an attached buffer gets EBUSY, until the detach" {
    ctl 'alloc a u8 100x100'
    random_file a 10000
    start_client hold a
    fails_with 'attached|busy' ctl 'resize a 5000x5000'
    fails_with 'attached|busy' ctl 'resize a 10x10'
    fails_with 'attached|busy' ctl 'reserve a 5000x5000'
    fails_with 'attached|busy' ctl 'reshape a u8 10000 layout=linear'
    let_go
    cmp "$HOST/seen" "$HOST/a"
    ctl 'resize a 5000x5000'
}

@test "an attached plain file cannot be cut short" {
    once
    random_file a 5000000
    start_client hold a
    fails_with busy truncate -s 10 a
    let_go
    cmp "$HOST/seen" "$HOST/a"
}

@test "a client keeps the old memory after rm, and it is freed at the detach" {
    random_file a 40000000
    start_client hold a
    used=$(device_used)
    rm a
    letters n 64 >a
    (($(device_used) >= used))
    let_go
    cmp "$HOST/seen" "$HOST/a"
    eventually used_is_at_most $((used - 30000000))
}

@test "a client keeps the old memory after an import over its buffer" {
    once
    printf 'alloc a u8 4\nfill a 65\nalloc b u8 4\nfill b 66\n' >.ctl
    start_client hold a
    cat .as/b.npy >.as/a.npy
    let_go
    same "$(cat "$HOST/seen" a)" AAAABBBB
}

@test "killing a client releases its hold" {
    ctl 'alloc a u8 100x100'
    start_client hold a
    fails_with 'attached|busy' ctl 'resize a 5000x5000'
    kill -KILL "$CLIENT"
    eventually ctl 'resize a 5000x5000'
}

@test "a forked child does not keep its dead parent's hold" {
    once
    ctl 'alloc a u8 100x100'
    start_client orphan a
    wait "$CLIENT"
    eventually ctl 'resize a 5000x5000'
}

@test "a detach in a forked child leaves the parent's hold" {
    ctl 'alloc a u8 100x100'
    random_file a 10000
    start_client fork a
    fails_with 'attached|busy' ctl 'resize a 5000x5000'
    let_go
    cmp "$HOST/seen" "$HOST/a"
}

@test "eight threads attach and detach at once, and leave no hold" {
    for name in a b c d; do letter_file "$name" 100; done
    client threads a b c d
    truncate -s 1 a b c d
}

@test "a descriptor that is only for reading cannot attach" {
    once
    printf hello >a
    same "$(client read-only a)" EACCES
}

@test "a user who may only read a buffer can attach a copy, and nothing else" {
    once
    need_root
    need setpriv
    printf hello >a
    cp "$BUILD/test-attach" "$BUILD"/libgpufs.so* .
    as_nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups env LD_LIBRARY_PATH=. ./test-attach)
    chmod 644 a
    fails_with EACCES "${as_nobody[@]}" dump a
    fails_with EACCES "${as_nobody[@]}" -r dump a
    same "$("${as_nobody[@]}" -c dump a)" hello
    chmod 600 a
    fails_with EACCES "${as_nobody[@]}" -c dump a
    chmod 666 a
    same "$("${as_nobody[@]}" describe a)" "$PLACE u8 1 5/1"
}

@test "a read-only attach sees the buffer's own memory, and a store through it fails" {
    ctl 'alloc a u8 8'
    start_client -r hold a
    printf 'fill a 66\nsync\n' >.ctl
    let_go
    same "$(cat "$HOST/seen")" BBBBBBBB
    # The fault is meant, so a sanitizer is not to report it.
    ASAN_OPTIONS=handle_segv=0 TSAN_OPTIONS=handle_segv=0 run client -r store a <<<XYZ
    ((status != 0))
    same "$(cat a)" BBBBBBBB
}

@test "a copy is private both ways in every layout and memory, holds nothing, and is freed at the detach" {
    printf 'alloc %s\n' 'a u16x2 101x7x3' 'b u16x2 101x21 layout=array' 'c u16x2 101x21 memory=pinned' >.ctl
    for name in a b c; do random_file "$name" $((101 * 21 * 4)); done
    random_file big 9000001
    client -c dump a b c big | cmp - <(cat "$HOST"/{a,b,c,big})
    client -c -r dump c | cmp - "$HOST/c"
    printf XYZ | client -c store big
    cmp big "$HOST/big"
    start_client -c hold big
    used=$(device_used)
    printf new >big
    let_go
    cmp "$HOST/seen" "$HOST/big"
    eventually used_is_at_most $((used - 16000000))
}

@test "what is not a buffer is refused with its cause" {
    once
    printf hello >"$HOST/a"
    fails_with 'EINVAL: not a buffer' client dump "$HOST/a"
    fails_with ENOENT client dump missing
    fails_with EISDIR client dump .
    fails_with 'EINVAL|EACCES' client dump .ctl
}

@test "a process that cannot see the GPU is told so, and holds nothing" {
    need_gpu
    printf hello >a
    CUDA_VISIBLE_DEVICES='' fails_with ENODEV client dump a
    truncate -s 1 a
}
