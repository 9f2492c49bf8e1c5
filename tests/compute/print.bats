#!/usr/bin/env bats
# print, and the functions where and clip.
load ../lib
load ../support/mounted

@test "print answers in one step, with a value or rows of them, and leaves no buffer" {
    printf '%s\n' 'alloc a u8 2,3' 'fill a[1,:] 200' 'fill a[:,0] 7' >.ctl
    same "$("$GPUFS" ctl . print a)" $'7 0 0\n7 200 200'
    same "$("$GPUFS" ctl . print 'mean(a)')" 69
    same "$("$GPUFS" ctl . print 'max(a[1], 9) * 2 - 20')" '-2 380 380'
    same "$(ls)" a
    py <<'PY'
wide = put("wide", noise("f64", 1000))
before = len(log())
ctl("print wide")
equal(np.array(" ".join(log()[before:]).split(), "f8"), wide)
ctl("alloc large u8 1001")
refused("print large", EFBIG, "1000 values")
for line in "print max(a) - min(a)", "print sqrt(max(a))", "map b = a - mean(a)":
    refused(line, EINVAL, "part of an expression")
refused("print mean(a, axis=0)", EINVAL, "after the closing bracket")
refused("print mean(nothing)", EINVAL, "nothing")
refused("print", EINVAL, "missing")
PY
}

# bats test_tags=slow
@test "print takes a reduction's options, and an expression with no buffer" {
    echo 'alloc a f32 2,3' >.ctl
    echo 'map a = @i' >.ctl
    same "$("$GPUFS" ctl . print 'quantile(a) q=0.25 axis=1')" '0.5 3.5'
    same "$("$GPUFS" ctl . print '1 << 40')" 1099511627776
}

# bats test_tags=slow
@test "where and clip are NumPy's, in their types and with NaN" {
    py <<'PY'
a, f = put("a", noise("u8", 200)), put("f", np.r_[np.nan, np.inf, -np.inf, noise("f32", 197)].astype("f4"))
big, z = put("big", noise("i64", 200)), put("z", noise("c64", 200))
for number, (text, expected) in enumerate([
    ("clip(a - 100, 0, 50) + where(f, 1, 0)", (np.clip(a.astype("i2") - 100, 0, 50) + 1).astype("f4")),
    ("clip(f, -0.5, 0.5) + clip(a, f, 9)", np.clip(f, -0.5, 0.5) + np.clip(a, f, 9)),
    ("clip(a - 100, 0, 50)", np.clip(a.astype("i2") - 100, 0, 50).astype("u1")),
    ("where(a > 99, clip(big, 0, 1 << 62), -a)", np.where(a > 99, np.clip(big, 0, 1 << 62), -a.astype("i8"))),
    ("where(a & 1, z, 2)", np.where(a & 1, z, 2)),
]):
    ctl(f"map out{number} = {text}")
    equal(get(f"out{number}"), expected, text)
    assert get(f"out{number}").dtype == expected.dtype, text
PY
}

@test "each of several that print or list points at once gets its own values" {
    py <<'PY'
from concurrent.futures import ThreadPoolExecutor

def ask(number):
    put(f"a{number}", np.full((4, 50), number, "i4"))
    for _ in range(60):
        ctl(f"print sum(a{number})", f"points a{number} found{number} where @x == 3 && @y == 2")
        assert read(f"found{number}") == f"3, 2, {number}\n".encode()
        printed.append(number * 200)

printed = []
with ThreadPoolExecutor(4) as pool:
    list(pool.map(ask, range(1, 5)))
assert sorted(map(int, log())) == sorted(printed), log()
PY
}
