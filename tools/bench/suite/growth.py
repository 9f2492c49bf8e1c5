"""Large amounts of work, each beside a tenth of it. Time and host memory must grow no faster."""

import os
import time
from array import array
from collections.abc import Callable
from pathlib import Path

from suite.bench import Bench, Case, Rows, control, read_keys, used, verify
from suite.measure import GIB, MIB, size_name, timed
from suite.rows import Row, Target

# Ten times the work, and a fifth more for the noise between two single runs.
LINEAR = [Target(12, "a tenth", at_most=True)]
# Memory comes from the allocator in steps, so a ratio to less than this says nothing.
LEAST_MIB = 1


def compare(bench: Bench, work: str, amount: int, run: Callable[[Path, int], float]) -> Rows:
    """`run` does that much work in a new directory, checks it, and gives the seconds that the work took."""
    seconds, memory = [], []
    for share in (amount // 10, amount):
        directory, before = Path(str(share)), bench.host_mib()
        directory.mkdir()
        seconds.append(run(directory, share))
        memory.append(max(bench.host_mib() - before, LEAST_MIB))
    yield Row(f"{work}: time", seconds[1], "s", {"a tenth": seconds[0]}, LINEAR)
    yield Row(f"{work}: host memory", memory[1], "MiB", {"a tenth": memory[0]}, LINEAR)


def large_file(bench: Bench) -> Rows:
    def run(directory: Path, size: int) -> float:
        seconds = timed(lambda: bench.run("bench-data", "write", directory / "big", size))
        bench.run("bench-data", "check", directory / "big", size)
        (directory / "big").unlink()
        return seconds

    size = bench.scaled(60 * GIB)
    yield from compare(bench, f"a file of {size_name(size)}", size, run)


def small_files(bench: Bench) -> Rows:
    each, taken = bench.scaled(1000), []

    def run(directory: Path, directories: int) -> float:
        seconds = float(bench.run("bench-files", directory, directories, each))
        taken.append(used() / MIB)
        return seconds

    yield from compare(bench, f"{1000 * each:,} files of 1 KiB", 1000, run)
    yield Row(f"{100 * each:,} files of 1 KiB: device memory", taken[0], "MiB", {}, [Target(512)])


def wide_directory(bench: Bench) -> Rows:
    def run(directory: Path, entries: int) -> float:
        seconds = float(bench.run("bench-files", directory, 1, entries))
        return seconds + timed(
            lambda: verify(len(set(os.listdir(directory / "0"))) == entries, "entries are missing")
        )

    entries = bench.scaled(100_000)
    yield from compare(bench, f"a directory of {entries:,}", entries, run)


def streams(bench: Bench) -> Rows:
    def run(directory: Path, count: int) -> float:
        paths, start = [f"{directory}/{index}" for index in range(count)], time.perf_counter()
        for index, path in enumerate(paths):
            os.mkdir(path)
            control("alloc a i32 256", f"fill a {index}", "map b = a + @i", directory=path)
        control("sync device")
        seconds = time.perf_counter() - start
        for index, path in enumerate(paths):
            expected = array("i", range(index, index + 256))
            verify(Path(path, "b").read_bytes() == expected.tobytes(), "map is wrong")
        return seconds

    run(Path(), 1)  # The worker's start and the compilation are no part of either figure.
    yield from compare(bench, "1,000 streams", 1000, run)


def shared_input(bench: Bench) -> Rows:
    """Copies of one buffer queue behind a kernel that writes it, and all become ready when a reset stops that."""
    each = 1000  # A stream's queue holds 1024.

    def run(directory: Path, count: int) -> float:
        paths = [f"{directory}/{index}" for index in range(count // each)]
        control("run wait.cu:wait grid=1 block=1 input")
        for path in paths:
            os.mkdir(path)
            control(*["copy ../../input output"] * each, directory=path)
        verify(read_keys(f"{paths[0]}/.info")["pending"] == str(each), "the copies did not wait")
        seconds = timed(lambda: control("reset", "sync device"))
        verify(all(Path(path, "output").read_bytes() == b"data" for path in paths), "a copy is wrong")
        return seconds

    Path("input").write_bytes(b"data")
    Path("wait.cu").write_text("__global__ void wait(volatile char *flag) { while (*flag) {} }\n")
    yield from compare(bench, "draining 40,000 commands with one input", 40_000, run)


CASES = [
    Case("large", large_file, 40, alone=True),
    Case("wide", wide_directory, 25, alone=True),
    Case("streams", streams, 20, alone=True),
    Case("drain", shared_input, 25, alone=True),
    Case("many", small_files, 70, alone=True),
]
