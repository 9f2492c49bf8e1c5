"""A fused sum, hist and a directory's statistics, beside PyTorch."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from suite import arrays
from suite.bench import Bench, Case, Rows, control, torch, verify
from suite.measure import median_time
from suite.models import llama_shapes
from suite.rows import Row, Target
from suite.tensors import fetch, matrix, mirror, race, row_of

BINS = 256


def verify_sum(name: str, exact: Any) -> None:
    expected = exact.float().reshape(-1)
    verify(torch.allclose(fetch(name, expected), expected, rtol=1e-6), f"the sum in {name} differs")


def sums(bench: Bench) -> Rows:
    a = matrix(bench, "a")
    b = matrix(bench, "b")
    line = "reduce s = sum((a-b)*(a-b))"
    # The quickest eager spelling of it, which subtracts once.
    seconds = race(bench, line, {"PyTorch": lambda: (a - b).square_().sum()})
    verify_sum("s", (a - b).square_().sum(dtype=torch.float64))
    yield row_of(line, 2 * a.nbytes, seconds, 2.5)


def hist(bench: Bench) -> Rows:
    a = matrix(bench, "a")
    expected = torch.bincount((a.view(-1) * BINS).int(), minlength=BINS)
    for options, limits in (" range=0:1", (0, 1)), ("", ()):
        line = f"hist a h{options}"
        seconds = race(bench, line, {"PyTorch": partial(torch.histc, a, BINS, *limits)})
        found = fetch("h", expected)
        # The least and the greatest value are not quite 0 and 1, which moves the edges a little.
        moved = int((found - expected).abs().max())
        verify(found.sum() == a.numel() and moved <= (0 if limits else 1000), "the counts differ")
        yield row_of(f"{line}, beside histc", a.nbytes, seconds, 1)


def directory_stats(bench: Bench) -> Rows:
    """The tensors of one shape hold the same values, each in memory of its own."""
    shapes = llama_shapes(bench)
    Path("model").mkdir()
    firsts: dict[tuple[int, ...], str] = {}
    tensors = {}
    for name, shape in shapes.items():
        first = firsts.setdefault(shape, name)
        if first == name:
            tensors[name] = torch.randn(shape, dtype=torch.bfloat16, device=bench.torch_device)
            mirror(f"model/{name}", f"bf16 {','.join(map(str, shape))}", tensors[name])
        else:
            tensors[name] = tensors[first].clone()
            control(f"copy {first} {name}", directory="model")
    control("sync", directory="model")

    def in_torch() -> list[list[float]]:
        figures = [
            x for each in tensors.values() for x in (*each.aminmax(), *torch.std_mean(each, correction=0))
        ]
        rows: list[list[float]] = torch.stack(figures).view(-1, 4).tolist()
        return rows

    view = Path(".as/model.stats")
    keys, *rows = (line.split() for line in view.read_text().splitlines())
    table = {row[-1]: dict(zip(keys, row, strict=True)) for row in rows}
    for name, figures in zip(tensors, in_torch(), strict=True):
        for key, expected in zip(("min", "max", "std", "mean"), figures, strict=True):
            right = math.isclose(float(table[name][key]), expected, rel_tol=0.01, abs_tol=1e-4)
            verify(right, f"the {key} of {name} is {table[name][key]}, not {expected}")
    size = sum(each.nbytes for each in tensors.values())
    ours, theirs = (median_time(work, rounds=5) * 1e3 for work in (view.read_bytes, in_torch))
    yield Row(f"DIR.stats of a {size / 1e9:.3g} GB model", ours, "ms", {"PyTorch": theirs}, [Target(50)])


CASES = [
    Case("sum", sums, 45),
    Case("hist", hist, 45),
    Case("table", directory_stats, 90),
    *arrays.CASES,
]
