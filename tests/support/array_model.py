"""Random sorts, running sums, quantiles, weighted histograms and labellings, against NumPy and SciPy.

Most cases compile a kernel, so ARRAY_ROUNDS sets how many there are of each.
"""

import os
import warnings
from collections.abc import Callable

import numpy as np
from harness import DTYPES, TYPES, ctl, equal, get, info, log, noise, put, rng, spell
from reduce_model import random_index

REAL = [name for name in DTYPES if name[0] != "c"]


def random_values(name: str, shape: list[int]) -> np.ndarray:
    """Often with many ties, and floats with NaN, infinities and both zeros."""
    data = noise(name, shape)
    if data.size and rng.random() < 0.4:
        data = rng.choice(data.ravel()[: rng.choice([1, 3, 40])], shape)
    if data.dtype.kind == "f" and rng.random() < 0.6:
        odd = rng.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf][: rng.choice([2, 4, 6])], shape)
        data = np.where(rng.random(shape) < rng.choice([0.002, 0.3]), odd, data).astype(data.dtype)
    return data


def random_shape(axes: int) -> list[int]:
    """One axis may be about as long as a tile, or many times that."""
    shape = rng.choice([0, 1, 2, 3, 5, 33], axes, p=[0.04, 0.16, 0.2, 0.2, 0.2, 0.2]).tolist()
    long = int(rng.choice([7, 100, 1024, 2049, 4096, 4097, 8193, 70_001, 300_000]))
    shape[rng.integers(axes)] = 1
    shape[shape.index(1)] = min(long, 1_000_000 // max(int(np.prod(shape)), 1))
    return shape


def put_anyhow(name: str, data: np.ndarray, channels: bool = True) -> tuple[str, np.ndarray]:
    """Stores it in some layout, and gives an operand that may be a slice, with its values."""
    channels = channels and data.ndim > 1 and data.shape[-1] in (2, 3) and bool(rng.integers(2))
    layouts = ["linear"] + ["pitched"] * (data.ndim - channels > 1)
    if data.dtype in ("u1", "i2", "f4") and data.ndim <= 3 and 0 < data.size and max(data.shape) < 4000:
        layouts += ["array"] * (not channels)
    put(name, data, f"layout={rng.choice(layouts)}", channels=channels)
    if rng.random() < 0.5:
        return name, data
    index = ",".join(part.replace("-1", "-1:") if part == "-1" else part for part in random_index(data.shape))
    return f"{name}[{index}]", eval(f"data[{index}]")  # noqa: S307


def run(line: str, expected: np.ndarray) -> np.ndarray:
    """Gives what the line makes of {out}: a new buffer or a slice, at once or in a graph."""
    in_graph, into_slice = rng.random(2) < 0.3
    out = "out"
    if into_slice:
        ctl(f"alloc out {TYPES[expected.dtype]} {spell([*expected.shape, 2])}", "fill out 1")
        out = "out[...,1]"
    # A result with channels is not the same form as one with a last axis.
    if into_slice and "x" in info("a")["type"] and not line.startswith("reduce"):
        os.remove("out")
        into_slice, out = False, "out"
    line = line.format(out=out)
    ctl(*(["begin g", line, "end", "replay g 2", "forget g"] if in_graph else [line]))
    got = get("out")
    os.remove("out")
    if into_slice:
        assert (got[..., 0] == 1).all(), line
        got = got[..., 1]
    assert got.dtype == expected.dtype and got.shape == expected.shape, (
        line,
        got.dtype,
        got.shape,
        info("a"),
    )
    return got


def stable_order(data: np.ndarray, axis: int, descending: bool) -> np.ndarray:
    """NaN stays last, and ties keep their order."""
    if descending:
        data = -data if data.dtype.kind == "f" else ~data
    return np.argsort(data, axis, kind="stable")


def check_sort() -> None:
    operand, data = put_anyhow("a", random_values(rng.choice(REAL), random_shape(rng.integers(1, 5))))
    axis, (descending, indices) = int(rng.integers(-data.ndim, data.ndim)), rng.random(2) < 0.5
    line = f"sort {operand} {{out}} axis={axis}" + " descending" * int(descending) + " indices" * int(indices)
    expected = stable_order(data, axis, descending)
    if not indices:
        expected = np.take_along_axis(data, expected, axis)
    assert run(line, expected).tobytes() == expected.tobytes(), (line, info("a"))


def check_cumsum() -> None:
    operand, data = put_anyhow("a", random_values(rng.choice(list(DTYPES)), random_shape(rng.integers(1, 5))))
    axis = int(rng.integers(-data.ndim, data.ndim))
    if data.dtype == "f2":
        data = data.astype("f4")
    line, expected = f"cumsum {operand} {{out}} axis={axis}", np.cumsum(data, axis)
    got = run(line, expected)
    if data.dtype.kind not in "fc":
        equal(got, expected, (line, info("a")))
        return
    exact = np.cumsum(data, axis, np.result_type(data.dtype, "f8")).astype(data.dtype)
    np.testing.assert_allclose(got, exact, 2 * np.finfo(data.dtype).eps, 1e-7, err_msg=f"{line} {info('a')}")


def exact_quantile(values: np.ndarray, q: float, skips_nan: bool) -> np.ndarray:
    """Along the last axis. NumPy's own, but that it makes NaN of an infinity which has no part in the result."""
    if values.size == 0:
        return np.full(values.shape[:-1], np.nan)
    quantile = np.nanquantile if skips_nan else np.quantile
    lower, upper, found = (quantile(values, q, -1, method=each) for each in ("lower", "higher", "linear"))
    return np.where(
        lower == upper, lower, np.where(np.isinf(lower + upper) | np.isnan(found), lower + upper, found)
    )


def check_quantile() -> None:
    operand, data = put_anyhow("a", random_values(rng.choice(REAL), random_shape(rng.integers(1, 4))))
    if data.dtype in ("u1", "i2", "f4") and rng.random() < 0.4:
        operand, data = f"{operand} * 3 - 100", data.astype("f4" if data.dtype == "f4" else "i8") * 3 - 100
    op = rng.choice(["median", "nanmedian", "quantile", "nanquantile"])
    q = 0.5 if op.endswith("median") else float(rng.choice([0, 1, 0.25, 0.999, rng.random()]))
    axes = [axis for axis in range(data.ndim) if rng.random() < 0.5] or list(range(data.ndim))
    kept = [size for axis, size in enumerate(data.shape) if axis not in axes]
    # NumPy leaves out NaN one line at a time, in Python.
    if np.prod(kept) > 5000:
        op = op.removeprefix("nan")
    length = int(np.prod([data.shape[axis] for axis in axes]))
    lines = np.moveaxis(data, axes, range(-len(axes), 0)).reshape(*kept, length).astype("f8")
    expected = exact_quantile(lines, q, op.startswith("nan")).astype(
        data.dtype if data.dtype.kind == "f" else "f8"
    )
    line = f"reduce {{out}} = {op}({operand}) axis={spell(axes)}" + f" q={q!r}" * op.endswith("quantile")
    # The device may round a product and a sum as one.
    scale = np.max(abs(lines), initial=0, where=np.isfinite(lines))
    rounding = np.finfo(expected.dtype).eps
    tolerance = rounding if "*" in operand else 1e-15
    np.testing.assert_allclose(
        run(line, expected), expected, rounding, scale * tolerance, err_msg=f"{line} {info('a')}"
    )


def check_weighted_hist() -> None:
    name, shape = rng.choice(["u8", "i32", "f32", "f64"]), random_shape(rng.integers(1, 4))
    operand, data = put_anyhow("a", random_values(name, shape), channels=False)
    weights = put("weights", noise(rng.choice(["u16", "f32", "f64"]), data.shape[rng.integers(data.ndim) :]))
    finite, bins = data[np.isfinite(data)], int(rng.choice([1, 7, 256, 5000]))
    limits = (finite.min().item(), finite.max().item()) if finite.size else (0, 1)
    line = f"hist {operand} {{out}} bins={bins} weights=weights"
    if rng.random() < 0.5 or limits[0] == limits[1]:
        limits = (-1, 100.5)
        line += " range=-1:100.5"
    spread = np.broadcast_to(weights, data.shape)[np.isfinite(data)].astype("f8")
    expected = np.histogram(finite, bins, limits, weights=spread)[0].astype("f8")
    np.testing.assert_allclose(run(line, expected), expected, 1e-12, 1e-9, err_msg=f"{line} {info('a')}")
    os.remove("weights")


def check_label() -> None:
    from scipy import ndimage

    axes = int(rng.choice([1, 2, 2, 2, 3, 3]))
    sizes = [0, 1, 2, 31, 32, 33, 64, 97] + [700] * (axes < 3)
    shape = rng.choice(sizes, axes, p=[0.02] + [0.98 / (len(sizes) - 1)] * (len(sizes) - 1))
    mask = rng.random(shape) < rng.choice([0, 0.05, 0.15, 0.3, 0.42, 0.6, 0.95, 1])
    values = noise(rng.choice(["bool", "u8", "f32"]), shape)
    operand, data = put_anyhow("a", np.where(mask, np.where(values, values, True), False), channels=False)
    diagonal = bool(rng.integers(2))
    expected, count = ndimage.label(data, np.ones([3] * axes) if diagonal else None)
    line = f"label {operand} {{out}}" + " diagonal" * diagonal
    equal(run(line, expected), expected, (line, info("a")))
    # Reading an empty result waits for nothing.
    ctl("sync")
    assert log()[-1] == f"regions {count}", (line, log()[-3:], count)


def repeat(check: Callable[[], None], rounds: int) -> None:
    warnings.simplefilter("ignore")
    for _ in range(int(os.environ.get("ARRAY_ROUNDS", rounds))):
        check()
        os.remove("a")
