"""From a state to the entries of a load, with its structure in their metadata. See docs/state-format.md."""

import errno
import importlib
import json
import math
import sys
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from gpufs import _protocol as protocol
from gpufs import _values
from gpufs._arrays import Array, TorchArray, adopt, is_instance
from gpufs._types import AXES_MAX
from gpufs._values import Parts

STRUCTURE = "gpufs.structure"  # its key in a directory's metadata
VERSION = 1
DEPTH_MAX = 32
SEQUENCES = ("list", "tuple", "deque")
SPELLED_BYTES_MAX = 64 << 10
NUMBERS = {bool: "bool", int: "i64", float: "f64", complex: "c128"}


class Entry(NamedTuple):
    kind: int
    parent: int
    name: bytes
    link: int = 0
    type: str = ""
    shape: tuple[int, ...] = ()
    metadata: str = ""
    library: str = ""  # for a buffer that is retrieved alone


class Plan:
    """The entries of a state, and the arrays that fill their buffers."""

    def __init__(self, state: Any) -> None:
        self.entries: list[Entry] = []
        self.arrays: list[Array] = []
        self._numbers: dict[Hashable, int] = {}
        self._keys: list[Any] = []  # that lead to the value at hand
        self._tensor = getattr(sys.modules.get("torch"), "Tensor", None)
        try:
            self._add(state, 0, "")
            if not self.entries:
                self._add_directory(Parts("value", [], {"value": state}), 0, "")
        except TypeError as error:
            raise TypeError(self._blame(str(error))) from None

    def _blame(self, cause: str) -> str:
        return f"{'/'.join(map(str, self._keys))}: {cause}" if self._keys else cause

    def _add(self, value: Any, parent: int, name: str) -> Any:
        """Makes a file or a directory of it, if it is more than plain data. Gives its node of the structure."""
        if type(value) is self._tensor and not value.is_quantized:  # A model has thousands.
            return self._add_array(TorchArray(value), parent, name)
        if value is None or isinstance(value, str):
            return self._spell(value)
        if isinstance(value, bytes):
            array = Array(importlib.import_module("numpy").frombuffer(value, "u1"))
            array.library = "bytes"
            return self._add_array(array, parent, name)
        if type(value) in (*NUMBERS, list, tuple) and (node := self._add_numbers(value, parent, name)):
            return node
        parts = _take_apart(value)
        if parts and parts.type in SEQUENCES and (node := self._try_to_spell(value)):
            return node
        if parts and parts.members is not None:
            return self._add_directory(parts, parent, name)
        if parts or (isinstance(value, int | float) and not is_instance(value, "numpy", "generic")):
            return self._spell(value)
        return self._add_array(adopt(value), parent, name)

    def _try_to_spell(self, value: Any) -> Any:
        """A list with no array in it, such as a log of every step, is not worth a file for each number."""
        depth = len(self._keys)
        try:
            return self._spell(value)
        except TypeError:
            del self._keys[depth:]
            return None

    def _add_numbers(self, value: Any, parent: int, name: str) -> dict[str, Any] | None:
        """A number, or a list of them that has a shape, is an array."""
        kinds = _kinds_in(value, AXES_MAX)
        numpy = importlib.import_module("numpy")
        if not all(
            kind in (*NUMBERS, list, tuple) or issubclass(kind, numpy.number | numpy.bool_) for kind in kinds
        ):
            return None
        try:
            array = Array(numpy.asarray(value))
        except (ValueError, TypeError):  # It is ragged, or has too wide an integer.
            return None
        if len(array.shape) > AXES_MAX:
            return None
        array.library = "numbers.tuple" if type(value) is tuple else "numbers"
        node = self._add_array(array, parent, name)
        if not array.size or {NUMBERS.get(kind) for kind in kinds - {list}} != {array.type}:
            node["exactly"] = self._spell(value)
        return node

    def _add_array(self, array: Array, parent: int, name: str) -> dict[str, Any]:
        """The first array of each identity is kept alive, so no later one can be given its address."""
        if len(array.shape) > AXES_MAX:
            raise OSError(errno.EINVAL, self._blame(f"a shape has at most {AXES_MAX} axes"))
        number = len(self.entries)
        first = self._numbers.setdefault(array.identity(), number) if array.size else number
        if first == number:
            library = array.library if array.device is None else f"{array.library}:{array.device}"
            self.entries.append(
                Entry(protocol.BUFFER, parent, name.encode(), 0, array.type, array.shape, "", library)
            )
            self.arrays.append(array)
        else:
            self.entries.append(Entry(protocol.LINK, parent, name.encode(), first))
        node = array.facts()
        node["file"] = name
        return node

    def _add_directory(self, parts: Parts, parent: int, name: str) -> dict[str, Any]:
        number, first_array = len(self.entries), len(self.arrays)
        self.entries.append(Entry(protocol.DIRECTORY, parent, name.encode()))
        members, given = [], parts.members or []
        for (key, value), file in zip(given, _name_files([key for key, _ in given]), strict=True):
            self._enter(key)
            members.append([self._spell(key), self._add(value, number, file)])
            self._keys.pop()
        structure = {
            "version": VERSION,
            **self._spell_parts(parts._replace(members=None)),
            "members": members,
        }
        metadata = {STRUCTURE: json.dumps(structure, separators=(",", ":"))}
        # transformers refuses a safetensors file that has any metadata but lacks this.
        if any(array.library == "torch" for array in self.arrays[first_array:]):
            metadata["format"] = "pt"
        self.entries[number] = self.entries[number]._replace(metadata=json.dumps(metadata))
        return {"type": "directory", "file": name}

    def _enter(self, key: Any) -> None:
        if len(self._keys) > DEPTH_MAX:
            raise ValueError(f"a state may be nested {DEPTH_MAX} deep, and {self._keys[0]!r} goes deeper")
        self._keys.append(key)

    def _spell_member(self, key: Any, value: Any) -> Any:
        self._enter(key)
        spelled = self._spell(value)
        self._keys.pop()
        return spelled

    def _spell(self, value: Any) -> Any:
        """Gives plain data as JSON."""
        kind = type(value)
        if value is None or kind in (str, bool) or (kind is int and value.bit_length() < 64):
            return value
        if kind is float and math.isfinite(value):
            return value
        if kind is list:
            return [self._spell_member(index, each) for index, each in enumerate(value)]
        if kind is dict:
            return {"type": "dict", "members": self._spell_members(value.items())}
        if parts := _take_apart(value):
            return self._spell_parts(parts)
        if isinstance(value, str):
            return str.__str__(value)
        if is_instance(value, "numpy", "generic") and value.dtype.kind in "biufc":
            return {"type": "scalar", "of": adopt(value).type, "value": value.tobytes().hex()}
        if isinstance(value, bytes) and len(value) > SPELLED_BYTES_MAX:
            raise TypeError(f"a key or a member of a set may have {SPELLED_BYTES_MAX} bytes")
        if parts := _values.take_apart_scalar(value):
            return self._spell_parts(parts)
        raise TypeError(f"an object of the class {kind.__qualname__} is not plain data")

    def _spell_members(self, members: Iterable[tuple[Any, Any]]) -> list[Any]:
        return [[self._spell(key), self._spell_member(key, value)] for key, value in members]

    def _spell_parts(self, parts: Parts) -> dict[str, Any]:
        node: dict[str, Any] = {"type": parts.type}
        if parts.members is not None:
            node["members"] = self._spell_members(parts.members)
        if parts.facts:
            node["facts"] = {name: self._spell_member(name, fact) for name, fact in parts.facts.items()}
        return node


