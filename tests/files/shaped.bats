#!/usr/bin/env bats
# Shaped buffers: types, shapes and layouts, and their rules as files.
load ../lib
load ../support/mounted

@test "every type and channel count starts as zeros, and keeps its bytes in linear and pitched layouts" {
    py <<'PY'
for scalar, dtype in (DTYPES | BITS).items():
    for channels in (1, 2, 3, 4) if scalar[0] != "c" and "f8" not in scalar else (1,):
        for layout in ("linear", "pitched"):
            type_name, size = scalar + f"x{channels}" * (channels > 1), 35 * channels * np.dtype(dtype).itemsize
            ctl(f"alloc a {type_name} 7x5 layout={layout}")
            assert read("a") == bytes(size), type_name
            data = rng.bytes(size)
            write("a", data)
            assert read("a") == data and [info("a")[key] for key in ("type", "bytes")] == [type_name, str(size)]
            os.unlink("a")
PY
}

@test "a shape is an extent or a NumPy shape, which chooses the layout, and what .info says can be written back" {
    py <<'PY'
for number, (spelled, shape, extent, layout, count) in enumerate((
    ("1000", "1000", "1000", "linear", 1000), ("640x480", "480,640", "640x480", "pitched", 307200),
    ("480,640", "480,640", "640x480", "linear", 307200), ("6x5x4", "4,5,6", "6x5x4", "pitched", 120),
    ("8,3,2,5", "8,3,2,5", "-", "linear", 240), ("()", "()", "-", "linear", 1), ("0,3", "0,3", "3x0", "linear", 0),
    ("2,1,2,1,2,1,2,3", "2,1,2,1,2,1,2,3", "-", "linear", 48),
)):
    ctl(f"alloc a{number} i16 {spelled}")
    facts = info(f"a{number}")
    assert [facts[key] for key in ("shape", "extent", "layout", "memory")] == [shape, extent, layout, "device"], facts
    assert os.path.getsize(f"a{number}") == 2 * count <= int(facts["capacity"])
    ctl("alloc b{} {type} {shape} layout={layout} memory={memory}".format(number, **facts))
    assert info(f"b{number}") | {"version": 0} == facts | {"version": 0}
PY
}

@test "pitched rows are aligned, and the padding never shows at any offset" {
    py <<'PY'
for name, options, shape in (("a", "layout=pitched", (750, 1001)), ("b", "layout=pitched", (9, 70, 1001)),
                             ("c", "layout=pitched memory=pinned", (750, 1001)), ("d", "layout=array", (9, 70, 1001))):
    data = bytearray(put(name, noise("u8", shape), options).tobytes())
    with opened(name) as file:
        for _ in range(60):
            at = int(rng.integers(len(data)))
            piece = rng.bytes(int(rng.choice([1, 7, 1001, 2500, 200000])))[: len(data) - at]
            os.pwrite(file, piece, at)
            data[at : at + len(piece)] = piece
            at, size = int(rng.integers(len(data))), int(rng.choice([1, 1000, 150000]))
            assert os.pread(file, size, at) == data[at : at + size], (name, at, size)
    assert read(name) == data
pitch = int(info("a")["pitch"])
assert pitch > 1001 and pitch % 64 == 0 and info("c")["memory"] == "pinned"
PY
}

@test "a pitched 127x33 f32x3 buffer round-trips through dd bs=1000, and keeps its coordinates when widened" {
    head -c $((127 * 33 * 12)) /dev/urandom >"$BATS_TEST_TMPDIR/raw"
    ctl alloc a f32x3 127x33
    dd if="$BATS_TEST_TMPDIR/raw" of=a bs=1000 status=none
    dd if=a bs=1000 status=none | cmp - "$BATS_TEST_TMPDIR/raw"
    ctl resize a 700x33
    py <<'PY'
assert read("a") == resized(np.fromfile(TMP / "raw", "u4").reshape(33, 127, 3), (33, 700, 3)).tobytes()
PY
}

@test "a write past the end stores what fits, and then fails with ENOSPC" {
    ctl alloc a u8 3x2
    fails_with "No space left" bash -c "printf abcdefgh | cat >a"
    same "$(cat a)" abcdef
    fails_with "No space left" bash -c "printf x >>a"
    same "$(cat a)" abcdef
}

