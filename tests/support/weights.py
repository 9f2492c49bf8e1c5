"""Made-up weights, published or loaded as packs."""

import os
import subprocess
from pathlib import Path

import gpufs
from harness import MIB, TMP, rng


def publish(name, count=40):
    arrays = {f"t{i}": rng.integers(256, size=96 if i % 2 else MIB, dtype="u1") for i in range(count)}
    gpufs.publish(name, arrays)
    return arrays


def load(**contents):
    (TMP / "source").mkdir()
    for name, data in (contents | {"none.safetensors": (2).to_bytes(8, "little") + b"{}"}).items():
        (TMP / "source" / name).write_bytes(data)
    subprocess.run([os.environ["GPUFS"], "load", TMP / "source", "m"], check=True)


def resident(name):
    return {"resident yes" in Path(f"{name}/.as/{tensor}.info").read_text() for tensor in os.listdir(name)}


def holds(name, arrays):
    return all(Path(name, tensor).read_bytes() == array.tobytes() for tensor, array in arrays.items())
