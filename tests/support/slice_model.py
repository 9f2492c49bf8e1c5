"""Random slices of random buffers, on the mount and in NumPy."""

import io
import os

import numpy as np
from harness import DTYPES, LAYOUTS, close, ctl, equal, get, info, noise, put, read, rng, view

ARRAY_TYPES = ("u8", "i16", "u32", "f16", "f32")


def choose(items):
    return items[rng.integers(len(items))]


def random_buffer(name, type_name=None, most_axes=5, longest=9, empty=0.04):
    """Gives the array that `.npy` would show, to change in step with the buffer."""
    type_name = type_name or choose(list(DTYPES))
    axes, channels, layout = rng.integers(most_axes + 1), choose((1, 1, 1, 2, 3, 4)), choose(LAYOUTS)
    shape = [0 if rng.random() < empty else int(rng.integers(1, longest + 1)) for _ in range(axes)]
    if shape and rng.random() < 0.3:
        shape[-1] = choose((16, 48, 131, 512))
    if layout == "array" and not (
        type_name in ARRAY_TYPES and 1 <= axes <= 3 and all(shape) and channels != 3
    ):
        layout = "pitched"
    if os.path.exists(name):
        os.unlink(name)
    data = noise(type_name, shape + [channels] * (channels > 1))
    return put(name, data, f"layout={layout}", channels > 1).copy()


def random_range(size):
    ends = [None if rng.random() < 0.5 else int(rng.integers(-size - 2, size + 3)) for _ in range(2)]
    step = choose((None, None, 1, -1, 2, -2, 3, -5))
    if rng.random() < 0.8 and not range(size)[ends[0] : ends[1] : step]:
        ends.reverse()
    return slice(*ends, step)


def random_index(shape):
    """Always holds `...`, which makes it a slice even as a destination, and a view in NumPy."""
    items = [
        int(rng.integers(-size, size)) if size and rng.random() < 0.3 else random_range(size)
        for size in shape
    ]
    first, last = (
        sorted(rng.integers(len(items) + 1, size=2)) if rng.random() < 0.5 else (len(items), len(items))
    )
    items[first:last] = [...]
    if rng.random() < 0.15:
        items.insert(rng.integers(len(items) + 1), None)
    return tuple(items)


def index_of_shape(shape, wanted):
    """A random index of ranges that takes `wanted` of `shape`."""
    items = []
    for size, count in zip(shape, wanted, strict=True):
        step = choose([step for step in (1, 1, 2, 3) if (count - 1) * step < size])
        span = max(count - 1, 0) * step
        start = int(rng.integers(max(size - span, 1)))
        backwards = count > 0 and rng.random() < 0.3
        items.append(
            slice(start + span, start - 1 if start else None, -step)
            if backwards
            else slice(start, start + span + (count > 0), step)
        )
    return (*items, ...)


def spell_index(index):
    def spell_item(item):
        if isinstance(item, slice):
            return ":".join("" if part is None else str(part) for part in (item.start, item.stop, item.step))
        return "..." if item is ... else str(item)

    return "[" + choose((",", ", ")).join(map(spell_item, index)) + "]"


def viewed(name):
    return np.load(io.BytesIO(read(view(name, "npy"))))


def run(line, as_graph):
    ctl(*(("begin g", line, "end", "replay g") if as_graph else (line,)))


def check(name, expected, note):
    equal(get(name), expected, note)


def slices_broadcast_into_slices(rounds: int) -> None:
    for _ in range(int(os.environ.get("SLICE_ROUNDS", rounds))):
        kind = choose(("u8", "i16", "f32", "f64"))
        a = random_buffer("a", kind, most_axes=4)
        channelled = "x" in info("a")["type"]
        wanted = [int(rng.integers((size + 1) // 2, size + 1)) for size in a.shape]
        source, target = index_of_shape(a.shape, wanted), index_of_shape(a.shape, wanted)
        channelled = channelled and wanted[-1] > 1
        shape = wanted[: len(wanted) - channelled]
        small = [size if rng.random() < 0.6 else 1 for size in shape[rng.integers(len(shape) + 1) :]]
        b = put("b", noise("i8", small), f"layout={choose(LAYOUTS[:2])}").astype("i8")
        placed = rng.random() < 0.3
        line = f"map a{spell_index(target)} = a{spell_index(source)} - b" + " + @i % 7 * (@c + 1)" * placed
        run(line, rng.random() < 0.3)
        place = np.arange(np.prod(shape, dtype=int)).reshape(shape) % 7 * placed
        value = (
            a[source].astype("f8")
            - (b[..., None] if channelled else b)
            + (place[..., None] * np.arange(1, wanted[-1] + 1) if channelled else place)
        )
        a[target] = (
            np.clip(value, np.iinfo(a.dtype).min, np.iinfo(a.dtype).max) if a.dtype.kind != "f" else value
        )
        close(get("a"), a, 1e-4, (a.shape, small, line))
        os.unlink("b")
