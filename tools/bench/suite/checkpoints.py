"""A trainer's state: how long a checkpoint stalls it, and how soon a new process has it back."""

import multiprocessing
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from suite.bench import Bench, Case, Package, Rows, np, torch, verify
from suite.load import build_package
from suite.measure import KIB, median_time
from suite.models import llama_shapes
from suite.rows import Row, Target

dcp = Package("torch.distributed.checkpoint")
STEP_SECONDS = 0.1
Loader = Callable[[Any], object]


def small(bench: Bench) -> Rows:
    gpufs = build_package(bench)
    values = np.random.default_rng(1).random(KIB, dtype="f4")
    for name, array in ("NumPy", values), ("PyTorch", torch.from_numpy(values).to(bench.torch_device)):
        seconds = median_time(partial(gpufs.publish, os.path.abspath(name), array), rounds=500)
        verify(Path(name).read_bytes() == values.tobytes(), "the published bytes differ")
        yield Row(f"publish of 4 KiB from {name}", seconds * 1e3, "ms", {}, [Target(0.3)])


def make_model(bench: Bench) -> Any:
    """Has a Llama's parameters, all zero."""
    make = partial(torch.zeros, dtype=torch.bfloat16, device=bench.torch_device)
    return torch.nn.ParameterList(map(make, llama_shapes(bench).values())).requires_grad_(False)


def digest(model: Any) -> list[int]:
    return [int(tensor.view(torch.int32).sum()) for tensor in model.parameters()]


def start_newcomer(bench: Bench, load: Loader) -> Callable[[], tuple[float, list[int]]]:
    """Forks a process, which must come before any use of CUDA. It is later asked for its seconds and digest."""
    ours, theirs = multiprocessing.Pipe()
    if os.fork() == 0:
        try:
            torch.ones(1, device=bench.torch_device)
            theirs.recv()
            model = make_model(bench)
            bench.wait_for_torch()
            theirs.send((bench.time_torch(load, model)[0], digest(model)))
        except Exception as error:
            theirs.send(error)
        finally:
            os._exit(0)
    theirs.close()

    def ask() -> tuple[float, list[int]]:
        ours.send("go")
        if isinstance(answer := ours.recv(), Exception):
            raise answer
        os.wait()
        return answer[0], answer[1]

    return ask


def stalls(bench: Bench, model: Any, save: Callable[[Any], Any], rounds: int) -> Iterator[float]:
    """A step of training comes before each, and what is left in the background then ends off the clock."""
    for _ in range(rounds):
        end = time.monotonic() + STEP_SECONDS
        while time.monotonic() < end:
            for tensor in model.parameters():
                tensor.normal_()
            bench.wait_for_torch()
        seconds, future = bench.time_torch(lambda: save(model.state_dict()))
        if future:
            future.result()
        yield seconds


def checkpoint(bench: Bench) -> Rows:
    gpufs, folder = build_package(bench), bench.tmpfs / "checkpoint"
    warnings.simplefilter("ignore")  # of there being one process
    paths = {"the device": Path("state").resolve(), "cpu": Path.cwd().parents[1] / "cpu" / "state"}

    def retrieve(path: Path, copy: bool, model: Any) -> None:
        model.load_state_dict(gpufs.retrieve(path, copy=copy))

    ways = {f"retrieve from {place} and load": partial(retrieve, path, True) for place, path in paths.items()}
    ways["the same from the device, with no copy"] = partial(retrieve, paths["the device"], False)
    newcomers = {work: start_newcomer(bench, load) for work, load in ways.items()}
    reader = dcp.FileSystemReader(folder)
    rival = start_newcomer(bench, lambda model: dcp.load(model.state_dict(), storage_reader=reader))
    torch.manual_seed(1)
    model = make_model(bench)
    size = sum(tensor.nbytes for tensor in model.parameters())

    writer = dcp.FileSystemWriter(folder, thread_count=os.cpu_count(), cache_staged_state_dict=bench.on_gpu)
    first, theirs = stalls(bench, model, partial(dcp.async_save, storage_writer=writer), 2)
    digests = {"dcp.load": digest(model)}
    del writer
    ours = list(stalls(bench, model, partial(gpufs.publish, paths["the device"]), 8))
    digests["the device"] = digest(model)
    work = f"stall for a checkpoint of {size / 1e9:.3g} GB"
    yield Row(
        work, statistics.median(ours) * 1e3, "ms", {"async_save": theirs * 1e3}, [Target(15, "async_save")]
    )
    yield Row("the first", ours[0] * 1e3, "ms", {"async_save": first * 1e3})

    rates = [size / each / 1e9 for each in stalls(bench, model, partial(gpufs.publish, paths["cpu"]), 6)]
    digests["cpu"] = digest(model)
    target = Target(0.8, "pinned copy")
    yield Row(
        "a checkpoint on cpu, after the first",
        statistics.median(rates[1:]),
        "GB/s",
        bench.pinned("read"),
        [target],
    )
    yield Row("the first", rates[0], "GB/s")
    yield Row("the second, which is also into new memory", rates[1], "GB/s")

    del model
    torch.cuda.empty_cache()
    loads = {}
    for work, newcomer in (newcomers | {"dcp.load": rival}).items():
        seconds, found = newcomer()
        verify(
            found == next(digests[place] for place in digests if place in work), f"{work} gave other values"
        )
        loads[work] = seconds * 1e3
    beside = {"dcp.load": loads.pop("dcp.load")}
    for work, took in loads.items():
        yield Row(work, took, "ms", beside, [Target(20 if "cpu" in work else 100, "dcp.load")])


def with_cpu(bench: Bench) -> str:
    return f"devices={bench.device}:cpu" if bench.on_gpu else ""


CASES = [Case("publish", small, 60), Case("checkpoint", checkpoint, 180, alone=True, options=with_cpu)]
