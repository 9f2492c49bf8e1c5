"""The saves in a directory that gpufs.checkpoint keeps. See docs/state-format.md."""

import errno
import json
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

VERSION = 1
INDEX, UNFINISHED, COMPLETE = "index.json", "unfinished", "complete"


class Save(NamedTuple):
    """The random part tells apart the saves of jobs that did not see each other's."""

    number: int
    random: str

    def __str__(self) -> str:
        return f"save-{self.number}-{self.random}"


def save_after(saves: Iterable[Save]) -> Save:
    return Save(max((save.number for save in saves), default=0) + 1, secrets.token_hex(4))


class Folder:
    """One host's part of a checkpoint."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()

    def identity(self) -> tuple[str, int, int]:
        """The host, the mount and the directory."""
        status = self.path.stat()
        return Path("/proc/sys/kernel/random/boot_id").read_text(), status.st_dev, status.st_ino

    def shares_mount(self, other: "Folder") -> bool:
        return other.path.is_dir() and other.identity()[:2] == self.identity()[:2]

    def of(self, save: Save, name: str = "") -> Path:
        return self.path / str(save) / name

    def shards(self, save: Save, rank: int) -> Path:
        return self.of(save, f"rank-{rank}")

    def saves(self) -> list[Save]:
        """Oldest first."""
        names = os.listdir(self.path) if self.path.is_dir() else []
        matches = (re.fullmatch(r"save-([1-9][0-9]*)-([0-9a-f]{8})", name) for name in names)
        return sorted(Save(int(match[1]), match[2]) for match in matches if match)

    def complete(self) -> list[Save]:
        return [save for save in self.saves() if self.of(save, COMPLETE).exists()]

    def candidates(self) -> list[Save]:
        """The last that is known here to be complete, and later ones of which only another host knows."""
        known = self.complete()[-1:]
        later = [save for save in self.saves() if [save] > known and self.of(save, INDEX).exists()]
        return known + [save for save in later if not self.of(save, UNFINISHED).exists()]

    def index(self, save: Save) -> dict[str, Any]:
        index: dict[str, Any] = json.loads(self.of(save, INDEX).read_bytes())
        if index["version"] != VERSION:
            raise ValueError(f"{self.of(save)} is of version {index['version']!r}: upgrade the package gpufs")
        return index

    def keep_only(self, complete: Save | None, begun: Save | None = None) -> None:
        """Several ranks may do this at once. Saves may overlap too, so it leaves any that began later than
        these, or that has been completed since."""
        if complete and self.of(complete).is_dir():
            self.of(complete, COMPLETE).touch()
        for save in self.saves():
            if save == complete or save >= (begun or complete or save):
                continue
            _remove(str(self.of(save, UNFINISHED)), False)  # Now it is complete, or never will be.
            if (complete and save < complete) or not self.of(save, COMPLETE).exists():
                _remove(str(self.of(save)), True)


def _remove(path: str, is_directory: bool) -> None:
    try:
        if not is_directory:
            return os.unlink(path)
        for entry in list(os.scandir(path)):
            _remove(entry.path, entry.is_dir(follow_symlinks=False))
        os.rmdir(path)
    except OSError as error:
        if error.errno != errno.ENOENT:
            raise
