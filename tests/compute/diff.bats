#!/usr/bin/env bats
# gpufs diff against numpy.isclose, and against diff's habits.
load ../lib
load ../support/mounted

# diffs STATUS WORD...: what it prints, if it exits so.
diffs() {
    local status=0
    "$GPUFS" diff "${@:2}" 2>&1 || status=$?
    ((status == $1)) || echo "the status was $status"
}

@test "the count, the largest error and its place are NumPy's, in random types, shapes, layouts, slices and tolerances" {
    py <<'PY'
for first, second, index, rtol, atol in [("u8", "u8", "", 0, 0), ("i16", "f64", "[::-1,1:]", 0, 1.5), ("f32", "f32", "", 0.5, 0.25),
                                         ("f16", "f32", "[...,::2]", 0, 0), ("c64", "c128", "", 0.25, 0), ("bool", "i8", "[1]", 0, 0)]:
    shape = [*rng.integers(2, 40, rng.integers(2, 4)), 3]
    a = put("a", noise(first, shape), f"layout={rng.choice(LAYOUTS[:2])}", channels=rng.random() < 0.5)
    b = put("b", np.where(rng.random(shape) < 0.2, noise(second, shape), a.astype(DTYPES[second])), channels=rng.random() < 0.5)
    a, b = (eval(f"x{index}", {"x": each.astype("c16")}) for each in (a, b))
    error = np.where(np.isclose(a, b, rtol, atol), 0, abs(a - b))
    done = subprocess.run([os.environ["GPUFS"], "diff", f"--rtol={rtol}", "--atol", str(atol), f"a{index}", f"b{index}"], capture_output=True, text=True)
    found = re.fullmatch(r"a\S* b\S* differ: (\d+) of (\d+) values, by up to (\S+) at \[(.*)\]\n", done.stdout)
    assert done.returncode == 1 and found, done
    assert found.group(1, 2, 4) == (str(np.count_nonzero(error)), str(a.size), spell(np.unravel_index(error.argmax(), a.shape))), done
    close(float(found[3]), error.max())
    os.remove("a"), os.remove("b")
PY
}

@test "NaN equals NaN, no tolerance excuses an infinity, and integers of 64 bits are exact" {
    py <<'PY'
put("a", np.array([np.nan, np.inf, 0.0, 1, 1], "f4"))
put("same", np.array([np.nan, np.inf, -0.0, 1, 1], "f4"))
put("infinite", np.array([np.nan, -np.inf, 0, np.inf, 1], "f4"))
put("lost", np.array([np.nan, np.inf, 99, 1, np.nan], "f4"))
put("large", np.array(2**63, "u8"))
put("larger", np.array(2**63 + 1, "u8"))
PY
    same "$(diffs 0 a same)" ""
    same "$(diffs 1 --rtol 9 a infinite)" "a infinite differ: 2 of 5 values, by up to inf at [1]"
    same "$(diffs 1 a lost)" "a lost differ: 2 of 5 values, by up to nan at [4]"
    same "$(diffs 1 large larger)" "large larger differ: 1 of 1 values, by up to 1"
}

@test "diff, ls and a directory's statistics order names by their numbers, however they are padded" {
    mkdir one two
    printf 'alloc %s u8 0\n' one/f_{010,2,02,9} two/f_{2,0011} >.ctl
    same "$(diffs 1 one two | awk '{ print $NF }' | xargs)" "f_02 f_9 f_010 f_0011"
    same "$("$GPUFS" ls one | awk 'NR > 1 { print $NF }' | xargs)" "f_02 f_2 f_9 f_010"
    same "$(awk 'NR > 1 { print $NF }' .as/one.stats | xargs)" "f_02 f_2 f_9 f_010"
}

@test "directories are paired by name and to any depth, with layer 2 before layer 10" {
    mkdir -p one/{inner,kind}
    printf '%s\n' 'alloc layer.2 f32 4x2' 'alloc layer.10 f32 4x2' 'alloc void f32 0,3' 'alloc shape u8 2,3' 'alloc packed f4e2m1x2 3' >one/.ctl
    for name in inner/text "it's \"odd\" [1]" rtol=1 $'\e[0m'; do printf abc >"one/$name"; done
    ln -s . one/loop
    "$GPUFS" save one "$BATS_TEST_TMPDIR/saved"
    "$GPUFS" restore "$BATS_TEST_TMPDIR/saved" two
    same "$(diffs 0 one two)" ""

    printf '%s\n' 'fill layer.10 1' 'fill layer.2[1,2:] 0.5' 'reshape shape u8 3,2' >two/.ctl
    for name in inner/text "it's \"odd\" [1]" rtol=1 $'\e[0m' packed; do printf b | dd of="two/$name" conv=notrunc status=none; done
    rmdir two/kind && touch two/kind one/first two/inner/second
    diff - <(diffs 1 one two/) <<'TEXT'
one/\x1b[0m two/\x1b[0m differ: 1 of 3 values, by up to 1 at [0]
Only in one: first
Only in two/inner: second
one/inner/text two/inner/text differ: 1 of 3 values, by up to 1 at [0]
one/it's "odd" [1] two/it's "odd" [1] differ: 1 of 3 values, by up to 1 at [0]
one/kind two/kind differ: only one is a directory
one/layer.2 two/layer.2 differ: 2 of 8 values, by up to 0.5 at [1,2]
one/layer.10 two/layer.10 differ: 8 of 8 values, by up to 1 at [0,0]
one/packed two/packed differ: 1 of 3 bytes
one/rtol=1 two/rtol=1 differ: 1 of 3 values, by up to 1 at [0]
one/shape two/shape differ: the shapes are 2,3 and 3,2
TEXT
    same "$(diffs 1 one/layer.2 two)" "one/layer.2 two/layer.2 differ: 2 of 8 values, by up to 0.5 at [1,2]"
}

@test "trouble is explained and gives the status 2, and the other buffers are still compared" {
    mkdir one two
    printf a | tee one/{a,z} >two/a && printf b >two/z
    ln -s nowhere one/broken && touch two/broken
    said=$(diffs 2 one two)
    [[ $said == *'no buffer "./broken"'*'cannot compare one/broken with two/broken'$'\n''one/z two/z differ: 1 of 1 values, by up to 1 at [0]' ]]
    diffs 2 one/a missing | grep -x '.*no buffer "../missing"'
    diffs 2 one/a "$BATS_TEST_FILENAME" | tail -n 1 | grep 'gpufs'
    diffs 2 one/.as/a.npy two/a | tail -n 1 | grep 'is a view'
    diffs 2 --atol -1 one two | head -n 1 | grep 'bad --atol "-1"'
    diffs 2 one | head -n 1 | grep '^usage'
}

@test "a user compares only what they may read" {
    need_root
    printf a | tee open >secret && printf b >other && chmod 600 secret
    py <<'PY'
with user(ANN):
    ctl("diff open other")
    refused("diff open secret", EACCES, "secret")
    assert "diff open other: 1 of 1 values, by up to 1 at [0]" in log()
PY
}
