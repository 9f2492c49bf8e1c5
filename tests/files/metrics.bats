#!/usr/bin/env bats
# The file `metrics`, against promtool and against figures from elsewhere.
load ../lib

setup() {
    mount_gpufs size=256M
    fresh_dir
}

teardown() { unmount_gpufs; }

metric() { value_of "gpufs_$1" "$MNT/metrics"; }
of_device() { metric "device_$1{device=\"$DEVICE\"}"; }
device_has() { [[ $(of_device "$1") == "$2" ]]; }

@test "promtool accepts the metrics" {
    need promtool
    ctl <<<$'alloc a u8 100\nmap a = @i\nsync'
    grep -q '^gpufs_' "$MNT/metrics"
    promtool check metrics <"$MNT/metrics"
}

@test "the metrics and the manual list the same names, and each device has every figure" {
    same "$(awk '$2 == "TYPE" { print $3 }' "$MNT/metrics" | sort)" \
        "$(grep -oP '^\| `\Kgpufs_\w+' "$TESTS/../docs/tree.md" | sort)"
    for id in "$DEVICE" cpu; do
        same "$(grep -c "{device=\"$id\"" "$MNT/metrics")" "$(grep -c '^# TYPE gpufs_device_' "$MNT/metrics")"
    done
    same "$(grep ' counter$' "$MNT/metrics")" "$(grep '^# TYPE .*_total ' "$MNT/metrics")"
}

@test "the metrics of space agree with df, at once after a remove" {
    head -c 8M /dev/zero | tee a b >c
    ln a link
    rm c
    same "$(of_device used_bytes)" "$(df -B1 --output=used . | tail -n 1 | xargs)"
    same "$(of_device size_bytes) $(of_device free_bytes)" "$((256 << 20)) $(((256 << 20) - $(of_device used_bytes)))"
    (($(of_device used_bytes) >= 16 << 20))
    same "$(metric 'device_memory_bytes{device="cpu"}')" $(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE)))
    same "$(metric files)" "$(find "$DEV" -mindepth 1 | wc -l)"
    same "$(metric "build_info{version=\"$("$GPUFS" --version | cut -d ' ' -f 2)\"}")" 1
    started=$(metric start_time_seconds)
    ((started <= $(date +%s) && started >= $(stat -c %Y "$SERVER_LOG") - 60))
}

@test "the metrics count the bytes that move, the launches, the workers and the failures" {
    head -c 3000000 /dev/urandom >a
    cat a a >/dev/null
    ctl <<<$'copy a b\nsync'
    same "$(of_device in_bytes_total) $(of_device out_bytes_total) $(of_device copied_bytes_total)" "3000000 6000000 3000000"
    cp "$TESTS/kernels/faults.cu" .
    ctl <<<$'alloc n u32 1\nrun faults.cu:bump grid=1 block=1 n\nrun faults.cu:bump grid=1 block=1 n\nsync'
    same "$(of_device launches_total) $(of_device faults_total) $(of_device pending_commands)" "2 0 0"
    same "$(of_device workers)" "$(pgrep -c -P "$SERVER_PID")"
    ctl <<<$'run faults.cu:hold grid=1 block=1 n 60000 1\nfill n 0\nfill n 1'
    same "$(of_device pending_commands)" 3
    kill -KILL "$(value_of worker .info)"
    eventually device_has faults_total 1
    eventually device_has pending_commands 0
}

@test "the metrics name no user and no path, and anyone may read them but not change them" {
    need_root
    chmod 1777 .
    py <<'PY'
with user(ANN):
    os.mkdir("hushed")
    write("hushed/secret", "x")
with user(BOB):
    text = read(MNT / "metrics").decode()
assert "gpufs_files 3\n" in text and not re.search(rf"hushed|secret|\b{ANN}\b|root|/", text), text
assert set(re.findall(r'(\w+)="', text)) == {"device", "name", "pci", "version"}
for change in (lambda: write(MNT / "metrics", "x"), lambda: os.unlink(MNT / "metrics"),
               lambda: os.rename(MNT / "metrics", "taken"), lambda: os.rename("hushed/secret", MNT / "metrics"),
               lambda: os.link(MNT / "metrics", "link")):
    with raises(EPERM, EACCES):
        change()
assert not os.path.exists("metrics") and not os.path.exists(MNT / ".ctl") and not os.path.exists(MNT / ".as")
PY
}
