#!/usr/bin/env bats
# The command's small subcommands: ctl, ls, show, devices, doctor and help.

load ../lib

setup_file() { mount_gpufs; }
teardown_file() { unmount_gpufs; }
setup() { fresh_dir; }

# A picture of 2x2 pixels: red and green above blue and white.
make_quarters() {
    ctl alloc img u8x3 2x2
    printf '\xff\0\0\0\xff\0\0\0\xff\xff\xff\xff' >img
}

# show_in COLUMNS LINES NAME [VARIABLE=VALUE...]: with E for each escape character.
show_in() {
    env -u COLORTERM LC_ALL=C.UTF-8 COLUMNS="$1" LINES="$2" "${@:4}" "$GPUFS" show "$3" | tr '\033' E
}

@test "ctl joins its words into one command" {
    ctl alloc a "u8 4"
    ctl fill a 65
    same "$(<a)" AAAA
}

@test "ctl runs standard input, with a BOM, CRLF, tabs and no last newline" {
    printf '\xef\xbb\xbfalloc\ta  u8 4\r\n# comment\r\n\r\n  fill a 66' | ctl
    same "$(<a)" BBBB
}

@test "ctl prints its own replies, and not earlier ones" {
    ctl <<<$'note earlier\nsync'
    said=$(ctl <<<$'note now\nsync')
    [[ $said == *now && $said != *earlier* ]]
}

@test "ctl stops at a bad line, and puts the cause on standard error" {
    status=0
    ctl <<<$'alloc a u8 4\nresize a 0x\nalloc b u8 4' >out 2>err || status=$?
    same "$status $(<out)" "1 "
    grep '^error: resize a 0x: bad shape' err
    same "$(wc -l <err)" 1
    [[ -e a && ! -e b ]]
}

@test "ctl reports a bad last line that has no newline" {
    fails_with '^error: frobnicate' ctl < <(printf frobnicate)
}

@test "ctl passes a line that is longer than its own buffer" {
    printf 'alloc a u8%20000s 4\nfill a 67\n' '' | ctl
    same "$(<a)" CCCC
}

@test "ctl shows a compiler's words with the error" {
    echo '__global__ void k() { nonsense; }' >bad.cu
    fails_with 'bad.cu.*nonsense' ctl compile bad.cu
}

@test "ctl leaves a .ctl outside a mount alone" {
    echo mine >"$BATS_TEST_TMPDIR/.ctl"
    fails_with "not in a gpufs mount" "$GPUFS" ctl "$BATS_TEST_TMPDIR" sync
    same "$(<"$BATS_TEST_TMPDIR/.ctl")" mine
    fails_with "not on a device" "$GPUFS" ctl "$MNT" sync
}

@test "ls gives each buffer's type, shape, layout and size" {
    ctl <<<$'alloc img u8x3 640x480\nalloc t f16 2,3,4,5'
    printf hello >plain
    mkdir sub
    same "$("$GPUFS" ls | xargs -L1)" "TYPE SHAPE LAYOUT BYTES NAME
u8x3 640x480 pitched 921600 img
u8 5 linear 5 plain
- - - - sub/
f16 2,3,4,5 linear 240 t"
}

@test "ls keeps newlines and escapes in names as text" {
    touch $'a\nb\e[31m'
    same "$("$GPUFS" ls "$PWD" | awk 'NR > 1 { print $5 }')" 'a\x0ab\x1b[31m'
}

@test "show draws in the colours that the terminal has" {
    make_quarters
    same "$(show_in 2 24 img COLORTERM=truecolor)" \
        'E[38;2;255;0;0mE[48;2;0;0;255m▀E[38;2;0;255;0mE[48;2;255;255;255m▀E[0m'
    same "$(show_in 2 24 img TERM=xterm-256color)" 'E[38;5;196mE[48;5;21m▀E[38;5;46mE[48;5;231m▀E[0m'
    same "$(show_in 2 24 img TERM=linux)" 'E[31mE[44m▀E[32mE[47m▀E[0m'
    same "$(show_in 2 24 img TERM=linux LC_ALL=C)" 'E[41m E[42m E[0m'
}

