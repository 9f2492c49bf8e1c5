"""Moving a module to a device, with the mount's memory as the destination."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import Module

from gpufs import _sending
from gpufs._arrays import is_wrapper
from gpufs._cache import Cache
from gpufs._pieces import Piece, Weight, leaves, pieces_of, storage_of
from gpufs._place import Place

# A buffer of narrow numbers, and of this size, holds quantized weights. A module may write to any other.
QUANTIZED_FROM = 64 << 10
# How far to look in an object for its modules, and in a parameter for its other tensors.
DEPTH = 3


def _members(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, dict):
        return list(dict.items(holder))
    if isinstance(holder, list | tuple):
        return list(enumerate(holder))
    is_code = isinstance(holder, type | type(sys))
    return [] if is_code else list(getattr(holder, "__dict__", {}).items())


def _within(kind: type, holder: Any, prefix: str, depth: int = DEPTH) -> Iterator[tuple[str, Any]]:
    """Looks into neither modules nor tensors."""
    for key, value in _members(holder):
        if isinstance(value, kind):
            yield f"{prefix}{key}", value
        elif depth > 1 and not isinstance(value, Module | torch.Tensor):
            yield from _within(kind, value, f"{prefix}{key}.", depth - 1)


def _tensors_of(module: Module) -> list[Any]:
    return [each for each in (*module._parameters.values(), *module._buffers.values()) if each is not None]


def _moves_itself(tensor: Any) -> bool:
    """As bitsandbytes' parameters do, which quantize themselves on the way."""
    return not is_wrapper(tensor) and type(tensor).to is not torch.Tensor.to


def _companions(prefix: str, module: Module, key: str) -> Iterator[tuple[str, Any]]:
    """A parameter that moves itself keeps its scales beside it, and its module may keep an alias."""
    parameter: Any = module._parameters[key]
    others = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    for name, tensor in (
        *_within(torch.Tensor, parameter, f"{prefix}{key}."),
        *_within(torch.Tensor, others, prefix),
    ):
        if tensor.device == parameter.device:
            yield from leaves(name, tensor)


def _is_quantized(buffer: Any) -> bool:
    narrow = buffer.dtype != torch.bool and (buffer.element_size() == 1 or buffer.dtype == torch.int32)
    return bool(narrow and buffer.nbytes >= QUANTIZED_FROM)


def _weights_of(prefix: str, module: Module) -> Iterator[Weight]:
    """Its own, and not its children's. An embedding with a `max_norm` writes to its weight as it runs."""
    writes = getattr(module, "__dict__", {}).get("max_norm") is not None
    for key, parameter in module._parameters.items():
        yield from (Weight(*leaf, writes) for leaf in leaves(prefix + key, parameter))
        if parameter is not None and _moves_itself(parameter):
            yield from (Weight(*leaf) for leaf in _companions(prefix, module, key))
    for key, buffer in module._buffers.items():
        if key not in module._non_persistent_buffers_set:
            for name, tensor in leaves(prefix + key, buffer):
                yield Weight(name, tensor, not _is_quantized(tensor))


def _rewrap(tensor: Any, device: torch.device) -> Any:
    """A wrapper takes its device from the tensors that it is made with."""
    if not is_wrapper(tensor) or tensor.device == device:
        return tensor
    keys, context = tensor.__tensor_flatten__()
    inner = {key: _rewrap(getattr(tensor, key), device).to(device) for key in keys}
    return type(tensor).__tensor_unflatten__(inner, context, tensor.shape, tensor.stride())


class Model:
    """A module, or an object with modules in it."""

    def __init__(self, whole: Any) -> None:
        self._whole = whole
        self._tops = [("", whole)] if isinstance(whole, Module) else list(_within(Module, whole, ""))
        if not self._tops:
            raise TypeError(f"a {type(whole).__name__} is not a torch.nn.Module, and has none in it")
        self._modules = [
            (f"{name}." if name else "", module)
            for prefix, top in self._tops
            for name, module in top.named_modules(prefix=prefix, remove_duplicate=False)
        ]

    def _weights(self) -> list[Weight]:
        weights = (weight for prefix, module in self._modules for weight in _weights_of(prefix, module))
        return list({weight.name: weight for weight in weights}.values())

    def pieces(self, place: Place, copy: bool) -> list[Piece]:
        """Leaves out what is shared already, unless it is to have a directory or memory of its own."""
        for name, module in self._modules:
            tensors = _tensors_of(module)
            if any(tensor.is_meta for tensor in tensors):
                raise ValueError(
                    f"{name[:-1] or 'the module'} has a tensor on the meta device, with no values"
                )
            if any(map(_moves_itself, tensors)):
                module.to("cuda" if place.on_gpu else "cpu")
        weights = self._weights()
        if not (copy or place.chosen):
            weights = [each for each in weights if not _sending.is_shared_in(each.tensor, place.top)]
        return pieces_of(weights)

    def move(self, pieces: list[Piece], place: Place, copy: bool, about: dict[str, str]) -> None:
        was_on_gpu = not all(piece.on_host for piece in pieces)
        if pieces:
            buffers = Cache(place, pieces, {"class": type(self._whole).__name__, **about}).attach(copy)
            for piece in pieces:
                piece.move_to(storage_of(buffers[piece.names[0]]))
        weights = [weight for piece in pieces[:1] for weight in piece.weights] or self._weights()
        self._move_the_rest(
            weights[0].tensor.device if weights else torch.device("cuda" if place.on_gpu else "cpu")
        )
        for _, module in self._modules:
            for tensor in _tensors_of(module):
                _sending.protect(tensor)
        if was_on_gpu:
            torch.cuda.empty_cache()

    def _move_the_rest(self, device: torch.device) -> None:
        """What is on the device already stays as it is. transformers refuses to move some quantized models."""
        for _, module in self._modules:
            if any(map(is_wrapper, _tensors_of(module))):
                Module._apply(module, lambda tensor: _rewrap(tensor, device), recurse=False)
        quantized = any(getattr(top, "is_quantized", False) is True for _, top in self._tops)
        if hasattr(self._whole, "to") and not quantized:
            self._whole.to(device)
            return
        for _, top in self._tops:
            (Module if quantized else type(top)).to(top, device)
        # A pipeline of transformers sends its inputs there.
        if isinstance(getattr(self._whole, "__dict__", {}).get("device"), torch.device):
            self._whole.device = device
