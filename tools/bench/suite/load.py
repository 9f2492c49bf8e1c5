"""put, get, attach and pipe, each timed as a whole command."""

import importlib.util
import json
import math
import os
import shutil
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from suite.bench import Bench, Case, Package, Rows, call, control, np, torch, verify
from suite.measure import GIB, ROUNDS, median_time, size_name, timed
from suite.rows import PINNED, Gap, Row, Target

PACKAGE = Path(__file__).resolve().parents[2] / "python"
TENSORS = 300
FRAME = 1920 * 1080 * 3
PLAIN = "parallel writes"
CACHING = "reading it through the page cache"
WRITERS = (2, 8)


def remove(path: Path) -> None:
    """Leaves time for the memory to be given back, which goes on in the background."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    time.sleep(0.15)


def time_making(name: str, bench: Bench, *words: object) -> float:
    """The median time of a `gpufs` command that makes something by that name."""
    return median_time(lambda: bench.run("gpufs", *words), lambda: remove(Path(name)))


def random_file(bench: Bench, name: str, size: int) -> Path:
    """Taking memory for tmpfs is slower than anything measured here, so one file serves for case after case."""
    path, kept = bench.tmpfs / name, bench.tmpfs.with_name("random")
    if kept.exists() and kept.stat().st_size >= size:
        os.truncate(kept, size)
    else:
        bench.run("bench-data", "map", kept, size)
    path.hardlink_to(kept)
    return path


def put(bench: Bench) -> Rows:
    size = bench.scaled(16 * GIB)
    source = random_file(bench, "big", size)
    seconds = time_making("big", bench, "put", source, ".")
    bench.run("bench-data", "check", "big", size)
    reading = median_time(lambda: bench.run("bench-data", "read", source, size))
    beside = bench.pinned("write") | {"reading the file alone": size / reading / 1e9}
    targets = [Target(0.85, PINNED)]
    yield Row(f"put of a cached {size_name(size)} file", size / seconds / 1e9, "GB/s", beside, targets)


def put_from_disk(bench: Bench) -> Rows:
    size = bench.scaled(2 * GIB)
    with tempfile.NamedTemporaryFile(dir=bench.build) as source:
        bench.run("bench-data", "write", source.name, size)
        os.fsync(source.fileno())

        def rate(program: str, *words: object) -> float:
            def forget() -> None:
                os.posix_fadvise(source.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                remove(Path("cold"))

            return size / median_time(lambda: bench.run(program, *words), forget) / 1e9

        beside = {CACHING: rate("bench-data", "read", source.name, size)}
        ours = rate("gpufs", "put", source.name, "cold")
    bench.run("bench-data", "check", "cold", size)
    yield Row(f"put of {size_name(size)} from the disk", ours, "GB/s", beside, [Target(1, CACHING)])


def beside_plain_writes(bench: Bench, work: str, size: int, file: Path, *command: object) -> Row:
    """Both write one new file. They take turns, so that neither always gets the pages that the other freed."""
    ours, plain = [], []
    for _ in range(ROUNDS):
        rates = []
        for writers in WRITERS:
            file.unlink(missing_ok=True)
            rates.append(float(bench.run("bench-plain", file, size, writers)))
        plain.append(rates)
        file.unlink()
        ours.append(size / timed(lambda: bench.run("gpufs", *command)) / 1e9)
    beside = {PLAIN: max(map(statistics.median, zip(*plain, strict=True)))}
    work = f"{work} of {size_name(size)} to tmpfs"
    return Row(work, statistics.median(ours), "GB/s", beside, [Target(0.9, PLAIN)])


def get(bench: Bench) -> Rows:
    size, file = bench.scaled(GIB), bench.tmpfs / "got"
    bench.run("bench-data", "write", "data", size)
    row = beside_plain_writes(bench, "get", size, file, "get", "data", file)
    bench.run("bench-data", "check", file, size)
    yield row


def safetensors_header(shapes: dict[str, list[int]]) -> tuple[bytes, int]:
    """Gives the start of a file of bf16 tensors, and the size of the rest."""
    tensors: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    size = 0
    for name, shape in shapes.items():
        start, size = size, size + 2 * math.prod(shape)
        tensors[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, size]}
    header = json.dumps(tensors).encode()
    header += b" " * (-len(header) % 8)
    return struct.pack("<Q", len(header)) + header, size


def random_weights(bench: Bench, shapes: dict[str, list[int]]) -> tuple[Path, int]:
    """Gives a safetensors file of random bf16 tensors, and their size."""
    header, size = safetensors_header(shapes)
    path = random_file(bench, "model.safetensors", len(header) + size)
    with path.open("r+b") as file:
        file.write(header)
    return path, size


def write_weights(bench: Bench) -> Path:
    rows = round(bench.scaled(8 * GIB) / TENSORS / 8192)
    return random_weights(bench, {f"layers.{i}.weight": [rows, 4096] for i in range(TENSORS)})[0]


def build_package(bench: Bench) -> Any:
    """Builds and imports this checkout's Python package, so that no installed one is measured in its place."""
    site, offline = bench.build / "bench-package", ["--no-index", "--no-deps", "--no-build-isolation"]
    call(sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", *offline, "--target", site, PACKAGE)
    sys.path.insert(0, str(site))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.getenv("PYTHONPATH")]))
    return importlib.import_module("gpufs")


