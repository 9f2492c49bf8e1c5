#!/usr/bin/env bats
# The CUDA back end, the client library and doctor against the driver in tests/doubles/stand_in, with the real NVRTC.

load ../lib
load ../support/stand_in

setup() {
    use_stand_in
    export XDG_CACHE_HOME=$BATS_TEST_TMPDIR/cache
    data=$BATS_TEST_TMPDIR/data
    head -c 5000000 /dev/urandom >"$data"
}

calls() { grep -c "^$1" "$GPUFS_STAND_IN_LOG" || true; }

# doctor_with SWITCHES: the lines about GPUs.
doctor_with() { GPUFS_STAND_IN=$1 "$GPUFS" doctor | grep -E '^[a-z]+ +GPU' | tr -s ' '; }

copy_both_ways() {
    py <<'PY'
for here, there in ("01", "10"):
    for layout in ("linear", "pitched"):
        for shape in [(3_000_001,), (37, 1001), (5, 1, 77), (3, 20, 45)]:
            if layout == "pitched" and len(shape) == 1:
                continue
            data = put(f"{here}/a", noise("u16", shape), f"layout={layout}")
            for into in ("linear", layout):
                ctl(f"alloc b u16 {spell(shape)} layout={into}", f"copy ../{here}/a b", "sync", where=there)
                equal(get(f"{there}/b"), data, (here, layout, shape, into))
                os.remove(f"{there}/b")
            with opened(f"{here}/a") as source, opened(f"{there}/c", os.O_RDWR | os.O_CREAT) as target:
                assert os.copy_file_range(source, target, data.nbytes - 6, 6, 0) == data.nbytes - 6
            assert read(f"{there}/c") == data.tobytes()[6:]
            os.remove(f"{there}/c")
            os.remove(f"{here}/a")
PY
}

@test "GPUs with no peer access copy rows and boxes to each other" {
    mount_with ""
    copy_both_ways
    (($(calls "peer row") > 0 && $(calls "peer box") > 0))
}

@test "GPUs that claim peer access and then refuse it copy too" {
    mount_with peer-limit
    copy_both_ways
}

@test "peers copy directly, and ask the driver nothing more" {
    mount_with peers
    copy_both_ways
    same "$(calls peer) $(calls owner)" "0 0"
}

@test "a mount of one GPU never asks whose memory it copies" {
    mount_gpufs devices=1:cpu
    cp "$data" "$MNT/1/a"
    "$GPUFS" ctl "$MNT/1" copy a b
    cmp "$data" "$MNT/1/b"
    same "$(calls owner)" 0
}

@test "rows of two widths pass between GPUs through the host, when the second GPU is full" {
    mount_with "" size=4M
    py <<'PY'
data = put("0/a", noise("u8", (3000, 1000)), "layout=pitched")
ctl("alloc b u8 6000,500 layout=pitched", where="1")
with opened("0/a") as source, opened("1/b") as target:
    assert os.copy_file_range(source, target, data.nbytes) == data.nbytes
equal(get("1/b"), data.reshape(6000, 500))
PY
    same "$(calls peer)" 0
}

@test "every way to change an evicted buffer uses a lane that reaches it" {
    need_root
    mount_with "" managed=on,size=16M
    py <<'PY'
os.chdir("0")
for layout in "linear", "pitched":
    data = put("a", noise("u16", (3000, 3001)), f"layout={layout}")
    ctl("copy a b", "fill b 258", "sync")
    assert (get("b") == 258).all()
    ctl("copy a a to=+1+1 size=2000x2000", "resize a 3005x3002 fill=7", "sync")
    data[1:2001, 1:2001] = data[:2000, :2000].copy()
    data = resized(data, (3002, 3005), 7)
    equal(np.load(".as/a.npy"), data)
    ctl("reshape a u16 3005,3002 layout=pitched", "resize a 500x600")
    data = data.reshape(3005, 3002)[:600, :500]
    for change in ("shrink a", "reshape a u16 500,600 layout=pitched", "reserve a 700x600", lambda: os.chown("a", ANN, -1),
                   lambda: os.rename("a", "../1/a") or ctl("evict ../1/a") or os.rename("../1/a", "a")):
        ctl("evict a", "sync")
        change() if callable(change) else ctl(change)
        assert read("a") == data.tobytes(), change
    ctl("evict a", "sync")
    assert subprocess.check_output([f"{os.environ['BUILD']}/test-attach", "-c", "dump", "a"]) == data.tobytes()
    os.truncate("a", 1000)
    assert read("a") == data.tobytes()[:1000].ljust(data.nbytes, b"\0")
    os.remove("a"), os.remove("b")
PY
}

