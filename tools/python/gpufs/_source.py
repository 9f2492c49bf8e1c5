"""Where a model comes from: a folder or the hub, and what it holds at this moment."""

import errno
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpufs import _native

# These say how to reach the hub, and have no bearing on the model.
ACCESS = ("cache_dir", "force_download", "local_files_only", "proxies", "token")


def add_source(origin: bytes, source: str, kwargs: dict[str, Any]) -> bytes:
    """Adds what changes when the source does: its files' inodes, sizes and times, or its commit."""
    if not os.path.exists(source):
        return _native.add_to_origin(origin, _commit_of(source, kwargs).encode())
    for file in (
        _files_of(Path(source, kwargs.get("subfolder") or "")) if os.path.isdir(source) else [Path(source)]
    ):
        origin = _native.add_to_origin(origin, os.fsencode(file.name), bytes(file))
    return origin


def _files_of(folder: Path) -> list[Path]:
    files = set(folder.iterdir())
    for index in folder.glob("*.safetensors.index*.json"):
        with suppress(OSError):  # It may be another variant's, and check_folder() reports the one in use.
            files.update(
                folder / name for name in _native.read_model(bytes(folder), os.fsencode(index.name), False)
            )
    return [file for file in sorted(files) if not file.is_dir()]


def _commit_of(source: str, kwargs: dict[str, Any]) -> str:
    from transformers.utils import cached_file

    wanted = {key: kwargs[key] for key in (*ACCESS, "revision", "subfolder") if key in kwargs}
    config = cached_file(source, "config.json", **wanted)
    if config is None:
        raise OSError(errno.ENOENT, "the model has no config.json", source)
    parts = Path(config).parts
    return parts[len(parts) - parts[::-1].index("snapshots")]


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
