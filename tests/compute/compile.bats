#!/usr/bin/env bats
# Sources, headers, options and ready-made modules.
load ../lib
load ../support/mounted

value() { od -An -td4 -N4 out | xargs; }

@test "compile logs each kernel's signature" {
    cp "$TESTS/kernels/basic.cu" .
    ctl compile basic.cu
    grep -E 'add\(float ?\*, float, int\)' .log
    grep -E 'twice\((const float|float const) ?\*, float ?\*, (unsigned long|size_t|long unsigned)' .log
    grep -F 'inner::seven(' .log
}

@test "a changed source or header is compiled again, even at the same size and time" {
    ctl alloc out i32 1
    mkdir -p src/parts
    echo '#include "parts/inner.h"' >src/outer.cuh
    echo '#define BASE 10' >src/parts/inner.h
    printf '#include "outer.cuh"\n__global__ void k(int *out) { *out = BASE + 1; }\n' >src/k.cu
    ctl run src/k.cu:k grid=1 block=1 out
    same "$(value)" 11
    touch -r src/k.cu stamp
    printf 2 | dd of=src/k.cu bs=1 seek=$(($(stat -c %s src/k.cu) - 5)) conv=notrunc status=none
    touch -r stamp src/k.cu
    ctl run src/k.cu:k grid=1 block=1 out
    same "$(value)" 12
    sed -i s/10/20/ src/parts/inner.h
    ctl run src/k.cu:k grid=1 block=1 out
    same "$(value)" 22
}

@test "a source sets its options in a comment, and includes the usual headers" {
    cat >k.cu <<'CU'
// gpufs: -DTILE=16 -DSIGN=-1
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
__global__ void k(int32_t *out)
{
    float3 v = make_float3(sqrtf(TILE), __half2float(__float2half(2.0f)), __bfloat162float(__float2bfloat16(8.0f)));
    *out = SIGN * (int)(v.x * v.y * v.z) * (FLT_MAX > INT_MAX) * (int)sizeof(uint8_t);
}
CU
    printf 'alloc out i32 1\nrun k.cu:k grid=1 block=1 out\n' >.ctl
    same "$(value)" -64
}

@test "a compile error shows the compiler's words with the file and line, before the error line" {
    printf '// one\n__global__ void k(int *out)\n{ *out = no_such_name; }\n' >bad.cu
    py <<'PY'
ctl("alloc out i32 1")
for line in ("compile bad.cu", "run bad.cu:k threads=1 out"):
    before = len(log())
    refused(line)
    said = log()[before:]
    assert any(re.search(r"bad\.cu[:(]3\b.*no_such_name", words) for words in said[:-1]) and said[-1].startswith("error:"), said
assert status()["state"] == "idle"
write("bad.cu", '#include "absent.h"\n')
refused("compile bad.cu")
assert "absent.h" in "".join(log()[-9:])
PY
}

@test "a queued launch keeps the source that it was given" {
    cp "$TESTS/kernels/faults.cu" .
    echo '__global__ void k(unsigned *out) { *out += 1; }' >k.cu
    printf '%s\n' 'alloc out u32 1' 'compile k.cu' 'run faults.cu:hold grid=1 block=1 out 500 40' 'run k.cu:k grid=1 block=1 out' >.ctl
    echo 'not a kernel any more' >k.cu
    same "$(value)" 41
}

@test "nvcc's ptx, cubin and fatbin load as they are, and want typed numbers" {
    need_gpu
    PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
    need nvcc
    architecture=sm_$(awk -v id="$DEVICE" '$1 == id { sub(/\./, "", $5); print $5 }' "$MNT/devices")
    for kind in ptx cubin fatbin; do
        nvcc "-arch=$architecture" "-$kind" -o "module.$kind" "$TESTS/kernels/module.cu"
    done
    py <<'PY'
for kind in ("ptx", "cubin", "fatbin"):
    data = put(kind, noise("f32", 1000))
    ctl(f"run module.{kind}:scale over={kind} {kind} f32:2.5 i32:1000")
    equal(get(kind), data * np.float32(2.5))
    ctl(f"alloc n-{kind} i32 1", f"run module.{kind}:mangled grid=1 block=1 n-{kind}")
    equal(get(f"n-{kind}"), [42])
    for arguments in ("2.5 i32:1000", "f32:2.5", "f64:2.5 i32:1000"):
        refused(f"run module.{kind}:scale over={kind} {kind} {arguments}")
    write(f"junk.{kind}", "not a module")
    refused(f"run junk.{kind}:scale threads=1")
PY
}

@test "-I names folders in the mount, in order, whose headers are watched" {
    ctl alloc out i32 1
    mkdir src first 'second one'
    echo '#define A 1' >first/a.h
    echo '#define A 2' >'second one/a.h'
    printf '#include <a.h>\n#define B 10\n' >'second one/b.h'
    printf '%s\n' "// gpufs: -I../first -I '$PWD/second one' -I/no/such/host/folder" '#include <a.h>' 'const int a = A;' '#undef A' \
        '#include "b.h"' '__global__ void k(int *out) { *out = 100 * a + B + A; }' >src/k.cu
    ctl run src/k.cu:k grid=1 block=1 out
    same "$(value)" 112
    sed -i s/10/20/ 'second one/b.h'
    ctl run src/k.cu:k grid=1 block=1 out
    same "$(value)" 122
    echo "// gpufs: $(printf -- '-I. %.0s' {0..16})" >many.cu
    fails_with "limited to 16 folders" ctl compile many.cu
}

