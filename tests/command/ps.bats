#!/usr/bin/env bats
# gpufs ps, and what gpufs umount says of attached processes and of bind mounts.
load ../lib

setup() {
    mount_gpufs
    fresh_dir
    chmod 1777 .
    export HOME=$BATS_TEST_TMPDIR
    # Other users must be able to run these.
    BIN=$(mktemp -d)
    chmod 755 "$BIN"
    cp "$GPUFS" "$BIN/gpufs"
    cp "$BUILD"/{test-attach,libgpufs.so.0} "$BIN"
    mkfifo "$HOME/input"
    exec 7<>"$HOME/input"
}

teardown() {
    exec 7>&-
    rm -r "$BIN"
    unmount_gpufs
}

ANN=(setpriv --reuid=60001 --regid=60001 --clear-groups)
NOBODY=(setpriv --reuid=65534 --regid=65534 --clear-groups)

rows() { "$@" | tail -n +2 | tr -s ' '; }
has_no_rows() { [[ -z $(rows "$GPUFS" ps "$MNT") ]]; }
need_namespaces() {
    once
    need_root
    unshare -mpf --mount-proc true || skip "needs namespaces"
}

# start COMMAND...: a client that stays attached until descriptor 7 is closed. Sets CLIENT.
start() {
    local output
    output=$(mktemp "$HOME/output.XXXXXX")
    (cd / && exec "$@") <"$HOME/input" >"$output" 2>&1 3>&- 7>&- &
    CLIENT=$!
    eventually test -s "$output"
    same "$(head -n 1 "$output")" attached
}

@test "ps has a row for an attached process, as ps(1) knows it, for just as long as it is attached" {
    same "$("$GPUFS" ps "$MNT" | xargs)" "PID USER ROLE DEVICE BYTES COMMAND"
    ctl alloc a u8 $((6 << 20))
    start "$BIN/test-attach" hold "$PWD/a"
    expected="$(ps -o pid=,user:32= -p "$CLIENT" | xargs) attach $DEVICE $((6 << 20)) $(ps -o comm= -p "$CLIENT")"
    same "$(rows "$GPUFS" ps "$MNT")" "$expected"
    same "$(rows "$GPUFS" ps .)" "$expected"
    same "$(rows "$GPUFS" ps)" "$expected"
    mkdir -p "$HOME/.config/gpufs"
    echo "mountpoint = $MNT" >"$HOME/.config/gpufs/mount.conf"
    same "$(cd / && rows "$GPUFS" ps)" "$expected"
    exec 7>&-
    eventually has_no_rows
    fails_with "not in a gpufs mount" "$GPUFS" ps "$HOME"
}

@test "a process has one row, which counts a buffer or a pack once however often it is attached" {
    need_plain_library
    py <<'PY'
import ctypes, json
library = ctypes.CDLL(os.environ["BUILD"] + "/libgpufs.so")
ctl(f"alloc a u8 {4 * MIB}", f"alloc b u8 {8 * MIB}", "alloc empty u8 0")
header = json.dumps({name: {"dtype": "U8", "shape": [MIB], "data_offsets": [i * MIB, (i + 1) * MIB]}
                     for i, name in enumerate("wxyz")}).encode()
write(TMP / "m.safetensors", len(header).to_bytes(8, "little") + header + bytes(4 * MIB))
subprocess.run([os.environ["GPUFS"], "load", TMP / "m.safetensors", "m"], check=True)
for name in b"a", b"m/w", b"b", b"a", b"empty", b"m/z", b"a":
    assert library.gpufs_attach(name, ctypes.byref(ctypes.c_void_p())) == 0
rows = [line.split() for line in subprocess.check_output([os.environ["GPUFS"], "ps", "."], text=True).splitlines()]
assert [row[:1] + row[2:5] for row in rows[1:]] == [[str(os.getpid()), "attach", DEVICE, str(16 * MIB)]], rows
PY
}

@test "ps has a row for each worker, with the memory that it has mapped" {
    ctl <<<$'alloc a u8 8388608\nmap a = 1\nsync'
    runner=$(value_of worker .info)
    same "$(rows "$GPUFS" ps . | cut -d ' ' -f 1)" "$(pgrep -P "$SERVER_PID" | sort -n)"
    same "$(rows "$GPUFS" ps . | grep "^$runner ")" "$runner $(id -un) run $DEVICE 8388608 gpufs"
    same "$(rows "$GPUFS" ps . | grep -v "^$runner " | cut -d ' ' -f 3-)" "compile $DEVICE 0 gpufs"
    rm a
    maps_nothing() { "$GPUFS" ps . | grep -qE "^$runner .* 0 +gpufs"; }
    eventually maps_nothing
}

