"""Files that tell whether they are whole, and writers that replace them while a test reads."""

import json
import os

from harness import TMP, fork, join, write


def version(number):
    return bytes([number % 250 + 1]) * (1000 + number % 250 + 1)


def is_whole(data):
    return len(data) > 1000 and bytes(data) == bytes(data[:1]) * (1000 + data[0])


def rename_over(number):
    write(f"new{os.getpid()}", version(number))
    os.rename(f"new{os.getpid()}", "a")


def import_model(number):
    data = version(number)
    header = json.dumps({"a": {"dtype": "U8", "shape": [len(data)], "data_offsets": [0, len(data)]}}).encode()
    write(".as/model.safetensors", len(header).to_bytes(8, "little") + header + data)


def repeat(writer):
    number = 0
    while not (TMP / "stop").exists():
        writer(number := number + 1)


def race(reader, *writers):
    """Repeats them all side by side. What the reader returns must be true."""
    writers[0](0)
    children = [fork(repeat, writer) for writer in writers]
    try:
        for _ in range(1500):
            assert reader()
    finally:
        write(TMP / "stop", "")
        join(*children)
