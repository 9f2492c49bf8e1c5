#!/usr/bin/env bats
# .as/ as a directory that ordinary tools work on, and its text views.
load ../lib
load ../support/mounted

make_samples() {
    py <<'PY'
Image.fromarray(noise("u8", (300, 401, 3))).save(TMP / "photo.png")
np.save(TMP / "array.npy", noise("f32", (300, 401)))
PY
}

check_imports() {
    py <<'PY'
equal(get("photo"), picture(TMP / "photo.png"))
equal(get("array"), np.load(TMP / "array.npy"))
PY
    same "$(ls -A)" $'array\nphoto'
}

@test "ls lists each buffer's views, with .png only for pitched and array buffers" {
    printf 'alloc %s u8 4x4 layout=%s\n' a array l linear p pitched >.ctl
    same "$(LC_ALL=C ls .as)" "$(printf '%s\n' {a,l,p}.{info,npy,stats,txt} {a,p}.png | LC_ALL=C sort)"
    [ -s .as/l.png ]
    fails_with "No such file" cat .as/missing.npy
    fails_with "No such file" cat .as/a.gif
}

@test "stat gives the true size of a view, before and after a change" {
    ctl alloc a u16x3 100x50
    for change in "fill a 9" "resize a 300x20 fill=5" "reshape a f32 9000"; do
        ctl "$change"
        same "$(stat -c %s .as/a.npy)" "$(dd if=.as/a.npy status=none | wc -c)"
        same "$(stat -c %s .as/a.png)" "$(dd if=.as/a.png status=none | wc -c)"
    done
}

@test "cp, cat and dd import, over an old buffer too" {
    make_samples
    for name in photo.png array.npy; do
        cp "$BATS_TEST_TMPDIR/$name" .as/
    done
    check_imports
    for way in "cp \$0 \$1" "cp -p \$0 \$1" "cat \$0 >\$1" "dd if=\$0 of=\$1 bs=1000" "dd if=\$0 of=\$1 bs=1M conv=fsync"; do
        printf 'fill photo 0\nfill array 0\n' >.ctl
        for name in photo.png array.npy; do
            bash -c "$way" "$BATS_TEST_TMPDIR/$name" ".as/$name"
        done
        check_imports
    done
}

@test "rsync imports, and exports" {
    need rsync
    make_samples
    rsync -t "$BATS_TEST_TMPDIR"/{photo.png,array.npy} .as/
    check_imports
    ctl fill photo 0
    rsync -aI "$BATS_TEST_TMPDIR"/{photo.png,array.npy} .as/
    check_imports
    rsync -a .as/ "$BATS_TEST_TMPDIR/out"
    cmp .as/photo.png "$BATS_TEST_TMPDIR/out/photo.png"
    cmp .as/array.npy "$BATS_TEST_TMPDIR/out/array.npy"
}

@test "tar imports, and exports" {
    make_samples
    tar -c -C "$BATS_TEST_TMPDIR" photo.png array.npy | tar -x -C .as
    check_imports
    rm "$BATS_TEST_TMPDIR"/{photo.png,array.npy}
    tar -cf "$BATS_TEST_TMPDIR/out.tar" -C .as photo.png array.npy
    tar -xf "$BATS_TEST_TMPDIR/out.tar" -C "$BATS_TEST_TMPDIR"
    check_imports
}

