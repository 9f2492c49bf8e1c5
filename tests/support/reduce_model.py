"""Random reductions against NumPy. Each compiles a kernel, so REDUCE_ROUNDS sets how many there are."""

import os
import warnings

import numpy as np
from harness import DTYPES, TYPES, ctl, equal, get, info, noise, put, refused, rng, spell

OPS = "sum mean std min max argmin argmax any all nansum nanmean nanstd nanmin nanmax".split()
TOLERANCES = {"f2": 2e-3, "f4": 1e-6, "c8": 1e-6, "f8": 1e-12, "c16": 1e-12}


def random_buffer():
    name = rng.choice(list(DTYPES))
    shape = list(rng.choice([0, 1, 2, 3, 5, 8], rng.integers(0, 5), p=[0.03, 0.12, 0.2, 0.2, 0.2, 0.25]))
    if shape and rng.random() < 0.6:
        shape[rng.integers(len(shape))] = rng.choice([64, 1001, 4096])
    channels = [rng.integers(2, 5)] if rng.random() < 0.3 else []
    data = noise(name, shape + channels)
    if rng.random() < 0.3:
        data = np.where(rng.random(data.shape) < 0.7, data.dtype.type(0), data)
    if data.dtype.kind in "fc" and rng.random() < 0.4:
        data = np.where(rng.random(data.shape) < 0.02, data.dtype.type(np.nan), data)
    layouts = ["linear"] + ["pitched"] * (len(shape) > 1)
    if name in ("u8", "i16", "f32") and 1 <= len(shape) <= 3 and data.size and channels != [3]:
        layouts.append("array")
    return put("a", data, f"layout={rng.choice(layouts)}", channels=bool(channels))


def random_index(shape):
    choices = [":", ":", "::-1", "1:", "::2", ":-1", "-1"]
    return [rng.choice(choices[: 6 + (size > 0)]) for size in shape[: rng.integers(1, len(shape) + 1)]]


def reference(op, data, axes, keepdims):
    """NumPy's result, and the same in double precision. A position counts through the reduced axes alone."""
    if op.startswith("arg"):
        axes = sorted(axis % data.ndim for axis in axes)
        kept = [size for axis, size in enumerate(data.shape) if axis not in axes]
        length = int(np.prod([data.shape[axis] for axis in axes]))
        found = getattr(np, op)(np.moveaxis(data, axes, range(-len(axes), 0)).reshape(*kept, length), -1)
        found = np.expand_dims(found, axes) if keepdims else found
        return found, found
    if op.endswith("sum") and data.dtype == "f2":
        data = data.astype("f4")
    wide = data.astype(np.result_type(data.dtype, "f8")) if data.dtype.kind in "fc" else data
    return tuple(getattr(np, op)(each, axis=tuple(axes), keepdims=keepdims) for each in (data, wide))


def check_narrow_result(line: str, typed: np.ndarray) -> None:
    """An OUT of i8 is refused wherever it would change NumPy's result."""
    with np.errstate(invalid="ignore"):
        if np.array_equal(np.asarray(typed).astype("i1"), typed):
            return
    ctl(f"alloc out i8 {spell(typed.shape)}")
    refused(line, cause='"out" is i8')
    os.remove("out")


def check(op):
    data, operand = random_buffer(), "a"
    if data.ndim and rng.random() < 0.5:
        operand += f"[{','.join(random_index(data.shape))}]"
        data = np.asarray(eval(operand, {"a": data}))  # noqa: S307
    if data.dtype in ("f4", "f8") and info("a")["type"] in DTYPES and rng.random() < 0.7:
        shape = [size if rng.random() < 0.5 else 1 for size in data.shape[rng.integers(data.ndim + 1) :]]
        np.save(".as/b.npy", other := noise(TYPES[data.dtype], shape))
        operand, data = f"{operand} - b", np.asarray(data - other)
    chosen = [int(axis - data.ndim * rng.integers(2)) for axis in range(data.ndim) if rng.random() < 0.45]
    keepdims = bool(rng.random() < 0.3)
    line = f"reduce out = {op}({operand})" + f" axis={spell(chosen)}" * bool(chosen) + " keepdims" * keepdims
    note = line, info("a")
    try:
        typed, expected = reference(op, data, chosen or range(data.ndim), keepdims)
    except ValueError:
        refused(line, cause="no values")
        return
    ctl(line)
    got = get("out")
    os.remove("out")
    check_narrow_result(line, typed)
    assert got.dtype == typed.dtype and got.shape == typed.shape, (TYPES[got.dtype], got.shape, typed, note)
    if op.endswith(("sum", "mean", "std")) and got.dtype.kind in "fc":
        tolerance = TOLERANCES[got.dtype.str[1:]]
        scale = np.nanmax(abs(data.astype("c16")), initial=0)
        np.testing.assert_allclose(got, expected, tolerance, tolerance * scale, err_msg=str(note))
    elif got.dtype.kind == "c":
        equal(np.where(np.isnan(got), np.nan, got), np.where(np.isnan(typed), np.nan, typed), note)
    else:
        equal(got, typed, note)


def reductions_agree_with_numpy():
    warnings.simplefilter("ignore")
    for number in range(int(os.environ.get("REDUCE_ROUNDS", len(OPS)))):
        check(OPS[number % len(OPS)])
        os.remove("a")