@test "when other programs fill the GPU, managed buffers give way, and what cannot fit is refused" {
    mount_with crowded managed=on
    py <<'PY'
os.chdir("0")
data = {name: put(name, noise("u8", 20 * MIB)) for name in "ab"}
assert info("a")["resident"] == "no"
ctl(f"copy b b to=+1 size={20 * MIB - 1}", "sync")
data["b"][1:] = data["b"][:-1].copy()
def ask(folder):
    os.mkdir(folder)
    for _ in range(20):
        refused(f"alloc x u8 {64 * MIB} memory=device", ENOSPC, where=folder)
join(*(fork(ask, folder) for folder in "cde"))
for name, array in data.items():
    equal(get(name), array)
PY
}

@test "one GPU's eviction takes the host memory that another's buffers only keep" {
    mount_with "" spill=10M
    py <<'PY'
data = {name: put(name, noise("u8", 8 * MIB)) for name in ("0/a", "1/a")}
ctl("evict a", "prefetch a", where="0")
ctl("evict a", where="1")
for name, array in data.items():
    equal(get(name), array)
PY
}

@test "attached memory can be read from a peer GPU" {
    mount_with peers
    cp "$data" 0/a
    cp "$data" 1/a
    "$BUILD/test-peer" 0/a 1 | cmp - "$data"
    "$BUILD/test-peer" 1/a 0 | cmp - "$data"
}

@test "attaching works where a peer cannot be given the memory" {
    mount_with ""
    cp "$data" 1/a
    for switches in "" peer-limit; do
        GPUFS_STAND_IN=$switches "$BUILD/test-peer" 1/a 1 | cmp - "$data"
        GPUFS_STAND_IN=$switches fails_with "device 0 cannot reach" "$BUILD/test-peer" 1/a 0
    done
}

@test "a pack's buffers attach at their offsets, read-only or as copies, on the GPU and its peer" {
    mount_with peers
    mkdir cpu/source
    cp "$data" cpu/source/big
    echo small >cpu/source/small
    "$GPUFS" load cpu/.as/source.safetensors 1/m
    for option in -r -c; do
        "$BUILD/test-attach" "$option" dump 1/m/{small,big} | cmp - <(cat cpu/source/{small,big})
    done
    "$BUILD/test-peer" 1/m/small 0 | cmp - cpu/source/small
    fails_with "CUDA cannot copy" "$BUILD/test-attach" -r store 1/m/small <<<SMALL
    "$BUILD/test-attach" -c store 1/m/small <<<SMALL
    cmp 1/m/small cpu/source/small
}

@test "memory of two GPUs outlives the server, and can then grow, move and be attached" {
    export SERVER_MAY_DIE='signal 9'
    mount_with peers managed=on
    py <<'PY'
kinds = {"small": ((30, 70), ""), "large": ((1500, 1000), ""), "pitched": ((900, 1001), "layout=pitched"),
         "pinned": ((900, 1000), "memory=pinned"), "evicted": ((1500, 1000), "")}
data = {f"{gpu}/{name}": put(f"{gpu}/{name}", noise("u16", shape), more) for gpu in "01" for name, (shape, more) in kinds.items()}
for gpu in "01":
    ctl("evict evicted", "sync", where=gpu)
for more_rows in (2000, 3000):
    crash()
    for path, array in data.items():
        equal(get(path), array, path)
        if "pitched" not in path:
            assert subprocess.check_output([f"{os.environ['BUILD']}/test-attach", "-c", "dump", path]) == array.tobytes(), path
    for here, there in ("01", "10"):
        ctl(f"resize large {more_rows},1000", f"copy ../{there}/evicted other", "prefetch evicted", "evict large", "sync", where=here)
        data[f"{here}/large"] = resized(data[f"{here}/large"], (more_rows, 1000), 0)
        data[f"{here}/other"] = data[f"{there}/evicted"]
crash()
for path, array in data.items():
    equal(get(path), array, path)
    os.remove(path)
eventually(lambda: used("0") == used("1") == 0)
PY
}

@test "attaching finds the right MIG instance" {
    mount_with mig
    cp "$data" 1/a
    "$BUILD/test-attach" dump 1/a | cmp - "$data"
}

