"""Each command that computes or moves data, on drawn buffers, beside PyTorch. A new one takes a row in COMMANDS."""

import ctypes
import os
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from suite.bench import Bench, Package, Rows, control, read_keys, torch, verify
from suite.drawing import SIZES, Goal, Shape, Trial, draw_bytes, draw_shape, ranked, spelled
from suite.measure import ROUNDS, timed
from suite.mounts import Server
from suite.tensors import fetch, mirror

# fmt: off
DTYPES = {"bool": "bool", "u8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64", "u64": "int64",
          "f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "c64": "complex64",
          "c128": "complex128"}
# fmt: on
WIDE = ("f32", "f64")
FLOATS = (*WIDE, "f32", "f16", "bf16")
REALS = (*FLOATS, "u8", "i16", "i32")
# As a share of the largest value in a result of that type.
TOLERANCES = {"f16": 2e-3, "bf16": 2e-2, "f32": 1e-4, "c64": 1e-4, "f64": 1e-9, "c128": 1e-9}
COMPILING_MOUNTS = 6
BATCH_SECONDS = 0.04
BATCH_MAX = 500
LEAST_PITCH = 512
ROWS_IN_A_GRID = 65535 * 8  # at CUDA's limit of blocks
LIBC = ctypes.CDLL(None)
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
APPENDS = 4
KERNELS = """
__global__ void square(const float *a, float *b, size_t stride, int width, int height)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height)
        b[y * stride + x] = a[y * stride + x] * a[y * stride + x] + 1;
}

__global__ void turn(const float *a, size_t a_stride, float *b, size_t b_stride, int width, int height)
{
    __shared__ float tile[16][17];
    int left = blockIdx.x * 16, top = blockIdx.y * 16, x = threadIdx.x, y = threadIdx.y;
    if (left + x < width && top + y < height)
        tile[y][x] = a[(top + y) * a_stride + left + x];
    __syncthreads();
    if (top + x < height && left + y < width)
        b[(left + y) * b_stride + top + x] = tile[x][y];
}
"""

ndimage = Package("scipy.ndimage")


def dtype_of(kind: str) -> Any:
    return getattr(torch, DTYPES[kind])


def result(name: str, shape: Shape) -> tuple[str, Any]:
    """Gives a buffer's type, and its values on the host."""
    kind = read_keys(f".as/{name}.info")["type"]
    return kind, fetch(name, torch.empty(shape, dtype=dtype_of(kind)))


def holds(name: str, expected: Any) -> bool:
    kind, found = result(name, expected.shape)
    found = found.to(expected.device).to(expected.dtype)
    if kind not in TOLERANCES:
        return bool(torch.equal(found, expected))
    return bool((found - expected).abs().max() <= TOLERANCES[kind] * max(expected.abs().max(), 1))


def looks_normal(expected: Any) -> bool:
    deviation, mean = torch.std_mean(result("b", expected.shape)[1].to(expected.device).float() / 2)
    return bool(max(abs(mean), abs(deviation - 1)) < 0.01 + 6 / expected.numel() ** 0.5)


def last_logged() -> str:
    return Path(".log").read_text().splitlines()[-1]


def neighbours(a: Any) -> Any:
    out = torch.empty_like(a)
    torch.add(a[:, :-2], a[:, 2:], out=out[:, 1:-1])
    torch.add(a[:, 0], a[:, 1], out=out[:, 0])
    torch.add(a[:, -2], a[:, -1], out=out[:, -1])
    return out


def in_new_memory(a: Any) -> Any:
    if not a.is_cuda:
        LIBC.malloc_trim(0)
    return a


def appended(a: Any) -> Any:
    stack = in_new_memory(a)[None].clone()
    for _ in range(APPENDS - 1):
        stack = torch.cat((stack, a[None]))
    return stack


def cropped_and_padded(a: Any, axis: int) -> Any:
    cropped = in_new_memory(a).narrow(axis, 0, a.shape[axis] - 1).clone()
    margins = [0, 0] * (a.ndim - axis - 1) + [0, 1]
    return torch.nn.functional.pad(cropped, margins, value=1)