@test "show scales to fit and keeps the proportions" {
    ctl alloc wide f32 1000x500
    show_in 40 100 wide >drawn
    same "$(wc -l <drawn) $(grep -o ▀ drawn | wc -l)" "10 400"
    show_in 200 7 wide >drawn
    same "$(wc -l <drawn) $(grep -o ▀ drawn | wc -l)" "5 100"
}

@test "show takes a view, or a file that holds a PNG, and names what is missing" {
    make_quarters
    ctl png img shot.png
    drawn=$(show_in 8 24 img)
    same "$(show_in 8 24 .as/img.png)" "$drawn"
    same "$(show_in 8 24 shot.png)" "$drawn"
    fails_with "absent: No such file" "$GPUFS" show absent
}

@test "devices lists what a mount would" {
    row() { awk -v id="$DEVICE" 'NR == 1 || $1 == id { $3 = $4 = ""; print }'; }
    same "$("$GPUFS" devices | row)" "$(row <"$MNT/devices")"
}

@test "doctor passes a machine that can mount, and says what to mend" {
    once
    "$GPUFS" doctor | grep '^ok  *FUSE device'
    env PATH=/nonexistent "$GPUFS" doctor | grep 'warning.*install the g++ package'
    mkdir -p "$BATS_TEST_TMPDIR/.config/gpufs"
    echo nonsense >"$BATS_TEST_TMPDIR/.config/gpufs/mount.conf"
    HOME=$BATS_TEST_TMPDIR fails_with 'error.*mount.conf:1: unknown option' "$GPUFS" doctor
    printf 'devices = banana\nmountpoint = /dev/null\n' >"$BATS_TEST_TMPDIR/.config/gpufs/mount.conf"
    HOME=$BATS_TEST_TMPDIR fails_with 'error.*bad devices' "$GPUFS" doctor
    HOME=$BATS_TEST_TMPDIR fails_with 'not a directory' "$GPUFS" doctor
}

@test "--version agrees with the mount, and misuse exits 2 with the usage" {
    once
    head -n 1 "$MNT/help" | grep -F "$("$GPUFS" --version)"
    for words in "" nonsense ctl show "put a" "get a" "pipe a b" "mount -z" "mount a b" "ls a b"; do
        read -ra arguments <<<"$words"
        run "$GPUFS" "${arguments[@]}"
        same "$words: $status" "$words: 2"
        [[ $output == *usage:* || $output == *--help* ]]
    done
}

@test "output that cannot be written is an error" {
    once
    fails_with "standard output" bash -c "'$GPUFS' ls >/dev/full"
}

@test "a failure is not blamed on an earlier error in the log" {
    fails_with Invalid bash -c 'echo bogus >.ctl'
    mkdir folder
    run "$GPUFS" show folder
    [[ $status == 1 && $output == *"Is a directory" ]]
}

@test "output to a closed stream is an error, and never reaches .ctl" {
    ctl alloc in u8 3
    fails_with "standard output" bash -c "printf HALHAL | '$GPUFS' pipe in in sync >&-"
    same "$(cat .log)" ""
}

@test "ctl says when the log has dropped replies that it had not printed" {
    printf '%s\n' 'begin chat' 'note a line that is long enough to fill the log' end 'replay chat 8000' sync >script
    "$GPUFS" ctl . <script >replies
    grep -c 'lines were dropped' replies
    (($(wc -c <.log) > 250000 && $(wc -c <.log) <= 262144))
}

@test "a directory that is typed with a slash after it is named with one in errors" {
    mkdir -p "$BATS_TEST_TMPDIR/from/a" to/from
    touch "$BATS_TEST_TMPDIR"/from/{a/b,c} to/from/a
    mkdir to/c
    fails_with " to/c: " "$GPUFS" put "$BATS_TEST_TMPDIR/from/c" to/
    fails_with " to/from/a: " "$GPUFS" put -r "$BATS_TEST_TMPDIR/from/" to//
    fails_with " to/from/a/\.ctl: | to/from/a/: " "$GPUFS" ctl to/from/a/ sync
    same "$("$GPUFS" ls -R to/)" "$("$GPUFS" ls -R to)"
}
