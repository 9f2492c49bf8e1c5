"""`gpufs exec` on a transformers script: loading, running, sleeping, waking and taking turns."""

import ctypes
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

from suite.bench import Bench, Case, Rows, control, verify
from suite.managed import spilled
from suite.measure import ROUNDS, take_turns, timed
from suite.models import make_llama
from suite.rows import PINNED, Gap, Row, Target

ALONE = "the script alone"
CHECKPOINT = "cuCheckpointProcess"
RACES = 11

Rivals = tuple[dict[str, float], dict[str, float]]  # the columns for a sleep and a wake by the driver's calls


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

    def logits(self) -> str:
        self.do("logits")
        return self.result

    def sleep(self) -> None:
        control(f"evict {self.name}", "sync", directory="..")

    def wake(self) -> None:
        self.do("touch")


def checkpoint_times(program: Program) -> Rivals:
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
    theirs.do("unload")
    beside = {ALONE: theirs.do(work) * 1e3}
    row = Row(f"loading with {how}", ours.do(work) * 1e3, "ms", beside, [Target(target, ALONE)])
    verify(ours.logits() == theirs.logits(), "the logits differ")
    return row


def race(name: str, work: str, ours: Program, theirs: Program) -> Row:
    mine, alone = take_turns(lambda program: program.do(work) * 1e3, ours, theirs, RACES)
    verify(ours.result == theirs.result, f"the results of {name} differ")
    return Row(name, mine, "ms", {ALONE: alone}, [Target(0.98, ALONE)])


def sleeping(bench: Bench, program: Program, size: int, rivals: Rivals) -> Rows:
    """Leaves it asleep."""
    count = sum(path.name.isdigit() for path in Path("..", program.name).iterdir())
    expected, before = program.logits(), spilled()
    first = timed(program.sleep) * 1e3
    moved = spilled() - before
    verify(moved >= size, "the program's memory was not evicted")
    yield Row(f"first sleep, with {count} allocations", first, "ms", rivals[0], [Target(15, CHECKPOINT)])
    wakes, sleeps = [], []
    for _ in range(ROUNDS):
        wakes.append(timed(program.wake))
        verify(program.logits() == expected, "the logits changed")
        sleeps.append(timed(program.sleep))
    wake = statistics.median(wakes)
    yield Row("wake", wake * 1e3, "ms", rivals[1], [Target(8.5, CHECKPOINT)])
    yield Row(
        "the same, as a rate", moved / wake / 1e9, "GB/s", bench.pinned("write"), [Target(0.85, PINNED)]
    )
    yield Row(
        "a later sleep, with the same weights", statistics.median(sleeps) * 1e3, "ms", {}, [Target(100)]
    )


def switching(name: str, between: str, awake: Program, other: Program) -> Row:
    """Each does the work `between` twice, and the same one is awake afterwards."""
    seconds = []
    for _ in range(4):
        awake.do(between)
        seconds.append(timed(other.wake))
        verify(spilled() > 0, "both programs fit")
        awake, other = other, awake
    return Row(name, statistics.median(seconds[1:]) * 1e3, "ms", {}, [Target(500)])


def programs(bench: Bench) -> Rows:
    if not bench.on_gpu:
        yield Gap("exec", "needs a GPU", failed=False)
        return
    folder = bench.tmpfs / "llama"
    mapped, moved, alone = everyone = [Program(bench, folder, name) for name in ("mapped", "moved", "")]
    size = make_llama(bench, folder)
    for program in everyone:
        program.wake()

    yield loading("device_map", "load_mapped", mapped, alone, 8)
    try:
        rivals = checkpoint_times(alone)
    except RuntimeError as error:
        yield Gap(CHECKPOINT, str(error), failed=False)
        rivals = {}, {}
    yield from sleeping(bench, mapped, size, rivals)
    yield loading('.to("cuda")', "load_moved", moved, alone, 6)
    yield from sleeping(bench, moved, size, rivals)

    mapped.wake()
    yield switching("switch between the two, where one fits", "logits", mapped, moved)
    # An allocation gives its room back only when all of it has left, and device_map makes one for the model.
    mapped.do("unload")
    mapped.do("load_moved")
    yield switching("the same, with every weight changed", "negate", mapped, moved)
    yield race("generation", "generate", mapped, alone)
    yield race("small launches", "launch", mapped, alone)


def one_program_fits(bench: Bench) -> str:
    return "size=96M" if bench.small else "size=18G,spill=40G"


CASES = [Case("exec", programs, 240, alone=True, options=one_program_fits)]