# bats test_tags=slow
@test "NVRTC compiles the built-in kernels and the examples, and never loads the driver" {
    mount_with ""
    cp "$TESTS"/../docs/examples/*.cu "$TESTS"/kernels/{arrays,basic,shared}.cu 0
    cd 0
    py <<'PY'
types = "u8 i8 u16 i16 u32 i32 u64 i64 f16 bf16 f32 f64 bool".split()
ctl(*(f"alloc {name}s {name} 8x4" for name in types))
ctl("map f64s = " + " + ".join(f"{name}s" for name in types[:8]))
ctl("map f16s = " + " + ".join(f"{name}s" for name in types[8:] if name != "f64") + " + sample(u8s, @x / 2.0, @y)")
ctl("map u8s = pow(i32s, 2) + max(u32s * u32s, 0) % 7 + sqrt(i64s(@x + 1, @y))", "map bf16s = sin(f32s)")
ctl("transpose u8s t1", "transpose f64s t8", "points f32s found where f32s > 1", "sync")
ctl("begin g", "fill u8s 1", "end")
for name in ("u8", "i64", "f16", "f64"):
    ctl(f"hist {name}s counts", "sync")
ctl("alloc z c128 9,5", "alloc wide f32 64,4096", "alloc tiny f8e4m3 64")
for number, line in enumerate(["sum(wide) axis=0", "sum((wide - wide[0]) * wide) axis=1", "nanmean(i64s * i64s)", "nanstd(z) axis=0", "mean(z)",
                               "argmin(i64s - u64s) axis=0", "nanmax(z)", "std(u32s)", "all(tiny)"]):
    ctl(f"reduce r{number} = {line}", "sync")
ctl(*(f"compile {source}" for source in Path().glob("*.cu")))
assert not errors(), errors()
PY
    for kernel in evaluate transpose reduce hist; do
        grep "^launch cubin .*$kernel" "$GPUFS_STAND_IN_LOG"
    done
    same "$(calls loaded)" 2 # by the server and the runner
}

# bats test_tags=slow
@test "NVRTC compiles the kernels that sort, sum along an axis, select, label, weigh and append" {
    mount_with ""
    cd 0
    py <<'PY'
ctl("alloc f f32 30,5000", "alloc h f16 9,9", "alloc u u16 100,64,64", "alloc z c128 7,9000", "alloc q i64 5,5")
for number, line in enumerate(["sort f @", "sort q @ indices", "sort h @", "cumsum z @ axis=0", "cumsum h @", "label u @", "hist u @ weights=u",
                               "reduce @ = median(u) axis=0", "reduce @ = nanquantile(f) q=0.1", "reduce @ = median(q * q)",
                               "map @ = where(u, clip(u, 1, 2.5), clip(u, 1, 3))", "begin g\nappend h @\nend"]):
    ctl(line.replace("@", f"out{number}"), "sync")
assert not log(), log()
PY
    for kernel in sort cumsum label hist select; do
        grep "cubin .*$kernel" "$GPUFS_STAND_IN_LOG"
    done
}

@test "NVRTC compiles slices, broadcasts, random and complex numbers and 8-bit floats" {
    mount_with ""
    cd 0
    py <<'PY'
ctl("alloc a f32 512,512", "alloc img u8x4 512x512", "alloc z c64 512", "alloc w c128 512", "alloc e f8e4m3 512", "alloc p f8e8m0 512")
ctl("map o = a - a[0] * a[:,:1] + a[::-1,::-1] + uniform(1)", "map img[1:,1:,:3] = img[1:,:-1,1:] + a[::2](@x,@y) + normal(0.5)")
ctl("map z = (z * conj(w) / 2j + exp(z) - sqrt(w) * log(w) + pow(z, 2)) * (abs(z) > arg(w) ? real(z) : imag(w)) + sample(z, 0.5) + normal(1)")
ctl("map e = p + e", "map p[1:] = e[1:]", "copy a[:,::2] half", "fill img[...,0] 1", "points img[::2] found where img[::2] > a[0]", "sync")
assert not log(), log()
PY
    (($(calls "launch cubin .*evaluate") == 9))
}

# bats test_tags=slow
@test "a GPU compiles in the numbers that change how it rounds, and no others" {
    mount_with ""
    cd 0
    py <<'PY'
from changing import compilations
ctl("alloc a f32 9", "alloc b f32 9", "map o = a * (1 - 0.3) + b / 3.0")
before = compilations()
ctl("map o = a * (2 - 0.6) + b / 0.7")
assert compilations() == before
ctl("map o = a * (2 - 1.0) + b / 0.7", "map o = a * (2 - 0.6) + b / 0.25")
assert compilations() == before + 2
PY
}

@test "NVRTC compiles the kernels that encode a picture, and the threads step in when those give none" {
    mount_with ""
    cd 0
    py <<'PY'
data = put("a", noise("u8", (600, 700)))
ctl("map warm = a", "sync", "png a shot invert")
equal(picture("shot"), 255 - data)
assert not log(), log()
PY
    same "$(calls "launch cubin .*5paint") $(calls "launch cubin .*3png")" "1 4"
}

@test "NVRTC's complaints about an expression become the same one line as g++'s" {
    mount_with ""
    cd 0
    py <<'PY'
import mistakes
mistakes.check()
PY
}

@test "cuFFT is told where the values of each pass lie, and a plan is made once" {
    use_its_cufft
    mount_with ""
    cd 0
    py <<'PY'
for name, shape, axes in [("c64", (6, 5), (0, 1)), ("c128", (3, 4, 5), (1,)), ("c64", (7, 3, 2), (1,)), ("c64", (2, 3, 4, 5), (0, 1, 3)),
                          ("c64", (2, 3, 2, 3), (0, 1, 2, 3)), ("f32", (3, 4, 7), (1, 2)), ("f64", (5, 6), (1,))]:
    data = put("a", noise(name, shape))
    ctl(*[f"fft a s axis={spell(axes)}"] * 2)
    # The stand-in runs no kernel, so nothing mirrors the first half of a real transform.
    known = np.s_[..., : shape[-1] // 2 + 1] if name[0] == "f" else ...
    np.testing.assert_allclose(get("s")[known], np.fft.fftn(data, axes=axes)[known], atol=1e-4)
    os.remove("a"), os.remove("s")
PY
    same "$(calls plan)" 9
}

@test "a transform that has no room to turn its axes is done where it lies" {
    use_its_cufft
    mount_with "" size=2M
    cd 0
    py <<'PY'
data = put("a", noise("c64", (160, 2, 210)))
ctl("fft a s axis=1")
np.testing.assert_allclose(get("s"), np.fft.fft(data, axis=1), atol=1e-4)
PY
}

@test "a GPU newer than NVRTC is given PTX, and one too old is refused with the reason" {
    mount_with new-gpu
    printf '%s\n' 'alloc a u8 4' 'map a = 1' sync >1/.ctl
    same "$(calls "launch ptx")" 1
    unmount_gpufs
    mount_with old-gpu
    "$GPUFS" ctl 1 alloc a u8 4
    fails_with "no longer compiles for sm_30" "$GPUFS" ctl 1 map a = 1
}

@test "in exclusive-process mode files work, and a kernel fails with the reason" {
    mount_with exclusive
    cp "$data" 1/a
    cmp "$data" 1/a
    printf '%s\n' 'map a = 1' sync | fails_with "exclusive-process.*nvidia-smi -c DEFAULT" "$GPUFS" ctl 1
}

@test "doctor passes good GPUs, and makes no context" {
    same "$(doctor_with "")" $'ok GPU\nok GPU compiler'
    same "$(doctor_with new-gpu)" $'ok GPU\nok GPU compiler'
    same "$(calls context)" 0
}

@test "doctor names the GPU that cannot export, that is in another mode, or that is too old for NVRTC" {
    doctor_with no-export | grep '^warning GPU: device 1 (Stand-in 1): .*cannot share its memory'
    doctor_with exclusive | grep '^warning GPU: device 1 (Stand-in 1): .*exclusive-process'
    doctor_with prohibited | grep '^warning GPU: device 1 (Stand-in 1): .*prohibited'
    doctor_with old-gpu | grep '^warning GPU compiler: device 1 (Stand-in 1): .*no longer compiles for sm_30'
}

@test "doctor names a driver that is too old" {
    doctor_with driver=11040 | grep '^warning GPU: .*serves CUDA 11.4, and this gpufs needs 1[1-9]'
    # Which of the two warnings this gets depends on the Toolkit.
    doctor_with driver=12020 | grep '^warning GPU: .*serves CUDA 12.2.*install'
}
