#!/usr/bin/env bats
# Input at each stated limit works, input past it is refused, and users' text stays text.
load ../lib
load ../support/mounted
export MOUNT_OPTIONS=size=256M

@test "a line may have 64 KiB, and an endless one is refused without being kept" {
    py <<'PY'
ctl("alloc a u8 1".ljust(65535))
before = proc_bytes(server(), "RssAnon")
with raises(EINVAL, E2BIG), opened(".ctl", os.O_WRONLY) as control:
    for _ in range(1000):
        os.write(control, b"note " + b"x" * MIB)
assert re.search("line|long", errors()[-1]) and proc_bytes(server(), "RssAnon") - before < 64 * MIB
with raises(EINVAL, E2BIG):
    ctl("alloc b u8 1".ljust(65540))
assert os.listdir() == ["a"]
PY
}

@test "sources, headers and modules have limits" {
    py <<'PY'
kernel = "__global__ void k() {}\n"
write("large.cu", kernel + "// padding\n" * 400000)
write("large.ptx", bytes(65 * MIB))
for number in range(70):
    write(f"h{number}.h", f'#include "h{number + 1}.h"\n' * (number < 69))
write("deep.cu", '#include "h0.h"\n' + kernel)
write("fine.cu", '#include "h10.h"\n' + kernel + "// padding\n" * 300000)
write("self.h", '#include "self.h"\n')
write("loop.cu", '#include "self.h"\n' + kernel)
for name, cause in (("large.cu", "4 MiB|4194304"), ("large.ptx", "64 MiB|67108864|cpu"), ("deep.cu", "64"), ("loop.cu", ".")):
    with raises(EINVAL, EFBIG, E2BIG):
        ctl(f"compile {name}")
    assert re.search(cause, errors()[-1]), errors()[-1]
ctl("compile fine.cu")
PY
}

@test "a compiler that never finishes is stopped at compile_timeout" {
    (
        mount_gpufs compile_timeout=3
        trap unmount_gpufs EXIT
        fresh_dir
        py <<'PY'
write("slow.cu", "#define E0 +0\n" + "".join(f"#define E{n + 1} E{n} E{n}\n" for n in range(40)) + "#if E40\n#endif\n")
with raises(EINVAL, ETIMEDOUT, ETIME):
    ctl("compile slow.cu")
assert re.search("timeout|seconds|memory", "".join(log())), log()
ctl("alloc a u8 1", "fill a 7")
assert read("a") == b"\7"
PY
    )
}

@test "an expression has limits on length, nesting and buffers" {
    py <<'PY'
ctl(*[f"alloc b{number} u8 4" for number in range(17)], "fill b0 1")
def names(count):
    return "+".join(f"b{number}" for number in range(1, count))
ctl("map o = " + "(" * 60 + "b0" + ")" * 60 + "+" + names(15))
equal(get("o"), [1] * 4)
for expression, cause in (("(" * 65 + "b0" + ")" * 65, "64"), ("b0" + "+1" * 5000, "8 KiB|8192"), ("b0+" + names(17), "16")):
    with raises(EINVAL, E2BIG):
        ctl(f"map o = {expression}")
    assert re.search(cause, errors()[-1].rpartition(": ")[2] if len(expression) < 99 else errors()[-1][-200:]), errors()[-1][-200:]
PY
}

@test "a name may pass 40 symlinks, and no more" {
    py <<'PY'
ctl("alloc link0 u8 1")
for number in range(41):
    os.symlink(f"link{number}", f"link{number + 1}")
ctl("fill link40 1")
refused("fill link41 2", ELOOP)
assert read("link0") == b"\1"
PY
}

@test "graphs, their commands and events are bounded" {
    py <<'PY'
def accepted(lines):
    for count, line in enumerate(lines):
        try:
            ctl(*line)
        except OSError as error:
            assert error.errno in (EINVAL, ENOSPC, E2BIG), error
            return count
ctl("begin g0")
assert accepted(["note step"] for _ in range(300)) == 256
ctl("end")
assert accepted([f"begin g{number}", "note step", "end"] for number in range(99)) == 64
ctl("reset")
assert accepted([f"record e{number}"] for number in range(5000)) == 4096
ctl("record e0", "begin g0", "note replaced", "end", "replay g0", "sync")
assert log()[-1] == "replaced"
PY
}

@test "a user may have 64 imports open" {
    py <<'PY'
def start(number):
    return os.open(f".as/a{number}.npy", os.O_WRONLY | os.O_CREAT)
imports = [start(number) for number in range(64)]
with raises(EMFILE, ENFILE, EBUSY, ENOSPC):
    start(64)
for file in imports:
    os.close(file)
def imported():
    with contextlib.suppress(OSError):
        np.save(".as/last.npy", np.arange(3))
    return os.listdir() == ["last"]
eventually(imported)
PY
}

