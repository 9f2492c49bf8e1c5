"""Files on their way to the device, beside the library that reads each and a copy by PyTorch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from suite.bench import Bench, Case, Package, Rows, call, np, torch, verify
from suite.load import remove, time_making
from suite.measure import MIB, ROUNDS, median_time, size_name
from suite.rows import Row, Target

h5py, hdf5plugin, tifffile = Package("h5py"), Package("hdf5plugin"), Package("tifffile")

FRAME = (2162, 2068)  # of an Eiger2 4M
KINDS_OF_FRAME = 3


def time_library(bench: Bench, read: Callable[[], Any], rounds: int = ROUNDS) -> float:
    def work() -> None:
        torch.from_numpy(read()).to(bench.torch_device).contiguous()

    torch.zeros(1, device=bench.torch_device)
    return median_time(lambda: bench.time_torch(work), rounds=rounds)


def detector(bench: Bench) -> Rows:
    count, file = bench.scaled(200), bench.tmpfs / "frames.h5"
    frames = np.random.default_rng(1).poisson(2, (KINDS_OF_FRAME, *FRAME)).astype("i4")
    with h5py.File(file, "w") as out:
        data = out.create_dataset(
            "data", (count, *FRAME), "i4", chunks=(1, *FRAME), **hdf5plugin.Bitshuffle()
        )
        data[:KINDS_OF_FRAME] = frames
        out.flush()
        for i in range(KINDS_OF_FRAME, count):
            data.id.write_direct_chunk((i, 0, 0), data.id.read_direct_chunk((i % KINDS_OF_FRAME, 0, 0))[1])

    def read() -> Any:
        with h5py.File(file, "r") as source:
            return source["data"][()]

    ours = time_making("frames", bench, "import", file, "frames")
    for i in (0, count // 2, count - 1):
        verify(
            np.array_equal(np.load(f".as/frames[{i}].npy"), frames[i % KINDS_OF_FRAME]), f"frame {i} is wrong"
        )
    remove(Path("frames"))
    beside = {"h5py and a copy": time_library(bench, read, rounds=1) * 1e3}
    yield Row(
        f"import of {count} bitshuffled frames", ours * 1e3, "ms", beside, [Target(5, "h5py and a copy")]
    )


def imports(bench: Bench) -> Rows:
    rng = np.random.default_rng(1)
    stack = rng.integers(0, 32, (bench.scaled(64), 1024, 1070), "i2")
    table = rng.standard_normal((bench.scaled(MIB) // 16, 8))

    def load_npz(path: Path) -> Any:
        return np.load(path)["arr_0"]

    for what, name, array, write, read in (
        ("a TIFF", "a.tif", stack, tifffile.imwrite, tifffile.imread),
        ("a deflated TIFF", "a.tif", stack, partial(tifffile.imwrite, compression="zlib"), tifffile.imread),
        ("an .npz", "a.npz", stack, np.savez, load_npz),
        ("a Fortran .npy", "a.npy", np.asfortranarray(stack), np.save, np.load),
        ("text", "a.txt", table, np.savetxt, np.loadtxt),
        (
            "a CSV",
            "a.csv",
            table,
            partial(np.savetxt, delimiter=",", fmt="%.6g"),
            partial(np.loadtxt, delimiter=","),
        ),
    ):
        file = bench.tmpfs / name
        write(file, array)
        ours = median_time(partial(call, "cp", file, ".as/"), partial(remove, Path("a")))
        made = "a/.as/arr_0.npy" if Path("a").is_dir() else ".as/a.npy"
        verify(np.array_equal(np.load(made), read(file)), f"{what} came out wrong")
        beside = {"its library": time_library(bench, partial(read, file)) * 1e3}
        yield Row(
            f"cp of {what}, {size_name(file.stat().st_size)}",
            ours * 1e3,
            "ms",
            beside,
            [Target(1, "its library")],
        )


CASES = [Case("detector", detector, 60), Case("imports", imports, 60)]
