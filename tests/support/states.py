"""Made-up states, and a comparison that also minds types, order and bits."""

import enum
import json
import random
import struct
from collections import Counter, OrderedDict, deque, namedtuple
from pathlib import Path

import numpy as np

Moments = namedtuple("Moments", "count mean")


class Phase(enum.Enum):
    WARM = "warm"


def every_kind():
    """tests/saved/state-1.safetensors holds this, so it must stay as it is."""
    grid = np.arange(24, dtype="f4").reshape(4, 6)
    return {
        "arrays": [grid, grid.T, grid[:0], np.array(2.5), np.float32(0.1), np.bool_(True)],
        "keys": {1: "int", "1": "str", 2.5: None, None: (), False: [], b"\xff": {}, (1, ("a",)): grid, "\ud800": 1},
        "numbers": {"step": 7, "lr": 3e-4, "on": True, "z": 1j, "nan": float("nan"), "zero": -0.0, "wide": -(1 << 200)},
        "lists": {"even": [[1, 2], [3, 4]], "mixed": [0, 0.5, True], "ragged": [[1], [2, 3]], "betas": (0.9, 0.999),
                  "pairs": [(1, 2)], "unsigned": [1 << 63], "numpy's": [np.float64(1), float("inf")]},
        "text": ["", "é\0\n\"", "\udc80"],
        "bytes": [b"", b"\0\xff"],
        "classes": [OrderedDict(b=1, a=2), Counter({30: 1}), Moments(3, grid[0]), {1, "a"}, frozenset(), Phase.WARM],
        "random": random.Random(1).getstate(),
        "numpy's random": [np.random.RandomState(1).get_state(), np.random.PCG64(1).state],
    }  # fmt: skip


def made_up(chance, depth=4):
    def plain():
        return chance.choice(
            [None, True, 0, 1, -5, 1 << 64, 0.5, 1.0, "", "0", "1", "a/b", ".ctl", b"1", (), (1, "1")]
        )

    kind = chance.choice(["plain", "array", dict, list, tuple][: 5 if depth else 2])
    if kind == "plain":
        return plain()
    if kind == "array":
        shape = [chance.randrange(4) for _ in range(chance.randrange(3))]
        return np.full(shape, chance.randrange(100), chance.choice(["u1", "i8", "f2", "c8", "?"]))
    values = [made_up(chance, depth - 1) for _ in range(chance.randrange(5))]
    return {plain(): value for value in values} if kind is dict else kind(values)


def same(got, expected, where=""):
    assert type(got) is type(expected), (where, got, expected)
    if isinstance(expected, dict):
        same(list(got), list(expected), f"{where} keys")
        for key in expected:
            same(got[key], expected[key], f"{where}/{key!r}")
    elif isinstance(expected, list | tuple | deque):
        assert len(got) == len(expected), (where, got, expected)
        for index, pair in enumerate(zip(got, expected, strict=True)):
            same(*pair, f"{where}/{index}")
    elif isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape, got.tobytes()) == (
            expected.dtype,
            expected.shape,
            expected.tobytes(),
        ), where
    elif isinstance(expected, float):
        assert struct.pack("d", got) == struct.pack("d", expected), where
    elif hasattr(expected, "is_cuda"):
        assert (got.dtype, got.shape, got.device) == (expected.dtype, expected.shape, expected.device), where
        assert got.equal(expected), where
    else:
        assert got == expected, (where, got, expected)


def plant(name, structure):
    """Makes a directory with one buffer, `x`, and any structure, as a file from someone else would."""
    metadata = {
        "gpufs.structure": structure if isinstance(structure, str) else json.dumps({"version": 1} | structure)
    }
    header = json.dumps(
        {"__metadata__": metadata, "x": {"dtype": "U8", "shape": [2], "data_offsets": [0, 2]}}
    )
    Path(f".as/{name}.safetensors").write_bytes(struct.pack("<Q", len(header)) + header.encode() + b"\1\2")
