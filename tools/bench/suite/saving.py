"""save and restore of a model's worth of buffers, each timed as a whole command."""

import os
from pathlib import Path

from suite.bench import Bench, Case, Rows
from suite.load import beside_plain_writes, remove, time_making
from suite.measure import GIB, size_name
from suite.rows import Row, Target

BUFFERS = 64


def make_tree(bench: Bench, size: int) -> None:
    os.mkdir("tree")
    for i in range(BUFFERS):
        bench.run("bench-data", "write", f"tree/b{i}", size // BUFFERS)


def check_tree(bench: Bench, top: str, size: int) -> None:
    for i in range(0, BUFFERS, 7):
        bench.run("bench-data", "check", f"{top}/b{i}", size // BUFFERS)


def save(bench: Bench) -> Rows:
    size, file = bench.scaled(2 * GIB), bench.tmpfs / "saved"
    make_tree(bench, size)
    row = beside_plain_writes(bench, "save", size, file, "save", "tree", file)
    bench.run("gpufs", "restore", file, "again")
    check_tree(bench, "again", size)
    yield row


def restore(bench: Bench) -> Rows:
    size, file = bench.scaled(6 * GIB), bench.tmpfs / "saved"
    bench.tmpfs.with_name("random").unlink(missing_ok=True)
    make_tree(bench, size)
    bench.run("gpufs", "save", "tree", file)
    remove(Path("tree"))
    # The first reading of a new file is slower for anyone.
    bench.run("gpufs", "put", file, "again")
    beside = {"put": size / time_making("again", bench, "put", file, "again") / 1e9}
    ours = size / time_making("again", bench, "restore", file, "again") / 1e9
    check_tree(bench, "again", size)
    yield Row(f"restore of a cached {size_name(size)} file", ours, "GB/s", beside, [Target(0.8, "put")])


CASES = [Case("save", save, 45), Case("restore", restore, 45)]
