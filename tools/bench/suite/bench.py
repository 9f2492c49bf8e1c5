"""What a case is given to work with."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from suite.rows import Gap, Row

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
ROUNDS = 3
SMALL = 32

Rows = Iterator[Row | Gap]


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


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_time(
    work: Callable[[], object], before: Callable[[], object] = tuple, rounds: int = ROUNDS
) -> float:
    """`before` runs ahead of each round, off the clock."""
    seconds = []
    for _ in range(rounds):
        before()
        seconds.append(timed(work))
    return statistics.median(seconds)


def read_keys(path: str | Path) -> dict[str, str]:
    lines = (line.split(None, 1) for line in Path(path).read_text().splitlines())
    return {words[0].rstrip(":"): words[1] for words in lines if len(words) == 2}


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

    def run(self, program: str, *words: object) -> str:
        return call(self.build / program, *words)

    def host_mib(self) -> float:
        """The server's resident memory. On `cpu`, shared memory is left out: it is the buffers."""
        status = read_keys(f"/proc/{self.server}/status")
        kinds = ["RssAnon", "RssFile"] + (["RssShmem"] if self.on_gpu else [])
        return sum(int(status[kind].split()[0]) for kind in kinds) / KIB


def size_name(size: int) -> str:
    unit, name = next(pair for pair in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")) if size >= pair[0])
    return f"{size / unit:.3g} {name}"


@dataclass
class Case:
    name: str
    measure: Callable[[Bench], Rows]
    seconds: float = 25  # after which it counts as hung
    alone: bool = False  # has a mount that nothing else uses
    options: Callable[[Bench], str] | None = None  # for that mount
