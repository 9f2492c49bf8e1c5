"""The pause after a crash of the server, and what keeping records costs beside an earlier release."""

import os
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from suite.bench import GIB, KIB, MIB, ROUNDS, Bench, Case, Rows, control, median_time, read_keys, verify
from suite.loading import random_file, safetensors_header
from suite.mounts import Server
from suite.rows import Gap, Row, Target
from suite.transfers import Load

MODEL_TENSORS = 300
TURNS = 5
# A turn of some milliseconds is soon over, and varies by a third.
SHORT_TURNS = 25


def crash() -> float:
    """Seconds from the kill to the next server's first answer."""
    old, start = read_keys(".info")["server"], time.perf_counter()
    os.kill(int(old), signal.SIGKILL)
    while read_keys(".info")["server"] == old:
        pass
    return time.perf_counter() - start


def pause(work: str, limit: float) -> Row:
    before = read_keys(".info")["used"], os.statvfs(".").f_ffree
    seconds = statistics.median(crash() for _ in range(ROUNDS))
    verify((read_keys(".info")["used"], os.statvfs(".").f_ffree) == before, "something was lost")
    return Row(f"a crash with {work}", seconds, "s", {}, [Target(limit)])


def with_a_model(bench: Bench) -> Rows:
    shape = [bench.scaled(16 * 10**9) // MODEL_TENSORS // 2]
    header, size = safetensors_header({f"t{i}": shape for i in range(MODEL_TENSORS)})
    source = random_file(bench, "model.safetensors", len(header) + size)
    with source.open("r+b") as file:
        file.write(header)
    bench.run("gpufs", "load", source, "model")
    bench.run("bench-files", ".", 10, 1000)
    sample = Path("model/t7").read_bytes()
    yield pause(f"{size / 1e9:.3g} GB and 10,000 files", 1)
    verify(Path("model/t7").read_bytes() == sample, "a tensor changed")


def with_many_files(bench: Bench) -> Rows:
    each = bench.scaled(1000)
    bench.run("bench-files", ".", 1000, each)
    yield pause(f"{1000 * each:,} files", 3)


def creates(bench: Bench) -> dict[str, float]:
    count = 2000
    seconds = float(bench.run("bench-files", tempfile.mkdtemp(dir="."), 8, count // 8))
    return {"making a file of 1 KiB": seconds / count * 1e6}


def transfers(name: str, load: Load, bench: Bench) -> dict[str, float]:
    seconds = load.run(bench, "data", ["create", "write", "read"])
    return {f"{step}, {name}": load.rate(seconds[step]) for step in ("write", "read")}


def cached_map(_: Bench) -> dict[str, float]:
    Path("a").write_bytes(bytes(KIB))
    control("map o = a + 1", "sync")
    with open(".ctl", "wb", buffering=0) as ctl:
        seconds = median_time(lambda: ctl.write(b"map o = a + 1\nsync\n"), rounds=2000)
    verify(Path("o").read_bytes() == b"\1" * KIB, "map is wrong")
    return {"a cached map and sync": seconds * 1e6}


def in_turns(
    measure: Callable[[], dict[str, float]], turns: int, unit: str, ours: Path, theirs: Path
) -> Rows:
    figures: dict[Path, list[dict[str, float]]] = {ours: [], theirs: []}
    for turn in range(turns):
        for directory in (ours, theirs) if turn % 2 else (theirs, ours):
            os.chdir(directory)
            figures[directory].append(measure())
    os.chdir(ours)
    for work in figures[ours][0]:
        now, then = (statistics.median(each[work] for each in figures[side]) for side in (ours, theirs))
        yield Row(work, now, unit, {"the release": then}, [Target(0.95, "the release")])


def beside_the_release(bench: Bench) -> Rows:
    if not bench.release:
        yield Gap("beside an earlier release", "needs --release PROGRAM", failed=False)
        return
    size = bench.scaled(GIB)
    loads = {
        "1 MiB blocks": Load(size, MIB),
        "128 KiB blocks": Load(size, 128 * KIB),
        "16 MiB O_DIRECT": Load(size, 16 * MIB, "direct"),
    }
    release = Server(bench.release, Path(tempfile.mkdtemp(prefix="gpufs-bench-")), bench.device)
    try:
        release.mount()
        sides = Path.cwd(), release.point / bench.device
        for name, load in loads.items():
            yield from in_turns(partial(transfers, name, load, bench), TURNS, "GB/s", *sides)
        for measure in (creates, cached_map):
            yield from in_turns(partial(measure, bench), SHORT_TURNS, "µs", *sides)
    finally:
        release.stop()
        release.point.rmdir()


CASES = [
    Case("pause", with_a_model, 60, alone=True),
    Case("pause-many", with_many_files, 120, alone=True),
    Case("release", beside_the_release, 90, alone=True),
]
