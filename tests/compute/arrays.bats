#!/usr/bin/env bats
# Array buffers in kernels, through texture and surface objects.
load ../lib
load ../support/mounted

setup() {
    fresh_dir
    cp "$TESTS/kernels/arrays.cu" .
}

@test "textures read and surfaces write arrays of one, two and three axes" {
    py <<'PY'
for axes, shape in enumerate(((301,), (19, 45), (5, 7, 33)), 1):
    name, extent = f"a{axes}", " ".join(map(str, shape[::-1]))
    data = put(name, noise("f32", shape), "layout=array")
    fetch = f"run arrays.cu:fetch{axes}{'<float>' * (axes == 2)} over={name} tex:{name} out{axes} {extent}{' 0' * (axes == 2)}"
    ctl(f"alloc out{axes} f32 {spell(shape)}", fetch)
    equal(get(f"out{axes}"), data)
    ctl(*[f"run arrays.cu:raise{axes} over={name} surf:{name} {extent}"] * 2, fetch)
    raised = data + 2 * np.indices(shape)[0]
    close(get(name), raised)
    close(get(f"out{axes}"), raised)
PY
}

@test "a texture has its array's format and channels" {
    py <<'PY'
for name, element, channels in (("u8", "uchar4", (4,)), ("i16", "short", ()), ("f32", "float2", (2,)), ("f16", "float", ())):
    data = put(name, noise(name, (9, 21) + channels), "layout=array", bool(channels))
    put(f"out-{name}", np.zeros(data.shape, "f4" if name == "f16" else data.dtype), channels=bool(channels))
    ctl(f"run arrays.cu:fetch2<{element}> over={name} tex:{name} out-{name} 21 9 0")
    equal(get(f"out-{name}"), data, name)
PY
}

@test "tex: clamps at the edges, and texlinear: interpolates" {
    py <<'PY'
data = put("a", noise("f32", (4, 8)), "layout=array")
def shifted(by):
    return data[:, np.clip(np.arange(8) + by, 0, 7)]
ctl("alloc out f32 4,8")
for words, expected in (("tex:a out 8 4 3", shifted(3)), ("tex:a out 8 4 -20", shifted(-20)), ("texlinear:a out 8 4 0.25", 0.75 * data + 0.25 * shifted(1))):
    ctl(f"run arrays.cu:fetch2<float> over=a {words}")
    close(get("out"), expected, note=words)
PY
}

@test "a texture is never stale after a write, fill, copy, map or resize" {
    py <<'PY'
put("a", noise("f32", (6, 10)), "layout=array")
put("b", noise("f32", (6, 10)))
ctl("alloc out f32 6,10")
for change in ("note first", lambda: write("a", noise("f32", 60).tobytes()), "fill a 3", "copy b a", "map a = a * 2",
               "resize a 12x9", "resize a 10x6", lambda: os.truncate("a", 100)):
    change() if callable(change) else ctl(change)
    ctl("run arrays.cu:fetch2<float> over=out tex:a out 10 6 0")
    equal(get("out"), get("a")[:6, :10], change)
PY
}

@test "hundreds of arrays share the pool, and each keeps its own contents" {
    py <<'PY'
shapes = [(2 + number % 90, 5 + number % 2) for number in range(300)]
arrays = [put(f"a{number}", rng.integers(0, 99, shape).astype("f4"), "layout=array") for number, shape in enumerate(shapes)]
for _ in range(2):
    ctl(*[f"run arrays.cu:raise2 over=a{n} surf:a{n} width:a{n} height:a{n}" for n in range(300)])
for number, data in enumerate(arrays):
    equal(get(f"a{number}"), data + 2 * np.indices(data.shape)[0], number)
PY
}

@test "tex: and surf: want an array" {
    py <<'PY'
ctl("alloc a f32 8x8", "alloc out f32 8")
refused("run arrays.cu:fetch1 threads=8 tex:a out 8", EINVAL, "array")
refused("run arrays.cu:raise2 threads=8 surf:a 8 8", EINVAL, "array")
PY
}
