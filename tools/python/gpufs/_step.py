"""Remembering the one step in which transformers reads a checkpoint, and renames, casts and fuses its tensors.

A cache's metadata says what that step gave, by content. A later process skips it, and gives the model *hollow*
tensors: host memory that takes no room until it is touched. All the rest of the loader runs as ever. If any of
that touches or keeps a hollow tensor, the result is thrown away and the model is loaded in full.
"""

import dataclasses
import gc
import hashlib
import inspect
import json
import mmap
import os
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
import transformers
from torch.nn import Parameter

from gpufs import _native
from gpufs._cache import STEP, HollowError
from gpufs._pieces import Piece, Weight, named, over, pieces_of
from gpufs._place import Place

ARGUMENTS = ["model", "state_dict", "checkpoint_files", "load_config"]
# These say where the files came from, and the files speak for themselves.
ABOUT_FILES = {"pretrained_model_name_or_path", "download_kwargs", "sharded_metadata", "use_safetensors"}
LOADED = {"_is_hf_initialized": True}  # what the step sets on a tensor
MAP_NORESERVE = 0x4000
ALIGNMENT = 256

_current: ContextVar["Step | None"] = ContextVar("step", default=None)


def _state_of(thing: Any) -> dict[str, Any]:
    slots = [name for kind in type(thing).__mro__ for name in getattr(kind, "__slots__", ())]
    return {name: getattr(thing, name, None) for name in slots} | getattr(thing, "__dict__", {})


def _spell(value: Any) -> Any:
    """For what JSON does not know. Only transformers' own code is told apart by its version."""
    if isinstance(value, torch.dtype | re.Pattern):
        return getattr(value, "pattern", None) or str(value)
    if isinstance(value, set):
        return sorted(value)
    if type(value).__module__.startswith("transformers."):
        return type(value).__qualname__, _state_of(value)
    raise TypeError


def _key_of(model: Any, tensors: dict[str, Any], identity: bytes, settings: Any) -> str:
    """A digest of all that the step reads."""
    facts = [
        (transformers.__version__, torch.__version__, type(model).__qualname__, model.base_model_prefix),
        {key: value for key, value in model.config.to_dict().items() if key != "_name_or_path"},
        {key: value for key, value in vars(settings).items() if key not in ABOUT_FILES},
        [(name, each.shape, each.dtype, isinstance(each, Parameter)) for name, each in tensors.items()],
    ]
    return hashlib.blake2b(json.dumps(facts, default=_spell).encode() + identity, digest_size=16).hexdigest()


def _memo_of(model: Any, before: dict[str, Any], settings: Any, info: Any) -> dict[str, Any] | None:
    """None if the step has done anything that would not be repeated."""
    after = model.state_dict(keep_vars=True)
    loaded = {name: tensor for name, tensor in after.items() if tensor is not before.get(name)}
    report = {key: sorted(value) for key, value in vars(info).items() if value}
    if (
        report.keys() - {"missing_keys", "unexpected_keys"}
        or after.keys() - loaded.keys() - info.missing_keys
    ):
        return None
    for tensor in loaded.values():
        if type(tensor) not in (torch.Tensor, Parameter) or vars(tensor) != LOADED or tensor.numel() == 0:
            return None
    pieces = pieces_of([Weight(*item) for item in loaded.items()])
    with named(pieces):
        rows = [
            (piece.content, piece.size, [_row_of(piece, *each[:2]) for each in piece.weights])
            for piece in pieces
        ]
    flags = [
        {key: value for key, value in _state_of(each).items() if isinstance(value, bool)}
        for each in settings.weight_mapping or ()
    ]
    return {"pieces": rows, "report": report, "flags": flags}


def _row_of(piece: Piece, name: str, tensor: Any) -> tuple[Any, ...]:
    trainable = tensor.requires_grad if isinstance(tensor, Parameter) else None
    dtype = str(tensor.dtype).removeprefix("torch.")
    return name, trainable, tensor.data_ptr() - piece.address, dtype, tensor.shape, tensor.stride()


def _blank_report(missing_keys: list[str], unexpected_keys: list[str]) -> Any:
    kind = transformers.modeling_utils.LoadStateDictInfo
    report = {each.name: each.type() for each in dataclasses.fields(kind)}  # type: ignore[operator]
    return kind(**report | {"missing_keys": set(missing_keys), "unexpected_keys": set(unexpected_keys)})


