"""Drawn buffers on their way out: each view, the command `png`, `save`, `restore` and `retrieve`.

Both sides start with arrays on the device, and end with a new file in tmpfs. The rival slices, converts and
colours with PyTorch, copies to the host, and writes with the format's usual library, at settings like gpufs's.
gpufs pays for starting `cp` or `gpufs`, and never finds a view in its cache. Each side counts its fastest round.
"""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any

from suite.bench import Bench, Rows, call, control, np, torch, verify
from suite.drawing import SIZES, Goal, Shape, Trial, draw_bytes, ranked, spelled
from suite.drawn_files import (
    ALONE,
    CUT,
    array,
    clear,
    h5py,
    images,
    pages,
    picture,
    plane,
    safetensors,
    table,
    tifffile,
    to_device,
    verify_values,
)
from suite.load import build_package
from suite.measure import ROUNDS

TYPES = {"u8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64"}
TYPES |= {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}
NUMBERS = ("u8", "i16", "i32", "f16", "f32", "f64")
PICTURE_CUT = 8

Arrays = dict[str, Any]


@dataclass
class Source:
    """A drawn buffer, which is made only if its row is wanted."""

    scalar: str
    shape: Shape
    layout: str = "linear"

    def __str__(self) -> str:
        return f"{self.layout} {self.scalar} {spelled(self.shape)}"

    def make(self, bench: Bench, name: str) -> Any:
        """Gives a tensor with the same values: noise on a slope, which packs about as a measurement does."""
        count = math.prod(self.shape)
        noise = torch.rand(count).mul_(16).add_(torch.linspace(1, 200, count))
        values = noise.to(getattr(torch, TYPES[self.scalar]))
        control(f"alloc {name} {self.scalar} {spelled(self.shape)} layout={self.layout}")
        with open(name, "r+b") as file:
            file.write(values.view(torch.uint8).numpy())
        return values.view(self.shape).to(bench.torch_device)


