"""Each format in and out, on drawn arrays, beside its usual library and a copy by PyTorch.

A new format takes a row in FORMATS.
"""

import math
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from suite.bench import Bench, Package, Rows, call, np, torch, verify
from suite.drawing import SIZES, Goal, Shape, Trial, draw_bytes, draw_shape, ranked, spelled
from suite.load import build_package
from suite.measure import median_time

h5py, tifffile, images = Package("h5py"), Package("tifffile"), Package("PIL.Image")
safetensors = Package("safetensors.numpy")

NUMBERS = ("uint8", "int16", "int32", "float32", "float64")
SLOW_SECONDS = 0.1


def array(pick: Random, count: int) -> Shape:
    return draw_shape(pick, count, pick.randint(1, 4))


def table(pick: Random, count: int) -> Shape:
    columns = pick.randint(2, 40)
    return (count // columns + 2, columns)


def plane(pick: Random, count: int) -> Shape:
    width = int(math.sqrt(count) * 2 ** pick.uniform(-1, 1)) + 5
    return (count // width + 5, width)


def picture(pick: Random, count: int) -> Shape:
    return pick.choice((plane(pick, count), (*plane(pick, count // 3), 3)))


def pages(pick: Random, count: int) -> Shape:
    number = pick.randint(5, 100)
    return pick.choice((plane(pick, count), (number, *plane(pick, count // number))))


def write_hdf5(path: Path, values: Any, **options: object) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, **options)


def read_hdf5(path: Path) -> Any:
    with h5py.File(path, "r") as file:
        return file["x"][()]


@dataclass
class Format:
    extension: str
    write: Callable[[Path, Any], object]
    read: Callable[[Path], Any]
    variant: str = ""  # one that gpufs reads, but does not write
    shape: Callable[[Random, int], Shape] = array
    dtypes: tuple[str, ...] = NUMBERS
    cut: int = 1  # divides the large size, where the library is slow
    error: float = 0  # the most that a value may be off, on average

    @property
    def buffer(self) -> str:
        return "a/x" if self.extension in ("npz", "h5", "safetensors") else "a"


def text(extension: str, delimiter: str) -> Format:
    return Format(
        extension,
        lambda path, values: np.savetxt(path, values, "%.17g", delimiter),
        lambda path: np.loadtxt(path, delimiter=delimiter),
        shape=table,
        dtypes=("int64", "float64"),
        cut=64,
    )


def image(extension: str, error: float, **options: int) -> Format:
    return Format(
        extension,
        lambda path, values: images.fromarray(values).save(path, **options),
        lambda path: np.array(images.open(path)),
        shape=picture,
        dtypes=("uint8",),
        cut=16,
        error=error,
    )


# fmt: off
FORMATS = [
    Format("npy", lambda path, x: np.save(path, x), lambda path: np.load(path)),
    Format("npy", lambda path, x: np.save(path, np.asfortranarray(x)), lambda path: np.load(path), "Fortran"),
    Format("npz", lambda path, x: np.savez(path, x=x), lambda path: np.load(path)["x"]),
    Format("npz", lambda path, x: np.savez_compressed(path, x=x), lambda path: np.load(path)["x"], "deflated",
           cut=16),
    Format("safetensors", lambda path, x: safetensors.save_file({"x": x}, path),
           lambda path: safetensors.load_file(path)["x"]),
    Format("h5", write_hdf5, read_hdf5),
    Format("h5", partial(write_hdf5, compression=1, shuffle=True), read_hdf5, "deflated", cut=8),
    Format("tif", lambda path, x: tifffile.imwrite(path, x), lambda path: tifffile.imread(path), shape=pages),
    Format("tif", lambda path, x: tifffile.imwrite(path, x, compression="zlib"),
           lambda path: tifffile.imread(path), "deflated", pages, cut=4),
    text("txt", " "), text("csv", ","), text("tsv", "\t"),
    image("png", 0, compress_level=1), image("jpg", 6, quality=90),
]
# fmt: on


def draw_values(bench: Bench, pick: Random, size: str, form: Format) -> Any:
    """Noise on a slope, which packs about as well as a measurement does."""
    dtype = np.dtype(pick.choice(form.dtypes))
    count = draw_bytes(bench, pick, size) // dtype.itemsize // (form.cut if size == "large" else 1)
    shape = form.shape(pick, count)
    noise = torch.rand(shape, device=bench.torch_device).view(-1).mul_(16)
    noise += torch.linspace(0, 200, len(noise), device=bench.torch_device)
    return noise.to(getattr(torch, dtype.name)).view(shape).cpu().numpy()


def time_rival(bench: Bench, work: Callable[[], object], before: Callable[[], object] = tuple) -> float:
    whole = partial(bench.time_torch, work)
    first = median_time(whole, before, rounds=1)
    return first if first > SLOW_SECONDS else median_time(whole, before)


def verify_values(found: Any, expected: Any, error: float = 0) -> None:
    verify(found.shape == expected.shape, f"the shape is {found.shape}")
    close = (
        np.abs(found - expected.astype("f4")).mean() <= error if error else np.array_equal(found, expected)
    )
    verify(close, "the values differ")


def verify_buffer(name: str, expected: Any, error: float = 0) -> None:
    verify_values(np.load(Path(name).parent / ".as" / f"{Path(name).name}.npy"), expected, error)


def clear() -> None:
    if Path("a").is_dir():
        shutil.rmtree("a")
    Path("a").unlink(missing_ok=True)


def file_trials(bench: Bench, form: Format, size: str) -> Iterator[Trial]:
    pick = Random(f"{bench.seed} {form.extension} {form.variant} {size}")
    values = draw_values(bench, pick, size, form)
    name, program = f"a.{form.extension}", bench.build / "gpufs"
    source, target = bench.tmpfs / name, bench.tmpfs / f"out.{form.extension}"
    form.write(source, values)
    ways_in = {"cp": ("cp", source, ".as/"), "put": (program, "put", source, ".as/")}
    if form.buffer == "a":
        ways_in["import"] = (program, "import", source, "a")
    ways_out = {"cp": ("cp", f".as/{name}", target), "get": (program, "get", f".as/{name}", target)}
    way_in, way_out = pick.choice(list(ways_in)), pick.choice(list(ways_out))

    def read_to_device() -> None:
        torch.from_numpy(form.read(source)).to(bench.torch_device).contiguous()

    def bring_in() -> tuple[float, float]:
        ours = median_time(partial(call, *ways_in[way_in]), clear)
        verify_buffer(form.buffer, values, form.error)
        return ours, time_rival(bench, read_to_device)

    def renew() -> None:
        """Keeps any cache of the view out of the figure."""
        target.unlink(missing_ok=True)
        call(*ways_in[way_in])

    def take_out() -> tuple[float, float]:
        ours = median_time(partial(call, *ways_out[way_out]), renew)
        verify_values(form.read(target), values, 1.5 * form.error)
        tensor = torch.from_numpy(values).to(bench.torch_device)
        return ours, time_rival(bench, lambda: form.write(target, tensor.cpu().numpy()), target.unlink)

    what = f"{form.variant} .{form.extension}, {values.dtype} {spelled(values.shape)}".lstrip()
    yield Trial(f"in by {way_in}: {what}", size, bring_in)
    if not form.variant:
        yield Trial(f"out by {way_out}: {what}", size, take_out)
    source.unlink()
    target.unlink(missing_ok=True)


def python_trials(bench: Bench, gpufs: Any, size: str) -> Iterator[Trial]:
    values = draw_values(bench, Random(f"{bench.seed} Python {size}"), size, FORMATS[0])
    path, host = os.path.abspath("a"), torch.from_numpy(values)

    def publish() -> tuple[float, float]:
        ours = median_time(partial(gpufs.publish, path, values), clear)
        verify_buffer("a", values)
        return ours, time_rival(bench, partial(host.to, bench.torch_device, copy=True))

    def retrieve() -> tuple[float, float]:
        verify_values(gpufs.retrieve(path), values)
        rival = partial(host.to(bench.torch_device).to, "cpu", copy=True)
        return median_time(partial(gpufs.retrieve, path)), time_rival(bench, rival)

    for work in publish, retrieve:
        yield Trial(f"{work.__name__} of NumPy's {values.dtype} {spelled(values.shape)}", size, work)


def all_trials(bench: Bench) -> Iterator[Trial]:
    gpufs = build_package(bench)
    torch.manual_seed(bench.seed)
    for size in SIZES:
        for form in FORMATS:
            yield from file_trials(bench, form, size)
        yield from python_trials(bench, gpufs, size)


def measure(bench: Bench) -> Rows:
    yield from ranked("transfers", "its library", all_trials(bench), {"large": Goal(1, 2)})
