"""A detector's frames on their way to the device, beside h5py and a copy by PyTorch."""

from pathlib import Path
from typing import Any

from suite.bench import Bench, Case, Package, Rows, np, torch, verify
from suite.load import remove, time_making
from suite.rows import Row, Target

h5py, hdf5plugin = Package("h5py"), Package("hdf5plugin")

FRAME = (2162, 2068)  # of an Eiger2 4M
KINDS_OF_FRAME = 3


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
    torch.zeros(1, device=bench.torch_device)
    theirs, _ = bench.time_torch(lambda: torch.from_numpy(read()).to(bench.torch_device))
    beside = {"h5py and a copy": theirs * 1e3}
    yield Row(
        f"import of {count} bitshuffled frames", ours * 1e3, "ms", beside, [Target(5, "h5py and a copy")]
    )


CASES = [Case("detector", detector, 60)]
