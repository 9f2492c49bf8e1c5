"""Drawing work from a seed, and ranking its rows."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from random import Random

from suite.bench import SMALL, Bench, Rows, WrongResultError, control
from suite.rows import Gap, Row, Target

Shape = tuple[int, ...]
SIZES = ("small", "large")


def draw_bytes(bench: Bench, pick: Random, size: str, cut: int = SMALL) -> int:
    """`cut` divides a large size on `cpu`, or with `--small`."""
    if size == "small":
        return int(10 ** pick.uniform(3.5, 6))
    return pick.randint(110_000_000, 250_000_000) // (cut if bench.small else 1)


def draw_shape(pick: Random, count: int, axes: int) -> Shape:
    """Has at least `count` elements, shared among the axes at random, so that some are short."""
    weights = [pick.random() for _ in range(axes)]
    *lengths, _ = sorted(max(int(count ** (weight / sum(weights))), 2) for weight in weights)
    lengths.append(max(math.ceil(count / math.prod(lengths)), 2))
    pick.shuffle(lengths)
    return tuple(lengths)


def spelled(shape: Shape) -> str:
    return ",".join(map(str, shape))


@dataclass
class Trial:
    work: str
    size: str
    measure: Callable[[], tuple[float, float]]  # verifies, and gives the seconds of gpufs and of the rival
    beside: dict[str, float] = field(default_factory=dict)  # seconds, which `measure` may add


@dataclass
class Goal:
    """How many times as fast as the rival each row should be, and their geometric mean."""

    least: float
    mean: float | None = None


def ranked(what: str, rival: str, trials: Iterable[Trial], goals: dict[str, Goal]) -> Rows:
    """Gives the rows of each size from the worst to the best. A trial that fails costs only its own row."""
    results: dict[str, list[tuple[float, float, Trial]]] = {size: [] for size in SIZES}
    for trial in trials:
        try:
            ours, theirs = trial.measure()
            results[trial.size].append((theirs / ours, ours * 1e3, trial))
        except (OSError, RuntimeError, WrongResultError) as error:
            yield Gap(trial.work, str(error)[:300], failed=True)
            control("reset")
    for size, rows in results.items():
        goal = goals.get(size)
        for ratio, ours, trial in sorted(rows, key=lambda row: row[0]):
            targets = [Target(goal.least, rival)] if goal else []
            beside = {rival: ours * ratio} | {name: time * 1e3 for name, time in trial.beside.items()}
            yield Row(f"{ratio:5.2f}x {trial.work}", ours, "ms", beside, targets)
        if rows:
            mean = statistics.geometric_mean(ratio for ratio, _, _ in rows)
            targets = [Target(goal.mean)] if goal and goal.mean else []
            yield Row(f"geometric mean of {len(rows)} {size} {what}", mean, "x", {}, targets)
