"""Taking apart the values that are not arrays, and putting them together. See docs/state-format.md.

What is put together may come from anyone. So nothing is imported or called by a stored name: a class is only
looked for among those that the program already has, and that derive from a known one.
"""

import enum
import importlib
import sys
from collections import Counter, OrderedDict, deque, namedtuple
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gpufs._arrays import is_instance

Members = list[tuple[Any, Any]]


class Parts(NamedTuple):
    type: str
    members: Members | None = None  # keys and values, which may become the files of a directory
    facts: dict[str, Any] | None = None  # plain data


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def subclass_named(base: Any, name: str) -> Any:
    """Gives the newest, since a notebook may define a class again, or None."""
    found = None
    for cls in base.__subclasses__():
        found = cls if name_of(cls) == name else subclass_named(cls, name) or found
    return found


def missing_class(name: str) -> LookupError:
    return LookupError(f"this program has no class {name!r}: import it first")


def take_apart(value: Any) -> Parts | None:
    if isinstance(value, Mapping):
        kind = type(value).__name__ if type(value) in (OrderedDict, Counter) else "dict"
        # A module's state_dict() keeps the version of each submodule there.
        versions = getattr(value, "_metadata", None) if kind == "OrderedDict" else None
        return Parts(kind, list(value.items()), None if versions is None else {"_metadata": versions})
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return Parts(
            "namedtuple", list(zip(value._fields, value, strict=True)), {"class": name_of(type(value))}
        )
    if isinstance(value, list | tuple):
        return Parts("list" if isinstance(value, list) else "tuple", list(enumerate(value)))
    if isinstance(value, deque):
        return Parts("deque", list(enumerate(value)), {"maxlen": value.maxlen})
    if isinstance(value, set | frozenset):
        return Parts("set" if isinstance(value, set) else "frozenset", None, {"value": list(value)})
    if isinstance(value, enum.Flag) and value.name not in type(value).__members__:
        return Parts("enum", None, {"class": name_of(type(value)), "bits": value.value})
    if isinstance(value, enum.Enum):
        return Parts("enum", None, {"class": name_of(type(value)), "name": value.name})
    if is_instance(value, "jax", "Array") and str(value.dtype).startswith("key<"):
        random = sys.modules["jax"].random
        return Parts("jax.key", [("data", random.key_data(value))], {"impl": str(random.key_impl(value))})
    return None


def take_apart_scalar(value: Any) -> Parts | None:
    """For those that JSON has no exact way to spell."""
    if isinstance(value, int):
        return Parts("int", None, {"value": hex(value)})
    if isinstance(value, float):
        return Parts("float", None, {"value": value.hex()})
    if isinstance(value, complex):
        return Parts("complex", None, {"real": value.real, "imag": value.imag})
    if isinstance(value, bytes):
        return Parts("bytes", None, {"value": value.hex()})
    return None


def _ordered_dict(members: dict[Any, Any], facts: dict[str, Any]) -> Any:
    made: Any = OrderedDict(members)
    if "_metadata" in facts:
        made._metadata = facts["_metadata"]
    return made


def _named_tuple(members: dict[Any, Any], facts: dict[str, Any]) -> Any:
    cls = subclass_named(tuple, facts["class"])
    if getattr(cls, "_fields", None) == tuple(members):
        return tuple.__new__(cls, members.values())
    return tuple.__new__(namedtuple("namedtuple", members, rename=True), members.values())


def _enum_member(_: dict[Any, Any], facts: dict[str, Any]) -> Any:
    cls = subclass_named(enum.Enum, facts["class"])
    if cls is None:
        raise missing_class(facts["class"])
    if issubclass(cls, enum.Flag) and "bits" in facts:
        return cls(int(facts["bits"]))
    return cls.__members__[facts["name"]]


def _jax_key(members: dict[Any, Any], facts: dict[str, Any]) -> Any:
    return importlib.import_module("jax").random.wrap_key_data(members["data"], impl=str(facts["impl"]))


Maker = Callable[[dict[Any, Any], dict[str, Any]], Any]

MAKERS: dict[str, Maker] = {
    "dict": lambda members, _: members,
    "OrderedDict": _ordered_dict,
    "Counter": lambda members, _: Counter(members),
    "list": lambda members, _: list(members.values()),
    "tuple": lambda members, _: tuple(members.values()),
    "deque": lambda members, facts: deque(members.values(), facts["maxlen"]),
    "namedtuple": _named_tuple,
    "set": lambda _, facts: set(facts["value"]),
    "frozenset": lambda _, facts: frozenset(facts["value"]),
    "enum": _enum_member,
    "int": lambda _, facts: int(facts["value"], 16),
    "float": lambda _, facts: float.fromhex(facts["value"]),
    "complex": lambda _, facts: complex(facts["real"], facts["imag"]),
    "bytes": lambda _, facts: bytes.fromhex(facts["value"]),
    "value": lambda _, facts: facts["value"],
    "jax.key": _jax_key,
}
