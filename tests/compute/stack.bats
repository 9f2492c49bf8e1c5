#!/usr/bin/env bats
# stack and append, against numpy.stack.
load ../lib
load ../support/mounted

@test "stack joins buffers of any layouts, and a pattern counts as people do" {
    py <<'PY'
frames = [put(f"frame{n}", noise("i16", (5, 7)), f"layout={LAYOUTS[n % 3]}") for n in range(12)]
os.mkdir("frame_folder")
os.chmod("frame3", 0o600)
for _ in range(2):
    ctl("stack frame* frames")
    equal(get("frames"), frames)
assert os.stat("frames").st_mode & 0o77 == 0
ctl("stack ../frame1?[::-1,2] ../frames[0,:,1] ../frame[35][:,0] columns", where="frame_folder")
equal(get("frame_folder/columns"), [frames[10][::-1, 2], frames[11][::-1, 2], frames[0][:, 1], frames[3][:, 0], frames[5][:, 0]])
for number in ("100", "010", "2", "009", "00", "1", "03"):
    put(f"n{number}", np.array(int(number)))
ctl("stack n* padded")
equal(get("padded"), [0, 1, 2, 3, 9, 10, 100])
PY
}

@test "a pattern's fractions and signs count by their values, and an order that is in doubt is refused" {
    py <<'PY'
def make(names):
    for name in os.listdir():
        os.remove(name)
    for place in rng.permutation(len(names)):
        put(names[place], np.array(place))
for names in (
    [f"t_{t}.raw" for t in (-10, -2.5, -0.25, 0, 1e-05, 0.001, 0.05, 0.25, 0.5, 1.0, 1.125, 2, 10)],
    [f"t{t:.2f}_{n}" for t in (0.05, 0.1, 0.25, 1) for n in (2, 10)], [f"t-{n}" for n in (1, 2, 10)],
    [f"t3.{n}.weight" for n in range(23)], [f"t.1.{n}" for n in (2, 16, 128)],
):
    make(names)
    ctl("stack t* all")
    equal(get("all"), range(len(names)), names)
for names in (["t1.5", "t1.10"], ["t-2", "t-1", "t0"]):
    make(names)
    refused("stack t* all", cause="order is unclear")
PY
}

# bats test_tags=slow
@test "stack goes in a graph, sees the old values of what it overwrites, and takes scattered slices" {
    py <<'PY'
a, b = put("a", noise("f32", (400, 300))), put("b", noise("f32", (400, 300)))
ctl("begin g", "map a = -a", "stack a b both", "end", "replay g 3", "stack both[1] both[0] both")
equal(get("both"), [b, -a])
ctl("stack a[:,::2] b[:,::-2] halves", "append halves[1,::-1] halves")
equal(get("halves"), [-a[:, ::2], b[:, ::-2], b[::-1, ::-2]])
PY
}

@test "append makes a stack or adds to one, which seldom has to move" {
    py <<'PY'
for layout in LAYOUTS:
    picture = put("a", noise("u8", (3, 5, 4)), channels=True)
    ctl(f"alloc s u8x4 1,3,5 layout={layout}", "append a s", "append s[-1,::-1] s")
    equal(get("s"), [0 * picture, picture, picture[::-1]], layout)
    os.remove("a"), os.remove("s")
data = put("big", noise("u8", MIB))
ctl("alloc n i32 ()", *(line for n in range(300) for line in (f"fill n {n}", "append n counts")))
equal(get("counts"), np.arange(300))
ctl(*["append big many"] * 40)
equal(get("many"), [data] * 40)
assert 40 * MIB < int(info("many")["capacity"]) <= 60 * MIB, info("many")
PY
}

# bats test_tags=slow
@test "a graph appends at each round, to buffers that it names nowhere else" {
    py <<'PY'
ctl("alloc a i32 3x2", "begin g", "map a = a + @i", "append a frames", "append a[1,2] corners", "end")
assert get("frames").shape == (0, 2, 3)
ctl("replay g 5", "replay g", "replay g 300")
expected = np.arange(1, 307)[:, None, None] * np.arange(6).reshape(2, 3)
equal(get("frames"), expected)
os.remove("corners")
ctl("replay g 2")
equal(get("corners"), [307 * 5, 308 * 5])
for other in "append a frames", "fill ./frames 0", "copy frames[0] a":
    ctl("begin bad", "append a frames", other, "end")
    refused("replay bad 2", EINVAL, "only that once")
    ctl("forget bad")
assert len(get("frames")) == 308
PY
}

@test "a bad stack or append says why, and changes nothing" {
    py <<'PY'
data = put("s", noise("f32", (2, 3)))
ctl("alloc a f32 3", "alloc b f32 4", "alloc c i32 3", "alloc deep u8 1,1,1,1,1,1,1,1")
write("text", "abc")
for line, code, cause in [
    ("stack a b new", EINVAL, "shape 3.*shape 4"), ("stack a c new", EINVAL, "f32.*i32"), ("stack a s", EINVAL, "shape 1,3.*shape 2,3"),
    ("stack x* new", ENOENT, "matches"), ("stack a none new", ENOENT, "none"), ("stack deep new", EINVAL, "8 axes"),
    ("append b s", EINVAL, "no stack of those"), ("append s s", EINVAL, "no stack of those"), ("append a s[1:]", EINVAL, "slice"),
    ("append text[0] text", EINVAL, "plain"),
]:
    refused(line, code, cause)
equal(get("s"), data)
assert not os.path.exists("new")
PY
}

@test "reshape works out a size of -1" {
    py <<'PY'
data = put("a", noise("u16", (4, 6)))
for form, shape in ("u16 -1", (24,)), ("u16 2,-1,3", (2, 4, 3)), ("u16 -1x3", (3, 8)), ("u16x2 (-1,)", (12, 2)):
    ctl(f"reshape a {form}")
    equal(get("a"), data.reshape(shape))
for shape, cause in ("-1,5", "48 bytes"), ("-1,-1", "only one"), ("0,-1", "no one size"), ("-12", "bad shape"), ("2-1", "bad shape"):
    refused(f"reshape a u16 {shape}", EINVAL, cause)
refused("alloc b u8 -1", EINVAL, "bad shape")
PY
}
