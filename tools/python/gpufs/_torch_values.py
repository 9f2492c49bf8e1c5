"""As _values.py, for PyTorch's: tensors that are made of others, and what describes them."""

import gc
import importlib
from typing import Any

import torch

from gpufs._arrays import is_instance, is_wrapper
from gpufs._values import Maker, Parts, missing_class, name_of, subclass_named

DISTRIBUTED = "torch.distributed.tensor"
# The arguments that make each placement.
PLACEMENTS = {
    "Shard": ("dim",),
    "_StridedShard": ("dim", "split_factor"),
    "Replicate": (),
    "Partial": ("reduce_op",),
}


def take_apart(value: Any) -> Parts | None:
    if isinstance(value, torch.Tensor):
        return _take_apart_tensor(value)
    if isinstance(value, torch.Size):
        return Parts("torch.Size", None, {"value": list(value)})
    if isinstance(value, torch.dtype | torch.device | torch.layout | torch.qscheme):
        return Parts(f"torch.{type(value).__name__}", None, {"value": str(value).removeprefix("torch.")})
    if type(value) in _safe_classes() and hasattr(value, "__dict__"):
        return Parts("torch.object", list(vars(value).items()), {"class": name_of(type(value))})
    return None


def _safe_classes() -> list[type]:
    """Those that the program, or a library of its, has said that a checkpoint may hold."""
    allowed: list[Any] = getattr(torch.serialization, "get_safe_globals", list)()
    classes = [each[0] if isinstance(each, tuple) else each for each in allowed]
    return [cls for cls in classes if cls.__new__ is object.__new__ and isinstance(cls, type)]


def _take_apart_tensor(tensor: Any) -> Parts | None:
    if tensor.is_quantized:
        if tensor.qscheme() == torch.per_tensor_affine:
            return _quantized(tensor, [], {"scale": tensor.q_scale(), "zero_point": tensor.q_zero_point()})
        members = [
            ("scales", tensor.q_per_channel_scales()),
            ("zero_points", tensor.q_per_channel_zero_points()),
        ]
        return _quantized(tensor, members, {"axis": tensor.q_per_channel_axis()})
    if not is_wrapper(tensor) or tensor.is_nested:
        return None
    facts: dict[str, Any] = {"shape": list(tensor.shape), "stride": list(tensor.stride())}
    if is_instance(tensor, DISTRIBUTED, "DTensor"):
        facts |= {"mesh": _describe_mesh(tensor.device_mesh), "place": _place_in(tensor.device_mesh)}
        facts["placements"] = [_describe_placement(each) for each in tensor.placements]
        return Parts("torch.DTensor", [("local", tensor.detach().to_local())], facts)
    names, context = tensor.__tensor_flatten__()
    facts |= {"class": name_of(type(tensor)), "context": context}
    return Parts("torch.subclass", [(name, getattr(tensor, name)) for name in names], facts)


def _quantized(tensor: Any, members: list[tuple[str, Any]], facts: dict[str, Any]) -> Parts:
    if tensor.dtype not in (torch.qint8, torch.quint8, torch.qint32):
        raise TypeError(f"gpufs has no type for {tensor.dtype}")
    return Parts("torch.quantized", [("codes", tensor.int_repr()), *members], facts)


def _describe_mesh(mesh: Any) -> Any:
    return [mesh.device_type, mesh.mesh.tolist(), mesh.mesh_dim_names]


def _place_in(mesh: Any) -> Any:
    return list(mesh.get_coordinate() or ())


def _describe_placement(placement: Any) -> list[Any]:
    name = type(placement).__name__
    if name not in PLACEMENTS:
        raise TypeError(f"the placement {name} cannot be stored: redistribute the tensor first")
    return [name, {field: getattr(placement, field) for field in PLACEMENTS[name]}]


