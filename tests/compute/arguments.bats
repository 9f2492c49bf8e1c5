#!/usr/bin/env bats
# run: null, strides, slices, textures' settings, structs and variables.
load ../lib
load ../support/mounted

setup() {
    fresh_dir
    cp "$TESTS/kernels/arguments.cu" k.cu
}

@test "null is a null pointer, unless a buffer has that name" {
    py <<'PY'
ctl("alloc out i32 1", "run k.cu:optional grid=1 block=1 out null null")
equal(get("out"), [-1])
refused("run k.cu:sample_row grid=1 null out 0 0 0", EINVAL, "null pointer")
put("null", np.array([7], "i4"))
ctl("run k.cu:optional grid=1 block=1 out null ptr:out")
equal(get("out"), [107])
PY
}

@test "a pitched buffer is told of stride: and reshape, and stride: counts elements" {
    py <<'PY'
expected = 10 * np.arange(3)[:, None] + np.arange(5)
ctl("alloc a f32 5x3", "alloc b f32 3,5", "alloc colour u8x3 5x3")
refused("run k.cu:number_rows grid=1 block=1 a 5 5 3", EINVAL, "stride:a .*pitch:a .*reshape a layout=linear$")
refused("run k.cu:number_rows grid=1 block=1 a stride:b 5 3", EINVAL, "pitched")
refused("run k.cu:number_rows grid=1 block=1 ptr:colour stride:colour 5 3", EINVAL, "no whole number")
for name in "ab":
    ctl(f"run k.cu:number_rows grid=1 block=1 {name} stride:{name} 5 3")
    equal(get(name), expected)
PY
}

@test "a texture clamps, wraps, mirrors or has a border, in elements or from 0 to 1" {
    py <<'PY'
data = put("a", noise("f32", (2, 4)), "layout=array")
ctl("alloc out f32 12")
def sampled(texture, first, step, y):
    ctl(f"run k.cu:sample_row grid=1 block=12 {texture} out {first} {step} {y}")
    return get("out")
for mode, numpys in (("clamp", "edge"), ("wrap", "wrap"), ("mirror", "symmetric"), ("border", "constant")):
    padded = np.pad(data[1], (4, 5), numpys)
    equal(sampled(f"tex:a:{mode}:normalized", -0.875, 0.25, 0.75), padded[:-1], mode)
    close(sampled(f"texlinear:a:normalized:{mode}", -0.75, 0.25, 0.75), (padded[:-1] + padded[1:]) / 2, note=mode)
equal(sampled("tex:a:border", -3.5, 1, 1.5), np.pad(data[1], 4))
other = put("a:border", noise("f32", (2, 4)), "layout=array")
equal(sampled("tex:a:border", -3.5, 1, 1.5), np.pad(other[1], 4, "edge"))
for texture, code, cause in (("tex:a:wrap", EINVAL, "add :normalized"), ("tex:a:clamp:mirror:normalized", EINVAL, "one address mode"), ("tex:a:warp", ENOENT, "not clamp")):
    refused(f"run k.cu:sample_row grid=1 {texture} out 0 0 0", code, cause)
PY
}

@test "a contiguous slice passes its address and its measures" {
    py <<'PY'
data = put("a", noise("f32", (3, 4, 2))).copy()
ctl("alloc img f32 5x3", "run k.cu:add_pairs grid=1 block=4 a[1] a[-1]", "run k.cu:add_pairs grid=1 block=1 a[0,3] a[0,:1]")
data[1] += data[-1]
data[0, 3] += data[0, 0]
equal(get("a"), data)
ctl("run k.cu:number_rows grid=1 block=1 a[2,1:] stride:a[2,1:] width:a[2,1:] height:a[2,1:]", "run k.cu:number_rows grid=1 block=1 img[1,1:] 0 4 1")
data[2, 1:] = [[0, 1], [10, 11], [20, 21]]
equal(get("a"), data)
equal(get("img"), [[0] * 5, [0, 0, 1, 2, 3], [0] * 5])
for words, cause in (("a[:,0] a", "not contiguous"), ("a img[1:]", "reshape"), ("a[0,0,1:] a", "byte 4.*multiple of 8"), ("a[3] a", "3")):
    refused(f"run k.cu:add_pairs grid=1 block=1 {words}", EINVAL, cause)
PY
}