class Step:
    """The step, in one call of from_pretrained."""

    def __init__(self, place: Place, may_skip: bool) -> None:
        self._place, self._may_skip = place, may_skip
        self._turns = ExitStack()
        self._memory: mmap.mmap | None = None
        self._range = range(0)
        self._contents: dict[tuple[int, int], str] = {}
        self.skipped = False
        self.metadata: dict[str, str] = {}
        """What to remember, if it was run."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        _install()
        token = _current.set(self)
        try:
            with self._turns:
                yield
        finally:
            _current.reset(token)

    def run(self, original: Callable[..., Any], model: Any, files: list[str], settings: Any) -> Any:
        before, identity, key = model.state_dict(keep_vars=True), _identity_of(files), None
        with suppress(TypeError, AttributeError):
            key = _key_of(model, before, identity, settings) if identity else None
        if not key:
            return original(model, None, files, settings)
        memo = self._recall(key)
        if self._may_skip and not memo:
            # Of processes that start together, one converts the model while the others wait.
            with suppress(PermissionError):
                self._turns.enter_context(self._place.turn(key))
            memo = self._recall(key)
        if self._may_skip and memo:
            self._turns.close()
            return self._repeat(memo, model, settings), None
        attributes = set(vars(model))
        info, offloaded = original(model, None, files, settings)
        if not memo and vars(model).keys() - attributes == {"_weight_conversions"}:
            memo = _memo_of(model, before, settings, info)
            if memo and identity == _identity_of(files):
                self.metadata = {STEP + key: json.dumps(memo)}
        return info, offloaded

    def _recall(self, key: str) -> Any:
        for _, metadata in self._place.neighbours():
            if f'"{STEP}{key}"' in metadata:
                return json.loads(json.loads(metadata)[STEP + key])
        return None

    def _repeat(self, memo: dict[str, Any], model: Any, settings: Any) -> Any:
        self.skipped = True
        sizes = [size + -size % ALIGNMENT for _, size, _ in memo["pieces"]]
        self._memory = mmap.mmap(-1, sum(sizes) + 1, mmap.MAP_PRIVATE | MAP_NORESERVE)
        with suppress(OSError):  # A kernel may have no huge pages.
            self._memory.madvise(mmap.MADV_NOHUGEPAGE)
        first = torch.frombuffer(self._memory, dtype=torch.uint8).data_ptr()
        self._range, at = range(first, first + len(self._memory)), 0
        for (content, size, rows), room in zip(memo["pieces"], sizes, strict=True):
            storage = torch.frombuffer(
                self._memory, dtype=torch.uint8, count=size, offset=at
            ).untyped_storage()
            self._contents[first + at, size] = content
            at += room
            for name, trainable, start, dtype, shape, strides in rows:
                tensor = over(storage, start, getattr(torch, dtype), shape, strides)
                tensor = tensor if trainable is None else Parameter(tensor, trainable)
                vars(tensor).update(LOADED)
                owner, _, key = name.rpartition(".")
                setattr(model.get_submodule(owner), key, tensor)
        conversions = settings.weight_mapping or []
        for conversion, flags in zip(conversions, memo["flags"], strict=True):
            for key, value in flags.items():
                setattr(conversion, key, value)
        model._weight_conversions = [each for each in conversions if each.was_used()]
        report = memo["report"]
        return _blank_report(report.get("missing_keys", []), report.get("unexpected_keys", []))

    def name_hollow(self, pieces: list[Piece]) -> None:
        self._check_untouched()
        for piece in pieces:
            if piece.on_host and piece.address in self._range:
                if (piece.address, piece.size) not in self._contents:
                    raise HollowError
                piece.content, piece.hollow = self._contents[piece.address, piece.size], True

    def _check_untouched(self) -> None:
        if self.skipped and not _native.is_intact(self._range.start, len(self._range)):
            raise HollowError

    def check_all_replaced(self) -> None:
        if not self.skipped:
            return
        self._check_untouched()
        memory, self._memory = weakref.ref(self._memory), None
        if memory() is not None:
            gc.collect()
        if memory() is not None:
            raise HollowError


def _identity_of(files: list[str]) -> bytes | None:
    """None if any of them could change unseen."""
    identities = [_native.identify_file(os.fsencode(file)) for file in files]
    return None if None in identities else b"".join(filter(None, identities))


def _is_plain(model: Any, state_dict: Any, files: Any, settings: Any) -> bool:
    """A loader of the user's own might do more with a hollow tensor than can be thrown away."""
    placed = any(
        getattr(settings, key, None) is not None for key in ("hf_quantizer", "device_map", "device_mesh")
    )
    is_theirs = type(model).from_pretrained.__module__.startswith("transformers.")
    return state_dict is None and bool(files) and not placed and is_theirs


@cache
def _install() -> None:
    """Where transformers has no such step, each process runs all of the loader."""
    step = vars(transformers.PreTrainedModel).get("_load_pretrained_model")
    if (
        not isinstance(step, staticmethod)
        or list(inspect.signature(step.__func__).parameters)[:4] != ARGUMENTS
    ):
        return
    original = step.__func__

    def load_pretrained_model(*arguments: Any, **keywords: Any) -> Any:
        current = _current.get()
        _current.set(None)
        if current and len(arguments) == len(ARGUMENTS) and not keywords and _is_plain(*arguments):
            return current.run(original, arguments[0], *arguments[2:])
        return original(*arguments, **keywords)

    transformers.PreTrainedModel._load_pretrained_model = staticmethod(load_pretrained_model)