@test "sendfile, as a web server uses it, carries the current view" {
    py <<'PY'
put("a", noise("u8", (200, 300)), "layout=pitched")
for change in ("note unchanged", "resize a 900x900 fill=3", "resize a 5x5"):
    ctl(change)
    with opened(".as/a.png", os.O_RDONLY) as source, opened(TMP / "out", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as out:
        size = os.fstat(source).st_size
        assert os.sendfile(out, source, 0, size) == size
    equal(picture(TMP / "out"), get("a"))
PY
}

@test "a view has its buffer's permissions, and removing it does nothing" {
    echo data >a
    chmod 640 a
    same "$(stat -c '%a %u' .as/a.npy)" "640 $EUID"
    rm .as/a.npy .as/a.txt
    same "$(cat a)" data
    [ -e .as/a.npy ]
}

@test "views that cannot be imported refuse a write" {
    echo data >a
    for name in a.info a.stats a.gif; do
        fails_with "denied|not permitted|Invalid|not supported" bash -c "echo 1 >.as/$name"
    done
    same "$(ls) $(cat a)" "a data"
}

@test "text has one row a line, with digits enough to round-trip" {
    py <<'PY'
for type_name in "u8 i8 u16 i16 u32 i32 u64 i64 f16 f32 f64".split():
    data = noise(type_name, (7, 9))
    if type_name[0] == "f":
        limits = np.finfo(data.dtype)
        data[0, :6] = np.nan, np.inf, -np.inf, limits.max, limits.tiny, limits.eps
    put(type_name, data, "layout=pitched")
    rows = [line.split() for line in read(f".as/{type_name}.txt").decode().splitlines()]
    equal(np.array([[(float if type_name[0] == "f" else int)(word) for word in row] for row in rows], data.dtype), data)
data = put("large", noise("f32", (4, 100, 700, 2)), "layout=pitched", channels=True)
equal(np.loadtxt(".as/large.txt", "f4"), data.reshape(400, 1400))
PY
}

@test "a sparse file imports, with holes in its middle and at its end" {
    py <<'PY'
for name, row in (("middle", -1), ("end", 0)):
    array = np.lib.format.open_memmap(TMP / f"{name}.npy", "w+", "f4", (3000, 1000))
    array[row] = 7
    array.flush()
    subprocess.run(["cp", "--sparse=always", TMP / f"{name}.npy", ".as/"], check=True)
    equal(get(name), array)
with raises(EINVAL), opened(".as/end.npy", os.O_WRONLY) as file:
    os.write(file, read(TMP / "end.npy")[:500])
    os.pwrite(file, b"x", 1 << 50)
equal(get("end"), array)
PY
}

@test "a short import fails whichever shell redirects it" {
    make_samples
    head -c 5000 "$BATS_TEST_TMPDIR/photo.png" >"$BATS_TEST_TMPDIR/cut"
    fails_with Invalid sh -c "cat $BATS_TEST_TMPDIR/cut >.as/cut.png"
    fails_with Invalid bash -c "{ cat $BATS_TEST_TMPDIR/cut; } >.as/cut.png"
    same "$(ls -A)" ""
}

@test "cp -p and mv give a new buffer the mode of its file" {
    make_samples
    chmod 640 "$BATS_TEST_TMPDIR"/{photo.png,array.npy}
    cp -p "$BATS_TEST_TMPDIR/photo.png" .as/
    mv "$BATS_TEST_TMPDIR/array.npy" .as/
    same "$(stat -c %a photo array | xargs)" "640 640"
}

@test "a directory's view is as new as its newest buffer, and holds what was stored through a mapping" {
    py <<'PY'
os.mkdir("model")
ctl("alloc model/t u8 4096")
for path in ("model", "model/t"):
    os.utime(path, (1000, 1000))
assert os.stat(".as/model.safetensors").st_mtime == 1000
ctl("fill model/t 9")
assert os.stat(".as/model.safetensors").st_mtime_ns == os.stat("model/t").st_mtime_ns > 1000e9
mapped = np.memmap("model/t", "u1", "r+")
mapped[:] = 65
assert read(".as/model.safetensors").endswith(b"A" * 4096)
PY
}

@test "an import does not replace a tensor that was moved or renamed by hand" {
    mkdir made keep
    ctl alloc made/a u8 4
    cp .as/made.safetensors "$BATS_TEST_TMPDIR/file"
    for name in one two; do
        cp "$BATS_TEST_TMPDIR/file" .as/$name.safetensors
    done
    mv one/a keep/a
    mv two/a two/mine
    for name in keep two; do
        fails_with exists cp "$BATS_TEST_TMPDIR/file" .as/$name.safetensors
    done
    same "$(echo keep/* two/*)" "keep/a two/mine"
}

@test "an import that is extended before its data is written is not finished by a child's close" {
    py <<'PY'
np.save(TMP / "a.npy", array := noise("f32", 5000))
data = read(TMP / "a.npy")
with opened(".as/a.npy", os.O_WRONLY | os.O_CREAT) as file:
    os.write(file, data[:200])
    os.ftruncate(file, len(data))
    subprocess.run(["true"], pass_fds=[file], check=True)
    os.write(file, data[200:])
equal(get("a"), array)
PY
}

@test "text has the digits that printf gives, with few where those will do" {
    py <<'PY'
def printed(value, few, every):
    short = f"{float(value):.{few}g}"
    return short if type(value)(short) == value else f"{float(value):.{every}g}"

for type_name, digits in ("f32", (7, 9)), ("f64", (15, 17)):
    any_bits = np.frombuffer(rng.bytes(8000), DTYPES[type_name])
    typed = [0, -0.0, 0.1, 1e-4, 1e-5, 123456, 1e6, 1e7, 1e14, 1e15, 1e16, 1e-45, 5e-324, np.inf, -np.inf, np.nan]
    data = put(type_name, np.append(any_bits, np.array(typed, any_bits.dtype)))
    assert read(f".as/{type_name}.txt").decode().split() == [printed(value, *digits) for value in data]
put("z", np.array([1 - 2j, complex(-0.5, 0), complex(np.nan, np.nan)], "c8"))
assert read(".as/z.txt") == b"1-2j -0.5+0j nan+nanj\n"
put("points", np.array([[1.125, -999.875, 0.125, 1000.125, 1.25, 2]]))
assert read(".as/points.tsv") == b"1.1250\t-999.8750\t0.125\t1000.125\t1.25\t2\n"
assert read(".as/points.csv") == b"1.125,-999.875,0.125,1000.125,1.25,2\n"
PY
}

@test "a long text is the same whether it is measured first, fetched by get, or read at any offset" {
    py <<'PY'
# Enough f16 values that the server cannot keep all that it prints to measure them.
row = rng.integers(-2000, 2000, 1009)
data = put("a", np.tile(row.astype("f2"), (2200, 1)), "layout=pitched")
text = (",".join(map(str, row)) + "\n").encode() * len(data)
shutil.copyfile(".as/a.csv", TMP / "copied")
subprocess.run([os.environ["GPUFS"], "get", ".as/a.csv", TMP / "got"], check=True)
assert read(TMP / "copied") == read(TMP / "got") == text
with opened(".as/a.csv", os.O_RDONLY) as file:
    for offset in 3000000, 3000001, 5, 200000, len(text) - 7, len(text) + 7:
        assert os.pread(file, 300000, offset) == text[offset : offset + 300000]
PY
}
