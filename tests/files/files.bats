#!/usr/bin/env bats
# Plain buffers are POSIX files: their bytes.
load ../lib
load ../support/mounted

@test "a file comes back as it went in, at any block size" {
    head -c 9000001 /dev/urandom >"$BATS_TEST_TMPDIR/source"
    for size in 1000 4096 128K 1M 5M; do
        dd if="$BATS_TEST_TMPDIR/source" of=file bs=$size status=none
        dd if=file bs=$size status=none | cmp - "$BATS_TEST_TMPDIR/source"
    done
}

@test "O_DIRECT reads and writes carry the right bytes" {
    head -c $((70 * 1048576 + 4096)) /dev/urandom >"$BATS_TEST_TMPDIR/source"
    dd if="$BATS_TEST_TMPDIR/source" of=file bs=16M oflag=direct status=none
    cmp file "$BATS_TEST_TMPDIR/source"
    dd if=file bs=16M iflag=direct status=none | cmp - "$BATS_TEST_TMPDIR/source"
}

@test "a shorter file replaces a longer one whole" {
    printf AAAAAAAA >a
    printf BB >a
    same "$(cat a)" BB
    same "$(stat -c %s a)" 2
}

@test "bytes cut off by a truncate come back as zeros" {
    py <<'PY'
for size, cut in ((100, 10), (5000, 1), (3 * MIB, 4097), (40 * MIB, 2 * MIB + 1), (5 * MIB, 0)):
    write("file", b"\xff" * size)
    os.truncate("file", cut)
    os.truncate("file", size)
    assert read("file") == b"\xff" * cut + bytes(size - cut), (size, cut)
    write("file", b"\xff" * size)
    os.truncate("file", cut)
    with opened("file") as file:
        os.pwrite(file, b"!", size)
    assert read("file") == b"\xff" * cut + bytes(size - cut) + b"!", (size, cut)
PY
}

@test "a new file never shows a removed one's bytes" {
    py <<'PY'
for size in (64, 1000, 70000, MIB, 9 * MIB):
    write(f"neighbour{size}", b"n" * size)
    write("old", b"\xaa" * size)
    os.unlink("old")
    write("new", b"")
    os.truncate("new", size)
    assert read("new") == bytes(size), size
    write("new", b"\xbb" * size)
    os.unlink("new")
    ctl(f"alloc shaped u8 {size}")
    assert read("shaped") == bytes(size), size
    os.unlink("shaped")
PY
}

@test "a 10 MiB file shows about 10240 in du -k" {
    head -c 10M /dev/urandom >file
    read -r size _ < <(du -k file)
    ((size >= 10240 && size <= 10240 + 64))
}

@test "appends from several processes all land, each whole" {
    py <<'PY'
def append(letter):
    with opened("file", os.O_WRONLY | os.O_APPEND | os.O_CREAT) as file:
        for _ in range(300):
            os.write(file, letter * 99 + b"\n")
join(*[fork(append, letter) for letter in (b"a", b"b", b"c", b"d")])
assert sorted(read("file").split()) == [letter * 99 for letter in (b"a", b"b", b"c", b"d") for _ in range(300)]
PY
}

@test "a sequential reader sees a write made just ahead of it" {
    py <<'PY'
data = bytearray(rng.bytes(24 * MIB))
write("file", data)
with opened("file") as reader, opened("file") as writer:
    for at in range(0, len(data), MIB):
        data[at + 5 : at + 9] = b"new!"
        if at % (4 * MIB) == 0 or at > 16 * MIB:
            os.pwrite(writer, b"new!", at + 5)
        else:
            data[at + 5 : at + 9] = os.pread(writer, 4, at + 5)
        assert os.read(reader, MIB) == data[at : at + MIB], at
PY
}

@test "a file lives on while it is open, after rm or a rename over it" {
    py <<'PY'
write("removed", "one")
write("replaced", "two")
write("new", "three")
with opened("removed") as removed, opened("replaced") as replaced:
    os.unlink("removed")
    os.rename("new", "replaced")
    os.pwrite(removed, b"!" * MIB, 3)
    os.fsync(removed)
    assert os.pread(removed, 5, 0) == b"one!!" and os.fstat(removed).st_nlink == 0
    assert os.read(replaced, 9) == b"two" and read("replaced") == b"three"
    assert os.listdir() == ["replaced"]
PY
}

@test "a shared mapping and read and write see each other, and a private one keeps to itself" {
    py <<'PY'
import mmap
data = bytearray(rng.bytes(3 * MIB + 17))
write("file", data)
with opened("file") as file:
    with mmap.mmap(file, 0, mmap.MAP_PRIVATE) as private:
        assert private[:] == data
        private[:4] = b"mine"
    assert read("file") == data
    with mmap.mmap(file, 0) as shared:
        shared[MIB : MIB + 6] = data[MIB : MIB + 6] = b"shared"
        shared.flush()
        assert read("file") == data
        os.pwrite(file, b"written", 7)
        assert shared[7:14] == b"written"
        shared[-3:] = b"end"
assert read("file")[-3:] == b"end"
PY
}

@test "a command sees what was stored through a mapping, and the mapping sees the command" {
    py <<'PY'
import mmap
ctl("alloc a u8 8192")
with opened("a") as file, mmap.mmap(file, 0) as shared:
    shared[:5] = b"dirty"
    ctl("copy a b")
    assert read("b")[:6] == b"dirty\0"
    ctl("fill a 7", "sync")
    assert shared[:] == b"\7" * 8192
PY
}

@test "copy_file_range copies any range, and cp stays on the device" {
    py <<'PY'
data = rng.bytes(20 * MIB)
write("source", data)
write("target", b"x" * 100)
with opened("source") as source, opened("target") as target:
    assert os.copy_file_range(source, target, 70001, 13, 200) == 70001
    assert os.copy_file_range(source, target, 100, len(data) - 10, 0) == 10
    assert os.copy_file_range(source, target, 100, len(data), 0) == 0
assert read("target") == data[-10:] + b"x" * 90 + bytes(100) + data[13:70014]
before = status()
with opened("source") as source, opened("whole", os.O_WRONLY | os.O_CREAT) as target:
    while os.copy_file_range(source, target, GIB):
        pass
subprocess.run(["cp", "source", "copy"], check=True)
ctl("sync")
assert [status()[key] for key in ("bytes_in", "bytes_out")] == [before["bytes_in"], before["bytes_out"]]
assert read("copy") == read("whole") == data
PY
}

@test "fallocate grows a file with zeros" {
    printf data >file
    fallocate -l 3M file
    cmp file <(printf data && head -c $((3 * 1048576 - 4)) /dev/zero)
}

@test "a name never changes a file's meaning" {
    for name in photo.png array.npy model.safetensors; do
        echo "just bytes" >$name
        same "$(cat $name)" "just bytes"
        same "$(value_of type ".as/$name.info") $(value_of shape ".as/$name.info")" "u8 11"
    done
}

@test "random file operations match a file on the host" {
    "$PYTHON" "$TESTS/support/file_model.py" "$BATS_TEST_TMPDIR"
}

@test "small writes of every length and alignment change their own bytes and no others" {
    py <<'PY'
model = bytearray(rng.bytes(40000))
write("a", model)
with opened("a") as file:
    for size in [*range(1, 70), 4095, 4097, 32766, 32767, 32768]:
        at, data = int(rng.integers(7000)), rng.bytes(size)
        os.pwrite(file, data, at)
        model[at : at + size] = data
        assert os.pread(file, 50000, 0) == model, size
PY
}
