#!/usr/bin/env bats
# Memory that no account shows, RAM that a GPU shares with the host, and the cost of looking for room.
load ../lib
load ../support/stand_in

setup() { use_stand_in; }

@test "a worker's context, modules, launches and plans each evict idle buffers from a full GPU" {
    use_its_cufft
    mount_with crowded,overheads devices=0:cpu managed=on
    cd 0
    py <<'PY'
calls = Path(os.environ["GPUFS_STAND_IN_LOG"])
signal = put("signal", noise("c64", 8), "memory=device")
ctl("alloc spectrum c64 8 memory=device", "alloc out c64 8 memory=device")
data = {}
def fill_the_gpu():
    before = status()["spilled"]
    while status()["spilled"] == before:
        name = f"idle{len(data)}"
        data[name] = put(name, noise("u8", 2 * MIB))
for line in "fft signal spectrum", "map out = signal":
    fill_the_gpu()
    refusals = calls.read_text().count("full\n")
    ctl(line, "sync")
    assert calls.read_text().count("full\n") > refusals, line
assert "launch cubin" in calls.read_text() and not errors(), errors()
np.testing.assert_allclose(get("spectrum"), np.fft.fft(signal), atol=1e-4)
for name, array in data.items():
    equal(get(name), array)
PY
}

@test "a worker that waits for room lets go of the evicted buffers that it has mapped" {
    mount_with crowded,overheads devices=0:cpu
    cd 0
    py <<'PY'
ctl("alloc small f32 4", f"alloc large u8 {12 * MIB} memory=managed", "map large = 1", "sync")
ctl("map small = 2", "sync")
assert info("large")["resident"] == "no" and not errors(), errors()
PY
}

@test "many buffers change places on a GPU that others have filled, and only what is in the way is evicted" {
    mount_with crowded devices=0:cpu managed=on
    cd 0
    py <<'PY'
from managing import *
data = {}
for directory in "ab":
    os.mkdir(directory)
    data |= {f"{directory}/{i}": make(f"{directory}/{i}", 2) for i in range(12)}
for directory in "abab":
    ctl(f"prefetch {directory}")
    assert all(resident(name) for name in data if name.startswith(directory))
    assert spilled() <= 20 * MIB
for name, array in data.items():
    equal(get(name), array)
PY
}

@test "with nothing to evict, a worker on a full GPU fails with the cause" {
    mount_with crowded,overheads devices=0:cpu
    "$GPUFS" ctl 0 alloc all u8 $((28 << 20))
    printf '%s\n' 'map all = 1' sync | fails_with "its memory is full" "$GPUFS" ctl 0
}

@test "a GPU in the host's RAM, cpu and the spill have one limit between them, which df counts once" {
    mount_with integrated devices=0:cpu spill=1G
    py <<'PY'
def size(path):
    space = os.statvfs(path)
    return space.f_blocks * space.f_frsize, space.f_bavail * space.f_frsize
ram = size("0")[0]
assert size(".") == (ram, ram)
data = put("0/kept", noise("u8", 8 * MIB), "memory=managed")
ctl(f"alloc most u8 {ram - 12 * MIB}", where="cpu")
assert size(".")[1] == size("0")[1] == size("cpu")[1] == 4 * MIB
for where in "0", "cpu":
    refused(f"alloc more u8 {6 * MIB}", ENOSPC, "RAM that the GPU shares", where=where)
refused("evict kept", ENOSPC, where="0")
assert status("0")["spilled"] == "0"
os.remove("cpu/most")
ctl("evict kept", "prefetch kept", where="0")
ctl(f"alloc most u8 {ram - 8 * MIB}", where="cpu")
equal(get("0/kept"), data)
PY
}

# Processor time is the server's own, whatever else the machine does. Each file costs a refusal far less than its making.
@test "with the spill full, a refused write does not try each of many small files" {
    mount_with "" devices=cpu managed=on,size=8M,spill=2M
    cd cpu
    py <<'PY'
def ticks():
    return sum(map(int, read(f"/proc/{server()}/stat").rsplit(b")", 1)[1].split()[11:13]))
ctl(f"alloc spilled u8 {2 * MIB}", "evict spilled")
start, files = ticks(), 8 * MIB // 256
with opened(".ctl") as control:
    for first in range(0, files, 1024):
        os.write(control, "".join(f"alloc f{number} u8 256\n" for number in range(first, first + 1024)).encode())
making = ticks() - start
for _ in range(10):
    with raises(ENOSPC):
        write("refused", bytes(2 * MIB))
refusing = ticks() - start - making
assert refusing < 3 * making, (making, refusing)
assert "spill" in errors()[-1]
os.remove("spilled")
ctl(f"alloc taken u8 {2 * MIB}")
assert int(status()["spilled"]) == 2 * MIB
PY
}
