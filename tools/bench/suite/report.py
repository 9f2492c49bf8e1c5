"""The results: a line each as they come, and files that are whole even if the run is cut short."""

import json
from dataclasses import asdict
from pathlib import Path

from suite.chart import draw
from suite.rows import Gap, Row


class Report:
    def __init__(self, folder: Path, machine: dict[str, str]) -> None:
        self.folder = folder
        self.machine = machine
        self.rows: list[Row] = []
        self.gaps: list[Gap] = []
        folder.mkdir(parents=True, exist_ok=True)
        print(self.caption())
        print(f"{'work':<42} {'gpufs':>7} {'':<8} | beside | targets", flush=True)

    def caption(self) -> str:
        return ", ".join(f"{key} {value}" for key, value in self.machine.items())

    def add(self, result: Row | Gap) -> None:
        print(result.line(), flush=True)
        if isinstance(result, Row):
            self.rows.append(result)
        else:
            self.gaps.append(result)
        rows, gaps = [row.record() for row in self.rows], [asdict(gap) for gap in self.gaps]
        text = json.dumps({"machine": self.machine, "rows": rows, "gaps": gaps}, indent=1, ensure_ascii=False)
        (self.folder / "bench.json").write_text(text + "\n", encoding="utf-8")
        (self.folder / "bench.svg").write_text(draw(self.rows, self.caption()), encoding="utf-8")

    def failures(self) -> int:
        return sum(gap.failed for gap in self.gaps)

    def summary(self) -> str:
        verdicts = [row.judge(target)[1] for row in self.rows for target in row.targets]
        counts = ", ".join(f"{verdicts.count(word)} {word}" for word in ("met", "missed", "not measured"))
        return f"targets: {counts}; {self.failures()} failed; results in {self.folder}"
