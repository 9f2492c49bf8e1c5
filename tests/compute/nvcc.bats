#!/usr/bin/env bats
# Whole programs, which only nvcc compiles. With no GPU they go to the driver in tests/doubles/stand_in.
load ../lib

setup() {
    [[ -e $BUILD/stand-in/libcuda.so.1 ]] || skip "needs a build with the CUDA Toolkit"
    export XDG_CACHE_HOME=$BATS_TEST_TMPDIR/cache TMPDIR=$BATS_TEST_TMPDIR/tmp
    mkdir "$TMPDIR"
    PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
    need nvcc
}

teardown() { unmount_gpufs; }

# Mounts, and goes to a directory of the device, with the program and its header.
start() {
    mount_gpufs
    fresh_dir
    cp "$TESTS"/kernels/program.{cu,cuh} .
}

start_stand_in() {
    once
    export LD_LIBRARY_PATH=$BUILD/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} GPUFS_STAND_IN_LOG=$BATS_TEST_TMPDIR/calls
    DEVICE=1 start
}

# wrap_nvcc COMMAND: runs before each use of nvcc.
wrap_nvcc() {
    export GPUFS_NVCC=$BATS_TEST_TMPDIR/nvcc
    printf '#!/bin/sh\n%s\nexec %s "$@"\n' "$1" "$(command -v nvcc)" >"$GPUFS_NVCC"
    chmod +x "$GPUFS_NVCC"
}

launched() { sed -n 's/^launch //p' "$GPUFS_STAND_IN_LOG" | c++filt; }
no_scratch() { ! compgen -G "$TMPDIR/gpufs-*"; }

@test "a program's static, template and C kernels give the right results on a GPU" {
    need_gpu
    start
    py <<'PY'
data = put("a", noise("f32", 1000))
ctl("alloc n i32 1", "run program.cu:maths::scale<float> over=a a 2.5 count:a", "run program.cu:hidden grid=1 block=1 n",
    "run program.cu:plain grid=1 block=1 n 3")
equal(get("a"), data * np.float32(2.5))
equal(get("n"), [45])
PY
}

@test "nvcc compiles a program's kernels, whose arguments are checked, and runs none of its host code" {
    start_stand_in
    ctl compile program.cu >"$BATS_TEST_TMPDIR/listed"
    same "$(sort "$BATS_TEST_TMPDIR/listed")" "$(printf 'program.cu: %s\n' 'hidden(int*)' 'maths::scale<double>(double*, double, int)' 'plain(int*, short)')"
    py <<'PY'
ctl("alloc a f32 8", "alloc n i32 1", "run program.cu:maths::scale<float> over=a a 2.5 count:a", "run program.cu:hidden grid=2 block=1 n", "sync")
assert "never reads blockIdx.x" in log()[-1], log()
refused("run program.cu:maths::scale<float> over=a n 2.5 8", EINVAL, "float\\*.*is i32")
refused("run program.cu:hiden grid=1 n", ENOENT, "the source has .*hidden")
PY
    same "$(launched)" $'cubin void maths::scale<float>(float*, float, int)\ncubin hidden(int*)'
    [[ ! -e $XDG_CACHE_HOME/host-code-ran ]]
    no_scratch
}

@test "a GPU newer than nvcc is given PTX" {
    GPUFS_STAND_IN=new-gpu start_stand_in
    printf '%s\n' 'alloc n i32 1' 'run program.cu:plain grid=1 block=1 n 3' sync | ctl
    same "$(launched)" "ptx plain"
}

@test "nvcc is asked only where NVRTC cannot serve, and not again by a later mount" {
    wrap_nvcc "echo >>'$BATS_TEST_TMPDIR/runs'"
    start_stand_in
    cp "$TESTS/kernels/basic.cu" .
    printf '%s\n' 'alloc a f32 8' 'run basic.cu:add threads=8 a 1 8' | ctl
    fails_with "no buffer or function" ctl map 'a = no_such(a)'
    [[ ! -e $BATS_TEST_TMPDIR/runs ]]
    ctl run program.cu:hidden grid=1 block=1 ptr:a
    rm "$BATS_TEST_TMPDIR/runs"
    unmount_gpufs
    start_stand_in
    printf '%s\n' 'alloc n i32 1' 'run program.cu:hidden grid=1 block=1 n' | ctl
    [[ ! -e $BATS_TEST_TMPDIR/runs ]]
}

