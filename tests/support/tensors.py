"""What the tests of the safetensors view have in scope: the format, by its specification."""

import json
import os
import struct
from pathlib import Path

__all__ = ["HOST", "contents", "entry", "info", "json", "pack", "refused", "struct", "unpack"]

HOST = Path(os.environ["BATS_TEST_TMPDIR"])


def entry(start, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": [end - start] if shape is None else shape, "data_offsets": [start, end]}


def pack(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def unpack(file):
    """Gives the metadata, and each tensor's dtype, shape and bytes."""
    (length,) = struct.unpack("<Q", file[:8])
    header, data = json.loads(file[8 : 8 + length]), file[8 + length :]
    metadata = header.pop("__metadata__", None)
    tensors = {name: (t["dtype"], t["shape"], data[slice(*t["data_offsets"])]) for name, t in header.items()}
    assert sum(len(tensor[2]) for tensor in tensors.values()) == len(data)
    return metadata, tensors


def info(directory, name):
    return dict(
        line.split(" ", 1) for line in Path(directory, ".as", f"{name}.info").read_text().splitlines()
    )


def contents(directory):
    return {str(path): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def refused(name, file):
    """Imports a file that must fail, and gives the new line of the log."""
    before = Path(".log").read_text()
    try:
        Path(f".as/{name}.safetensors").write_bytes(file)
    except OSError:
        said = Path(".log").read_text()[len(before) :]
        assert said.startswith("error:"), said
        return said
    raise AssertionError(f"imported {file[:200]!r}")