@test "an O_DIRECT overrun fails, and loses neither the shape nor the bytes" {
    head -c 4M /dev/urandom >"$BATS_TEST_TMPDIR/raw"
    ctl alloc a u8 1024x2560
    fails_with "No space left|Input/output" dd if="$BATS_TEST_TMPDIR/raw" of=a bs=4M oflag=direct
    head -c 2560K "$BATS_TEST_TMPDIR/raw" | cmp - a
}

@test "truncation zeroes to the end and keeps the shape, and cannot grow it" {
    for layout in linear pitched array; do
        ctl alloc $layout u8 3x2 layout=$layout
        printf abcdef >$layout
        truncate -s 4 $layout
        cmp $layout <(printf 'abcd\0\0')
        printf Z | dd of=$layout bs=1 seek=1 conv=notrunc status=none
        cmp $layout <(printf 'aZcd\0\0')
        printf x >$layout
        fails_with "File too large" truncate -s 7 $layout
        cmp $layout <(printf 'x\0\0\0\0\0')
        same "$(stat -c %s $layout) $(value_of extent .as/$layout.info)" "6 3x2"
    done
}

@test "an array takes only the formats that CUDA has" {
    py <<'PY'
for type_name in ("u8", "i8x2", "u16x4", "i16", "u32x2", "i32x4", "f16x2", "f32x4"):
    ctl(*[f"alloc {type_name}-{shape} {type_name} {shape} layout=array" for shape in ("9", "9x8", "9x8x7")])
    assert info(f"{type_name}-9x8")["layout"] == "array"
for words, cause in (("u8x3 4x4", "u8x3"), ("f64 4x4", "f64"), ("i64 4", "i64"), ("u8 2,2,2,2", "axes"), ("u8 4x9999999", "height")):
    refused(f"alloc a {words} layout=array", EINVAL, cause)
PY
}

@test "mv keeps type, shape and layout, and dd carries the bytes alone" {
    ctl alloc a u16x2 5x3
    head -c 60 /dev/urandom | tee a >"$BATS_TEST_TMPDIR/raw"
    facts=$(grep -v ^version .as/a.info)
    dd if=a of=plain status=none
    cmp plain "$BATS_TEST_TMPDIR/raw"
    same "$(value_of type .as/plain.info) $(value_of shape .as/plain.info)" "u8 60"
    mv a b
    same "$(grep -v ^version .as/b.info)" "$facts"
    ctl fill b 0
    cp plain b
    same "$(grep -v ^version .as/b.info)" "$facts"
    cmp b "$BATS_TEST_TMPDIR/raw"
}

@test "mv and copy keep type, shape and layout between devices" {
    need_gpu
    py <<'PY'
there = MNT / "cpu" / Path.cwd().name
os.mkdir(there)
def form(name):
    return [info(str(name))[key] for key in ("type", "shape", "layout")]
for layout in LAYOUTS:
    data = put(layout, noise("f32", (3, 70, 901, 2)), f"layout={layout}", channels=True)
    expected = form(layout)
    ctl(f"copy {layout} {there}/copy-{layout}", f"copy {there}/copy-{layout} back-{layout}")
    subprocess.run(["mv", layout, there], check=True)
    subprocess.run(["mv", there / f"copy-{layout}", "."], check=True)
    for name in (there / layout, f"copy-{layout}", f"back-{layout}"):
        assert form(name) == expected, name
        equal(get(str(name)), data)
before = used(), used("cpu")
os.mkdir("folder")
write("folder/file", data.tobytes() * 10)
subprocess.run(["mv", "folder", there], check=True)
assert read(there / "folder/file") == data.tobytes() * 10 and used("cpu") > before[1]
PY
}

@test "a mapping sees the zeros that truncation leaves in a shaped buffer" {
    printf '%s\n' 6.6 "$(uname -r)" | sort -CV || skip "needs Linux 6.6"
    py <<'PY'
put("a", np.full(16384, 15, "u1"))
mapped = np.memmap("a", "u1", "r")
assert mapped[9000] == 15
os.truncate("a", 100)
eventually(lambda: mapped[9000] == 0, 10)
equal(mapped, np.r_[np.full(100, 15), np.zeros(16284)])
PY
}