@test "a mistake in a program is shown in nvcc's words alone, with its file and line" {
    start_stand_in
    echo '__device__ int wrong() { return no_such_name; }' >>program.cuh
    fails_with "program.cuh\($(wc -l <program.cuh)\): error: .*no_such_name" ctl compile program.cu
    same "$(grep -c error .log)" 2
}

@test "nvcc takes the options that tune code, and none that would run a command" {
    start_stand_in
    py <<'PY'
program = "#include <vector>\n#if TILE != 4 || __cplusplus != 201402L\n#error\n#endif\n__global__ void k() {}\n"
write("k.cu", f"// gpufs: -DTILE=4 -std=c++14 --use_fast_math --expt-relaxed-constexpr -maxrregcount=32\n{program}")
ctl("run k.cu:k grid=1 block=1", "sync")
for option in ("-run", "-ccbin=touch", "-Xcompiler=-v", f"'-I/$(touch {TMP}/ran)'", f"'-std=c++17;touch {TMP}/ran'"):
    write("k.cu", f"// gpufs: {option}\n{program}")
    refused("compile k.cu", EINVAL, "does not give nvcc the option")
assert not (TMP / "ran").exists()
PY
}

@test "without nvcc, the error says that it would help, and a wrong name is still told apart" {
    GPUFS_NVCC=/no/nvcc start_stand_in
    fails_with "needs nvcc, which is not at /no/nvcc" ctl compile program.cu
    echo '__global__ void k() {}' >k.cu
    fails_with 'no kernel "j"; the source has k' ctl run k.cu:j grid=1
}

@test "a compile that is killed leaves no temporary file" {
    # shellcheck disable=SC2016
    wrap_nvcc 'mktemp; touch "$XDG_CACHE_HOME/started"; sleep 600'
    start_stand_in
    "$GPUFS" ctl . compile program.cu 3>&- &
    eventually test -e "$XDG_CACHE_HOME/started"
    kill $!
    eventually no_scratch
    same "$(ls "$TMPDIR")" "${MNT##*/}"
}

@test "both compilers lay out a struct as C does, and name the variables that a launch fills" {
    GPUFS_STAND_IN=values start_stand_in
    py <<'PY'
import struct
source = read(TESTS / "kernels/arguments.cu").decode()
rows = put("rows", noise("f32", (2, 3)), "layout=pitched")
put("five", np.array([5], "i4"))
ctl("alloc out f64 18")
for host_code in ("", "#include <vector>\n"):
    write("k.cu", host_code + source)
    ctl("run k.cu:unpack grid=1 block=1 {{65},2.5,{-3,200},{4,5,6},{{7,8},{9}},-100,{1}} 7 {2,3} {-1,1} out",
        "run k.cu:weigh grid=1 block=6 constant:weights=rows ptr:out", "run k.cu:weigh grid=1 block=6 constant:hidden::offset=five ptr:out", "sync")
    noted = re.findall(r"^(?:argument|variable) (.*)", read(TMP / "calls").decode(), re.MULTILINE)
    assert noted == [struct.pack("bdh6xB7x3f4ib3x", 65, 2.5, -3, 200, 4, 5, 6, 7, 8, 9, 0, -100).hex(), rows.tobytes().hex(), "05000000"], noted
    write(TMP / "calls", "")
PY
}

@test "cooperative asks the driver for such a launch, and one too large says so" {
    start_stand_in
    cp "$TESTS/kernels/cooperative.cu" .
    printf '%s\n' 'alloc a i32 64' 'run cooperative.cu:reverse grid=2 block=32 cooperative a' sync | ctl
    same "$(grep -c ^cooperative "$GPUFS_STAND_IN_LOG")" 1
    printf '%s\n' 'run cooperative.cu:reverse grid=1000 block=32 a cooperative' sync | fails_with "give a smaller grid=" ctl
}
