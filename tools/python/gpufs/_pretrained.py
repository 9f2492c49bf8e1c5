"""The calls that share a model. Its library builds it, and the mount supplies only the memory."""

import errno
import gc
import importlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from gpufs import _native
from gpufs._place import Place

Whole = TypeVar("Whole")

# These say where to find the files.
ACCESS = "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"
# With these the loader chooses by the device that the model is on, or puts it on several.
UNSUPPORTED = "use_kernels", "kernel_config", "tp_plan", "tp_size", "device_mesh", "distributed_config"


def _need(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{error}: install gpufs[{name}]", name=error.name) from None


def share(module: Whole, path: str | os.PathLike[str] | None = None, *, copy: bool = False) -> Whole:
    """Does `module.to(device)` into the mount's memory, where processes with the same weights hold one copy.

    It also takes an object with modules in it, such as a pipeline. `path` is the directory for the tensors,
    and so picks the device. With `copy`, the module gets a private copy of them.
    """
    _need("torch")
    source = getattr(module, "name_or_path", None)
    about = {"source": source} if source and isinstance(source, str) else {}
    _share(module, Place(path, type(module).__name__), copy, about)
    return module


def from_pretrained(
    source: str | os.PathLike[str],
    path: str | os.PathLike[str] | None = None,
    *,
    cls: Any = None,
    copy: bool = False,
    **kwargs: Any,
) -> Any:
    """Gives `share(cls.from_pretrained(source, **kwargs), path, copy=copy)`, and does so sooner.

    `cls` is by default the class that the model's files name.
    """
    _need("torch")
    source = os.fspath(source)
    if refused := [key for key in UNSUPPORTED if kwargs.get(key)]:
        raise ValueError(f"gpufs.from_pretrained does not take {refused[0]}")
    about = {"source": os.path.abspath(source) if os.path.exists(source) else source}
    place = Place(path, os.path.basename(about["source"]))
    placed = kwargs.pop("device_map", None)
    _check_folder(source, kwargs)
    with _collector_paused():
        cls = cls or _class_of(source, kwargs)
        if any(kind.__module__.startswith("transformers.") for kind in getattr(cls, "__mro__", ())):
            # A quantizer's results depend on where it runs.
            if placed is not None and kwargs.get("quantization_config"):
                kwargs["device_map"] = "cuda" if place.on_gpu else "cpu"
            return _from_transformers(lambda: cls.from_pretrained(source, **kwargs), place, copy, about)
    loaded = cls.from_pretrained(source, **kwargs)
    _share(_without_report(loaded), place, copy, about)
    return loaded


def _without_report(loaded: Any) -> Any:
    return loaded[0] if isinstance(loaded, tuple) else loaded


def _share(whole: Any, place: Place, copy: bool, about: dict[str, str]) -> None:
    from gpufs._share import Model

    with _collector_paused():
        model = Model(whole)
        model.move(model.pieces(place, copy), place, copy, about)


def _from_transformers(load: Any, place: Place, copy: bool, about: dict[str, str]) -> Any:
    import torch

    from gpufs._share import Model
    from gpufs._step import Step

    def attempt(step: Step) -> Any:
        with step.watching():
            loaded = load()
            model = Model(_without_report(loaded))
            pieces = model.pieces(place, copy)
            step.name_hollow(pieces)
            model.move(pieces, place, copy, about | step.metadata)
        step.check_all_replaced()
        return loaded

    random, quick = torch.get_rng_state(), Step(place, may_skip=True)
    try:
        return attempt(quick)
    except Exception:
        # Any error may come of the hollow tensors, and a true one comes again.
        if not quick.skipped:
            raise
    torch.set_rng_state(random)
    return attempt(Step(place, may_skip=False))


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A model is thousands of objects and no garbage, and a collection takes several times as long as making it."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _check_folder(source: str, kwargs: dict[str, Any]) -> None:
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
            _native.check_model(bytes(folder), os.fsencode(name))
            return


def _class_of(source: str, kwargs: dict[str, Any]) -> Any:
    transformers = _need("transformers")
    access = {key: kwargs[key] for key in ACCESS if key in kwargs}
    config = kwargs.get("config") or source
    if isinstance(config, str | os.PathLike):
        wanted = {key: kwargs[key] for key in ("trust_remote_code", "gguf_file") if key in kwargs}
        try:
            config = transformers.AutoConfig.from_pretrained(config, **access, **wanted)
        except (OSError, ValueError):
            if found := _class_of_another_kind(source, access, kwargs):
                return found
            raise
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


def _class_of_another_kind(source: str, access: dict[str, Any], kwargs: dict[str, Any]) -> Any:
    """For an adapter, which transformers loads over its base, or a pipeline or a model of diffusers."""
    from transformers.utils import cached_file

    def read(name: str) -> Any:
        with suppress(OSError, TypeError, ValueError):
            return dict(json.loads(Path(cached_file(source, name, **access)).read_bytes()))
        return {}

    base = read("adapter_config.json").get("base_model_name_or_path")
    if base and base != source:
        return _class_of(
            base, {key: value for key, value in kwargs.items() if key not in ("revision", "subfolder")}
        )
    if read("model_index.json"):
        return importlib.import_module("diffusers").DiffusionPipeline
    return (
        importlib.import_module("diffusers").AutoModel
        if "_diffusers_version" in read("config.json")
        else None
    )