@test "a struct, a vector, a dim3 and an enum pass by value" {
    py <<'PY'
ctl("alloc out f64 18")
everything = "{{65},2.5,{-3,200},{4,5,6},{{7,8},{9}},-100,{1}}"
for rest, expected in (("7 {2,3} {-1,1}", [7, 2, 3, 1, -1, 1]), ("0 5 4,4", [0, 5, 1, 1, 4, 4]), ("0 { 2, 3, 4, } {width:out,0}", [0, 2, 3, 4, 18, 0])):
    ctl(f"run k.cu:unpack grid=1 block=1 {everything} {rest} out")
    equal(get("out"), [65, 2.5, -3, 200, 4, 6, 7, 8, 9, 0, -100, 1] + expected)
for words, cause in (
    ("{{65},2.5} 0 1 1", "Everything has 7 members, not 2"), ("3 0 1 1", "7 members in braces"), (f"{everything} ON 1 1", "enum takes a number"),
    (everything.replace("200", "300") + " 0 1 1", '"300", for a member of unsigned char'), (everything.replace("{9}", "{9,9,9}") + " 0 1 1", "array has 2 members, not 3"),
    (f"{everything} 0 {{1,2,3,4}} 1", "dim3 has 3 members, not 4"), (f"{everything} 0 1 {{1}}", "int2 has 2 members, not 1"), (f"{everything} 0 1 {{1,2", "do not match"),
    (f"{everything} 0 {{1,,2}} 1", "bad value"),
):
    refused(f"run k.cu:unpack grid=1 block=1 {words} out", EINVAL, cause)
refused("run k.cu:packed grid=1 block=1 {1}", EINVAL, "bit-field")
PY
}

@test "a struct's members may be buffers and textures, with the same checks, in a graph too" {
    py <<'PY'
image, row = put("image", noise("f32", (3, 5)), "layout=array"), put("row", noise("f32", 5))
ctl("alloc out f32 5x3", "alloc whole i32 5")
blend = "run k.cu:blend grid=1 block=1 {width:out,height:out,%s,out} {%s,tex:image} {}"
ctl(blend % ("stride:out", "row"))
equal(get("out"), image + row)
ctl("begin g", blend % ("stride:out", "null"), "end", "replay g")
equal(get("out"), image)
refused(blend % ("5", "row"), EINVAL, "pitched")
refused(blend % ("stride:out", "whole"), EINVAL, "float const.*is i32")
PY
}

@test "constant: fills a variable before each launch, from any layout" {
    py <<'PY'
dense, pitched = put("dense", noise("f32", (2, 6))), put("pitched", noise("f32", (2, 3)), "layout=pitched")
put("five", np.array([5], "i4"))
ctl("alloc out f32 6", "alloc again f32 6")
weigh = "run k.cu:weigh grid=1 block=6"
ctl(f"{weigh} constant:weights=pitched out")
equal(get("out"), pitched.ravel() + 1000)
ctl("begin g", f"{weigh} out constant:weights=dense[1] constant:hidden::offset=five", f"{weigh} constant:weights=pitched constant:hidden::offset=five again", "end")
ctl("fill five 6", "replay g")
equal([get("out"), get("again")], [dense[1] + 6, pitched.ravel() + 6])
for words, code, cause in (
    ("weights=dense", EINVAL, "48 bytes, and the variable only 24"), ("weights=five", EINVAL, "is i32"), ("wieghts=five", ENOENT, 'no __constant__ .*"wieghts"'),
    ("fixed=five", EINVAL, "const"), ("weights", EINVAL, "SYMBOL=NAME"), ("a;b=five", EINVAL, "SYMBOL=NAME"), ("weights=none", ENOENT, "none"),
    ("weights=pitched constant:weights=pitched", EINVAL, "twice"),
):
    refused(f"{weigh} constant:{words} out", code, cause)
ctl(f"{weigh} constant:weights=ptr:five out", "sync")
PY
}

@test "two streams that fill one variable do not see each other's values" {
    py <<'PY'
for value, stream in enumerate("ab", 1):
    os.mkdir(stream)
    put(f"{stream}/w", np.array([value], "f4"))
    ctl("alloc out f32 1", "run ../k.cu:weigh_late grid=1 block=1 constant:weights=w out 0", "sync", where=stream)
ctl("run ../k.cu:weigh_late grid=1 block=1 constant:weights=w out 1000000000", where="a")
ctl("run ../k.cu:weigh_late grid=1 block=1 constant:weights=w out 0", where="b")
equal([get("a/out"), get("b/out")], [[1], [2]])
PY
}

@test "a cooperative launch waits for the whole grid on a GPU" {
    need_gpu
    cp "$TESTS/kernels/cooperative.cu" .
    py <<'PY'
data = put("a", noise("i32", 8 * 64))
ctl("run cooperative.cu:reverse grid=8 block=64 cooperative a")
equal(get("a"), data[::-1])
ctl("begin g", "run cooperative.cu:reverse grid=8 block=64 a cooperative", "end", "replay g")
equal(get("a"), data)
ctl("run cooperative.cu:reverse grid=1000000 block=64 cooperative a")
with raises(EIO):
    ctl("sync")
assert "smaller grid=" in "".join(errors())
PY
}

@test "cpu refuses a cooperative launch, and a buffer may have that name" {
    once
    ctl alloc cooperative i32 1
    ctl run k.cu:optional grid=1 block=1 cooperative null null
    same "$(od -An -td4 cooperative | xargs)" -1
    fails_with "lacks cooperative launches" ctl run k.cu:optional grid=1 block=1 cooperative cooperative null null
}
