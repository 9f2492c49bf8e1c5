"""Each format on its way in, on drawn arrays, beside its usual library and a copy by PyTorch.

Both sides start with a cached file and end with a row-major array in new memory on the device.
gpufs pays for starting `cp` or `gpufs`, while the library is loaded already. Neither pays for freeing its result.
A new format takes a row in FORMATS.
"""

import math
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from random import Random
from typing import Any

from suite.bench import Bench, Package, Rows, call, np, torch, verify
from suite.drawing import SIZES, Goal, Shape, Trial, draw_bytes, draw_shape, ranked, spelled
from suite.load import build_package
from suite.measure import ROUNDS

h5py, tifffile, images = Package("h5py"), Package("tifffile"), Package("PIL.Image")
safetensors = Package("safetensors.numpy")

NUMBERS = ("uint8", "int16", "int32", "float32", "float64")
SLOW_SECONDS = 0.1
CUT = 2  # divides the large size on `cpu`
ALONE = "with no copy"
TURNS = 7
SETTLING_SECONDS = 0.01  # for the server to free a buffer, and for PyTorch's threads to stop spinning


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


def text(extension: str, delimiter: str) -> Format:
    return Format(
        extension,
        lambda path, values: np.savetxt(path, values, "%.17g", delimiter),
        lambda path: np.loadtxt(path, delimiter=delimiter),
        shape=table,
        dtypes=("int64", "float64"),
        cut=16,
    )


def image(extension: str, error: float, **options: int) -> Format:
    return Format(
        extension,
        lambda path, values: images.fromarray(values).save(path, **options),
        lambda path: np.array(images.open(path)),
        shape=picture,
        dtypes=("uint8",),
        cut=8,
        error=error,
    )


def tiff(variant: str, cut: int, **options: object) -> Format:
    return Format(
        "tif",
        lambda path, values: tifffile.imwrite(path, values, photometric="minisblack", **options),
        lambda path: tifffile.imread(path),
        variant,
        pages,
        cut=cut,
    )


# fmt: off
FORMATS = [
    Format("npy", lambda path, x: np.save(path, x), lambda path: np.load(path)),
    Format("npy", lambda path, x: np.save(path, np.asfortranarray(x)), lambda path: np.load(path), "Fortran"),
    Format("npy", lambda path, x: np.save(path, x.astype(x.dtype.newbyteorder(">"))), lambda path: np.load(path),
           "big-endian", dtypes=NUMBERS[1:]),
    Format("npz", lambda path, x: np.savez(path, x=x), lambda path: np.load(path)["x"]),
    Format("npz", lambda path, x: np.savez_compressed(path, x=x), lambda path: np.load(path)["x"], "deflated",
           cut=16),
    Format("safetensors", lambda path, x: safetensors.save_file({"x": x}, path),
           lambda path: safetensors.load_file(path)["x"]),
    Format("h5", write_hdf5, read_hdf5),
    Format("h5", partial(write_hdf5, compression=1, shuffle=True), read_hdf5, "deflated", cut=8),
    tiff("", 1), tiff("tiled", 1, tile=(256, 256)), tiff("deflated", 4, compression="zlib"),
    tiff("LZW", 4, compression="lzw"),
    text("txt", " "), text("csv", ","), text("tsv", "\t"),
    image("png", 0, compress_level=1), image("jpg", 6, quality=90),
]
# fmt: on


def draw_values(bench: Bench, pick: Random, size: str, form: Format) -> tuple[str, Callable[[], Any]]:
    """Describes an array, and gives what makes it: noise on a slope, which packs about as a measurement does."""
    dtype = np.dtype(pick.choice(form.dtypes))
    count = draw_bytes(bench, pick, size, CUT) // dtype.itemsize // (form.cut if size == "large" else 1)
    shape, seed = form.shape(pick, count), pick.getrandbits(32)

    @cache
    def make() -> Any:
        noise = np.random.default_rng(seed).random(math.prod(shape), "f4")
        noise *= 16
        for level, part in enumerate(np.array_split(noise, 200)):
            part += level
        return noise.astype(dtype).reshape(shape)

    return f"{dtype} {spelled(shape)}", make