@test "a small file that claims a huge size is refused before anything is allocated" {
    py <<'PY'
from pngs import *
def npy(shape):
    text = f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}, }}\n"
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode()
eventually(lambda: used() <= 2 * MIB)
write(f"/proc/{server()}/clear_refs", "5")
before = proc_bytes(server(), "VmHWM")
tail = chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND")
bomb = header(1, 1) + chunk(b"IDAT", zlib.compress(bytes(300 * MIB))) + chunk(b"IEND")
for name, file in (("a.png", header(2**31 - 1, 2**31 - 1) + tail), ("a.png", header(16384, 32769) + tail), ("a.png", header(15000, 15000) + tail),
                   ("a.png", bomb), ("a.npy", npy((2**40,))), ("a.npy", npy((2**40, 2**40))), ("a.npy", npy((10**30,))),
                   ("a.npy", b"\x93NUMPY\2\0\xff\xff\xff\x7f{" + bytes(99))):
    refused_import(f".as/{name}", file)
assert proc_bytes(server(), "VmHWM") - before < 64 * MIB and os.listdir() == []
PY
}

@test "points refuses more matches than its limit" {
    py <<'PY'
ctl("alloc a u8 4096x4097")
with raises(EINVAL, E2BIG, EFBIG, ENOSPC):
    ctl("points a found where a == 0")
assert re.search("16777216|2\\^24", errors()[-1]) and os.listdir() == ["a"]
PY
}

@test "the log keeps its newest 256 KiB, whatever notes and kernels print" {
    py <<'PY'
ctl(*[f"note {number} {'x' * 100}" for number in range(5000)], "sync")
numbers = [int(line.split()[0]) for line in log()]
assert len(read(".log")) <= 256 * 1024 and len(numbers) > 1000 and numbers == list(range(numbers[0], 5000))
kernels("basic.cu")
ctl("run basic.cu:greet grid=782 block=256 1 2", "note last", "sync")
assert len(read(".log")) <= 256 * 1024 and log()[-1] == "last"
PY
}

@test "newlines, quotes and terminal escapes in names stay text in the log, gpufs ls and generated code" {
    py <<'PY'
names = ["two\nerror: forged", "\x1b[2Jclear", 'quote"); #error x', "back\\", "bell\a\r"]
for number, name in enumerate(names):
    write(name, bytes([number]))
    os.symlink(name, f"n{number}")
ctl("map o = " + "+".join(f"n{number}" for number in range(len(names))))
assert read("o") == bytes([sum(range(len(names)))])
write('a"b\\.cu', '__global__ void k() { printf("\\033[31mred\\n"); }')
ctl("run 'a\"b\\.cu:k' grid=1 block=1", "note \x1b]0;title\a", "sync")
with raises(ENOENT):
    ctl("fill \x1b[2Jmissing 1")
with contextlib.suppress(OSError):
    write(".as/bad\nerror: forged.npy", b"not a NumPy file")
assert len(errors()) == 2 and any("red" in line for line in log()), log()
listing = subprocess.run([os.environ["GPUFS"], "ls"], capture_output=True, check=True).stdout
assert b"clear" in listing and b"\nerror: forged" not in listing
assert not re.search(b"[\0-\x08\x0b-\x1f]", listing + read(".log"))
PY
}

@test "events are freed by forget, and give way once their directory is gone" {
    py <<'PY'
os.mkdir("gone")
ctl(*(f"record fresh{number}" for number in range(4096)), "sync", where="gone")
refused("record mine", ENOSPC, "forget")
ctl("forget fresh0", "record mine")
refused("wait fresh0", ENOENT)
refused("forget fresh0", ENOENT, "no event or graph")
os.rmdir("gone")
ctl("record more", "wait mine", "begin mine", "note step", "end", "replay mine", "forget mine", "sync")
refused("replay mine", ENOENT)
assert log()[-2] == "step"
PY
}

@test "a refusal keeps its cause, however long the words that it quotes" {
    echo '__global__ void many(float **all) {}' >many.cu
    py <<'PY'
ctl("alloc some_buffer f32 1")
for count in 512, 513, 4000:
    refused(f"run many.cu:many threads=1 list:{','.join(['some_buffer'] * count)}", E2BIG, "limited to 512")
ctl(f"run many.cu:many threads=1 list:{','.join(['some_buffer'] * 511)}", "sync")
refused("alloc b f32 " + "1x" * 2000, EINVAL, "expected|axes")
PY
}

@test "a burst of printf that the log cannot hold says that it was cut" {
    cat >talk.cu <<<'__global__ void talk(int lines) { while (lines--) printf("line %d of many\n", lines); }'
    py <<'PY'
ctl("run talk.cu:talk grid=1 block=1 1000", "sync")
assert log() == [f"line {number} of many" for number in reversed(range(1000))]
ctl("run talk.cu:talk grid=1 block=1 200000", "sync")
assert re.match("warning: .*cut", log()[-1]), (len(log()), log()[-1])
PY
}
