#!/usr/bin/env bats
# The tree: the top of the mount, reserved names, and status files.
load ../lib
load ../support/mounted

@test "the top holds devices, help, default and a directory for each device" {
    same "$(LC_ALL=C ls -A "$MNT")" "$(printf '%s\n' "$DEVICE" cpu default devices help | LC_ALL=C sort -u)"
    same "$(readlink "$MNT/default")" "$DEVICE"
    same "$(findmnt -no FSTYPE "$MNT")" fuse.gpufs
}

@test "nothing at the top can be made, removed, renamed or written" {
    py <<'PY'
for change in (lambda: write(MNT / "new", "x"), lambda: os.mkdir(MNT / "new"), lambda: os.unlink(MNT / "help"),
               lambda: os.rename(MNT / "cpu", MNT / "other"), lambda: write(MNT / "devices", "x"),
               lambda: os.unlink(MNT / "default"), lambda: os.symlink("cpu", MNT / "link")):
    with raises(EPERM, EACCES, EROFS):
        change()
assert read(MNT / "devices").startswith(b"ID")
PY
}

@test "devices is an aligned table in bytes, with the name last" {
    py <<'PY'
header, *rows = read(MNT / "devices").decode().splitlines()
assert header.split() == "ID MEMORY USED FREE CC PCI NAME".split()
def starts(line):
    return [word.start() for word in re.finditer(r"\S+", line)][:7]
assert all(starts(row) == starts(header) and "\t" not in row for row in rows)
table = {row.split()[0]: row.split(None, 6)[1:] for row in rows}
assert int(table["cpu"][0]) == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
assert table["cpu"][3:5] == ["-", "-"]
memory, held, free = map(int, table[DEVICE][:3])
assert 0 < free <= memory - held
PY
}

@test "a GPU's row agrees with nvidia-smi" {
    need_gpu
    need nvidia-smi
    read -r _ _ _ _ capability pci name < <(grep "^$DEVICE " "$MNT/devices")
    same "$(nvidia-smi -i "$pci" --query-gpu=compute_cap,name --format=csv,noheader)" "$capability, $name"
}

@test "help gives the version, the reserved names and every command, and .ctl reads as their usage" {
    head -n 1 "$MNT/help" | grep -E '[0-9]+\.[0-9]+'
    for name in .ctl .log .as/; do
        grep -qF "$name" "$MNT/help"
    done
    for verb in alloc reshape resize reserve shrink fill copy map run compile matmul transpose png points sync \
        record wait elapsed note begin end replay reset; do
        grep -qE "^ *$verb\b" "$MNT/help"
        grep -qE "^ *$verb\b" .ctl
    done
}

@test "every directory has the reserved names, and lists none of them" {
    mkdir -p a/b
    echo data >a/b/file
    for directory in "$DEV" . a a/b; do
        [ -f "$directory/.ctl" ]
        [ -f "$directory/.log" ]
        [ -f "$directory/.info" ]
        [ -d "$directory/.as" ]
    done
    same "$(find . | sort | xargs)" ". ./a ./a/b ./a/b/file"
    same "$(tar c a | tar t | xargs)" "a/ a/b/ a/b/file"
    cp -r a copy
    diff -r a copy
    rm -r a copy
    same "$(ls -A)" ""
}

@test "a reserved name cannot be taken, removed or moved" {
    py <<'PY'
write("file", "data")
os.mkdir("folder")
for name in (".ctl", ".log", ".info", ".as"):
    for change in (lambda: os.mkdir(name), lambda: os.symlink("file", name), lambda: os.link("file", name),
                   lambda: os.rename("file", name), lambda: os.rename("folder", name), lambda: os.rename(name, "new"),
                   lambda: os.unlink(name), lambda: os.rmdir(name), lambda: os.link(name, "new"),
                   lambda: ctl(f"alloc {name} u8 4"), lambda: ctl(f"copy file {name}")):
        with raises(EEXIST, EPERM, EACCES, EINVAL, EISDIR, ENOTDIR, EBUSY, EXDEV):
            change()
assert sorted(os.listdir()) == ["file", "folder"] and read("file") == b"data"
for name in (".log", ".info"):
    with raises(EACCES, EPERM):
        write(name, "x")
PY
}

@test ".info has the stream's state, and the device's properties and counts" {
    py <<'PY'
before = status()
assert (before["state"], before["pending"], before["device"]) == ("idle", "0", DEVICE)
assert {"name", "memory", "size", "used", "free", "launches", "faults"} <= set(before)
assert any(key.startswith("max_") for key in before)
write("a", bytes(range(256)) * 4096 * 3)
read("a")
ctl("copy a b", "sync")
for key in ("bytes_in", "bytes_out", "bytes_copied"):
    assert int(status()[key]) - int(before[key]) >= 3 * MIB, key
PY
}

@test "status text is rendered once for each open" {
    py <<'PY'
ctl("note first", "sync")
with opened(".log", os.O_RDONLY) as old_log, opened(MNT / "devices", os.O_RDONLY) as old_devices:
    starts = os.read(old_log, 2), os.read(old_devices, 2)
    table = read(MNT / "devices")
    ctl("note second", "alloc big u8 50000000", "sync")
    assert starts[0] + os.read(old_log, 9999) == b"first\n"
    assert (starts[1] + os.read(old_devices, 9999)).split()[9] == table.split()[9]
assert log() == ["first", "second"]
assert read(MNT / "devices").split()[9] != table.split()[9]
PY
}

@test "tail -f shows each line of .log once, past the log's limit and a restart, while a plain reader gets an end" {
    fresh_dir
    ctl note first
    py <<'PY'
def shown():
    return read(TMP / "shown").decode().splitlines()
with open(TMP / "shown", "w") as out, opened(".log", os.O_RDONLY) as plain:
    tail = subprocess.Popen(["tail", "-s", "0.02", "-f", ".log"], stdout=out, stderr=out)
    try:
        expected = ["first"]
        for turn in range(4):
            eventually(lambda: len(shown()) >= len(expected))
            if turn == 2:
                subprocess.run([os.environ["GPUFS"], "restart", "."], check=True)
            lines = [f"{turn} {i} {'x' * 1000}" for i in range(100)]
            ctl(*(f"note {line}" for line in lines), "sync")
            expected += lines
        eventually(lambda: len(shown()) >= len(expected))
    finally:
        tail.kill()
    assert shown() == expected and log()[0] != "first"
    assert [os.read(plain, 100), os.read(plain, 100)] == [b"first\n", b""]
    assert os.read(plain, MIB) == read(".log") == os.pread(plain, MIB, 0)
PY
}

@test "each directory has a log of its own, and the device's directory is a stream too" {
    mkdir other
    ctl note here
    "$GPUFS" ctl other note there
    printf 'note on top\nsync\n' >"$DEV/.ctl"
    ctl sync device
    same "$(cat .log)" here
    same "$(cat other/.log)" there
    same "$(cat "$DEV/.log")" "on top"
}

@test "an idle mount uses no CPU" {
    head -c 8M /dev/urandom >file
    cat file >/dev/null
    py <<'PY'
def ticks():
    return sum(map(int, read(f"/proc/{server()}/stat").rpartition(b") ")[2].split()[11:13]))
def rests():
    before = ticks()
    time.sleep(2)
    return ticks() == before
eventually(rests, 20)
PY
}
