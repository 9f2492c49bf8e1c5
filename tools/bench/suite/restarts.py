"""The pause after a crash of the server."""

import os
import signal
import statistics
import time
from pathlib import Path

from suite.bench import Bench, Case, Rows, read_keys, used, verify
from suite.load import random_weights
from suite.measure import ROUNDS
from suite.rows import Row, Target

MODEL_TENSORS = 300


def crash() -> float:
    """Seconds from the kill to the next server's first answer."""
    old, start = read_keys(".info")["server"], time.perf_counter()
    os.kill(int(old), signal.SIGKILL)
    while read_keys(".info")["server"] == old:
        pass
    return time.perf_counter() - start


def pause(work: str, limit: float) -> Row:
    before = used(), os.statvfs(".").f_ffree
    seconds = statistics.median(crash() for _ in range(ROUNDS))
    verify((used(), os.statvfs(".").f_ffree) == before, "something was lost")
    return Row(f"a crash with {work}", seconds, "s", {}, [Target(limit)])


def with_a_model(bench: Bench) -> Rows:
    shape = [bench.scaled(16 * 10**9) // MODEL_TENSORS // 2]
    source, size = random_weights(bench, {f"t{i}": shape for i in range(MODEL_TENSORS)})
    bench.run("gpufs", "load", source, "model")
    bench.run("bench-files", ".", 10, 1000)
    sample = Path("model/t7").read_bytes()
    yield pause(f"{size / 1e9:.3g} GB and 10,000 files", 1)
    verify(Path("model/t7").read_bytes() == sample, "a tensor changed")


def with_many_files(bench: Bench) -> Rows:
    each = bench.scaled(1000)
    bench.run("bench-files", ".", 1000, each)
    yield pause(f"{1000 * each:,} files", 3)


CASES = [Case("pause", with_a_model, 60, alone=True), Case("pause-many", with_many_files, 120, alone=True)]
