#!/usr/bin/env bats
# run: every form of launch and argument, and the checks on them.
load ../lib
load ../support/mounted

setup() {
    fresh_dir
    cp "$TESTS"/kernels/{basic,shared}.cu .
}

@test "a kernel inverts a pitched picture, which is then resized and saved" {
    py <<'PY'
image = put("img", noise("u8", (750, 1001)), "layout=pitched")
launches = int(status()["launches"])
ctl("run basic.cu:invert over=img img pitch:img width:img height:img", "resize img 1280x720 fill=128", "sync", "png img shot.png")
equal(picture("shot.png"), resized(255 - image, (720, 1280), 128))
assert int(status()["launches"]) == launches + 1
PY
}

@test "kernels are found by C name, C++ name, namespace and template arguments" {
    py <<'PY'
data = put("a", noise("f32", 1000))
ctl("alloc b f32 1000", "alloc n i32 1", "alloc halves f32 16", "alloc whole i32 4",
    "run basic.cu:add threads=1000 a 2.5 count:a", "run basic.cu:twice over=b a b count:b", "run basic.cu:inner::seven grid=1 block=1 n",
    "run basic.cu:ramp<float,16> grid=1 block=1 halves", "run 'basic.cu:ramp<int, 4>' grid=1 block=1 whole")
equal(get("b"), (data + np.float32(2.5)) * 2)
equal(get("n"), [7])
equal(get("halves"), np.arange(16) / 2)
equal(get("whole"), [0, 0, 1, 1])
PY
}

