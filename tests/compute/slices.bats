#!/usr/bin/env bats
# NAME[...] as the source and the destination of commands, against NumPy.
load ../lib
load ../support/mounted

@test "random slices are copied out, filled and copied into, in every type and layout" {
    py <<'PY'
from slice_model import *
for _ in range(400):
    a = random_buffer("a")
    index = random_index(a.shape)
    name = "a" + spell_index(index)
    ctl(f"copy {name} part")
    equal(get("part"), a[index], (a.shape, name))
    if rng.random() < 0.5:
        a[index] = noise(TYPES[a.dtype], a[index].shape)
        write("part", a[index].tobytes())
        ctl(f"copy part {name}")
    else:
        channels = int(info("part")["type"].partition("x")[2] or 1)
        values = [1] if a.dtype == bool or channels == 1 else list(range(1, channels + 1))
        a[index] = values[0] if len(values) == 1 else values
        ctl(f"fill {name} {spell(values)}")
    equal(get("a"), a, (a.shape, name))
    os.unlink("part")
PY
}

@test "a copy between slices of one buffer sees the old values" {
    py <<'PY'
from slice_model import *
for _ in range(200):
    a = random_buffer("a", most_axes=4)
    wanted = [int(rng.integers(min(size, 1), size + 1)) for size in a.shape]
    source, target = index_of_shape(a.shape, wanted), index_of_shape(a.shape, wanted)
    line = f"copy a{spell_index(source)} a{spell_index(target)}"
    ctl(line)
    a[target] = a[source].copy()
    equal(get("a"), a, (a.shape, line))
PY
}

@test "large slices go by a kernel or through the host, alone and in a graph, and keep every bit" {
    py <<'PY'
from slice_model import *
bits = noise("u32", (300, 404))
for number, index in enumerate((np.s_[:, ::2], np.s_[::-1, ::-1], np.s_[1::3, 3:], np.s_[:, 1:100])):
    for where, as_graph in ((".", False), (".", True), ("evicted", False)):
        a = put("a", bits.view("f4"), f"layout={LAYOUTS[number % 2]}").view("u4").copy()
        name = "a" + spell_index(index)
        for line in (f"copy {name} part", f"fill {name} 0", f"copy part[::-1] {name}"):
            ctl(*["evict a"] * (where == "evicted"))
            run(line, as_graph)
            if line.startswith("fill"):
                equal(get("part").view("u4"), bits[index], name)
                a[index] = 0
                equal(get("a").view("u4"), a, name)
        a[index] = bits[index][::-1]
        equal(get("a").view("u4"), a, name)
        os.unlink("a")
        os.unlink("part")
PY
}

@test "a copy broadcasts into a slice, and only into a slice" {
    py <<'PY'
stack, frame = put("stack", noise("u16", (4, 5, 6)), "layout=pitched").copy(), put("frame", noise("u16", (5, 6)))
ctl("copy frame stack[1::2]", "copy frame[:, :1] stack[0, ...]")
stack[1::2] = frame
stack[0] = frame[:, :1]
equal(get("stack"), stack)
refused("copy frame stack", EINVAL, "5,6 .*4,5,6")
refused("copy frame stack[:, 0]", EINVAL, "5,6 .*4,6")
PY
}

@test "a file with a slice's name wins, and a missing destination is a slice only with : or ..." {
    py <<'PY'
stack, frame = put("stack", noise("u8", (9, 4))).copy(), put("frame", noise("u8", 4))
refused("copy frame stack[7]", EINVAL, r"stack\[7,\.\.\.\]")
ctl("alloc stack[7] u8 4", "copy frame stack[7]")
equal(get("stack[7]"), frame)
equal(get("stack"), stack)
before = log()
ctl("fill stack[7] 3", "copy stack[7] seven", "copy stack[7][1:] end", "copy frame other[2]", "copy frame log[12:30pm]", "alloc stack[1:] u8 2")
assert log() == before
equal(get("seven"), [3] * 4)
equal(get("end"), [3] * 3)
ctl("copy frame stack[6,...]", "fill stack[5] 1", "copy stack[6][::-1] stack[4, :]", "fill stack[1:] 2")
stack[6], stack[5], stack[4] = frame, 1, frame[::-1]
equal(get("stack"), stack)
assert sorted(name for name in os.listdir() if "[" in name) == ["log[12:30pm]", "other[2]", "stack[1:]", "stack[7]"]
refused("copy frame stak[7,...]", ENOENT, "stak")
PY
}

@test "a bad index names the shape as it was made, and changes nothing" {
    py <<'PY'
a = put("a", noise("u8", (3, 4)))
ctl("alloc img u8x3 640x480", "alloc one f32 ()")
for line, cause in (("fill a[3] 0", r"a\[3\] is out of range on axis 0 of a, .* 3,4$"), ("copy a[0,-5] b", "axis 1 .*3,4$"),
                    ("fill img[480] 0", "640x480.*480,640,3"), ("fill img[0,0,3] 0", "axis 2"), ("fill a[0,0,0] 0", "too many.*3,4"),
                    ("fill one[0] 0", r"too many.*\(\)"), ("fill a[::0] 0", "step"), ("fill a[...,...] 0", "one"), ("fill a[] 0", "bad index"),
                    ("fill a[x] 0", "bad index"), ("fill a[1.5] 0", "bad index"), ("fill a[1:2:3:4] 0", "bad index"), ("fill a[,] 0", "bad index"),
                    ("fill a[99999999999999999999999] 0", "out of range"), ("fill a[0][4] 0", r"of a\[0\], .* 4$"),
                    ("fill a[" + "None," * 8 + "] 0", "8 axes"), ("fill a[" + ":," * 40 + "] 0", "too many")):
    refused(line, EINVAL, cause)
refused("resize a[0] 9", ENOENT, "slice")
equal(get("a"), a)
assert not os.path.exists("b")
ctl("copy a[-99999999999999999999:99999999999999999999:99999999999999999999] b")
equal(get("b"), a[:1])
PY
}

@test "a graph's slice follows its buffer through a rename and a resize" {
    py <<'PY'
put("v", np.arange(6, dtype="i4"))
ctl("begin shift", "copy v[:-1] v[1:]", "fill v[0] -1", "end", "replay shift 2")
equal(get("v"), [-1, -1, 0, 1, 2, 3])
os.rename("v", "w")
ctl("resize w 7", "replay shift")
equal(get("w"), [-1, -1, -1, 0, 1, 2, 3])
PY
}

@test "matmul and transpose take slices, and so does a plain file" {
    py <<'PY'
m = put("m", noise("f32", (3, 6, 6)), "layout=pitched").copy()
ctl("matmul m[0] m[1,::-1] m[0,...]", "transpose m[2,1:,:3] m[2,:3,1:]")
m[0] = m[0] @ m[1, ::-1]
m[2, :3, 1:] = m[2, 1:, :3].T.copy()
close(get("m"), m)
write("text", "stressed")
ctl("copy text[::-1] back", "fill text[:2] 45")
assert (read("back"), read("text")) == (b"desserts", b"--ressed")
PY
}

@test "a large slice with long rows and gaps is copied and filled" {
    py <<'PY'
a = put("a", noise("u32", (4400, 4099)))
for number in range(2):
    ctl(f"copy a[1:-1,1:-2] o{number}", f"fill a[2:,3:] {number}")
    equal(get(f"o{number}"), a[1:-1, 1:-2])
    a = a.copy()
    a[2:, 3:] = number
    equal(get("a"), a)
    ctl("map a = a ^ @x", "sync")
    a ^= np.arange(4099, dtype="u4")
PY
}