def attach_all(gpufs: Any, directory: str) -> tuple[float, dict[str, Any]]:
    """Gives the seconds, and the tensors."""
    start = time.perf_counter()
    attached = {name: torch.from_dlpack(buffer) for name, buffer in gpufs.attach(directory).items()}
    return time.perf_counter() - start, attached


def weights(bench: Bench) -> Rows:
    from safetensors.torch import load_file

    source = write_weights(bench)
    size = source.stat().st_size
    ours = time_making("model", bench, "put", source, ".as/")

    torch.ones(1).to(bench.torch_device)
    theirs, loaded = bench.time_torch(load_file, source, bench.torch_device)
    beside = {"load_file": theirs * 1e3}
    expected = {name: tensor.view(torch.int16) for name, tensor in loaded.items()}
    for name in list(expected)[:: TENSORS // 10]:
        verify(Path("model", name).read_bytes() == expected[name].cpu().numpy().tobytes(), f"{name} differs")
    yield Row(f"put of {size_name(size)} of safetensors", ours * 1e3, "ms", beside, [Target(8, "load_file")])

    gpufs, seconds = build_package(bench), []
    for _ in range(ROUNDS):
        took, attached = attach_all(gpufs, "model")
        seconds.append(took)
        for name, tensor in expected.items():
            verify(torch.equal(attached.pop(name).view(torch.int16), tensor), f"the attached {name} differs")
    milliseconds = statistics.median(seconds) * 1e3
    yield Row(f"attach them, as {TENSORS} tensors", milliseconds, "ms", beside, [Target(20, "load_file")])


def by_instanttensor(source: Path, device: str) -> dict[str, Any]:
    """Each tensor is a copy of its own, as it must be to outlast the loader."""
    with Package("instanttensor").safe_open(str(source), "pt", device) as file:
        return dict(file.tensors())


def by_fastsafetensors(source: Path, device: str) -> dict[str, Any]:
    """GPUDirect Storage does not read from tmpfs."""
    with Package("fastsafetensors").fastsafe_open(str(source), device=device, nogds=True) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def time_loader(bench: Bench, source: Path, loader: Callable[[Path, str], dict[str, Any]]) -> float:
    """As gpufs does, it takes its memory from the driver each time. It is spared starting Python and CUDA."""
    seconds = []
    for _ in range(ROUNDS):
        took, tensors = bench.time_torch(loader, source, bench.torch_device)
        seconds.append(took)
        verify(len(tensors) == TENSORS, "a loader left tensors out")
        for name in list(tensors)[:: TENSORS // 10]:
            theirs = tensors[name].view(torch.int16).cpu().numpy().tobytes()
            verify(Path("model", name).read_bytes() == theirs, f"{name} differs")
        del tensors
        torch.cuda.empty_cache()
    return statistics.median(seconds)


def loaders(bench: Bench) -> Rows:
    folder = bench.tmpfs / "model"
    folder.mkdir()
    source = write_weights(bench).rename(folder / "model.safetensors")
    size = source.stat().st_size
    ours = time_making("model", bench, "load", folder, "model")
    torch.ones(1).to(bench.torch_device)
    beside = {}
    for name, loader in (("InstantTensor", by_instanttensor), ("fastsafetensors", by_fastsafetensors)):
        if not importlib.util.find_spec(name.lower()):
            yield Gap(f"the column {name}", f"needs the Python package {name.lower()}", failed=False)
        elif loader is by_instanttensor and not bench.on_gpu:
            yield Gap(f"the column {name}", "needs a GPU", failed=False)
        else:
            try:
                beside[name] = size / time_loader(bench, source, loader) / 1e9
            except (OSError, RuntimeError) as error:
                yield Gap(f"the column {name}", str(error), failed=True)
    targets = [Target(1.25, max(beside, key=beside.__getitem__, default="the best loader"))]
    yield Row(f"load of {size_name(size)} of safetensors", size / ours / 1e9, "GB/s", beside, targets)


def pipe(bench: Bench) -> Rows:
    frames = bench.scaled(160)
    source = random_file(bench, "video", frames * FRAME)
    control("alloc frame u8x3 1920x1080", "alloc result u8x3 1920x1080")
    command = [str(bench.build / "gpufs"), "pipe", "frame", "result", "map result = 255 - frame"]

    with (
        source.open("rb") as video,
        subprocess.Popen(command, stdin=video, stdout=subprocess.PIPE) as process,
    ):
        assert process.stdout
        for frame in np.memmap(source, np.uint8, "r", shape=(frames, FRAME)):
            verify(process.stdout.read(FRAME) == (255 - frame).tobytes(), "a frame differs")

    def rate(*middle: str) -> float:
        script = 'set -o pipefail; cat "$0" | "$@" | cat >/dev/null'
        return frames / median_time(lambda: call("bash", "-c", script, source, *middle))

    ours, beside = rate(*command), {"cat": rate("cat")}
    yield Row("pipe of 1080p RGB through a map", ours, "frames/s", beside, [Target(0.8, "cat")])


CASES = [
    Case("put", put, 45),
    Case("disk", put_from_disk, 60),
    Case("weights", weights, 45),
    Case("loaders", loaders, 90),
    Case("get", get),
    Case("pipe", pipe),
]
