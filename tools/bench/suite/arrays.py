"""median, sort and cumsum beside PyTorch, and label and a weighted hist beside CuPy."""

import importlib
import importlib.util
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from suite.bench import Bench, Case, Rows, control, torch, verify
from suite.rows import Gap, Row, Target
from suite.tensors import BATCH, Work, fetch, race

Shape = tuple[int, ...]
# These take milliseconds, so a few of them hide the cost of starting a batch.
SLOW_BATCH = 5


def random_buffer(bench: Bench, name: str, kind: str, shape: Shape, values: str) -> Any:
    """Makes a buffer on the device, and gives PyTorch's copy. With `small`, the first long axis is cut."""
    long = next(axis for axis, size in enumerate(shape) if size >= 256)
    shape = (*shape[:long], bench.scaled(shape[long]), *shape[long + 1 :])
    Path(name).unlink(missing_ok=True)
    control(f"alloc {name} {kind} {','.join(map(str, shape))}", f"map {name} = {values}")
    dtype = {"f32": torch.float32, "i32": torch.int32, "bool": torch.bool}[kind]
    return fetch(name, torch.empty(shape, dtype=dtype, device=bench.torch_device))


def timed_row(bench: Bench, line: str, what: str, rival: str, work: Work, target: float) -> Row:
    Path("out").unlink(missing_ok=True)
    is_slow = line.startswith(("reduce", "sort"))
    seconds = race(bench, line, {rival: work}, SLOW_BATCH if is_slow else BATCH)
    times = {who: each * 1e3 for who, each in seconds.items()}
    return Row(what, times.pop("gpufs"), "ms", times, [Target(target, rival)])


def described(work: str, a: Any, axis: int | None = None) -> str:
    kind = str(a.dtype).removeprefix("torch.").replace("float", "f").replace("int", "i")
    return f"{work} of {kind} {','.join(map(str, a.shape))}" + ("" if axis is None else f", axis {axis}")


def medians(bench: Bench) -> Rows:
    for kind, shape, axis in [
        ("f32", (100, 2048, 2048), 0),
        ("i32", (100, 2048, 2048), 0),
        ("f32", (1 << 26,), 0),
        ("f32", (1 << 19, 101), 1),
        ("f32", (8192, 8193), 1),
        ("f32", (256, 1001, 256), 1),
    ]:
        a = random_buffer(bench, "a", kind, shape, "1000 + 30 * normal(1)")
        # Of all the values, PyTorch has a quicker way than along an axis.
        work = partial(torch.median, a, axis) if a.ndim > 1 else a.median
        yield timed_row(
            bench, f"reduce out:f32 = median(a) axis={axis}", described("median", a, axis), "PyTorch", work, 2
        )
        # Where there are two middle values, PyTorch gives the lower.
        corner = a[..., :64] if axis == 0 and a.ndim > 1 else a
        lower, upper = (
            (corner.median(axis)[0], -(-corner).median(axis)[0])
            if a.ndim > 1
            else (a.median(), -(-a).median())
        )
        found = fetch("out", a.select(axis, 0).float())
        verify(
            torch.equal(found if corner is a else found[..., :64], (lower + upper) / 2), "the medians differ"
        )


LINES = [
    ((1 << 26,), 0),
    ((1 << 19, 100), 1),
    ((1 << 14, 4096), 1),
    ((256, 1 << 18), 1),
    ((256, 1000, 256), 1),
    ((8192, 8192), 0),
]


def sorts(bench: Bench) -> Rows:
    """torch.sort always gives both the values and the indices."""
    for shape, axis in LINES:
        a = random_buffer(bench, "a", "f32", shape, "normal(1)")
        work = partial(torch.sort, a, dim=axis, stable=True)
        for option, expected in zip(("", " indices"), work(), strict=True):
            yield timed_row(
                bench,
                f"sort a out axis={axis}{option}",
                described(f"sort{option}", a, axis),
                "PyTorch",
                work,
                1,
            )
            verify(torch.equal(fetch("out", expected), expected), "the orders differ")


def cumsums(bench: Bench) -> Rows:
    for shape, axis in [((1 << 27,), 0), *LINES[1:], ((100, 1 << 20), 0)]:
        a = random_buffer(bench, "a", "f32", shape, "uniform(1)")
        work = partial(torch.cumsum, a, axis)
        yield timed_row(bench, f"cumsum a out axis={axis}", described("cumsum", a, axis), "PyTorch", work, 1)
        found = fetch("out", a).movedim(axis, 0)[::7]
        exact = a.cumsum(axis, dtype=torch.float64).movedim(axis, 0)[::7]
        verify(torch.allclose(found, exact.float(), rtol=1e-6), "the sums differ")


def with_cupy(measure: Callable[[Bench, Any], Rows], bench: Bench) -> Rows:
    if not bench.on_gpu or not importlib.util.find_spec("cupy"):
        yield Gap(measure.__name__, "needs a GPU and the Python package cupy", failed=False)
        return
    cupy = importlib.import_module("cupy")
    cupy.cuda.Device(int(bench.device)).use()
    yield from measure(bench, cupy)


def labels(bench: Bench, cupy: Any) -> Rows:
    label = importlib.import_module("cupyx.scipy.ndimage").label
    for what, shape, mask in [
        ("spots", (4096, 4096), "sin(@x / 9.0) * sin(@y / 7.0) > 0.9"),
        ("noise", (4096, 4096), "uniform(1) < 0.6"),
        ("one region", (4096, 4096), "1"),
        ("noise", (256, 256, 256), "uniform(1) < 0.3"),
    ]:
        a = random_buffer(bench, "a", "bool", shape, mask)
        work = partial(label, cupy.from_dlpack(a))
        yield timed_row(bench, "label a out", f"{described('label', a)}, {what}", "CuPy", work, 2)
        expected = torch.from_dlpack(work()[0])
        verify(torch.equal(fetch("out", expected), expected), "the labels differ")


def weighted_hists(bench: Bench, cupy: Any) -> Rows:
    shape = (4096, 4096)
    weights = cupy.from_dlpack(random_buffer(bench, "weights", "f32", shape, "uniform(2)"))
    diagonal = math.ceil(math.hypot(*shape) / 2)
    for what, values, bins, high in [
        ("a radial profile", "hypot(@x - @w / 2.0, @y - @h / 2.0)", diagonal, diagonal),
        ("256 bins of noise", "uniform(1)", 256, 1),
        ("65,536 bins of noise", "uniform(1)", 65536, 1),
    ]:
        a = cupy.from_dlpack(random_buffer(bench, "a", "f32", shape, values))
        work = partial(cupy.histogram, a, bins, (0, high), weights=weights)
        line = f"hist a out bins={bins} range=0:{high} weights=weights"
        yield timed_row(bench, line, f"weighted hist of 4096,4096, {what}", "CuPy", work, 2)
        expected = torch.from_dlpack(cupy.histogram(a, bins, (0, high), weights=weights.astype("f8"))[0])
        verify(torch.allclose(fetch("out", expected), expected), "the sums differ")


CASES = [
    Case("median", medians, 90),
    Case("sort", sorts, 90),
    Case("cumsum", cumsums, 60),
    Case("label", partial(with_cupy, labels), 60),
    Case("weighted", partial(with_cupy, weighted_hists), 60),
]
