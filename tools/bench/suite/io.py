"""Reads and writes through the filesystem, beside an empty FUSE server, tmpfs, the pinned copy and others."""

import math
import os
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from suite.bench import Bench, Case, Rows, call, control, read_keys, verify
from suite.measure import GIB, KIB, MIB, ROUNDS, median_time, size_name, timed
from suite.mounts import empty_server
from suite.rows import PINNED, Gap, Row, Target

Seconds = dict[str, float]  # by step
EMPTY = "empty server"
LIMIT = Target(0.9, EMPTY)

SPIN = """
__global__ void spin(unsigned *out, unsigned long long steps)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x, x = i;
    while (steps--)
        x = (x ^ (x >> 7)) * 747796405u + 1;
    out[i] = x;
}
"""


@dataclass
class Load:
    size: int  # for each client
    block: int
    mode: str = "plain"  # or "direct" for O_DIRECT
    clients: int = 1

    def run(self, bench: Bench, path: str | Path, steps: list[str], *flags: str) -> Seconds:
        """Gives the median time of each kind of step."""
        seconds = defaultdict(list)
        said = bench.run("bench-io", *flags, path, self.clients, self.size, self.block, self.mode, *steps)
        for step, took in map(str.split, said.splitlines()):
            seconds[step].append(float(took))
        return {step: statistics.median(times) for step, times in seconds.items()}

    def rate(self, seconds: float) -> float:
        return self.clients * self.size / seconds / 1e9


def run_empty(bench: Bench, load: Load, steps: list[str], kept: int = 0) -> Seconds:
    """Gives the best that a server that stores only `kept` bytes does at each step, whether it sleeps or polls."""
    threads = min(len(os.sched_getaffinity(0)), 16) if load.mode == "direct" else 1
    runs = []
    for poll_microseconds in (0, 30 if threads > 1 else 1000):
        with empty_server(bench.build / "bench-empty", threads, poll_microseconds, kept) as point:
            runs.append(load.run(bench, point / "data", steps, "--unchecked"))
    return {step: min(run[step] for run in runs) for step in runs[0]}


def run_columns(
    bench: Bench, load: Load, first: list[str], repeated: list[str]
) -> Generator[Gap, None, tuple[Seconds, dict[str, Seconds]]]:
    """Gives gpufs's times, and each column's. Further columns tend to be slow, and get a single round."""
    ours = load.run(bench, "data", first + repeated * ROUNDS)
    steps = [step for step in repeated if step != "create"] * ROUNDS
    columns = {EMPTY: run_empty(bench, load, steps)}
    if not bench.on_gpu:
        columns["storing server"] = run_empty(bench, load, steps, load.size)
    for name, folder in ({"tmpfs": bench.tmpfs} | bench.others).items():
        try:
            with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
                rounds = 1 if name in bench.others else ROUNDS
                columns[name] = load.run(bench, Path(scratch, "data"), first + repeated * rounds)
        except OSError as error:
            yield Gap(f"the column {name}", str(error), failed=False)
    return ours, columns


def against_vramfs(bench: Bench) -> list[Target]:
    return [Target(3, name) for name in bench.others if "vramfs" in name]


def sequential(work: str, full: Load, bench: Bench, creating: bool = False) -> Rows:
    load = replace(full, size=bench.scaled(full.size))
    first, repeated = ([], ["create", "write", "read"]) if creating else (["create"], ["write", "read"])
    ours, columns = yield from run_columns(bench, load, first, repeated)

    def rates(step: str) -> dict[str, float]:
        return {name: load.rate(seconds[step]) for name, seconds in columns.items() if step in seconds}

    for step in ("write", "read"):
        beside = rates(step) | bench.pinned(step)
        # A server that stores nothing can outrun the bus.
        bus_is_less = 0.75 * beside.get(PINNED, math.inf) < LIMIT.bound * beside[EMPTY]
        limit = Target(0.75, PINNED) if load.mode == "direct" and bus_is_less else LIMIT
        targets = [limit, *against_vramfs(bench)]
        yield Row(f"{step}, {work}", load.rate(ours[step]), "GB/s", beside, targets)
    if creating:
        beside = {"overwriting": load.rate(ours["write"])} | rates("create")
        targets = [Target(0.9, "overwriting"), *against_vramfs(bench)]
        yield Row(f"write a new file, {work}", load.rate(ours["create"]), "GB/s", beside, targets)


