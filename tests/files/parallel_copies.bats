#!/usr/bin/env bats
# Large transfers at once.
# bats file_tags=slow
load ../lib
load ../support/mounted

setup() {
    need_gigabytes
    fresh_dir
}

@test "four parallel copies of 2 GiB each pass cmp, and the server's own memory stays small" {
    source=$BATS_TEST_TMPDIR/source
    py "$source" <<'PY'
block = rng.integers(0, 1 << 63, 8 * MIB, "u8")
with open(sys.argv[1], "wb") as file:
    for number in range(33):
        file.write(block + np.uint64(number * 0x0101010101010101))
PY
    heap() { awk '/^RssAnon/ { print $2 }' "/proc/$SERVER_PID/status"; }
    idle=$(heap)
    copy() {
        dd if="$source" of="copy$1" skip="$1" count=2G iflag=skip_bytes,count_bytes status=none "${@:2}"
        same "$(stat -c %s "copy$1")" $((2 << 30))
        cmp -n 2G -i "$1:0" "$source" "copy$1"
    }
    pids=()
    for options in "1 bs=1M" "2 bs=128K" "3 bs=16M oflag=direct" "4 bs=1000003"; do
        read -ra words <<<"$options"
        copy "${words[@]}" 3>&- &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do
        wait "$pid"
    done
    (($(heap) - idle < 256 * 1024))
}
