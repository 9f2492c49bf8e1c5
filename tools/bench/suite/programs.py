"""`gpufs exec` on a transformers script: loading, running, sleeping, waking and taking turns."""

import ctypes
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from suite.bench import Bench, Case, Rows, control, read_keys, verify
from suite.measure import ROUNDS, median_time, timed
from suite.models import make_llama
from suite.rows import Gap, Row, Target

ALONE = "the script alone"
CHECKPOINT = "cuCheckpointProcess"
RACES = 5


class Program:
    """unedited.py, by itself or with a name under `gpufs exec`."""

    def __init__(self, bench: Bench, folder: Path, name: str = "") -> None:
        command: list[str | Path] = [sys.executable, "-m", "suite.unedited", folder, bench.torch_device]
        if name:
            command = [bench.build / "gpufs", "exec", "--name", name, "--", *command]
        self.name, self.result = name, ""
        self.process = subprocess.Popen(
            command,
            cwd=Path(__file__).parents[1],
            env=os.environ | {"GPUFS_MOUNT": str(Path.cwd().parents[1])},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def do(self, work: str) -> float:
        """Gives the seconds that it took."""
        print(work, file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline() if self.process.stdout else ""
        verify(answer, f"the script could not {work}")
        seconds, _, self.result = answer.partition(" ")
        return float(seconds)

    def end(self) -> None:
        self.process.kill()
        self.process.wait()

    def logits(self) -> str:
        self.do("logits")
        return self.result

    def sleep(self) -> None:
        control(f"evict {self.name}", "sync", directory="..")

    def wake(self) -> None:
        self.do("touch")


def spilled() -> int:
    return int(read_keys(".info")["spilled"])


def checkpoint_times(program: Program) -> tuple[dict[str, float], dict[str, float]]:
    """The columns for a sleep and a wake by the driver's own calls."""
    library = ctypes.CDLL("libcuda.so.1")
    if not hasattr(library, f"{CHECKPOINT}Lock"):
        raise RuntimeError("it needs driver 570 or later")

    def call(*steps: str) -> None:
        for step in steps:
            if code := library[CHECKPOINT + step](program.process.pid, None):
                raise RuntimeError(f"{CHECKPOINT}{step} failed with error {code}")

    asleep = timed(partial(call, "Lock", "Checkpoint"))
    awake = timed(partial(call, "Restore", "Unlock")) + timed(program.wake)
    return {CHECKPOINT: asleep * 1e3}, {CHECKPOINT: awake * 1e3}


def loading(how: str, work: str, ours: Program, theirs: Program, target: float) -> Row:
    beside = {ALONE: theirs.do(work) * 1e3}
    row = Row(f"loading with {how}", ours.do(work) * 1e3, "ms", beside, [Target(target, ALONE)])
    verify(ours.logits() == theirs.logits(), "the logits differ")
    return row


def race(name: str, work: str, ours: Program, theirs: Program) -> Row:
    seconds: dict[Program, list[float]] = {ours: [], theirs: []}
    for turn in range(RACES):
        for program in (ours, theirs) if turn % 2 else (theirs, ours):
            seconds[program].append(program.do(work))
    verify(ours.result == theirs.result, f"the results of {name} differ")
    mine, alone = (statistics.median(seconds[program]) * 1e3 for program in (ours, theirs))
    return Row(name, mine, "ms", {ALONE: alone}, [Target(0.98, ALONE)])


def sleeping(program: Program, size: int, rivals: tuple[dict[str, float], dict[str, float]]) -> Rows:
    """Leaves it asleep."""
    count, expected = (
        sum(path.name.isdigit() for path in Path("..", program.name).iterdir()),
        program.logits(),
    )
    first = timed(program.sleep) * 1e3
    verify(spilled() >= size, "the program's memory was not evicted")
    yield Row(f"first sleep, {count} allocations", first, "ms", rivals[0], [Target(15, CHECKPOINT)])
    yield Row("a wake at once after it", timed(program.wake) * 1e3, "ms", rivals[1])
    wake = median_time(program.wake, program.sleep) * 1e3
    yield Row("a later wake", wake, "ms", rivals[1], [Target(8.5, CHECKPOINT)])
    later = median_time(program.sleep, program.logits) * 1e3
    yield Row("a later sleep, with the same weights", later, "ms", {}, [Target(100)])
    verify(program.logits() == expected, "the logits changed")
    program.sleep()


def switching(pair: list[Program], size: int) -> Rows:
    def switch_time(then: str) -> float:
        seconds = []
        for program in pair * ROUNDS:
            seconds.append(timed(program.wake))
            verify(spilled() >= size / 2, "both programs fit")
            program.do(then)
        return statistics.median(seconds[2:]) * 1e3

    yield Row("switch between the two, where one fits", switch_time("logits"), "ms", {}, [Target(500)])
    # An allocation gives its room back only when all of it has left, and device_map makes one for the model.
    for work in "unload", "load_moved":
        pair[0].do(work)
    yield Row("the same, with every weight changed", switch_time("negate"), "ms", {}, [Target(500)])
    verify(pair[0].logits() == pair[1].logits(), "the logits differ")


def programs(bench: Bench) -> Rows:
    if not bench.on_gpu:
        yield Gap("exec", "needs a GPU", failed=False)
        return
    folder = bench.tmpfs / "llama"
    mapped, moved, mapped_alone, moved_alone = everyone = [
        Program(bench, folder, name) for name in ("mapped", "moved", "", "")
    ]
    size = make_llama(bench, folder)
    for program in everyone:
        program.wake()

    yield loading("device_map", "load_mapped", mapped, mapped_alone, 8)
    yield race("generation", "generate", mapped, mapped_alone)
    yield race("small launches", "launch", mapped, mapped_alone)
    try:
        rivals = checkpoint_times(mapped_alone)
    except RuntimeError as error:
        yield Gap(CHECKPOINT, str(error), failed=False)
        rivals = {}, {}
    mapped_alone.end()
    yield from sleeping(mapped, size, rivals)
    yield loading('.to("cuda")', "load_moved", moved, moved_alone, 6)
    moved_alone.end()
    yield from sleeping(moved, size, rivals)
    yield from switching([mapped, moved], size)


def one_program_fits(bench: Bench) -> str:
    return "size=96M" if bench.small else "size=18G,spill=40G"


CASES = [Case("exec", programs, 240, alone=True, options=one_program_fits)]
