"""Racing a command against PyTorch, on the same values."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from suite.bench import Bench, control, torch, verify
from suite.measure import ROUNDS, timed
from suite.rows import Row, Target

SIDE = 16384
BATCH = 40
Work = Callable[[], object]


def fetch(name: str, like: Any) -> Any:
    staging = torch.empty(like.nbytes, dtype=torch.uint8, pin_memory=like.is_cuda)
    with open(name, "rb") as file:
        verify(file.readinto(staging.numpy().data) == like.nbytes, f"{name} is short")
    return staging.to(like.device).view(like.dtype).view(like.shape)


def mirror(name: str, form: str, tensor: Any) -> Any:
    """Allocates a buffer of that form, fills it with the tensor's values, and gives the tensor."""
    control(f"alloc {Path(name).name} {form}", directory=str(Path(name).parent))
    staging = torch.empty(tensor.nbytes, dtype=torch.uint8, pin_memory=tensor.is_cuda)
    staging.copy_(tensor.view(-1).view(torch.uint8))
    with open(name, "r+b") as file:
        file.write(staging.numpy().data)
    return tensor


def matrix(bench: Bench, name: str) -> Any:
    """Makes a buffer of 2^28 random values, and gives PyTorch's copy."""
    height = bench.scaled(SIDE)
    return mirror(name, f"f32 {height},{SIDE}", torch.rand(height, SIDE, device=bench.torch_device))


def race(bench: Bench, command: str, rivals: dict[str, Work], batch_size: int = BATCH) -> dict[str, float]:
    """Seconds for one operation, from batches on the wall clock. They take turns on a warm device."""
    count = 2 if bench.small else batch_size

    def batch(work: Work) -> None:
        for _ in range(count):
            work()
        bench.wait_for_torch()

    batches: dict[str, Work] = {"gpufs": partial(control, *[command] * count, "sync")}
    batches |= {name: partial(batch, work) for name, work in rivals.items()}
    warm_up, *rounds = ({name: timed(work) for name, work in batches.items()} for _ in range(1 + ROUNDS))
    return {name: statistics.median(each[name] for each in rounds) / count for name in warm_up}


def row_of(name: str, moved: int, seconds: dict[str, float], target: float = 0.9) -> Row:
    rates = {who: moved / time / 1e9 for who, time in seconds.items()}
    return Row(name, rates.pop("gpufs"), "GB/s", rates, [Target(target, "PyTorch")])
