#!/usr/bin/env bats
# A buffer's version, and looking at it while a long replay writes it.
load ../lib
load ../support/busy

@test "version changes with every way of writing, never repeats, and stays over reads" {
    py <<'PY'
put("v", np.zeros((4, 4), "f4"))
put("w", np.ones((4, 4), "f4"))
array = read(".as/w.npy")
def remake():
    os.unlink("v")
    ctl("alloc v f32 4,4")
changes = [
    lambda: write("v", b"\1"), lambda: os.truncate("v", 0), lambda: write(".as/v.npy", array), remake,
    *(lambda line=line: ctl(line, "sync") for line in ("fill v 2", "map v = v + 1", "copy w v", "transpose w v", "resize v 5,5")),
    lambda: os.rename("w", "v"),
]
seen = [info("v")["version"]]
for change in changes:
    change()
    seen.append(info("v")["version"])
    get("v"), stats("v"), read(".as/v.png"), ctl("map a = v(0, 0)", "sync")
    assert info("v")["version"] == seen[-1]
assert len(set(seen)) == len(seen), seen
PY
}

@test "looks get in between the rounds of a long replay, and .info shows its progress" {
    py <<'PY'
from looking import look_at_stats
ctl("alloc pair u32 2x1", "begin g", "map pair = pair + (@x == 0)", hold("b", 2), "map pair = pair + (@x == 1)", "end")
ctl("replay g 4000000000", "fill pair 0")
def done(facts):
    return int(facts["progress"].removesuffix("/4000000000"))
counts, versions = [], set()
for _ in range(5):
    before, seen, after = done(status()), look_at_stats("pair"), done(info("pair"))
    assert before <= seen["min"] == seen["max"] <= after, seen
    counts.append(seen["min"])
    versions.add(info("pair")["version"])
    eventually(lambda: done(status()) > after)
assert counts == sorted(set(counts)) and len(versions) > 1
readers = [blocked(shell(f"exec cat {name}", stdout=subprocess.DEVNULL)) for name in ("pair", ".as/pair.npy", ".as/pair.png", ".as/pair.stats")]
ctl("reset")
assert [reader.wait() for reader in readers] == [0, 0, 0, 0]
assert "progress" not in status() | info("pair")
PY
}

@test "a replay that is looked at loses no round, and what follows it still waits for the last" {
    py <<'PY'
from looking import look_at_stats
ctl("alloc c u32 1", "begin g", hold("b", 2), "run faults.cu:bump grid=1 block=1 a", "end")
launches = int(status()["launches"])
ctl("replay g 1500", "run faults.cu:late_copy grid=1 block=1 a c 0")
looks = 0
while look_at_stats("a")["max"] < 1500:
    looks += 1
assert looks > 0 and get("a")[0] == get("c")[0] == 1500
assert int(status()["launches"]) - launches == 2 * 1500 + 1 + looks + 1
ctl("replay g 30")
assert look_at_stats("a")["max"] == 1530
PY
}

@test ".stats gives the result of a long replay, and never a round in the middle" {
    py <<'PY'
ctl("begin g", hold("b", 100), "run faults.cu:bump grid=1 block=1 a", "end", "fill a 0", "replay g 30")
assert stats("a")["max"] == 30
PY
}

@test "other users' looks get in too, and none passes a resize" {
    need_root
    py <<'PY'
from looking import look_at_stats
os.chmod("b", 0o666)
ctl("begin g", hold("b", 2, 7), "run faults.cu:bump grid=1 block=1 a", "end", "replay g 4000000000")
with user(ANN):
    assert look_at_stats("a")["max"] > 0 and look_at_stats("b")["max"] == 7
ctl("resize a 3 fill=9")
waiting = fork_until_waiting(lambda: equal(look_at_stats("a")["count"], 3))
look_at_stats("b"), look_at_stats("b")
assert not is_gone(waiting)
ctl("reset")
join(waiting)
PY
}

@test "a look waits for a read of its file that has not ended" {
    py <<'PY'
from concurrent.futures import ThreadPoolExecutor
from looking import ask_for_stats
put("v", np.ones(4, "f4"))
with opened(view("v", "info"), os.O_RDONLY) as fd, ThreadPoolExecutor(1) as pool:
    looks = pool.submit(lambda: {ask_for_stats(fd) for _ in range(300)})
    while not looks.done():
        os.pread(fd, 100, 0)
    (size,) = looks.result()
    assert os.pread(fd, size, 0).startswith(b"count 4\n")
PY
}
