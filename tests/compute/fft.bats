#!/usr/bin/env bats
# fft against numpy.fft.
load ../lib
load ../support/mounted

# bats test_tags=slow
@test "fft agrees with NumPy over random shapes, types, layouts, slices and axes" {
    py <<'PY'
from fourier import *
from slice_model import choose, random_buffer, random_index, run, spell_index
for turn in range(48):
    # Types that need a conversion each compile a kernel, so they are the fewer.
    name = choose(("u8", "i64", "f16", "bool")) if turn % 8 == 0 else choose(("f32", "f64", "c64", "c128"))
    data = random_buffer("a", name, empty=0)
    index = random_index(data.shape) if turn % 5 == 0 else (...,)
    part, inverse = data[index], rng.random() < 0.3
    axes = [int(axis - part.ndim * rng.integers(2)) for axis in rng.permutation(part.ndim) if part.shape[axis] and rng.random() < 0.6]
    if not axes and not part.size:
        continue
    line = f"fft 'a{spell_index(index)}' o" + " inverse" * inverse + (" axis=" + ",".join(map(str, axes))) * bool(axes)
    run(line, turn % 3 == 0)
    assert get("o").dtype == ("c16" if name in ("i64", "f64", "c128") else "c8"), line
    near(get("o"), transformed(part, axes or None, inverse), (line, name, data.shape))
    equal(get("a"), data, line)
    os.remove("o")
PY
}

@test "fft takes any length, real or complex, and its inverse undoes it" {
    py <<'PY'
from fourier import *
for shape in [*((n,) for n in range(1, 14)), (97,), (4096,), (100_003,), (2 * 3 * 5 * 7 * 11 * 13,), (257, 301), (6, 7, 8), (3, 2, 5, 4, 7)]:
    for name in "f32", "c128":
        data = put("a", noise(name, shape))
        ctl("fft a spectrum", "fft spectrum back inverse")
        near(get("spectrum"), transformed(data), (name, shape))
        near(get("back"), data, (name, shape))
        for file in "a", "spectrum", "back":
            os.remove(file)
PY
}

@test "fft takes few lines or many, short or long, dense or strided, and a NaN spoils only its own" {
    py <<'PY'
from fourier import *
for length in 2, 21, 143, 600, 1009, 17 * 251, 4099, 40_000:
    for outer, inner in (1, 1), (3, 1), (1, 3), (37, 1), (2, 19):
        for name, inverse in ("f32", False), ("c64", True), ("f64", False):
            if outer * length * inner > 200_000:
                continue
            data = noise(name, (outer, length, inner))
            data[-1, 0, -1] = np.nan if outer * inner > 1 else 0
            put("a", data)
            ctl("fft a o axis=1" + " inverse" * inverse)
            got, expected = (np.moveaxis(each, 1, 2).reshape(-1, length) for each in (get("o"), transformed(data, (1,), inverse)))
            sound = ~np.isnan(expected[:, 0])
            near(got[sound], expected[sound], (name, data.shape))
            assert np.isnan(got[~sound]).all()
            os.remove("a"), os.remove("o")
PY
}

@test "fft writes in place, into slices and pitched buffers, and in the precision of a c128 that is there" {
    py <<'PY'
from fourier import *
z = put("z", noise("c64", (4, 6, 10))).copy()
ctl("fft z z axis=0,2")
near(get("z"), transformed(z, (0, 2)))
for to, source, words in (np.s_[1], np.s_[2], "z[2] z[1,...]"), (np.s_[1:], np.s_[:-1], "z[:-1] z[1:]"), (np.s_[:, ::-2], np.s_[:, :3], "z[:,:3] z[:,::-2]"):
    z = get("z").copy()
    ctl(f"fft {words}")
    z[to] = transformed(z[source])
    near(get("z"), z, words)
x = put("x", noise("f32", (5, 7)))
ctl("alloc pitched c64 5,7 layout=pitched", "alloc wide c128 5,7", "fft x pitched", "fft x wide", "fft x[1] odd", "fft x[2] even")
for name, source in ("pitched", x), ("wide", x), ("odd", x[1]), ("even", x[2]):
    near(get(name), transformed(source), name)
ctl("fft x[:0] none axis=1")
assert get("none").shape == (0, 7)
PY
}

@test "transforms keep their order in streams and graphs, however many plans there are" {
    py <<'PY'
from fourier import *
a, b = put("a", noise("c64", (50, 60))), put("b", noise("c64", (50, 60)))
ctl("begin g", "fft a s", "fft b t", "map s = s + 2 * t", "fft s a inverse", "end", "replay g 3")
near(get("a"), a + 6 * b)
ctl(*(f"fft b[:{rows}] rows{rows}" for rows in range(1, 51)), "replay g")
near(get("a"), a + 8 * b)
for rows in range(1, 51):
    near(get(f"rows{rows}"), transformed(b[:rows]), rows)
PY
}

@test "a bad fft says why, and changes nothing" {
    py <<'PY'
ctl("alloc a f32 5x3", "alloc z c64 3,4", "alloc none f32 0,4", "alloc packed f4e2m1x2 4", "fill z 9")
for words, cause in [("a new axis=2", "no axis 2 .*5x3"), ("a new axis=0,-2", "twice"), ("a new axis=", "bad axis"), ("a new backward", "backward"),
                     ("a z", "5x3.*3,4"), ("a a", "c64 or c128.*f32"), ("none new", "axis 0 .*0,4.* empty"), ("packed new", "f4e2m1"), ("a[3] new", "range")]:
    refused(f"fft {words}", EINVAL, cause)
refused("fft missing new", ENOENT, "missing")
equal(get("z"), np.full((3, 4), 9))
assert not os.path.exists("new")
PY
}

@test "real values are transformed down their first axes, and stay as they were" {
    py <<'PY'
from fourier import near, transformed
for kind in "f32", "f64":
    for shape, axes in ((2, 3), (0,)), ((625, 1001), (0,)), ((64, 4096), (0,)), ((4099, 7), (0,)), ((6, 9, 5), (0, 1)):
        data = put("a", noise(kind, shape))
        ctl(f"fft a o axis={','.join(map(str, axes))}")
        near(get("o"), transformed(data, axes), shape)
        equal(get("a"), data, shape)
        os.unlink("a")
        os.unlink("o")
PY
}

@test "a middle axis is transformed between many outer and inner steps, also in place" {
    py <<'PY'
from fourier import near, transformed
for kind, shape, axes in ("c64", (11, 6, 70), (1,)), ("c128", (40, 5, 3, 9), (1, 2)), ("f32", (9, 130, 10), (1,)):
    data = put("a", noise(kind, shape))
    ctl(f"fft a o axis={spell(axes)}")
    near(get("o"), transformed(data, axes), shape)
    ctl(f"fft o o inverse axis={spell(axes)}")
    near(get("o"), data, shape)
    os.unlink("a")
    os.unlink("o")
PY
}