def in_native_order(values: Any) -> Any:
    """PyTorch takes no other."""
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def to_device(bench: Bench, values: Any) -> Any:
    """On `cpu` the copy goes to memory of NumPy's, whose huge pages are quicker to make than PyTorch's."""
    host = torch.from_numpy(in_native_order(values))
    if bench.on_gpu:
        return host.to(bench.torch_device).contiguous()
    if not values.dtype.isnative:  # It has been copied already.
        return host
    return torch.from_numpy(np.empty(values.shape, values.dtype)).copy_(host)


def time_rival(bench: Bench, work: Callable[[], object], before: Callable[[], object] = tuple) -> float:
    def once() -> float:
        before()
        return bench.time_torch(work)[0]

    first = once()
    return first if first > SLOW_SECONDS else statistics.median(once() for _ in range(ROUNDS))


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


def race(bench: Bench, ours: Callable[[], object], theirs: Callable[[], object]) -> tuple[float, float]:
    """Gives the best turn of each, and leaves the buffer.

    A virtual machine's host takes back free memory, and whoever gets that next is several times as slow.
    """

    def once(work: Callable[[], object]) -> float:
        if work is ours:
            clear()
        time.sleep(SETTLING_SECONDS)
        return bench.time_torch(work)[0]

    turns = [(once(ours), once(theirs)) for _ in range(TURNS)]
    return min(turn[0] for turn in turns), min(turn[1] for turn in turns)


@dataclass
class Sample:
    """A drawn file, which is made only if one of its rows is wanted."""

    bench: Bench
    form: Format
    size: str
    pick: Random
    what: str
    values: Callable[[], Any]
    path: Path

    def file(self) -> Path:
        if not self.path.exists():
            self.form.write(self.path, self.values())
        return self.path

    def bring_in(self, way: str) -> None:
        program = ("cp",) if way == "cp" else (self.bench.build / "gpufs", way)
        call(*program, self.file(), ".as/" if way in ("cp", "put") else "a")


def import_trials(sample: Sample) -> Iterator[Trial]:
    bench, form = sample.bench, sample.form
    commands = ["put", "import", *(["load"] if form.extension == "safetensors" else [])]

    def bring_in(way: str, beside: dict[str, float]) -> tuple[float, float]:
        path, alone = sample.file(), []

        def by_library() -> Any:
            seconds, values = bench.time_torch(form.read, path)
            alone.append(seconds)
            return values, to_device(bench, values)

        result = race(bench, partial(sample.bring_in, way), by_library)
        verify_buffer("a/x" if Path("a").is_dir() else "a", sample.values(), form.error)
        beside[ALONE] = min(alone)
        return result

    for way in "cp", sample.pick.choice(commands):
        beside: dict[str, float] = {}
        yield Trial(f"in by {way}: {sample.what}", sample.size, partial(bring_in, way, beside), beside)


def file_trials(bench: Bench, form: Format, size: str) -> Iterator[Trial]:
    pick = Random(f"{bench.seed} {form.extension} {form.variant} {size}")
    drawn, values = draw_values(bench, pick, size, form)
    what = f"{form.variant} .{form.extension}, {drawn}".lstrip()
    sample = Sample(bench, form, size, pick, what, values, bench.tmpfs / f"a.{form.extension}")
    yield from import_trials(sample)
    sample.path.unlink(missing_ok=True)


def python_trials(bench: Bench, package: Callable[[], Any], size: str) -> Iterator[Trial]:
    drawn, values = draw_values(bench, Random(f"{bench.seed} Python {size}"), size, FORMATS[0])
    path = os.path.abspath("a")

    def publish() -> tuple[float, float]:
        result = race(bench, partial(package().publish, path, values()), partial(to_device, bench, values()))
        verify_buffer("a", values())
        return result

    yield Trial(f"in by publish: NumPy's {drawn}", size, publish)


def all_trials(bench: Bench) -> Iterator[Trial]:
    package = cache(partial(build_package, bench))
    for size in SIZES:
        for form in FORMATS:
            yield from file_trials(bench, form, size)
        yield from python_trials(bench, package, size)


def measure(bench: Bench) -> Rows:
    trials = (trial for trial in all_trials(bench) if bench.wants(trial.size, trial.work))
    yield from ranked("imports", "its library", trials, {"large": Goal(1, 2)})
