"""A measurement, what it is measured beside, and whether it meets its targets."""

from dataclasses import dataclass, field
from typing import Any

RATES = {"GB/s", "TFLOP/s", "frames/s", "tokens/s", "x"}
PINNED = "pinned copy"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Target:
    """At least `bound` times as fast as the column `against`, or with `at_most`, a limit on the ratio to it.

    With no column, `bound` is a limit on the value itself: a floor for a rate, and otherwise a ceiling.
    """

    bound: float
    against: str = ""
    at_most: bool = False


@dataclass
class Row:
    work: str
    value: float
    unit: str
    beside: dict[str, float] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)

    def judge(self, target: Target) -> tuple[str, str]:
        """Gives the target in words, and "met", "missed" or "not measured"."""
        if not target.against and self.unit in RATES:
            return f"≥ {target.bound:g} {self.unit}", "met" if self.value >= target.bound else "missed"
        if not target.against:
            return f"≤ {target.bound:g} {self.unit}", "met" if self.value <= target.bound else "missed"
        wanted = f"{'≤' if target.at_most else '≥'} {target.bound:g}x"
        if target.against not in self.beside:
            return f"{wanted} {target.against}", "not measured"
        ratio = self.value / self.beside[target.against]
        if not target.at_most and self.unit not in RATES:
            ratio = 1 / ratio
        met = ratio <= target.bound if target.at_most else ratio >= target.bound
        return f"{figure(ratio)}x {target.against} {wanted}", "met" if met else "missed"

    def record(self) -> dict[str, Any]:
        targets = [dict(zip(("target", "verdict"), self.judge(each), strict=True)) for each in self.targets]
        return {
            "work": self.work,
            "gpufs": self.value,
            "unit": self.unit,
            "beside": self.beside,
            "targets": targets,
        }

    def line(self) -> str:
        beside = ", ".join(f"{name} {figure(value)}" for name, value in self.beside.items())
        verdicts = "; ".join(
            " ".join(self.judge(target)).replace("missed", "MISSED") for target in self.targets
        )
        return f"{self.work:<42} {figure(self.value):>7} {self.unit:<8} | {beside or '-'} | {verdicts or '-'}"


@dataclass
class Gap:
    """Something that was not measured. `failed` tells a failure from a thing that this machine lacks."""

    work: str
    cause: str
    failed: bool

    def line(self) -> str:
        return f"{self.work:<42} {'FAILED' if self.failed else 'skipped'}: {self.cause}"