def _serial(mesh: Any) -> list[tuple[int, str]]:
    """Process groups are numbered as they are made, alike on every rank."""
    try:
        return [(len(group.group_name), group.group_name) for group in mesh.get_all_groups()]
    except RuntimeError:  # They have been destroyed.
        return []


class Meshes:
    """Finds the program's own meshes, since a new one would have other process groups.

    Of several that are alike it takes the newest. Ranks that took different ones would wait for each other for ever.
    """

    def __init__(self) -> None:
        self._known: list[Any] = []

    def find(self, description: list[Any]) -> Any:
        cls = importlib.import_module("torch.distributed.device_mesh").DeviceMesh
        if not self._known:
            gc.collect()  # Ranks must find the same ones, whenever each last did this.
            meshes = [each for each in gc.get_referrers(cls) if type(each) is cls and _place_in(each)]
            self._known = [(_describe_mesh(mesh), mesh) for mesh in sorted(meshes, key=_serial, reverse=True)]
        for described, mesh in self._known:
            if described == description:
                return mesh
        raise LookupError(
            f"this program has no device mesh {description}: make it first, or to change the number of ranks,"
            " use gpufs.checkpoint"
        )

    def make_tensor(self, members: dict[Any, Any], facts: dict[str, Any]) -> Any:
        mesh = self.find(facts["mesh"])
        if _place_in(mesh) != facts["place"]:
            raise LookupError(
                f"this is the shard of the rank at {facts['place']}, and not at {_place_in(mesh)}"
            )
        kinds = importlib.import_module(f"{DISTRIBUTED}.placement_types")
        placements = [
            getattr(kinds, name)(**{field: fields[field] for field in PLACEMENTS[name]})
            for name, fields in facts["placements"]
            if name in PLACEMENTS
        ]
        return importlib.import_module(DISTRIBUTED).DTensor.from_local(
            members["local"],
            mesh,
            placements,
            shape=torch.Size(facts["shape"]),
            stride=tuple(facts["stride"]),
        )


def _make_quantized(members: dict[Any, Any], facts: dict[str, Any]) -> Any:
    if "axis" in facts:
        scales, zero_points = members["scales"], members["zero_points"]
        return torch._make_per_channel_quantized_tensor(members["codes"], scales, zero_points, facts["axis"])
    return torch._make_per_tensor_quantized_tensor(members["codes"], facts["scale"], facts["zero_point"])


def _make_subclass(members: dict[Any, Any], facts: dict[str, Any]) -> Any:
    cls = subclass_named(torch.Tensor, facts["class"])
    if not hasattr(cls, "__tensor_unflatten__"):
        raise missing_class(facts["class"])
    return cls.__tensor_unflatten__(
        members, facts["context"], torch.Size(facts["shape"]), tuple(facts["stride"])
    )


def _make_object(members: dict[Any, Any], facts: dict[str, Any]) -> Any:
    for cls in _safe_classes():
        if name_of(cls) == facts["class"]:
            made: Any = object.__new__(cls)
            vars(made).update(members)
            return made
    raise LookupError(
        f"the class {facts['class']!r} has not been given to torch.serialization.add_safe_globals"
    )


def _constant(kind: type) -> Maker:
    def make(_: dict[Any, Any], facts: dict[str, Any]) -> Any:
        constant = vars(torch)[facts["value"]]
        if not isinstance(constant, kind):
            raise TypeError(f"torch.{facts['value']} is no {kind.__name__}")
        return constant

    return make


def makers() -> dict[str, Maker]:
    """For one retrieval."""
    return {
        "torch.Size": lambda _, facts: torch.Size(facts["value"]),
        "torch.device": lambda _, facts: torch.device(facts["value"]),
        "torch.dtype": _constant(torch.dtype),
        "torch.layout": _constant(torch.layout),
        "torch.qscheme": _constant(torch.qscheme),
        "torch.quantized": _make_quantized,
        "torch.DTensor": Meshes().make_tensor,
        "torch.subclass": _make_subclass,
        "torch.object": _make_object,
    }
