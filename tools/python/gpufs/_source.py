"""Where a model comes from: a folder or the hub, and what it holds at this moment."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpufs import _native

# These say how to reach the hub, and have no bearing on the model.
ACCESS = ("cache_dir", "force_download", "local_files_only", "proxies", "token")


def version_of(source: str, kwargs: dict[str, Any]) -> object:
    """Something that changes when the source does: its files' inodes, sizes and times, or its commit."""
    if os.path.isfile(source):
        return _facts_of(Path(source))
    if os.path.isdir(source):
        folder = Path(source, kwargs.get("subfolder") or "")
        files = set(folder.iterdir())
        for index in folder.glob("*.safetensors.index*.json"):
            with suppress(OSError):  # It may be another variant's, and check_folder() reports the one in use.
                files.update(
                    folder / name
                    for name in _native.read_model(bytes(folder), os.fsencode(index.name), False)
                )
        return [_facts_of(file) for file in sorted(files) if not file.is_dir()]
    from transformers.utils import cached_file

    wanted = {key: kwargs[key] for key in (*ACCESS, "revision", "subfolder") if key in kwargs}
    config = cached_file(source, "config.json", **wanted)
    if config is None:
        raise OSError(errno.ENOENT, "the model has no config.json", source)
    parts = Path(config).parts
    return parts[len(parts) - parts[::-1].index("snapshots")]


def _facts_of(file: Path) -> tuple[object, ...]:
    try:
        status = file.stat()
    except FileNotFoundError:
        return (file.name,)
    return file.name, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def check_folder(source: str, kwargs: dict[str, Any]) -> None:
    """Refuses damage that transformers would load as random or arbitrary weights, or blame on something else."""
    if not os.path.isdir(source) or kwargs.get("use_safetensors") is False:
        return
    folder = Path(source, kwargs.get("subfolder") or "")
    variant = f".{kwargs['variant']}" if kwargs.get("variant") else ""
    for file in folder.glob("*config.json"):
        if not file.exists():
            raise OSError(errno.ENOENT, "a symlink to nothing", str(file))
    for name in (f"model{variant}.safetensors", f"model.safetensors.index{variant}.json"):
        if os.path.lexists(folder / name):
            _native.read_model(bytes(folder), os.fsencode(name), True)
            return
