#!/usr/bin/env bats
# An expression's numbers are arguments of its kernel. Each compilation leaves a file in an empty cache.
load ../lib

setup() {
    export XDG_CACHE_HOME=$BATS_TEST_TMPDIR/cache
    mount_gpufs
    fresh_dir
}

teardown() { unmount_gpufs; }

@test "a number that changes needs no compilation" {
    py <<'PY'
from changing import *
a = put("a", np.arange(-20, 40, dtype="i2").reshape(6, 10))
compiles_once("map o = a * {} + a(@x-{},@y) / {}", [(3, 1, 2), (7, 2, 5), (0, 9, 0)],
              lambda k, n, d: a * k + (np.trunc(a[:, np.maximum(np.arange(10) - n, 0)] / d) if d else 0))
compiles_once("reduce o = sum(a > {} * {})", [(0.5, 3), (2.5, 7), (1e-3, 1000)], lambda x, k: (a > x * k).sum())
PY
}

# bats test_tags=slow
@test "nor does a seed, a power, a shift, a long or imaginary number, or one in print or points" {
    py <<'PY'
from changing import *
a = put("a", np.arange(1, 61, dtype="i4"))
compiles_once("map o = (a << {}) % {} + pow(a, {})", [(1, 2**40, 2), (5, 2**33, 3)], lambda n, m, p: (a << n) % np.int64(m) + a**p)
compiles_once("map o:c128 = a * {}j + {}f", [(2, 0.1), (0.1, 1e-8)], lambda y, x: a * y * 1j + float(np.float32(x)))
compiles_once("map o:bool = a + pow(1.0 * a, {}) * uniform({}) >= a", [(2.2, 1), (0.45, 77)], lambda *_: a > 0)
ctl("print sum(a * 2)", "points a found where a > 2")
before = compilations()
ctl("print sum(a * 3)", "points a found where a > 59")
assert (log()[-1], read("found"), compilations()) == ("5490", b"59, 0, 60\n", before), log()
PY
}

# bats test_tags=slow
@test "nor does a small term on a GPU, where a term of 0 is compiled in" {
    if [[ $DEVICE == cpu ]]; then
        unmount_gpufs
        export GPUFS=$BUILD/gpufs-faulty DEVICE=0
        mount_gpufs
        fresh_dir
    fi
    py <<'PY'
from changing import *
a = put("a", np.arange(60.0))
compiles_once("map o = a * 3.0 + {}", [(0.1,), (1e-8,), (1e-30,)], lambda term: a * 3 + term)
PY
}

# bats test_tags=slow
@test "numbers give the same results whether they are passed or compiled in" {
    py <<'PY'
ctl("alloc o f32 1")
for text in ("0.1 * 10 - 1", "1 / 3.0 * 3 - 1", "pow(10.0, 3) + sin(0.3)", "0xffffffff + 2", "010 + 0x10 + 0b10", "1e-45 * 1e40", "0x1p-2 + 1e50 / 1e49",
             "2147483647 + 1", "(char)200 + sizeof(3000000000) + sizeof(1.5f)", "+".join(map(str, range(99)))):
    # The numbers in a lambda stay in the source.
    ctl(f"map o = {text}", f"map kept:f32 = o * 0 + [] {{ return {text}; }}()")
    equal(get("o"), get("kept"), text)

a = put("a", np.arange(1 << 22, dtype="u4").astype("u1"))
for divisor in 3, 4:
    ctl(f"map q = a / {divisor}")
    equal(get("q"), a // divisor)
PY
}
