#!/usr/bin/env bats
# gpufs pipe.

load ../lib

setup_file() { mount_gpufs; }
teardown_file() { unmount_gpufs; }

setup() {
    set -o pipefail
    fresh_dir
    host=$BATS_TEST_TMPDIR
}

invert() { "$PYTHON" -c 'import sys; sys.stdout.buffer.write(sys.stdin.buffer.read().translate(bytes(range(256))[::-1]))'; }

@test "each frame goes through the commands, in order, and the first makes OUT" {
    ctl alloc in u8x3 1001x750
    head -c $((1001 * 750 * 3 * 12)) /dev/urandom >"$host/frames"
    "$GPUFS" pipe in out 'map out = 255 - in' <"$host/frames" | cmp - <(invert <"$host/frames")
}

@test "commands run in IN's directory, and buffers carry state from frame to frame" {
    mkdir sub
    "$GPUFS" ctl sub <<<$'alloc in u8 2\nalloc sum u8 2'
    printf '\1\2\1\2\1\2' | "$GPUFS" pipe sub/in out 'map sum = sum + in' 'copy sum ../out' >"$host/got"
    cmp "$host/got" <(printf '\1\2\2\4\3\6')
}

@test "frames that arrive in scraps, or leave slowly, stay whole" {
    ctl alloc in u8 1000
    head -c 3000000 /dev/urandom >"$host/frames"
    dd if="$host/frames" bs=777 status=none | "$GPUFS" pipe in out 'copy in out' | dd bs=333 status=none |
        cmp - "$host/frames"
}

@test "OUT may be a view, or a file that each frame replaces" {
    ctl alloc in u8 2x1
    same "$(printf '\1\2\144\310' | "$GPUFS" pipe in .as/in.txt sync)" $'1 2\n100 200'
    same "$(printf '\0\7\0\0\5\6' | "$GPUFS" pipe in hits 'points in hits where in > 0')" $'1, 0, 7\n0, 0, 5\n1, 0, 6'
}

@test "a partial frame is an error, after the whole ones have gone out" {
    ctl alloc in u8 4
    status=0
    printf aaaabbbbcc | "$GPUFS" pipe in out 'copy in out' >"$host/got" 2>"$host/said" || status=$?
    same "$status $(<"$host/got")" "1 aaaabbbb"
    grep "partial frame: 2 bytes" "$host/said"
}

@test "no input gives no output" {
    ctl alloc in u8 4
    "$GPUFS" pipe in out 'copy in out' </dev/null >"$host/got"
    [[ ! -s $host/got ]]
}

@test "a bad command, IN or OUT ends an endless stream with its cause" {
    ctl alloc in u8 4
    touch empty
    fails_with "^error: frobnicate" "$GPUFS" pipe in in frobnicate </dev/zero
    fails_with "absent: No such file" "$GPUFS" pipe absent in sync </dev/zero
    fails_with "absent: No such file" "$GPUFS" pipe in absent sync </dev/zero
    fails_with "empty is empty" "$GPUFS" pipe empty in sync </dev/zero
}

@test "a kernel that faults ends the stream, and writes no frame" {
    ctl alloc in u8 4
    echo '__global__ void bad(unsigned char *p) { *(volatile int *)8 = *p; }' >bad.cu
    status=0
    "$GPUFS" pipe in in 'run bad.cu:bad threads=1 in' </dev/zero >"$host/got" 2>"$host/said" || status=$?
    same "$status $(stat -c %s "$host/got")" "1 0"
    grep "error: run bad.cu:bad" "$host/said"
}

@test "pipe ends when its reader does" {
    ctl alloc in u8 4096
    same "$("$GPUFS" pipe in in sync </dev/zero | head -c 100000 | wc -c)" 100000
}

@test "between two ffmpegs it gives what ffmpeg's own filter gives" {
    need ffmpeg
    ctl alloc in u8x3 320x240
    raw=(-f rawvideo -pix_fmt rgb24)
    video=(-nostdin -v error -f lavfi -i testsrc=size=320x240:rate=25 -frames:v 50)
    ffmpeg "${video[@]}" "${raw[@]}" - | "$GPUFS" pipe in out 'map out = 255 - in(@w-1-@x, @y, @c)' |
        ffmpeg -v error "${raw[@]}" -s 320x240 -i - -c:v ffv1 "$host/got.mkv"
    cmp <(ffmpeg -nostdin -v error -i "$host/got.mkv" "${raw[@]}" -) <(ffmpeg "${video[@]}" -vf hflip,negate "${raw[@]}" -)
    same "$(ffmpeg -nostdin -v error -i "$host/got.mkv" "${raw[@]}" - | wc -c)" $((320 * 240 * 3 * 50))
}

@test "an IN that is removed and made again is an error, and not a source of stale frames" {
    ctl alloc frame u8 3
    mkfifo "$BATS_TEST_TMPDIR/frames"
    "$GPUFS" pipe frame frame sync <"$BATS_TEST_TMPDIR/frames" >"$BATS_TEST_TMPDIR/out" 2>"$BATS_TEST_TMPDIR/said" 3>&- &
    exec 4>"$BATS_TEST_TMPDIR/frames"
    printf abc >&4
    eventually grep -q abc "$BATS_TEST_TMPDIR/out"
    rm frame
    ctl alloc frame u8 3
    printf def >&4
    exec 4>&-
    status=0
    wait $! || status=$?
    same "$status $(cat "$BATS_TEST_TMPDIR/out")" "1 abc"
    grep removed "$BATS_TEST_TMPDIR/said"
}

@test "a map that would give the frames a type that nobody named is refused, with what to write" {
    ctl alloc in u8 2
    fails_with "write out:u8 .* or out:f32" "$GPUFS" pipe in out 'map out = in * 0.5' </dev/zero
    fails_with "write step:u8 .* or step:i16" "$GPUFS" pipe in out 'map step = in - 5' 'map out:u8 = abs(step)' </dev/zero
    [[ ! -e out && ! -e step ]]
    ctl map tried = in / 2.0
    fails_with "write tried:u8" "$GPUFS" pipe in tried 'map tried = in / 2.0' </dev/zero
    printf '\2\4\6\10' | "$GPUFS" pipe in out 'map out:u8 = in * 0.5' | cmp - <(printf '\1\2\3\4')
    printf '\2\4' | "$GPUFS" pipe in wide 'map wide:i16 = in - 3' | cmp - <(printf '\377\377\1\0')
}
