"""HDF5 files as an Eiger detector writes them. The chunks are packed here, so h5py needs no plugin."""

import ctypes
import itertools
import struct
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

BITSHUFFLE, LZ4 = 32008, 32004
liblz4 = ctypes.CDLL("liblz4.so.1")


def compress(data: bytes) -> bytes:
    out = ctypes.create_string_buffer(liblz4.LZ4_compressBound(len(data)))
    size = liblz4.LZ4_compress_default(data, out, len(data), len(out))
    return out.raw[:size]


def with_size(block: bytes) -> bytes:
    return struct.pack(">I", len(block)) + block


def pack_bitshuffle(chunk: np.ndarray, block: int = 0, lz4: bool = True) -> bytes:
    block = block or 8192 // chunk.itemsize
    elements = np.frombuffer(chunk.tobytes(), "u1").reshape(-1, chunk.itemsize)
    whole = len(elements) // 8 * 8
    parts = [struct.pack(">QI", chunk.nbytes, block * chunk.itemsize)] if lz4 else []
    for start in range(0, whole, block):
        bits = np.unpackbits(elements[start : min(start + block, whole)], axis=1, bitorder="little")
        shuffled = np.packbits(np.ascontiguousarray(bits.T), axis=1, bitorder="little").tobytes()
        parts.append(with_size(compress(shuffled)) if lz4 else shuffled)
    return b"".join([*parts, elements[whole:].tobytes()])


def pack_lz4(chunk: np.ndarray, block: int = 1000) -> bytes:
    data = chunk.tobytes()
    blocks = (data[start : start + block] for start in range(0, len(data), block))
    packed = (with_size(min(each, compress(each), key=len)) for each in blocks)
    return struct.pack(">QI", len(data), block) + b"".join(packed)


def create_filtered(
    group: h5py.Group,
    name: str,
    array: np.ndarray,
    chunks: tuple[int, ...],
    number: int,
    values: tuple[int, ...],
) -> h5py.Dataset:
    """An empty dataset like the array. A plugin that is installed would add to the filter's values."""
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_chunk(chunks)
    if number == BITSHUFFLE and h5py.h5z.filter_avail(number):
        values = values[3:]
    settings.set_filter(number, h5py.h5z.FLAG_OPTIONAL, values)
    space = h5py.h5s.create_simple(array.shape, (h5py.h5s.UNLIMITED, *array.shape[1:]))
    kind = h5py.h5t.py_create(array.dtype, logical=True)
    return h5py.Dataset(h5py.h5d.create(group.id, name.encode(), kind, space, dcpl=settings))


def write_chunks(dataset: h5py.Dataset, array: np.ndarray, pack: Callable[[np.ndarray], bytes]) -> None:
    starts = (range(0, size, step) for size, step in zip(array.shape, dataset.chunks, strict=True))
    for corner in itertools.product(*starts):
        part = array[tuple(slice(at, at + step) for at, step in zip(corner, dataset.chunks, strict=True))]
        chunk = np.zeros(dataset.chunks, array.dtype)
        chunk[tuple(map(slice, part.shape))] = part
        dataset.id.write_direct_chunk(corner, pack(chunk))


def write_bitshuffled(
    group: h5py.Group, name: str, array: np.ndarray, chunks: tuple[int, ...], block: int = 0, lz4: bool = True
) -> None:
    dataset = create_filtered(group, name, array, chunks, BITSHUFFLE, (0, 3, array.itemsize, block, 2 * lz4))
    write_chunks(dataset, array, lambda chunk: pack_bitshuffle(chunk, block, lz4))


def write_master(folder: Path | str, frames: np.ndarray, per_file: int = 100) -> Path:
    """Gives the master file, which has a link to each data file, and a virtual dataset of all the frames."""
    path = Path(folder, "master.h5")
    layout = h5py.VirtualLayout(frames.shape, frames.dtype)
    with h5py.File(path, "w") as master:
        group = master.create_group("entry/data")
        for number, start in enumerate(range(0, len(frames), per_file), 1):
            name, part = f"data_{number:06}", frames[start : start + per_file]
            with h5py.File(Path(folder, f"{name}.h5"), "w") as file:
                write_bitshuffled(file.create_group("entry/data"), "data", part, (1, *frames.shape[1:]))
            group[name] = h5py.ExternalLink(f"{name}.h5", "/entry/data/data")
            layout[start : start + len(part)] = h5py.VirtualSource(".", f"/entry/data/{name}", part.shape)
        group.create_virtual_dataset("data", layout)
        master["entry/instrument/detector/description"] = "a made-up detector"
        master["entry/instrument/beam/incident_wavelength"] = 0.98
    return path
