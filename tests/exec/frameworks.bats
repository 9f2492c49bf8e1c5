#!/usr/bin/env bats
# bats file_tags=slow,last
# Real programs give the same bits under `gpufs exec` as they do alone, though put to sleep at random moments.

load ../lib
load ../support/exec
load ../support/package

setup_file() { [[ $DEVICE == cpu ]] || mount_for_exec size=4G; }
teardown_file() { unmount_gpufs; }

setup() {
    need_gpu
    need_exec
    export CUDA_VISIBLE_DEVICES=$GPU WORKLOADS=$TESTS/exec/workloads
}

# sleeps_unharmed COMMAND...
sleeps_unharmed() {
    py "$@" <<'PY'
from cuda_program import *

command = sys.argv[1:]
alone = subprocess.Popen(command, stdout=subprocess.PIPE)
under = subprocess.Popen([os.environ["GPUFS"], "exec", "--name", NAME, *command], stdout=subprocess.PIPE)
slept, most, outside, refusals = 0, 0, 0, set()
while under.poll() is None:
    time.sleep(rng.random() / 10)
    try:
        most, outside = max(most, len(files())), max(outside, int(status(HOME)["outside"]))
        if role(under.pid) == "exec":
            start = time.monotonic()
            ctl(f"evict {NAME}", "sync", where=HOME.parent)
            slept += 1
            # On a crowded GPU a sleep is slow, and the program must still get on.
            time.sleep(min(5 * (time.monotonic() - start), 2))
    # Its directory and its row come after it starts, and they and `outside` go before it ends.
    except (OSError, KeyError, StopIteration) as error:
        refusals.add(str(error)[:200])
print(f"slept {slept} times, with up to {most} files and {outside} bytes outside", *refusals, sep="\n")
expected = alone.communicate()[0]
assert (under.communicate()[0], under.returncode, alone.returncode) == (expected, 0, 0) and expected
assert slept >= 3 and most > 0 and outside < 128 * MIB
eventually(lambda: not HOME.exists())
PY
}

@test "a program built by nvcc" {
    need nvcc
    nvcc -arch=native --default-stream per-thread -o runtime "$WORKLOADS/runtime.cu"
    sleeps_unharmed ./runtime
}

@test "a program built by nvcc that dies of an illegal access leaves its picture" {
    need nvcc
    cat >crash.cu <<'CU'
__global__ void paint(unsigned char *pixels, size_t pitch) { pixels[blockIdx.x * pitch + threadIdx.x] = blockIdx.x ^ threadIdx.x; }
int main()
{
    unsigned char *pixels;
    size_t pitch;
    cudaMallocPitch(&pixels, &pitch, 200, 100);
    paint<<<100, 200>>>(pixels, pitch);
    paint<<<100, 200>>>(nullptr, pitch);
    return cudaDeviceSynchronize() == cudaErrorIllegalAddress ? 42 : 1;
}
CU
    nvcc -arch=native -o crash crash.cu
    run "$GPUFS" exec --name "$NAME" --keep ./crash
    same "$status" 42
    py <<'PY'
from cuda_program import *

equal(picture(HOME / ".as/1.png"), np.arange(100)[:, None] ^ np.arange(200))
PY
}

@test "PyTorch trains with cuDNN, replays a graph, runs what it has compiled, and sends tensors through a queue" {
    need_module triton
    sleeps_unharmed "$PYTHON" "$WORKLOADS/with_torch.py" train graph compile queue
}

@test "PyTorch trains in expandable segments, and then shares them" {
    need_module torch
    PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True sleeps_unharmed "$PYTHON" "$WORKLOADS/with_torch.py" train graph queue
}

@test "CuPy" {
    need_module cupy
    sleeps_unharmed "$PYTHON" "$WORKLOADS/with_cupy.py"
}

@test "JAX" {
    need_module jax
    # Tuning would pick kernels by their times.
    XLA_FLAGS=--xla_gpu_autotune_level=0 XLA_PYTHON_CLIENT_MEM_FRACTION=0.02 \
        sleeps_unharmed "$PYTHON" "$WORKLOADS/with_jax.py"
}

@test "Numba" {
    need_module numba
    sleeps_unharmed "$PYTHON" "$WORKLOADS/with_numba.py"
}
