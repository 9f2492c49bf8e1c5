"""What a case is given to work with."""

import importlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from suite.measure import KIB
from suite.rows import PINNED, Gap, Row

SMALL = 32

Rows = Iterator[Row | Gap]


class Package:
    """Imported at its first use, so that only the cases that need it are skipped where it is missing."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        setattr(self, attribute, getattr(importlib.import_module(self._name), attribute))
        return getattr(self, attribute)


torch, np = Package("torch"), Package("numpy")


class WrongResultError(Exception):
    pass


def verify(right: object, what: str) -> None:
    if not right:
        raise WrongResultError(what)


def call(*words: object) -> str:
    """Runs a program, and gives its output. A failure carries what the program said."""
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, errors="replace", check=False
    )
    if done.returncode:
        raise ChildProcessError(done.stderr.strip() or f"{words[0]} ended with status {done.returncode}")
    return done.stdout


def read_keys(path: str | Path) -> dict[str, str]:
    lines = (line.split(None, 1) for line in Path(path).read_text().splitlines())
    return {words[0].rstrip(":"): words[1] for words in lines if len(words) == 2}


def used() -> int:
    return int(read_keys(".info")["used"])


def control(*commands: str, directory: str = ".") -> None:
    descriptor = os.open(f"{directory}/.ctl", os.O_WRONLY)
    try:
        os.write(descriptor, "".join(f"{command}\n" for command in commands).encode())
    except OSError as error:
        log = Path(directory, ".log").read_text().splitlines()
        raise OSError(error.errno, log[-1] if log else error.strerror) from None
    finally:
        os.close(descriptor)


@dataclass
class Bench:
    """A case runs in a new directory on the device, which is its working directory."""

    build: Path
    device: str
    small: bool
    tmpfs: Path  # emptied after each case
    others: dict[str, Path]  # further columns, by name
    seed: int  # of the group `drawn`
    only: str  # a pattern that its rows must match
    server: int = 0
    raw: dict[str, float] = field(default_factory=dict)  # the pinned copy's GB/s, for "write" and "read"

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def torch_device(self) -> str:
        return f"cuda:{self.device}" if self.on_gpu else "cpu"

    def scaled(self, full: int) -> int:
        return full // SMALL if self.small else full

    def wants(self, size: str, work: str) -> bool:
        return bool(re.search(self.only, f"{size} {work}"))

    def run(self, program: str, *words: object) -> str:
        return call(self.build / program, *words)

    def pinned(self, direction: str) -> dict[str, float]:
        """The pinned copy's column, if that was measured."""
        return {PINNED: self.raw[direction]} if direction in self.raw else {}

    def wait_for_torch(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self.torch_device)

    def time_torch(self, work: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
        """Gives the seconds until the device has finished, and the result."""
        start = time.perf_counter()
        result = work(*arguments)
        self.wait_for_torch()
        return time.perf_counter() - start, result

    def host_mib(self) -> float:
        """The server's resident memory. On `cpu`, shared memory is left out: it is the buffers."""
        status = read_keys(f"/proc/{self.server}/status")
        kinds = ["RssAnon", "RssFile"] + (["RssShmem"] if self.on_gpu else [])
        return sum(int(status[kind].split()[0]) for kind in kinds) / KIB


@dataclass
class Case:
    name: str
    measure: Callable[[Bench], Rows]
    seconds: float = 25  # after which it counts as hung
    alone: bool = False  # has a mount that nothing else uses
    options: Callable[[Bench], str] | None = None  # for that mount