def draw_source(pick: Random, size: int, scalars: tuple[str, ...], shaper: Callable[..., Shape]) -> Source:
    scalar = pick.choice(scalars)
    shape = shaper(pick, size // getattr(torch, TYPES[scalar]).itemsize + 1)
    # The padding of short rows would take many times the room.
    layouts = ("linear", "pitched") if len(shape) in (2, 3) and shape[-1] >= 256 else ("linear",)
    return Source(scalar, shape, pick.choice(layouts))


def draw_tree(pick: Random, size: int) -> dict[str, Source]:
    weights = [pick.random() ** 3 for _ in range(int(100 ** pick.random()))]
    return {
        f"x{number}": draw_source(pick, int(size * weight / sum(weights)), NUMBERS, array)
        for number, weight in enumerate(weights)
    }


def make_tree(bench: Bench, sources: dict[str, Source]) -> Arrays:
    clear()
    os.mkdir("a")
    return {name: source.make(bench, f"a/{name}") for name, source in sources.items()}


def to_host(bench: Bench, tensor: Any) -> Any:
    """On `cpu` the copy goes to memory of NumPy's, whose huge pages are quicker to make than PyTorch's."""
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    if bench.on_gpu:
        return tensor.to(dtype).contiguous().cpu().numpy()
    copy = np.empty(tensor.shape, str(dtype).removeprefix("torch."))
    torch.from_numpy(copy).copy_(tensor)
    return copy


def all_to_host(bench: Bench, tensors: Arrays) -> Arrays:
    return {name: to_host(bench, tensor) for name, tensor in tensors.items()}


def verify_tree(found: Arrays, expected: Arrays) -> None:
    verify(found.keys() == expected.keys(), "the names differ")
    for name, values in expected.items():
        verify_values(found[name], values)


def copier(bench: Bench, way: str) -> tuple[object, ...]:
    return ("cp",) if way == "cp" else (bench.build / "gpufs", way)


def fastest(bench: Bench, work: Callable[[], object], before: Callable[[], object] = tuple) -> float:
    """In a virtual machine, a round that gets memory new to the guest can take several times as long."""

    def once() -> float:
        before()
        return bench.time_torch(work)[0]

    return min(once() for _ in range(ROUNDS))


def time_writing(
    bench: Bench, target: Path, fetch: Callable[[], Any], write: Callable[[Path, Any], object]
) -> tuple[float, float]:
    """Gives the rival's seconds, and those of its library alone.

    The copy is timed apart. Between writes it would get new memory in every round, which flatters gpufs.
    """
    alone = fastest(bench, partial(write, target, fetch()), target.unlink)
    target.unlink()
    return fastest(bench, fetch) + alone, alone


def trial(work: str, size: str, measure: Callable[[], tuple[float, float, float]]) -> Trial:
    beside: dict[str, float] = {}

    def both() -> tuple[float, float]:
        ours, theirs, beside[ALONE] = measure()
        return ours, theirs

    return Trial(work, size, both, beside)


@dataclass
class View:
    extension: str
    write: Callable[[Path, Any], object]
    read: Callable[[Path], Any]
    shape: Callable[[Random, int], Shape] = array
    scalars: tuple[str, ...] = (*NUMBERS, "bf16")
    cut: int = 1  # divides the large size, where the library is slow
    error: float = 0  # the most that a value may be off, on average


def text(extension: str, delimiter: str) -> View:
    def write(path: Path, values: Any) -> None:
        np.savetxt(
            path, values, {"float32": "%.9g", "float64": "%.17g"}.get(values.dtype.name, "%d"), delimiter
        )

    read = partial(np.loadtxt, delimiter=delimiter, ndmin=2)
    return View(extension, write, read, table, ("i16", "i64", "f32", "f64"), cut=32)


def write_png(path: Path, pixels: Any) -> None:
    images.fromarray(pixels).save(path, compress_level=1)


def write_jpeg(path: Path, pixels: Any) -> None:
    images.fromarray(pixels).save(path, quality=95, subsampling=0)


def read_picture(path: Path) -> Any:
    return np.array(images.open(path))


def write_hdf5(path: Path, arrays: Arrays) -> None:
    with h5py.File(path, "w") as file:
        file.update(arrays)


def read_hdf5(path: Path) -> Arrays:
    with h5py.File(path, "r") as file:
        return {name: dataset[()] for name, dataset in file.items()}


def write_safetensors(path: Path, arrays: Arrays) -> None:
    safetensors.save_file(arrays, path)


def buffer_views() -> list[View]:
    return [
        View("npy", np.save, np.load),
        View("tif", partial(tifffile.imwrite, photometric="minisblack"), tifffile.imread, pages),
        text("txt", " "),
        text("csv", ","),
        text("tsv", "\t"),
        View("png", write_png, read_picture, picture, ("u8",), PICTURE_CUT),
        View("jpg", write_jpeg, read_picture, picture, ("u8",), PICTURE_CUT, error=3),
    ]


def draw_index(pick: Random, shape: Shape) -> tuple[slice, ...]:
    """Cuts the ends of the longer axes, and steps along some."""
    return tuple(
        slice(pick.randint(0, length // 8), length - pick.randint(0, length // 8), pick.choice((1, 1, 2, 3)))
        if length > 15
        else slice(0, length, 1)
        for length in shape
    )


def view_trial(bench: Bench, size: str, view: View, way: str, sliced: bool) -> Trial:
    pick = Random(f"{bench.seed} {size} {view.extension} {way} {sliced}")
    cut = view.cut if size == "large" else 1
    source = draw_source(pick, draw_bytes(bench, pick, size, CUT) // cut, view.scalars, view.shape)
    index = draw_index(pick, source.shape) if sliced else ()
    brackets = f"[{','.join(f'{part.start}:{part.stop}:{part.step}' for part in index)}]" if sliced else ""
    target = bench.tmpfs / f"out.{view.extension}"

    def renew() -> None:
        """A write keeps any cache of the view out of the figure."""
        target.unlink(missing_ok=True)
        with open("a", "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), file.read(1), 0)

    def measure() -> tuple[float, float, float]:
        clear()
        fetch = partial(to_host, bench, source.make(bench, "a")[index])
        ours = fastest(
            bench, partial(call, *copier(bench, way), f".as/a{brackets}.{view.extension}", target), renew
        )
        expected, found = fetch(), view.read(target)
        verify_values(found.astype(expected.dtype) if view.shape is table else found, expected, view.error)
        return ours, *time_writing(bench, target, fetch, view.write)

    return trial(f"out by {way}: .{view.extension}, {source}{brackets}", size, measure)


def tree_trials(bench: Bench, size: str) -> Iterator[Trial]:
    formats: dict[str, tuple[Callable[[Path, Arrays], object], Callable[[Path], Arrays]]] = {
        "npz": (lambda path, arrays: np.savez(path, **arrays), lambda path: dict(np.load(path))),
        "h5": (write_hdf5, read_hdf5),
        "safetensors": (write_safetensors, safetensors.load_file),
    }

    def measure(way: str, extension: str, sources: dict[str, Source]) -> tuple[float, float, float]:
        (write, read), target = formats[extension], bench.tmpfs / f"out.{extension}"
        fetch = partial(all_to_host, bench, make_tree(bench, sources))
        work = partial(call, *copier(bench, way), "a" if way == "save" else f".as/a.{extension}", target)
        ours = fastest(bench, work, partial(target.unlink, missing_ok=True))
        verify_tree(read(target), fetch())
        return ours, *time_writing(bench, target, fetch, write)

    for way, extension in [
        *((way, each) for each in formats for way in ("cp", "get")),
        ("save", "safetensors"),
    ]:
        pick = Random(f"{bench.seed} {size} {extension} {way}")
        sources = draw_tree(pick, draw_bytes(bench, pick, size, CUT))
        work = f"out by {way}: .{extension}, {len(sources)} buffers"
        yield trial(work, size, partial(measure, way, extension, sources))


def restore_trial(bench: Bench, size: str) -> Trial:
    pick = Random(f"{bench.seed} {size} restore")
    sources, file = draw_tree(pick, draw_bytes(bench, pick, size, CUT)), bench.tmpfs / "saved"

    def load() -> Arrays:
        return {name: to_device(bench, values) for name, values in safetensors.load_file(file).items()}

    def measure() -> tuple[float, float, float]:
        expected = all_to_host(bench, make_tree(bench, sources))
        bench.run("gpufs", "save", "a", file)
        ours = fastest(bench, partial(bench.run, "gpufs", "restore", file, "a"), clear)
        verify_tree({name: np.load(f"a/.as/{name}.npy") for name in os.listdir("a")}, expected)
        rivals = fastest(bench, load), fastest(bench, partial(safetensors.load_file, file))
        file.unlink()
        return ours, *rivals

    return trial(f"in by restore: {len(sources)} buffers", size, measure)


def retrieve_trial(bench: Bench, package: Callable[[], Any], size: str, library: str) -> Trial:
    pick = Random(f"{bench.seed} {size} retrieve {library}")
    sources = draw_tree(pick, draw_bytes(bench, pick, size, CUT))

    def measure() -> tuple[float, float]:
        tensors = make_tree(bench, sources)
        expected = all_to_host(bench, tensors)
        clear()
        state = expected if library == "NumPy" else tensors
        package().publish("a", state)
        found = package().retrieve("a")
        verify_tree(found if library == "NumPy" else all_to_host(bench, found), expected)
        copy = partial(to_host, bench) if library == "NumPy" else torch.clone
        theirs = fastest(bench, lambda: [copy(tensor) for tensor in tensors.values()])
        return fastest(bench, partial(package().retrieve, "a")), theirs

    return Trial(f"out by retrieve: {len(sources)} arrays of {library}'s", size, measure)


def draw_options(pick: Random, shape: Shape) -> dict[str, str]:
    height, width = shape
    choices = {
        "range": ("20:180", "1%:99%"),
        "scale": ("log",),
        "invert": ("",),
        **pick.choice(({"cmap": ("viridis", "magma", "turbo")}, {"depth": ("16",)})),
        **pick.choice(
            (
                {"crop": (f"{width * 3 // 4}x{height * 3 // 4}+{width // 8}+{height // 8}",)},
                {"fit": (f"{width // 2}x{height // 2}",)},
            )
        ),
    }
    return {key: pick.choice(values) for key, values in choices.items() if pick.random() < 0.5}


def colour_table(bench: Bench, name: str) -> Any:
    np.save(".as/ramp.npy", np.arange(256, dtype="u1")[None])
    control(f"png ramp ramp.png cmap={name}")
    return torch.from_numpy(read_picture(Path("ramp.png"))[0]).to(bench.torch_device)


def paint(bench: Bench, values: Any, options: dict[str, str], colours: Any) -> Any:
    """Does what the options of `png` do, and gives the pixels on the host."""
    if "crop" in options:
        width, height, left, top = map(int, options["crop"].replace("x", "+").split("+"))
        values = values[top : top + height, left : left + width]
    values = values.float()
    if "fit" in options:
        values = torch.nn.functional.avg_pool2d(values[None], 2)[0]
    if "range" not in options:
        low, high = map(float, values.aminmax())
    elif "%" in options["range"]:
        low, high = np.percentile(values.cpu().numpy(), (1, 99))
    else:
        low, high = map(float, options["range"].split(":"))
    if "scale" in options:
        values, low, high = values.log(), math.log(low), math.log(high)
    if "invert" in options:
        low, high = high, low
    top = 65535 if "depth" in options else 255
    levels = (values - low).mul_(top / (high - low)).clamp_(0, top).round_()
    if colours is not None:
        return torch.nn.functional.embedding(levels.int(), colours).cpu().numpy()
    return levels.to(torch.uint16 if "depth" in options else torch.uint8).cpu().numpy()


def png_trial(bench: Bench, size: str, number: int) -> Trial:
    pick = Random(f"{bench.seed} {size} png {number}")
    cut = PICTURE_CUT // 2 if size == "large" else 1
    source = draw_source(
        pick, draw_bytes(bench, pick, size, CUT) // cut, ("i16", "bf16", "f32", "f64"), plane
    )
    source.shape = tuple(length + length % 2 for length in source.shape)  # which `fit` halves
    options = draw_options(pick, source.shape)
    words = " ".join(f"{key}={value}".rstrip("=") for key, value in options.items())
    target = bench.tmpfs / "out.png"

    def draw() -> None:
        control(f"png a out.png {words}")
        call("mv", "out.png", target)

    def measure() -> tuple[float, float, float]:
        clear()
        colours = colour_table(bench, options["cmap"]) if "cmap" in options else None
        fetch = partial(paint, bench, source.make(bench, "a"), options, colours)
        ours = fastest(bench, draw, partial(target.unlink, missing_ok=True))
        # PyTorch rounds in f32.
        verify_values(read_picture(target), fetch(), 0.1)
        return ours, *time_writing(bench, target, fetch, write_png)

    return trial(f"out by png: {source} {words}", size, measure)


def all_trials(bench: Bench) -> Iterator[Trial]:
    package = cache(partial(build_package, bench))
    for size in SIZES:
        for view in buffer_views():
            ways = Random(f"{bench.seed} {size} {view.extension}").sample(("cp", "get"), 2)
            yield view_trial(bench, size, view, ways[0], sliced=False)
            yield view_trial(bench, size, view, ways[1], sliced=True)
        yield from tree_trials(bench, size)
        yield from (png_trial(bench, size, number) for number in range(4))
        yield restore_trial(bench, size)
        yield from (retrieve_trial(bench, package, size, library) for library in ("NumPy", "PyTorch"))


def measure(bench: Bench) -> Rows:
    torch.manual_seed(bench.seed)
    trials = (each for each in all_trials(bench) if bench.wants(each.size, each.work))
    yield from ranked("exports", "its library", trials, {"large": Goal(1, 2)})