@test "root sees every user's processes, and others their own" {
    need_root
    need setpriv
    "${ANN[@]}" "$BIN/gpufs" ctl . alloc ann u8 4194304
    "${NOBODY[@]}" "$BIN/gpufs" ctl . <<<$'alloc nobody u8 4194304\nmap nobody = 1\nsync'
    start "${ANN[@]}" "$BIN/test-attach" hold "$PWD/ann"
    ann="$CLIENT 60001 attach $DEVICE 4194304 test-attach"
    start "${NOBODY[@]}" "$BIN/test-attach" hold "$PWD/nobody"
    same "$(rows "${ANN[@]}" "$BIN/gpufs" ps .)" "$ann"
    same "$(rows "${NOBODY[@]}" "$BIN/gpufs" ps . | cut -d ' ' -f 2,3 | sort | xargs)" "nobody attach nobody compile nobody run"
    same "$(rows "$GPUFS" ps . | sort)" "$({ echo "$ann" && rows "${NOBODY[@]}" "$BIN/gpufs" ps .; } | sort)"
}

@test "a process's name stays text, in ps and in what umount says" {
    ctl alloc a u8 4194304
    name=$'a b\n1 \e[2J%s\xff'
    cp "$BIN/test-attach" "$BIN/$name"
    start "$BIN/$name" hold "$PWD/a"
    same "$(rows "$GPUFS" ps . | cut -d ' ' -f 6-)" 'a b\x0a1 \x1b[2J%s\xff'
    cd /
    "$GPUFS" umount "$MNT" 2>&1 | grep -F '(a b\x0a1 \x1b[2J%s\xff)'
}

@test "ps gives the pids of the reader's own namespace, and none that would mean another process there" {
    need_namespaces
    ctl alloc a u8 4194304
    start "$BIN/test-attach" hold "$PWD/a"
    # shellcheck disable=SC2016
    unshare -mpf --mount-proc bash -ec '
        coproc "$1/test-attach" hold a
        read -r <&"${COPROC[0]}"
        echo "$COPROC_PID" >"$HOME/pid"
        "$1/gpufs" ps . >"$HOME/inside"' bash "$BIN" 3>&-
    same "$(rows cat "$HOME/inside" | cut -d ' ' -f 1 | LC_ALL=C sort | xargs)" "- $(<"$HOME/pid")"
    outside=$CLIENT
    start unshare -pf "$BIN/test-attach" hold "$PWD/a"
    has_both() { [[ $(rows "$GPUFS" ps . | cut -d ' ' -f 1 | sort) == "$({ echo "$outside" && pgrep -P "$CLIENT"; } | sort)" ]]; }
    eventually has_both
}

@test "processes that a server in a container cannot see still have a row each" {
    need_namespaces
    unmount_gpufs
    mkdir "$MNT"
    unshare -pf "$GPUFS" mount "$MNT" -f -o "devices=$DEVICE" </dev/null &>"$SERVER_LOG" 3>&- 7>&- &
    export KEEPER_PID=$!
    eventually mounted_or_gone
    head -c 4M /dev/zero >"$DEV/a"
    start "$BIN/test-attach" hold "$DEV/a"
    start "$BIN/test-attach" hold "$DEV/a"
    same "$(rows "$GPUFS" ps "$MNT" | cut -d ' ' -f 1-4,6 | uniq -c | xargs)" "2 - root attach $DEVICE -"
}

@test "umount names the processes that are still attached, and no worker, and unmounts all the same" {
    ctl <<<$'alloc a u8 4194304\nmap a = 1\nsync'
    start "$BIN/test-attach" hold "$PWD/a"
    cd /
    run "$GPUFS" umount "$MNT"
    same "$status $output" \
        "0 gpufs: process $CLIENT (test-attach) of user $(id -un) is still attached, and keeps 4.0 MiB of device $DEVICE"
    is_gone "$SERVER_PID"
}

@test "umount of one of a mount's places succeeds and leaves the others serving, and of the last ends the server" {
    need_namespaces
    mkdir "$HOME"/{first,whole,part}
    # shellcheck disable=SC2016
    run unshare -m bash -ec '
        cd "$HOME"
        "$GPUFS" mount first -o devices=cpu
        trap "umount -ql first whole part || true" EXIT
        server=$(pgrep -f "^$GPUFS mount first")
        mount --bind first whole
        mount --bind first/cpu part
        echo "1 0 attach cpu 0 forged" >part/.processes
        "$GPUFS" ps part || true
        "$GPUFS" umount part
        "$GPUFS" umount first
        ls -A whole/cpu
        "$GPUFS" umount whole
        echo "$server"' 3>&- 7>&-
    same "$status ${#lines[@]} ${lines[3]}" "0 5 .processes"
    [[ ${lines[0]} == *"top of the mount is out of sight"* && ${lines[1]} == *"server goes on"* ]]
    is_gone "${lines[4]}"
}
