#!/usr/bin/env bats
# `gpufs show` with options, its plots, and --watch.
load ../lib
load ../support/mounted

export LC_ALL=C.UTF-8 COLORTERM=truecolor COLUMNS=40 LINES=12

@test "show takes png's options, and makes no file" {
    printf '%s\n' 'alloc a f32 3,20,30' 'map a = @i * @i' 'png a shot cmap=turbo range=5%:95% slice=2 invert' | ctl
    same "$("$GPUFS" show a cmap=turbo range=5%:95% slice=2 invert)" "$("$GPUFS" show shot)"
    [[ $("$GPUFS" show a) != "$("$GPUFS" show shot)" ]]
    same "$(echo *)" "a shot"
    fails_with 'bad cmap "jet"' "$GPUFS" show a cmap=jet
    fails_with 'unexpected word "b"' "$GPUFS" show a b
    fails_with 'no slice 3' "$GPUFS" show a slice=3
    fails_with 'a picture already' "$GPUFS" show shot invert
}

@test "show plots one axis, with its range, every spike, and a mark at NaN" {
    py <<'PY'
def plot(*words, **variables):
    return subprocess.check_output([os.environ["GPUFS"], "show", *words], env=os.environ | variables, text=True).splitlines()
def dots(lines):
    cells = np.array([[max(ord(cell) - 0x2800, 0) for cell in line[13:].ljust(27)] for line in lines[:-2]])
    bits = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])
    return np.kron(cells, np.ones((4, 2), int)) & np.tile(bits, cells.shape) > 0
put("ramp", np.arange(10, 15, dtype="i2"))
lines = plot("ramp")
assert [lines[0].split()[0], lines[-3].split()[0], lines[-1].split()] == ["14", "10", ["0", "4"]] and len(lines) == 10
rows, columns = np.nonzero(dots(lines))
assert set(columns) == set(range(54)) and np.abs(31 - rows - columns * 31 / 53).max() < 1.2
assert plot("ramp", "range=0:20", "crop=2x1+3")[-1].split() == ["3", "4"]
assert "*" in plot("ramp", LC_ALL="C")[0]
long = np.zeros(540_000, "f4")
long[123_456], long[400_000] = 7, np.nan
put("long", long)
lines = plot("long")
assert lines[0].split()[0] == "7" and np.flatnonzero(dots(lines)[0]).tolist() == [12] and lines[-2][13:].index("x") == 20
PY
}

@test "show --watch redraws at each change and only then, outlives a removal, and ends at Ctrl-C" {
    need_plain_library
    py <<'PY'
from viewing import attached
from waiting import rests
ctl("alloc a u8 2,2 memory=pinned")
with open(TMP / "drawn", "wb") as out:
    watch = subprocess.Popen([os.environ["GPUFS"], "show", "--watch", "a"], stdout=out, stderr=out)
def frames():
    return re.findall(rb"\033\[H\033\[38;2;(\d+);", read(TMP / "drawn"))
try:
    eventually(lambda: frames() == [b"0"])
    ctl("fill a 50")
    eventually(lambda: frames() == [b"0", b"50"])
    eventually(lambda: rests(watch.pid))
    os.unlink("a")
    eventually(lambda: b"No such file" in read(TMP / "drawn"))
    ctl("alloc new u8 2,2 memory=pinned", "fill new 60", "sync")
    os.rename("new", "a")
    eventually(lambda: len(frames()) == 3)
    memory = attached("a", "u1", (2, 2))
    for value in (70, 80):
        memory[0, 0] = value
        eventually(lambda: frames()[-1] == b"%d" % value)
    assert frames() == [b"0", b"50", b"60", b"70", b"80"]
finally:
    watch.send_signal(2)
assert watch.wait() == 0
PY
}

@test "show --watch follows a slice, and stores through a shared mapping" {
    py <<'PY'
import mmap
ctl("alloc a u8 2,2,2", "sync")
with open(TMP / "drawn", "wb") as out:
    watch = subprocess.Popen([os.environ["GPUFS"], "show", "--watch", "a[1]"], stdout=out)
def draws(value):
    eventually(lambda: b"\033[H\033[38;2;%d;" % value in read(TMP / "drawn"))
try:
    draws(0)
    ctl("fill a 50")
    draws(50)
    with opened("a") as fd, mmap.mmap(fd, 8) as memory:
        for memory[4] in (60, 70):
            draws(memory[4])
finally:
    watch.send_signal(2)
assert watch.wait() == 0
PY
}

@test "show --watch leaves an evicted buffer where it is, and draws it when it is back" {
    printf '%s\n' 'alloc a u8 600x600' 'fill a 50' 'evict a' sync | ctl
    py <<'PY'
with open(TMP / "drawn", "wb") as out:
    watch = subprocess.Popen([os.environ["GPUFS"], "show", "--watch", "a"], stdout=out, stderr=out)
try:
    for times in 1, 2:
        eventually(lambda: read(TMP / "drawn").count(b"is evicted") == times)
        assert info("a")["resident"] == "no"
        ctl("prefetch a")
        eventually(lambda: read(TMP / "drawn").count(b"\033[H\033[38;2;50;") == times)
        ctl("evict a")
finally:
    watch.send_signal(2)
assert watch.wait() == 0
PY
}

@test "show does not wait for the end of a long replay" {
    printf '%s\n' 'alloc a f32 600x600' 'alloc v u8 5000' 'begin g' 'map a = @x' 'map v = @i' end 'replay g 4000000000' | ctl
    "$GPUFS" show a fit=20x20 | grep -q '255;255;255'
    "$GPUFS" show v | grep -q '^ *255 '
    same "$(value_of state .info)" busy
}
