"""Sizes, and timing."""

import statistics
import time
from collections.abc import Callable
from typing import Any

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
ROUNDS = 3


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_time(
    work: Callable[[], object], before: Callable[[], object] = tuple, rounds: int = ROUNDS
) -> float:
    """`before` runs ahead of each round, off the clock."""
    seconds = []
    for _ in range(rounds):
        before()
        seconds.append(timed(work))
    return statistics.median(seconds)


def take_turns(measure: Callable[[Any], float], ours: Any, theirs: Any, turns: int) -> tuple[float, float]:
    """The median of each. Neither always goes first."""
    found: dict[Any, list[float]] = {ours: [], theirs: []}
    for turn in range(turns):
        for each in (ours, theirs) if turn % 2 else (theirs, ours):
            found[each].append(measure(each))
    return statistics.median(found[ours]), statistics.median(found[theirs])


def size_name(size: int) -> str:
    unit, name = next(pair for pair in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")) if size >= pair[0])
    return f"{size / unit:.3g} {name}"
