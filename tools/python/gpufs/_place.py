"""Where a model's directory goes, and which others are near it."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from gpufs import _native
from gpufs import _protocol as protocol
from gpufs._load import loading

MOUNTS = b"/proc/self/mountinfo"
DIGITS = 12  # of the origin, in a directory's name


def _mount() -> Path:
    return Path(os.environ.get("GPUFS_MOUNT") or _native.choose_mount(MOUNTS, os.geteuid()))


def _models_on(device: Path) -> Path:
    return device / f"models-{os.geteuid()}"


def _default_folder() -> Path:
    models = _models_on(_mount() / "default")
    with suppress(FileExistsError):
        models.mkdir(0o700)
    status = models.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o777 != 0o700:
        raise OSError(errno.EACCES, "this must be a directory of your own, with mode 700", str(models))
    return models.resolve()


def _directories_in(folder: Path) -> Iterator[tuple[int, Path]]:
    """This user's, with their times."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False) and entry.stat().st_uid == os.geteuid():
                    yield entry.stat().st_mtime_ns, Path(entry.path)


class Place:
    def __init__(self, path: str | os.PathLike[str] | None, label: str) -> None:
        self.chosen = None if path is None else Path(os.path.realpath(path))
        self.folder = self.chosen.parent if self.chosen else _default_folder()
        self._label = re.sub(r"[^\w.-]", "_", label, flags=re.ASCII).lstrip(".")[:100] or "model"
        with protocol.control_of(self.folder):
            self.on_gpu = "device cpu" not in (self.folder / ".info").read_text().splitlines()
        # The directory of the device, or as near to that as a container can see.
        self.top = self.folder
        while (self.top.parent / ".ctl").exists():
            self.top = self.top.parent

    def path_for(self, origin: bytes) -> Path:
        """The same tensors have the same directory, whatever they were called."""
        ending = f"-{origin.hex()[:DIGITS]}"
        if self.chosen:
            return self.chosen
        found = (name for name in os.listdir(self.folder) if name.endswith(ending))
        return self.folder / next(found, self._label + ending)

    def neighbours(self) -> Iterator[tuple[Path, str]]:
        """Gives directories that may be caches, with their metadata: the chosen one, and then the newest."""
        with suppress(OSError):
            if self.chosen and self.chosen.stat().st_uid in (0, os.geteuid()):
                yield self.chosen, _metadata_of(self.chosen)
        found = [each for folder in {self.folder, _models_on(self.top)} for each in _directories_in(folder)]
        for _, path in sorted(found, reverse=True):
            with suppress(OSError):
                if path != self.chosen:
                    yield path, _metadata_of(path)

    def turn(self, name: str) -> AbstractContextManager[object]:
        """Waits for this user's other processes, as loads of one name do. This one is never committed."""
        return loading(self.folder / f".gpufs-{name}")


def _metadata_of(path: Path) -> str:
    return (path.parent / ".as" / f"{path.name}.metadata").read_text(encoding="utf-8")
