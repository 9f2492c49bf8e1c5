"""From a directory back to the state that was published. See docs/state-format.md."""

import errno
import importlib
import json
import os
import sys
from typing import Any

from gpufs import _libraries, _native, _values
from gpufs._attach import Tree, attach
from gpufs._buffer import Buffer
from gpufs._copies import TO_NEW, Copies, memory_of
from gpufs._plan import STRUCTURE, VERSION

# These take their members as they are, so the bytes may still be on their way.
CONTAINERS = {"dict", "OrderedDict", "Counter", "list", "tuple", "namedtuple", "torch.DTensor"}
MAPPINGS = {"dict", "OrderedDict", "Counter"}


def retrieve(path: str | os.PathLike[str], *, copy: bool = True) -> Any:
    """Gives what was published at `path`, with each array in the library and on the device that it came from.

    With `copy=False` the arrays are the mount's own memory, attached read-only.
    """
    path = os.fspath(path)
    top = attach_to_read(path) if copy else attach(path, readonly=True, recursive=True)
    return Retrieval(path, copy).make(top)


def attach_to_read(path: str) -> Any:
    """Someone who may only read the files is given a copy, since whoever maps memory could write to it."""
    try:
        return attach(path, readonly=True, recursive=True)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EROFS, errno.EBUSY):
            raise
    return attach(path, readonly=True, copy=True, recursive=True)


def _holds(buffer: Buffer, numbers: Any) -> bool:
    """False once the file has been written or replaced."""
    numpy = importlib.import_module("numpy")
    return bool(numpy.array_equal(_libraries.read(buffer), numbers, equal_nan=True))


class Retrieval:
    def __init__(self, path: str, copy: bool) -> None:
        self._copies = Copies(TO_NEW) if copy else None
        self._keys: list[Any] = [path]  # that lead to the value at hand
        self._arrays: dict[tuple[int, str], Any] = {}  # so that tied ones stay tied
        self._makers = dict(_values.MAKERS)

    def make(self, top: Tree | Buffer) -> Any:
        try:
            state = self._unrecorded(top)
        except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
            cause = str(error) if type(error) is LookupError else f"its structure is damaged: {error!r}"
            raise ValueError(f"{'/'.join(map(str, self._keys))}: {cause}") from None
        self._finish_copies()
        return state

    def _finish_copies(self) -> None:
        if self._copies:
            self._copies.run()

    def _unrecorded(self, file: Tree | Buffer) -> Any:
        """For the top, and for files that the structure does not name."""
        if isinstance(file, Tree):
            return self._directory(file)
        library, _, gpu = _native.describe(file._attachment)[7].partition(":")
        if library:
            return self._array(file, {"type": library, "gpu": int(gpu) if gpu else None})
        library = "torch" if "torch" in sys.modules else "numpy"
        return self._array(file, {"type": library, "gpu": memory_of(file._attachment).device})

    def _directory(self, tree: Tree) -> Any:
        text = json.loads(tree.metadata or "{}").get(STRUCTURE)
        node = json.loads(text) if text else {"version": VERSION, "type": "dict"}
        if node["version"] != VERSION:
            raise LookupError(f"its structure is of version {node['version']!r}: upgrade the package gpufs")
        return self._composite(node, tree)

    def _composite(self, node: dict[str, Any], tree: Tree | None) -> Any:
        kind, members = node["type"], {}
        for spelled, member in node.get("members", ()):
            key = self._value(spelled, None)
            self._keys.append(key)
            members[key] = self._value(member, tree)
            self._keys.pop()
        if tree and kind in MAPPINGS:
            members |= {name: self._unrecorded(file) for name, file in tree.items()}
        facts = {name: self._value(fact, None) for name, fact in node.get("facts", {}).items()}
        if kind not in self._makers and kind.startswith("torch."):
            self._makers |= importlib.import_module("gpufs._torch_values").makers()
        if tree is not None and kind not in CONTAINERS:
            self._finish_copies()
        return self._makers[kind](members, facts)

    def _value(self, node: Any, tree: Tree | None) -> Any:
        if isinstance(node, list):
            return [self._value(each, None) for each in node]
        if not isinstance(node, dict):
            return node
        if "file" not in node and node["type"] == "scalar":
            dtype = _libraries.numpy_type(node["of"])
            return sys.modules["numpy"].frombuffer(bytes.fromhex(node["value"]), dtype)[0]
        if "file" not in node:
            return self._composite(node, None)
        # Each file is used once, so that the state is no larger than what is stored.
        file = tree.pop(node["file"], None) if tree else None
        if file is None:
            raise LookupError("its file has been removed")
        if isinstance(file, Tree) or node["type"] == "directory":
            return self._unrecorded(file)
        if "exactly" in node and _holds(file, exact := self._value(node["exactly"], None)):
            return exact
        return self._array(file, node)

    def _array(self, buffer: Buffer, facts: dict[str, Any]) -> Any:
        make = _libraries.MAKERS[facts["type"]]
        if 0 in buffer.shape:
            if facts["type"].startswith("numbers") and len(buffer.shape) > 1:
                raise ValueError("a list of numbers has none")
            return make(buffer, facts, self._copies)
        identity = buffer.address, repr(facts | {"file": None})
        if identity not in self._arrays:
            self._arrays[identity] = make(buffer, facts, self._copies), buffer
        return self._arrays[identity][0]
