"""Many shapes through each of a few kernels, against NumPy. A shape costs little, and a kernel a compilation."""

import os

import numpy as np
from harness import LAYOUTS, ctl, equal, get, noise, put, rng


def check(line: str, expected: np.ndarray, *used: str) -> None:
    """The line makes `o`, which is then removed along with `used`."""
    ctl(line)
    equal(get("o"), expected, line)
    for name in "o", *used:
        os.unlink(name)


def transposes_agree(kind: str, channels: int) -> None:
    sides = [1, 2, 3, 7, 16, 31, 32, 33, 64, 100, 257, 1500]
    for _ in range(30):
        height, width = rng.choice(sides, 2)
        height = min(height, 50_000 // width)
        depth = rng.integers(1, 50_000 // (height * width) + 1) if rng.random() < 0.7 else 1
        layout = rng.choice(LAYOUTS[:2]) if depth * max(height, width) < 3000 else "linear"
        shape = [depth, height, width] + [channels] * (channels > 1)
        a = put("a", noise(kind, shape), f"layout={layout}", channels > 1)
        check("transpose a o", a.swapaxes(1, 2), "a")


def whole_maps_agree() -> None:
    for layout in LAYOUTS[:2]:
        for shape in (2, 3, 1), (3, 50, 7), (2, 9, 64), (1, 5, 4099), (3, 111, 30):
            a, b = (put(name, noise("u8", shape), f"layout={layout}").astype(int) for name in "ab")
            z, y, x = np.indices(shape)
            left, below = a[z, y, np.maximum(x - 1, 0)], a[z, np.minimum(y + 1, shape[1] - 1), x]
            check("map o:i16 = a(@x-1,@y) - a(@x,@y+1) + b", left - below + b)
            index = np.arange(a.size).reshape(shape)
            check("map o:u8 = a + b - @i % 7", np.clip(a + b - index % 7, 0, 255), "a", "b")


def points_agree() -> None:
    for layout, rows in ("linear", ""), ("pitched", ""), ("linear", "[::2]"):
        a = put("a", noise("u8", (40, 301)), f"layout={layout}")[:: 2 if rows else 1]
        ctl(f"points a{rows} o where a{rows} > 250")
        y, x = np.nonzero(a > 250)
        equal(np.loadtxt("o", int, delimiter=","), np.stack((x, y, a[y, x]), 1))
        os.unlink("a")


def running_sums_agree() -> None:
    for shape in (1, 1, 70_001), (3, 9000, 5), (7, 100, 300), (2, 3, 20_001):
        a = put("a", noise("i32", shape))
        for axis in range(3):
            check(f"cumsum a o axis={axis}", a.cumsum(axis))
        os.unlink("a")
    a = put("a", noise("i16", (19, 2, 65_601)))
    check("cumsum a o axis=0", a.cumsum(0), "a")


def broadcasts_agree(layout: str) -> None:
    for shape in (3, 5, 1001), (70, 2, 67), (41, 3, 65):
        a = put("a", noise("i16", shape), f"layout={layout}")
        b = put("b", noise("i16", (shape[1], 1)))
        check("map o = max(a, b)", np.maximum(a, b), "a", "b")


def ragged_rows_agree() -> None:
    """A group of values runs on through the ends of rows, and of the loops around those."""
    for shape in (5, 9, 3), (2, 2, 3), (33, 101, 3):
        a, b = put("a", noise("u8", shape), "", True), put("b", noise("u8", (shape[0], 1)))
        index = np.arange(a.size).reshape(shape)
        expected = a[::-1].astype(int) - b[..., None] + index // 3 % 5 * (index % 3)
        check("map o:i16x3 = a[::-1] - b + @i % 5 * @c", expected, "a", "b")


def first_extremes_agree() -> None:
    """Lengths that leave each number of groups after the whole batches, with many ties and a few NaN."""
    for length in (*range(2, 18), 1000, 4104):
        values = np.where(rng.random((length, 8)) < 0.3 / length, np.nan, rng.integers(0, 9, (length, 8)))
        a = put("a", values.astype("f2"))
        check("reduce o = argmax(a) axis=0", a.argmax(0), "a")
        b = put("b", -rng.integers(0, 2000, (5, 8 * 33 * min(length, 100))).astype("f2"))
        check("reduce o = argmin(b) axis=1", b.argmin(1), "b")


def ragged_columns_agree() -> None:
    """A row's last group of results runs on into padding, or into values that a slice leaves out."""
    for shape in (3, 5, 67), (2, 4000, 35), (1, 15, 1001):
        a = put("a", noise("i16", shape), "layout=pitched")
        check("reduce o = sum(a) axis=1", a.sum(1))
        check("reduce o = argmax(a[...,:-2]) axis=1", a[..., :-2].argmax(1))
        put("o", np.zeros((shape[0], shape[2] + 1), "i2"))
        check("reduce o[:,:-1] = max(a) axis=1", np.pad(a.max(1), ((0, 0), (0, 1))), "a")