@test "over, threads and grid launch what they say, rounded up to whole blocks" {
    py <<'PY'
ctl("alloc out u32 7", "alloc volume u8 33x9x5")
def launched(launch):
    ctl("fill out 0", f"run basic.cu:geometry {launch} out")
    shape = get("out").tolist()
    assert shape[6] == np.prod(shape[:6]), (launch, shape)
    return shape[:6]
assert launched("grid=2x3x4 block=5x6x7") == [2, 3, 4, 5, 6, 7]
assert launched("threads=1000 block=64") == [16, 1, 1, 64, 1, 1]
assert launched("over=volume block=8x4x2") == [5, 3, 3, 8, 4, 2]
assert launched("grid=3x2")[:3] == [3, 2, 1]
for launch, extent in (("threads=1000", (1000, 1, 1)), ("over=volume", (33, 9, 5))):
    grid, block = np.reshape(launched(launch), (2, 3))
    equal(grid, -(-np.array(extent) // block))
PY
}

@test "a number is converted to its parameter's type" {
    py <<'PY'
values = [-128, 255, -300, 65535, -70000, 4000000000, -(2**40), 2**63, 2.5, 0.1, 1]
ctl("alloc out f64 11", "alloc wide u64 1", "run basic.cu:numbers grid=1 block=1 out " + " ".join(map(str, values)),
    "run basic.cu:store_wide grid=1 block=1 wide 18446744073709551615")
equal(get("out"), np.array(values, "f8"))
assert read("wide") == b"\xff" * 8
ctl("alloc a f32 1", "run basic.cu:add threads=1 a 3 1", "run basic.cu:add threads=1 a f32:-0.5 i32:1")
equal(get("a"), [2.5])
PY
}

@test "pitch, slicepitch and the extent let a kernel walk a volume, in linear and pinned memory too" {
    py <<'PY'
z, y, x = np.indices((5, 9, 33))
for name, options in (("a", ""), ("b", "layout=linear"), ("c", "memory=pinned"), ("d", "")):
    ctl(f"alloc {name} i32 33x9x5 {options}", *["reserve d 500x20x9"] * (name == "d"),
        f"run basic.cu:coordinates over={name} {name} pitch:{name} slicepitch:{name} width:{name} height:{name} depth:{name}")
    equal(get(name), x + 100 * y + 10000 * z, name)
PY
}

@test "a pitched buffer is refused without its pitch, unless it is passed as ptr:" {
    py <<'PY'
ctl("alloc img u8 10x3", "alloc twin u8 10x3", "alloc wide u8 5000x3")
refused("run basic.cu:invert over=img img 10 10 3", EINVAL, "pitch")
refused("run basic.cu:invert over=img img pitch:wide 10 3", EINVAL, "pitch")
ctl("run basic.cu:invert over=img img pitch:twin 10 3", "run basic.cu:invert over=img ptr:img 0 10 1")
equal(get("img"), np.repeat([[0], [255], [255]], 10, axis=1))
PY
}

@test "list: passes an array of pointers, to read or to write" {
    py <<'PY'
total = sum(put(name, rng.integers(0, 99, 500).astype("f4")) for name in "abc")
ctl("alloc out f32 500", "run basic.cu:sum_list over=out list:a,b,c 3 out 500", "run basic.cu:number_list grid=1 block=3 list:c,b,a")
equal(get("out"), total)
assert [get(name)[0] for name in "abc"] == [3, 2, 1]
PY
}

@test "atomics work, on a plain buffer" {
    py <<'PY'
data = noise("u8", 300000)
write("bytes", data.tobytes())
ctl("alloc bins u32 256", "run basic.cu:histogram over=bytes bytes count:bytes bins")
equal(get("bins"), np.bincount(data))
PY
}

@test "shared memory and barriers work, with a fixed size or with shared=" {
    py <<'PY'
data = put("a", rng.integers(0, 1000, 128 * 90, "i4"))
ctl("alloc sums i32 90", "run shared.cu:block_sums grid=90 block=128 a sums", "run shared.cu:reverse grid=1 block=96 shared=46080 a count:a")
equal(get("sums"), data.reshape(90, 128).sum(axis=1))
equal(get("a"), data[::-1])
PY
}

@test "a kernel's printf reaches the log of its stream, in order" {
    printf '%s\n' 'note before' 'run basic.cu:greet grid=1 block=2 -7 1.5' 'note after' sync >.ctl
    same "$(sed -n '1p;$p' .log | xargs)" "before after"
    same "$(sed '1d;$d' .log | sort)" "$(printf 'thread %d has -7 and 1.50 and text\n' 0 1)"
}

@test "arguments and launch sizes are checked before anything runs" {
    py <<'PY'
ctl("alloc a f32 8", "alloc array f32 8 layout=array")
launches = status()["launches"]
for words, cause in (
    ("threads=8 a 1", "argument|parameter"), ("threads=8 a 1 8 9", "argument|parameter"), ("threads=8 3 1 8", "pointer|float"),
    ("threads=8 a a 8", "float|number"), ("threads=8 a 1 2.5", "int|whole"), ("threads=8 a 1 99999999999", "int|range|fit"),
    ("threads=8 tex:array 1 8", "."), ("threads=8 a 1 size:a", "size"), ("a 1 8", "over=|threads=|grid="),
    ("threads=8 grid=1 a 1 8", "."), ("grid=0 a 1 8", "grid"), ("grid=1 block=2048 a 1 8", "block"), ("grid=1 block=32x32x2 a 1 8", "block"),
    ("grid=1x70000 a 1 8", "grid"), ("threads=8 shared=99999999 a 1 8", "shared"), ("threads=many a 1 8", "many"),
):
    with raises(EINVAL, *[ENOENT] * ("size:" in words)):
        ctl(f"run basic.cu:add {words}")
    assert re.search(cause, errors()[-1].split(words, 1)[1]), errors()[-1]
refused("run basic.cu:add threads=8 missing 1 8", ENOENT, "missing")
refused("run basic.cu threads=8", EINVAL, "KERNEL")
with raises(ENOENT, EINVAL):
    ctl("run basic.cu:subtract threads=8")
assert "subtract" in errors()[-1].split("threads=8")[1]
assert (status()["launches"], status()["state"], read("a")) == (launches, "idle", bytes(32))
PY
}