def like_dd(block: int, bench: Bench) -> Rows:
    load = Load(bench.scaled(GIB), block)
    ours, columns = yield from run_columns(bench, load, ["create", "read"], ["reread"])
    beside = {name: load.rate(seconds["reread"]) for name, seconds in columns.items()}
    work = f"read, {size_name(block)} blocks, as dd does"
    yield Row(work, load.rate(ours["reread"]), "GB/s", beside, [LIMIT, *against_vramfs(bench)])


def random_reads(bench: Bench) -> Rows:
    ours, columns = yield from run_columns(bench, Load(bench.scaled(GIB), MIB), ["create"], ["random"])
    beside = {name: seconds["random"] * 1e6 for name, seconds in columns.items()}
    targets = [Target(30), Target(20), *against_vramfs(bench)]
    yield Row("random 4 KiB read", ours["random"] * 1e6, "µs", beside, targets)


def pitched(bench: Bench) -> Rows:
    height = bench.scaled(1 << 19)
    load, seconds = Load(1001 * height, MIB), {}
    for layout in ("linear", "pitched"):
        control(f"alloc {layout}.0 u8 1001x{height} layout={layout}")
        seconds[layout] = load.run(bench, layout, ["write", "read"] * ROUNDS)
    for step in ("write", "read"):
        ours, beside = load.rate(seconds["pitched"][step]), {"linear": load.rate(seconds["linear"][step])}
        yield Row(f"{step}, pitched u8, 1001 wide", ours, "GB/s", beside, [Target(0.8, "linear")])


def copy_inside(bench: Bench) -> Rows:
    size = bench.scaled(8 * GIB)
    bench.run("bench-data", "write", "source", size)

    def remove() -> None:
        Path("copy").unlink(missing_ok=True)
        time.sleep(0.1)

    def copy() -> None:
        call("cp", "source", "copy")
        with open("copy", "rb") as file:
            os.fsync(file.fileno())

    seconds = median_time(copy, remove)
    bench.run("bench-data", "check", "copy", size)
    yield Row(f"cp of {size_name(size)} inside the device", seconds * 1e3, "ms", {}, [Target(50)])


def small_write(path: str) -> float:
    """Seconds for a write to reach the device. The file ends as it began."""
    with open(path, "r+b", buffering=0) as file:
        old, new = file.read(4 * KIB), os.urandom(4 * KIB)

        def store(data: bytes) -> None:
            os.pwrite(file.fileno(), data, 0)
            os.fsync(file.fileno())

        seconds = median_time(partial(store, new), rounds=101)
        verify(os.pread(file.fileno(), len(new), 0) == new, "a small write is wrong")
        store(old)
        return seconds


def beside_a_kernel(bench: Bench) -> Rows:
    load, threads, steps = Load(bench.scaled(GIB), MIB), 1 << 18 if bench.on_gpu else 1, 1 << 20
    Path("spin.cu").write_text(SPIN)
    launch = f"run spin.cu:spin grid={-(-threads // 256)} block={min(threads, 256)} out"
    control(f"alloc out u32 {threads}", f"{launch} 1", "sync")
    step_seconds = timed(lambda: control(f"{launch} {steps}", "sync")) / steps
    idle = load.run(bench, "data", ["create"] + ["read"] * ROUNDS)
    small_idle = small_write("data.0")
    control(f"{launch} {int(20 / step_seconds)}")
    busy = load.run(bench, "data", ["read"] * ROUNDS)
    small_busy = small_write("data.0")
    verify(read_keys(".info")["state"] == "busy", "the kernel ended before the reads did")
    control("reset")
    ours, beside = load.rate(busy["read"]), {"idle": load.rate(idle["read"])}
    yield Row("read, 1 MiB, beside a busy kernel", ours, "GB/s", beside, [Target(0.8, "idle")])
    ours, beside = small_busy * 1e6, {"idle": small_idle * 1e6}
    yield Row("4 KiB write and fsync, beside a busy kernel", ours, "µs", beside)


EIGHT = Load(256 * MIB, 16 * MIB, "direct", clients=8)

CASES = [
    Case("1m", partial(sequential, "1 MiB blocks", Load(GIB, MIB), creating=True)),
    Case("128k", partial(sequential, "128 KiB blocks", Load(GIB, 128 * KIB))),
    Case("1m-dd", partial(like_dd, MIB)),
    Case("128k-dd", partial(like_dd, 128 * KIB)),
    Case("direct", partial(sequential, "16 MiB O_DIRECT", Load(GIB, 16 * MIB, "direct"))),
    Case("eight", partial(sequential, "eight clients, 16 MiB O_DIRECT", EIGHT)),
    Case("random", random_reads),
    Case("pitched", pitched),
    Case("cp", copy_inside),
    Case("busy", beside_a_kernel),
]