@test "cpu says in one line what a file uses that it lacks" {
    once
    py <<'PY'
for text, lack in [
    ("int main() { k<<<1, 1>>>(); }", "launches with <<<>>>.*__CUDACC_RTC__"), ("int main() { void *p; cudaMalloc(&p, 4); }", "CUDA's cudaMalloc"),
    ("#include <thrust/sort.h>", "thrust/sort.h"), ("#include <cooperative_groups.h>", "cooperative_groups.h"),
    ("#include <cuda_profiler_api.h>", "cuda_profiler_api.h"),
]:
    write("k.cu", f"__global__ void k() {{}}\n{text}\n")
    before = len(log())
    refused("compile k.cu", EINVAL, f"cpu device lacks {lack}")
    assert len(log()) == before + 1, log()
write("k.cu", "__global__ void k(int *a) { *a = 1 + < 2; }\n")
refused("compile k.cu", EINVAL, "compiler's words")
PY
}

@test "an error in a user's own header is not taken for a lack of cpu's" {
    once
    mkdir "$BATS_TEST_TMPDIR/include"
    echo 'int mine = undeclared;' >"$BATS_TEST_TMPDIR/include/cuda_mine.h"
    printf '#include "%s"\n__global__ void k() {}\n' "$BATS_TEST_TMPDIR/include/cuda_mine.h" >k.cu
    fails_with "cuda_mine.h:1.*undeclared" ctl compile k.cu
    same "$(grep -c lacks .log)" 0
}

@test "cpu refuses by name what it cannot run" {
    once
    echo '__global__ void k(int *out) { *out = __shfl_down_sync(~0u, *out, 1); }' >warp.cu
    echo '.version 7.0' >module.ptx
    ctl alloc out i32 1
    fails_with __shfl_down_sync ctl run warp.cu:k threads=32 out
    fails_with 'threads=1: .*(ptx|cpu)' ctl run module.ptx:k threads=1
}

@test "options are spelled as for nvcc, and a macro may have any name" {
    ctl alloc out i32 1
    printf '%s\r\n' '// gpufs: -O3 -I. -DT=int -D A=3 -DV="1 + 2" -DF -DB -UB -DNDEBUG // tuned' \
        '#ifndef B' '__global__ void k(T *out) { assert(!out); *out = A * (V) + F; }' '#endif' >k.cu
    ctl run k.cu:k grid=1 block=1 out
    same "$(value)" 10
    py <<'PY'
for option, cause in [("-Iinc", "inc/NAME"), ("-D", "lacks its value"), ("-DA='1", "quote"), ("--no-such", "")]:
    write("bad.cu", f"// gpufs: {option}\n__global__ void k() {{}}\n")
    refused("compile bad.cu", EINVAL, cause)
PY
}

@test "__has_include sees a header beside the source, and a buffer does not hide a standard one" {
    ctl alloc out i32 1
    echo '#define VALUE 6' >b.h
    echo 'my notes' >cstdint
    printf '%s\n' '#include <cstdint>' '#if !__has_include("none.h") && '\\ ' __has_include ( "b.h" )' '#include "b.h"' '#endif' \
        '__global__ void k(int32_t *out) { *out = VALUE; }' >k.cu
    ctl run k.cu:k grid=1 block=1 out
    same "$(value)" 6
}

@test "a kernel may have a C function's name, and a name that picks out no one kernel says why" {
    py <<'PY'
write("k.cu", """
__global__ void gamma(int *out) { *out = 4; }
__global__ void twin(int *) {}
__global__ void twin(float *) {}
""")
ctl("alloc out i32 1", "run k.cu:gamma grid=1 block=1 out")
equal(get("out"), [4])
refused("run k.cu:twin grid=1 out", EINVAL, "2 kernels are named")
refused("run k.cu:tiled<float, 16> grid=1 out", EINVAL, "quote it")
PY
}

@test "complex numbers, shaped and volatile dynamic shared memory, and scoped atomics run on every device" {
    py <<'PY'
write("k.cu", """
#include <cuComplex.h>
__global__ void k(cuComplex *z, unsigned *sum)
{
    extern __shared__ cuComplex rows[][2];
    rows[threadIdx.x][1] = z[threadIdx.x];
    __syncthreads();
    z[threadIdx.x] = cuCdivf(cuCfmaf(z[threadIdx.x], rows[3 - threadIdx.x][1], make_cuComplex(1, 2)), cuConjf(z[threadIdx.x]));
    atomicAdd_block(sum, __brev(threadIdx.x) >> 28);
}
__global__ void other(unsigned *sum)
{
    extern volatile __shared__ unsigned words[];
    words[1] = 100;
    *sum += words[1];
}
""")
z = put("z", noise("c64", 4))
ctl("alloc sum u32 1", "run k.cu:k grid=1 block=4 shared=64 z sum", "run k.cu:other grid=1 block=1 shared=8 sum")
close(get("z").view("f4"), ((z * z[::-1] + 1 + 2j) / z.conj()).astype("c8").view("f4"))
equal(get("sum"), [8 + 4 + 12 + 100])
PY
}

# bats test_tags=slow
@test "a source is compiled again when a header on the host changes, however it is reached" {
    py <<'PY'
os.mkdir(TMP / "lib")
write(TMP / "lib/outer.h", '#pragma once\n#include "../inner.h"\n')
write("by_path.cu", f'#include "{TMP}/lib/outer.h"\n__global__ void set(int *n) {{ *n = VALUE; }}\n')
write("by_option.cu", f'// gpufs: -I{TMP}/lib\n#include <outer.h>\n__global__ void set(int *n) {{ *n = -VALUE; }}\n')
ctl("alloc n i32 2")
for value in 1, 2:
    write(TMP / "inner.h", f"#define VALUE {value}\n")
    ctl("run by_path.cu:set threads=1 n[:1]", "run by_option.cu:set threads=1 n[1:]")
    equal(get("n"), [value, -value])
PY
}
