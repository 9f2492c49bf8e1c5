"""Managed memory: moving a model out and back, and two models on a device that holds one."""

import gc
import statistics
from functools import partial
from pathlib import Path
from typing import Any

from suite.bench import Bench, Case, Rows, control, read_keys, torch, verify
from suite.load import build_package
from suite.measure import ROUNDS, median_time, timed
from suite.models import make_llama
from suite.rows import PINNED, Row, Target

ELEMENTS = 1 << 28
LAUNCHES = 200


def spilled() -> int:
    return int(read_keys(".info")["spilled"])


def moves(bench: Bench, name: str, size: int) -> Rows:
    model = f"a {size / 1e9:.3g} GB model"
    evict, prefetch = partial(control, f"evict {name}", "sync"), partial(control, f"prefetch {name}", "sync")
    first = timed(evict)
    verify(spilled() >= size, "the model was not evicted")
    down, up = bench.pinned("read"), bench.pinned("write")
    yield Row(f"first evict of {model}", size / first / 1e9, "GB/s", down, [Target(0.3, PINNED)])
    yield Row("prefetch of it", size / median_time(prefetch, evict) / 1e9, "GB/s", up, [Target(0.85, PINNED)])
    verify(spilled() == 0, "the model did not come back")
    yield Row("a later evict, unchanged since", median_time(evict, prefetch) * 1e3, "ms", {}, [Target(50)])


def switching(bench: Bench) -> Rows:
    build_package(bench)
    from suite.newcomer import LOADERS

    folder, paths = bench.tmpfs / "llama", [Path(name, "model").resolve() for name in "ab"]
    for path in paths:
        path.parent.mkdir()  # Models in one directory would share their equal tensors.
    size = make_llama(bench, folder)
    prompt = torch.arange(3, 19, device=bench.torch_device)[None]

    def visit(way: str, path: Path) -> tuple[float, Any]:
        """Gives the seconds until the model is there, and its logits. The last one has been let go."""
        gc.collect()
        seconds, model = bench.time_torch(LOADERS[way], folder, path, bench.torch_device)
        with torch.no_grad():
            return seconds, model(prompt).logits.cpu()

    visit("gpufs", paths[0])
    gc.collect()
    yield from moves(bench, "a", size)
    visit("gpufs", paths[1])
    visits = {way: [visit(way, paths[turn % 2]) for turn in range(ROUNDS + 2)][2:] for way in LOADERS}
    verify(spilled() >= size, "both models fit")
    expected = visits["transformers"][0][1]
    verify(all(torch.equal(logits, expected) for _, logits in visits["gpufs"]), "the logits differ")
    times = {way: statistics.median(seconds for seconds, _ in each) * 1e3 for way, each in visits.items()}
    yield Row("switch between two such models", times.pop("gpufs"), "ms", times, [Target(5, "transformers")])


def resident(bench: Bench) -> Rows:
    count, seconds = bench.scaled(ELEMENTS), dict[str, list[float]]()
    launches = bench.scaled(LAUNCHES)
    for memory in ("managed", "device"):
        control(*(f"alloc {memory}_{name} f32 {count} memory={memory}" for name in "ab"))
        control(f"map {memory}_a = @i", f"map {memory}_b = {memory}_a * 2.5", "sync")
    for memory in ("managed", "device") * (2 * ROUNDS + 1):
        lines = [f"map {memory}_b = {memory}_a * 2.5"] * launches
        seconds.setdefault(memory, []).append(timed(partial(control, *lines, "sync")))
    rates = {memory: 8 * count * launches / statistics.median(each) / 1e9 for memory, each in seconds.items()}
    ours = rates.pop("managed")
    yield Row("map on resident managed buffers", ours, "GB/s", rates, [Target(0.99, "device")])


def one_model_fits(bench: Bench) -> str:
    return "managed=on,size=44M" if bench.small else "managed=on,size=24G,spill=40G"


CASES = [Case("switch", switching, 240, alone=True, options=one_model_fits), Case("resident", resident)]
