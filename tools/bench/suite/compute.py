"""map, stats and matmul beside PyTorch and CuPy, and the time that one command takes."""

import importlib.util
import math
import os
import random
import statistics
from array import array
from functools import partial
from pathlib import Path
from typing import Any

from suite import analysis
from suite.bench import Bench, Case, Rows, WrongResultError, control, read_keys, torch, verify
from suite.measure import median_time, timed
from suite.rows import Gap, Row, Target
from suite.tensors import Work, fetch, mirror, race


def cupy_rival(bench: Bench, expression: str, a: Any, b: Any, out: Any) -> Work:
    cupy = importlib.import_module("cupy")
    cupy.cuda.Device(int(bench.device)).use()
    kernel = cupy.ElementwiseKernel("T a, T b", "T o", f"o = {expression}", "rival")
    return partial(kernel, *(cupy.from_dlpack(tensor) for tensor in (a, b, out)))


def map_once(bench: Bench, kind: str, layout: str, with_cupy: bool) -> Row:
    """The rivals always get dense arrays, which is their best case."""
    width, height = (16384, bench.scaled(16384)) if layout == "linear" else (16001, bench.scaled(16776))
    if kind == "f32":
        a, b, out = (torch.rand(width * height, device=bench.torch_device) for _ in range(3))
        expression, in_cupy = "a*2.5 + b", "a*2.5f + b"
        in_torch = partial(torch.add, b, a, alpha=2.5, out=out)
    else:
        shape = (width * height * 3,)
        a, b, out = (
            torch.randint(256, shape, dtype=torch.uint8, device=bench.torch_device) for _ in range(3)
        )
        expression, in_cupy, in_torch = "max(a,b)", "a > b ? a : b", partial(torch.maximum, a, b, out=out)
    extent = f"{width * height}" if layout == "linear" else f"{width}x{height}"
    form = f"{kind} {extent} layout={layout}"
    mirror("a", form, a)
    mirror("b", form, b)
    control(f"alloc o {form}")
    rivals: dict[str, Work] = {"PyTorch": in_torch}
    if with_cupy:
        rivals["CuPy"] = cupy_rival(bench, in_cupy, a, b, out)
    seconds = race(bench, f"map o = {expression}", rivals)
    rates = {name: 3 * a.nbytes / time / 1e9 for name, time in seconds.items()}
    ours = fetch("o", out)
    verify(torch.allclose(ours, out) if kind == "f32" else torch.equal(ours, out), "map's result differs")

    rate = rates.pop("gpufs")
    targets = [Target(0.9, "PyTorch")] if (kind, layout) == ("f32", "linear") else []
    targets.append(Target(0.95, max(rates, key=rates.__getitem__)))
    return Row(f"map o = {expression}, {layout} {kind}", rate, "GB/s", rates, targets)


def maps(bench: Bench) -> Rows:
    with_cupy = bench.on_gpu and importlib.util.find_spec("cupy") is not None
    if not with_cupy:
        yield Gap("the column CuPy", "needs a GPU and the Python package cupy", failed=False)
    for kind in ("f32", "u8x3"):
        for layout in ("linear", "pitched"):
            try:
                yield map_once(bench, kind, layout, with_cupy)
            except (OSError, WrongResultError) as error:
                yield Gap(f"map, {layout} {kind}", str(error), failed=True)
                control("reset")
            for name in "abo":
                Path(name).unlink(missing_ok=True)


def stats(bench: Bench) -> Rows:
    values = torch.rand(bench.scaled(1 << 28), device=bench.torch_device)
    mirror("a", f"f32 {values.numel()}", values)

    def in_torch() -> tuple[Any, ...]:
        results = (*torch.aminmax(values), *torch.std_mean(values, correction=0))
        bench.wait_for_torch()
        return results

    def touch() -> None:
        """Keeps any cache of the answer out of the figure."""
        with open("a", "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), file.read(4), 0)
            os.fsync(file.fileno())

    found = read_keys(".as/a.stats")
    for key, expected in zip(("min", "max", "std", "mean"), in_torch(), strict=True):
        verify(
            math.isclose(float(found[key]), float(expected), rel_tol=1e-4), f"stats gives {key} {found[key]}"
        )
    ours = median_time(Path(".as/a.stats").read_bytes, touch, 21)
    beside = {"PyTorch": median_time(in_torch, rounds=21) * 1e3}
    targets = [Target(1, "PyTorch"), Target(1.5, "PyTorch")]
    yield Row(f"stats of 2^{values.numel().bit_length() - 1} f32", ours * 1e3, "ms", beside, targets)


def matmul(bench: Bench) -> Rows:
    side = bench.scaled(8192)
    a, b, out = (torch.randn(side, side, dtype=torch.bfloat16, device=bench.torch_device) for _ in range(3))
    mirror("a", f"bf16 {side},{side}", a)
    mirror("b", f"bf16 {side},{side}", b)
    control(f"alloc o bf16 {side},{side}")
    seconds = race(bench, "matmul a b o", {"PyTorch": partial(torch.matmul, a, b, out=out)})
    verify(torch.allclose(fetch("o", out), out, rtol=0.02, atol=0.01 * side**0.5), "matmul's result differs")
    rates = {name: 2 * side**3 / time / 1e12 for name, time in seconds.items()}
    yield Row(f"matmul, {side}² bf16", rates.pop("gpufs"), "TFLOP/s", rates, [Target(0.95, "PyTorch")])


def latency(_: Bench) -> Rows:
    values = array("i", random.choices(range(1000), k=1024))
    control("alloc a i32 1024", "alloc o i32 1024", "map o = a + 1", "sync")
    Path("a").write_bytes(values)

    def check(added: int) -> None:
        verify(
            list(array("i", Path("o").read_bytes())) == [value + added for value in values], "map is wrong"
        )

    with open(".ctl", "wb", buffering=0) as ctl:
        cached = median_time(lambda: ctl.write(b"map o = a + 1\nsync\n"), rounds=2000)
        check(1)
        yield Row("a cached small map and sync", cached * 1e6, "µs", {}, [Target(100), Target(60)])

        numbers = iter(range(2, 2002))
        changed = median_time(lambda: ctl.write(b"map o = a + %d\nsync\n" % next(numbers)), rounds=2000)
        check(2001)
        yield Row("the same with a new number each time", changed * 1e6, "µs", {}, [Target(100)])

        seconds = []
        for terms in range(1, 6):
            # A cast keeps a number in the source, so no earlier run has left the kernel in the cache on disk.
            constants = random.choices(range(10**8), k=terms)
            line = f"map o = a + (int){' + (int)'.join(map(str, constants))}\nsync\n"
            seconds.append(timed(partial(ctl.write, line.encode())))
            check(sum(constants))
        yield Row(
            "a new expression, worker running", statistics.median(seconds) * 1e3, "ms", {}, [Target(150)]
        )


CASES = [Case("latency", latency), Case("map", maps, 45), Case("stats", stats), Case("matmul", matmul)]
CASES += analysis.CASES