def mask(pick: Random, shape: Shape) -> Any:
    """Noise of any density, in grains of any size."""
    grain = pick.choice((1, 1, 4, 16))
    grains = torch.rand([-(-length // grain) for length in shape]) < pick.uniform(0.05, 0.95)
    return grains[torch.meshgrid([torch.arange(length) // grain for length in shape], indexing="ij")]


def regions(a: Any, diagonal: bool) -> Any:
    structure = ndimage.generate_binary_structure(a.ndim, a.ndim if diagonal else 1)
    return torch.from_numpy(ndimage.label(a.numpy(), structure)[0])


def anew(line: str, times: int = 1) -> float:
    removing = timed(partial(Path("o").unlink, missing_ok=True))
    return removing + timed(partial(control, *[line] * times, "sync"))


def summary(a: Any) -> Any:
    return torch.stack((*a.aminmax(), *torch.std_mean(a, correction=0))).tolist()


def summarise(_: str) -> float:
    """A summary is kept until its buffer is written."""
    with open("a", "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), file.read(1), 0)
        os.fsync(file.fileno())
    return timed(Path(".as/a.stats").read_text)


def listed(a: Any, wanted: Any) -> Any:
    """Makes the text that `points` does."""
    places = wanted.nonzero()
    rows = zip(places.flip(1).tolist(), a[places.unbind(1)].tolist(), strict=True)
    return "".join(f"{str(place)[1:-1]}, {value}\n" for place, value in rows)


def is_summary(expected: Any) -> bool:
    found = read_keys(".as/a.stats")
    pairs = zip(("min", "max", "std", "mean"), expected, strict=True)
    return all(abs(float(found[key]) - value) < 1e-6 for key, value in pairs)


def alike(shape: Shape, _: int) -> Shape:
    return shape


def along(shape: Shape, axis: int) -> Shape:
    return (shape[axis], *[1] * (len(shape) - axis - 1))


def factor(shape: Shape, _: int) -> Shape:
    """The product is at most a few times as large as `a`."""
    return (*shape[:-2], shape[-1], min(shape[-2], 300, 4 * shape[-1]))


def thin_factor(shape: Shape, axis: int) -> Shape:
    """One vector or a few, for all of a stack."""
    return (shape[-1], 1 + 5 * axis)


@dataclass
class Command:
    line: str  # in which {} is the axis, {shape} is a's, and {shorter} is one less along the axis
    rival: Callable[[Any, Any, int], Any]  # of a, b and the axis. On doubles it also gives the right result
    kinds: tuple[str, ...] = REALS
    axes: tuple[int, ...] = (1, 2, 3, 4)
    b: Callable[[Shape, int], Shape] | None = None  # gives the shape of a second buffer
    is_right: Callable[[Any], bool] = partial(holds, "o")
    perform: Callable[[str], float] | None = None  # times the work once, where the line alone would not do it
    cut: int = 4  # what a large size is divided by on cpu
    mask: bool = False  # a is one, and the rival is SciPy. The case `label` times that on a GPU


# fmt: off
COMMANDS = [
    Command("map o = a*2 + b", lambda a, b, _: torch.add(b, a, alpha=2), b=alike),
    Command("map o = a * b", lambda a, b, _: a * b, FLOATS, (2, 3, 4), along),
    Command("map o = tanh(a)", lambda a, *_: a.tanh(), FLOATS),
    Command("map o = exp(-a*a)", lambda a, *_: (a * a).neg_().exp_(), FLOATS),
    Command("map o = log(abs(a) + 1)", lambda a, *_: a.abs().add_(1).log_(), FLOATS),
    Command("map o = sin(a)", lambda a, *_: a.sin(), FLOATS),
    Command("map o = erf(a)", lambda a, *_: a.erf(), FLOATS),
    Command("map o = pow(abs(a), 1.7)", lambda a, *_: a.abs().pow_(1.7), FLOATS),
    Command("map o = atan2(a, b)", lambda a, b, _: a.atan2(b), FLOATS, b=alike),
    Command("map o = max(a, b)", lambda a, b, _: a.maximum(b), b=alike),
    Command("map o = a * a", lambda a, *_: in_new_memory(a) * a, FLOATS, perform=anew),
    Command("map o:bool = a > 1", lambda a, *_: a > 1),
    Command("map o:f32 = a", lambda a, *_: a.to(torch.float32, copy=True)),
    Command("map o:bf16 = a", lambda a, *_: a.to(torch.bfloat16, copy=True)),
    Command("map o:f16 = a", lambda a, *_: a.to(torch.float16, copy=True)),
    Command("map o:u8 = a", lambda a, *_: a.round().clamp_(0, 255).to(torch.uint8), FLOATS),
    Command("map o = a(@x-1,@y) + a(@x+1,@y)", lambda a, *_: neighbours(a), axes=(2,)),
    Command("map b = 2 * normal(1)", lambda _a, b, _: b.normal_(0, 2), FLOATS, b=alike, is_right=looks_normal),
    Command("fill b 7", lambda _a, b, _: b.fill_(7), b=alike, is_right=partial(holds, "b")),
    Command("copy a o", lambda a, *_: a.clone()),
    Command("copy a[...,::2] o", lambda a, *_: a[..., ::2].clone()),
    Command("copy a[1:,...,1:] o", lambda a, *_: a[1:, ..., 1:].clone(), axes=(2, 3, 4)),
    Command("stack a b o", lambda a, b, _: torch.stack((a, b)), b=alike),
    Command("append a o", lambda a, *_: appended(a), axes=(1, 2, 3), perform=partial(anew, times=APPENDS), cut=16),
    Command("resize a {shorter}\nresize a {shape} fill=1", lambda a, _, axis: cropped_and_padded(a, axis),
            is_right=partial(holds, "a")),
    Command("run k.cu:square over=a a b stride:a width:a height:a", lambda a, *_: a.square().add_(1), ("f32",), (2,),
            alike, partial(holds, "b")),
    Command("run k.cu:turn over=a a stride:a b stride:b width:a height:a", lambda a, *_: a.T.contiguous(), ("f32",),
            (2,), lambda shape, _: shape[::-1], partial(holds, "b"), cut=32),
    Command("transpose a o", lambda a, *_: a.mT.contiguous(), axes=(2, 3)),
    Command("matmul a b o", lambda a, b, _: a @ b, FLOATS, (2, 3), factor, cut=32),
    Command("matmul a b o", lambda a, b, _: a @ b, FLOATS, (2, 2, 3), thin_factor, cut=8),
    Command("reduce o = sum(a) axis={}", lambda a, _, axis: a.sum(axis)),
    Command("reduce o = sum((a-b)*(a-b))", lambda a, b, _: (a - b).square_().sum(), WIDE, b=alike),
    Command("reduce o = nanmean(a) axis={}", lambda a, _, axis: a.nanmean(axis), FLOATS),
    Command("reduce o = std(a) axis={}", lambda a, _, axis: a.std(axis, correction=0), FLOATS),
    Command("reduce o = max(a) axis={}", lambda a, _, axis: a.amax(axis)),
    Command("reduce o = argmax(a) axis={}", lambda a, _, axis: a.argmax(axis)),
    Command("reduce o = any(a > 3) axis={}", lambda a, _, axis: (a > 3).any(axis)),
    Command("reduce o = median(a) axis={}", lambda a, _, axis: a.median(axis)[0], axes=(2, 3), cut=16),
    Command("reduce o = median(a)", lambda a, *_: a.median(), cut=16),
    Command("reduce o = quantile(a) axis={} q=0.3", lambda a, _, axis: a.quantile(0.3, axis), WIDE, (2, 3), cut=32),
    Command(".stats", lambda a, *_: summary(a), WIDE, is_right=is_summary, perform=summarise),
    Command("hist a o range=-4:4", lambda a, *_: a.histc(256, -4, 4), WIDE),
    Command("hist a o bins=64 range=0:64", lambda a, *_: a.view(-1).bincount(minlength=64), ("u8", "i16", "i32")),
    Command("hist a o bins=64 range=0:64 weights=b", lambda a, b, _: a.view(-1).bincount(b.view(-1), 64),
            ("u8", "i16", "i32"), b=alike, cut=8),
    Command("sort a o axis={}", lambda a, _, axis: a.sort(axis)[0], cut=32),
    Command("sort a o axis={} indices", lambda a, _, axis: a.argsort(dim=axis, stable=True), cut=32),
    Command("cumsum a o axis={}", lambda a, _, axis: a.cumsum(axis)),
    Command("fft a o axis={}", lambda a, _, axis: torch.fft.fft(a, dim=axis), WIDE, (2, 3), cut=16),
    Command("fft a o", lambda a, *_: torch.fft.fftn(a), (*WIDE, "c64", "c128"), (1, 2, 3), cut=16),
    Command("fft a o inverse axis={}", lambda a, _, axis: torch.fft.ifft(a, dim=axis), ("c64", "c128"), (2, 3), cut=16),
    Command("label a o", lambda a, *_: regions(a, False), ("bool",), (2, 3), cut=32, mask=True),
    Command("label a o diagonal", lambda a, *_: regions(a, True), ("bool",), (2, 3), cut=32, mask=True),
    Command("print sum(a > 1)", lambda a, *_: int((a > 1).sum()), is_right=lambda n: last_logged() == str(n)),
    Command("diff a b", lambda a, b, _: (int((a != b).sum()), float((a - b).abs_().max())), FLOATS, b=alike,
            is_right=lambda figures: f"{figures[0]} of" in last_logged()),
    Command("points a o where a > 3.75", lambda a, *_: listed(a, a > 3.75), FLOATS, (2, 3),
            is_right=lambda text: Path("o").read_text().count("\n") == text.count("\n")),
]
# fmt: on


@dataclass
class Draw:
    command: Command
    size: str
    kind: str
    axis: int
    shapes: dict[str, Shape]
    layout: str

    @property
    def line(self) -> str:
        shape = self.shapes["a"]
        shorter = tuple(length - (axis == self.axis) for axis, length in enumerate(shape))
        return self.command.line.format(self.axis, shape=spelled(shape), shorter=spelled(shorter))

    @property
    def work(self) -> str:
        novelty = " into a new buffer" if self.command.perform is anew else ""
        rival = ", beside SciPy" if self.command.mask else ""
        by = f" by {spelled(self.shapes['b'])}" if self.line.startswith("matmul") else ""
        form = self.form("a").replace("layout=", "")
        return f"{self.line}{novelty}, {form}{by}{rival}".replace("\n", "; ")

    def form(self, name: str) -> str:
        shape = self.shapes[name]
        layout = self.layout if shape[-1:] == self.shapes["a"][-1:] and len(shape) > 1 else "linear"
        return f"{self.kind} {spelled(shape)} layout={layout}"


def draw(bench: Bench, command: Command, size: str) -> Draw:
    pick = Random(f"{bench.seed} {command.line} {size}")
    kind, axes = pick.choice(command.kinds), pick.choice(command.axes)
    width, axis = dtype_of(kind).itemsize, pick.randrange(axes)
    shape = draw_shape(pick, draw_bytes(bench, pick, size, command.cut) // width, axes)
    if "median" in command.line:  # Of two middle values, PyTorch gives the lower.
        shape = tuple(length | 1 for length in shape)
    if "over=" in command.line and shape[0] > ROWS_IN_A_GRID:
        shape = shape[::-1]
    may_be_pitched = axes in (2, 3) and shape[-1] * width >= LEAST_PITCH
    layout = pick.choice(("linear", "pitched")) if may_be_pitched else "linear"
    shapes = {"a": shape} | ({"b": command.b(shape, axis)} if command.b else {})
    return Draw(command, size, kind, axis, shapes, layout)


def clear(directory: str = ".") -> None:
    for name in "abo":
        Path(directory, name).unlink(missing_ok=True)


def compile_ahead(bench: Bench, draws: list[Draw]) -> None:
    """A mount compiles one kernel at a time, so several mounts fill the cache on disk, which they share.

    Takes from `draws` until none is left.
    """
    with tempfile.TemporaryDirectory(prefix="gpufs-bench-") as point:
        server = Server(bench.build / "gpufs", Path(point).resolve(), bench.device)
        directory = f"{point}/{bench.device}"
        try:
            server.start("")
            Path(directory, "k.cu").write_text(KERNELS)
            with suppress(IndexError):
                while each := draws.pop():
                    allocs = [f"alloc {name} {each.form(name)}" for name in each.shapes]
                    with suppress(OSError):  # Its trial reports that.
                        control("reset", *allocs, each.line, "sync", directory=directory)
                    clear(directory)
        finally:
            server.stop()


def seconds_each(batch: Callable[[int], float]) -> float:
    """Quick work goes in batches, which spread the cost of waiting, and slow work is timed once.

    A first run is never timed.
    """
    batch(1)
    once = batch(1)
    if once > BATCH_SECONDS:
        return once
    count = int(BATCH_SECONDS / 4 / once) + 1
    count = min(int(BATCH_SECONDS / batch(count) * count) + 1, BATCH_MAX)
    return statistics.median(batch(count) for _ in range(ROUNDS)) / count


def in_doubles(tensor: Any) -> Any:
    if tensor is None or not (tensor.is_floating_point() or tensor.is_complex()):
        return tensor
    return tensor.to(torch.promote_types(tensor.dtype, torch.float64))


def race(bench: Bench, each: Draw) -> tuple[float, float]:
    clear()
    dtype = dtype_of(each.kind)
    tensors: dict[str, Any] = {"b": None}
    for name, shape in each.shapes.items():
        make = torch.randn if each.kind in TOLERANCES else partial(torch.randint, 64)
        if each.command.mask:
            values = mask(Random(each.work), shape)
        else:
            values = make(shape, dtype=dtype, device=bench.torch_device)
        tensors[name] = mirror(name, each.form(name), values)
    a, b = tensors["a"], tensors["b"]

    def in_torch(count: int) -> None:
        for _ in range(count):
            each.command.rival(a, b, each.axis)

    def in_gpufs(count: int) -> float:
        if each.command.perform:
            return sum(each.command.perform(each.line) for _ in range(count))
        return timed(partial(control, *[each.line] * count, "sync"))

    ours = seconds_each(in_gpufs)
    expected = each.command.rival(in_doubles(a), in_doubles(b), each.axis)
    verify(each.command.is_right(expected), "the result differs")
    return ours, seconds_each(lambda count: bench.time_torch(in_torch, count)[0])


def keep_freed_memory() -> None:
    """gpufs writes over its last result. So PyTorch gets its own back too, as it does on a GPU."""
    LIBC.mallopt(M_MMAP_MAX, 0)
    LIBC.mallopt(M_TRIM_THRESHOLD, -1)


def measure(bench: Bench) -> Rows:
    commands = [command for command in COMMANDS if not (command.mask and bench.on_gpu)]
    draws = [draw(bench, command, size) for size in SIZES for command in commands]
    draws = [each for each in draws if bench.wants(each.size, each.work)]
    mounts, waiting = min(len(os.sched_getaffinity(0)), COMPILING_MOUNTS), draws.copy()
    with ThreadPoolExecutor(mounts) as pool:
        list(pool.map(compile_ahead, [bench] * mounts, [waiting] * mounts))
    torch.manual_seed(bench.seed)
    keep_freed_memory()
    Path("k.cu").write_text(KERNELS)
    trials = (Trial(each.work, each.size, partial(race, bench, each)) for each in draws)
    goal = Goal(0.9, 1.5) if bench.on_gpu else Goal(0.5)
    yield from ranked("commands", "PyTorch", trials, {"large": goal})
