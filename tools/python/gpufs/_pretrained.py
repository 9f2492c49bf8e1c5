"""A transformers model whose parameters are the mount's memory."""

import errno
import hashlib
import json
import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpufs import _native
from gpufs import _protocol as protocol
from gpufs._attach import attach_tree
from gpufs._load import Plan, loading
from gpufs._source import ACCESS, add_source, check_folder

MOUNTS = Path("/proc/self/mounts")
RECIPE = "gpufs.recipe"  # its key in the directory's metadata
RECIPE_VERSION = 1
# Another process may replace the directory between this one's load and its attach.
TRIES = 4
# Each changes the model, or what is returned, in a way that its tensors do not record.
UNSUPPORTED = (
    "state_dict",
    "output_loading_info",
    "use_kernels",
    "kernel_config",
    "tp_plan",
    "distributed_config",
)


def from_pretrained(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    cls: Any = None,
    copy: bool = False,
    **kwargs: Any,
) -> Any:
    """Gives the model in a folder or on the hub. The first call fills `path`, and later ones read no weights.

    `cls` is a model class or an Auto class, by default the config's own architecture, and `kwargs` are
    transformers'. The parameters are attached read-only, or with `copy` are private and trainable.
    """
    try:
        import torch
        import transformers

        from gpufs import _recipe
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}: install gpufs[transformers]", name=error.name) from None

    source = os.fspath(source)
    kwargs.pop("device_map", None)  # The path says where the model is.
    if refused := [key for key in UNSUPPORTED if kwargs.get(key)]:
        raise ValueError(f"gpufs.from_pretrained does not take {refused[0]}")
    request = [
        os.path.abspath(source) if os.path.exists(source) else source,
        cls and [cls.__module__, cls.__qualname__],
        {key: value for key, value in kwargs.items() if key not in ACCESS},
        torch.get_default_dtype(),
    ]
    path = os.fspath(path) if path is not None else _default_path(request)
    request += [RECIPE_VERSION, transformers.__version__]
    wants = protocol.ORIGIN | (protocol.COPY if copy else protocol.READONLY)
    for _ in range(TRIES):
        origin = _origin(request, kwargs)
        try:
            buffers, metadata = attach_tree(path, wants, origin)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
            _fill(source, path, cls, kwargs, request, origin)
        else:
            return _recipe.put_together(buffers, json.loads(json.loads(metadata)[RECIPE]), cls, copy, kwargs)
    raise OSError(errno.EBUSY, "the source or the directory keeps changing", path)


def _origin(request: list[Any], kwargs: dict[str, Any]) -> bytes:
    origin = add_source(_native.add_to_origin(protocol.NO_ORIGIN, _spelled(request)), request[0], kwargs)
    if isinstance(kwargs.get("config"), str | os.PathLike):
        return add_source(origin, os.fspath(kwargs["config"]), kwargs)
    return origin


def _fill(
    source: str, path: str, cls: Any, kwargs: dict[str, Any], request: list[Any], origin: bytes
) -> None:
    from gpufs import _recipe

    with loading(path, origin) as load:
        if not load.needed:
            return
        check_folder(source, kwargs)
        model = (cls or _architecture(source, kwargs)).from_pretrained(source, **kwargs)
        tensors, recipe = _recipe.take_apart(model, cls, kwargs)
        load.fill(Plan(tensors, {"format": "pt", RECIPE: json.dumps(recipe)}))
        if _origin(request, kwargs) == origin:
            load.commit()


def _architecture(source: str, kwargs: dict[str, Any]) -> Any:
    import transformers

    config = kwargs.get("config") or source
    if isinstance(config, str | os.PathLike):
        wanted = {
            key: kwargs[key]
            for key in (*ACCESS, "revision", "subfolder", "trust_remote_code")
            if key in kwargs
        }
        config = transformers.AutoConfig.from_pretrained(config, **wanted)
    for name in config.architectures or ():
        autos = [
            auto for auto, code in getattr(config, "auto_map", {}).items() if str(code).endswith(f".{name}")
        ]
        for candidate in [*autos, name] if kwargs.get("trust_remote_code") else [name]:
            if hasattr(transformers, candidate):
                return getattr(transformers, candidate)
    if config.architectures:
        raise ValueError(f"transformers has no class {config.architectures[0]}: name one with cls=")
    return transformers.AutoModel


def _spell(value: Any) -> Any:
    """For what JSON does not know. A repr() may hide a difference, and so give stale weights."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return str(value)
    if hasattr(value, "to_dict"):
        return [type(value).__qualname__, value.to_dict()]
    raise TypeError(f"gpufs.from_pretrained cannot tell one {type(value).__name__} from another")


def _spelled(request: list[Any]) -> bytes:
    return json.dumps(request, sort_keys=True, default=_spell).encode()


def _mount() -> Path:
    if named := os.environ.get("GPUFS_MOUNT"):
        return Path(named)
    mounts = {}
    for line in os.fsdecode(MOUNTS.read_bytes()).split("\n")[:-1]:
        _, point, kind, options, *_ = line.split(" ")
        if kind == "fuse.gpufs":
            mounts[re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point)] = options.split(",")
    if "/gpu" in mounts:
        return Path("/gpu")
    # Any other user's server could make up the weights.
    for uid in (os.geteuid(), 0):
        points = [point for point, options in mounts.items() if f"user_id={uid}" in options]
        if len(points) > 1:
            raise OSError(
                errno.EINVAL, f"{' and '.join(points)} are all gpufs: give a path, or set GPUFS_MOUNT"
            )
        if points:
            return Path(points[0])
    raise OSError(errno.ENOENT, "gpufs is not mounted: run `gpufs mount`")


def _default_path(request: list[Any]) -> str:
    models = _mount() / "default" / f"models-{os.geteuid()}"
    with suppress(FileExistsError):
        models.mkdir(0o700)
    status = models.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o777 != 0o700:
        raise OSError(errno.EACCES, "this must be a directory of your own, with mode 700", str(models))
    name = re.sub(r"[^\w.-]", "_", os.path.basename(request[0]), flags=re.ASCII)[:100]
    # Under another spelling, what an earlier release loaded would stay in the mount unused.
    return str(models / f"{name}-{hashlib.blake2b(_spelled(request), digest_size=16).hexdigest()[:12]}")