def _take_apart(value: Any) -> Parts | None:
    if "torch" not in sys.modules or type(value) in (dict, list, tuple):
        return _values.take_apart(value)
    from gpufs import _torch_values

    if isinstance(value, sys.modules["torch"].Tensor | sys.modules["torch"].Size):
        return _torch_values.take_apart(value)
    return _values.take_apart(value) or _torch_values.take_apart(value)


def _kinds_in(value: Any, depth: int) -> set[type]:
    """The types of all that a list holds, down to that depth. Of anything else, its own."""
    if type(value) not in (list, tuple):
        return {type(value)}
    kinds = set(map(type, value))
    if depth == 0:
        return {object}
    if list in kinds or tuple in kinds:
        for each in value:
            kinds |= _kinds_in(each, depth - 1)
            if object in kinds:
                break
    return kinds


def _name_files(keys: list[Any]) -> list[str]:
    """A key that is text is its file's name. Any other is written out, and kept apart from the rest."""
    if all(type(key) is str and key.isascii() for key in keys):
        return keys
    taken = {key for key in keys if isinstance(key, str)}
    names: list[str] = []
    for key in keys:
        name = str(key).encode(errors="backslashreplace").decode()
        if not isinstance(key, str) or name != key:
            while name in taken:
                name += f"~{len(names)}"
            taken.add(name)
        names.append(name)
    return names
