"""Making a directory of arrays aside, and putting it in its place all at once."""

import json
import os
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gpufs import _native
from gpufs import _protocol as protocol
from gpufs._arrays import Array, adopt
from gpufs._buffer import Buffer

# Host data goes to the server in pieces of this size, so that a process with no CUDA can fill a GPU.
FRAME = 256 << 20
DEPTH_MAX = 32


class Plan:
    """A tree's entries, and the arrays that fill its buffers."""

    def __init__(self, tree: Mapping[str, Any], metadata: dict[str, str] | None = None) -> None:
        self.entries: list[tuple[int, int, bytes, int, int, str, tuple[int, ...]]] = []
        self.arrays: list[Array] = []
        self._numbers: dict[Hashable, int] = {}
        text = json.dumps(metadata).encode() if metadata else b""
        self.entries.append((protocol.DIRECTORY, 0, text, 0o777, 0, "", ()))
        self._add_tree(tree, 1, ())

    def _add_tree(self, tree: Mapping[str, Any], parent: int, keys: tuple[str, ...]) -> None:
        if len(keys) > DEPTH_MAX:
            raise ValueError(f"dicts may be nested {DEPTH_MAX} deep, and {keys[0]!r} goes deeper")
        for key, value in tree.items():
            if not isinstance(key, str):
                raise TypeError(f"a name is a str, and {key!r} is not")
            if isinstance(value, Mapping):
                self.entries.append((protocol.DIRECTORY, parent, key.encode(), 0o777, 0, "", ()))
                self._add_tree(value, len(self.entries), (*keys, key))
                continue
            try:
                self._add_array(adopt(value), parent, key.encode())
            except TypeError as error:
                raise TypeError(f"{'/'.join((*keys, key))}: {error}") from None

    def _add_array(self, array: Array, parent: int, name: bytes) -> None:
        number = len(self.entries) + 1
        first = self._numbers.setdefault(array.identity(), number) if array.size() else number
        if first == number:
            self.entries.append((protocol.BUFFER, parent, name, 0o666, 0, array.type, array.shape))
            self.arrays.append(array)
        else:
            self.entries.append((protocol.LINK, parent, name, 0, first, "", ()))


class Load:
    def __init__(self, handle: object, needed: bool) -> None:
        self._handle = handle
        self.needed = needed
        """False if the directory is already just as it was loaded from the same origin."""

    def fill(self, plan: Plan) -> None:
        _native.load_lay_out(self._handle, plan.entries)
        stored = self._store_from_gpus(plan.arrays) if any(array.on_gpu for array in plan.arrays) else set()
        frame = os.memfd_create("gpufs-frame")
        try:
            self._store_from_host(plan.arrays, stored, frame)
        finally:
            os.close(frame)

    def commit(self) -> None:
        _native.load_commit(self._handle)

    def _store_from_gpus(self, arrays: list[Array]) -> set[Array]:
        return {
            array
            for array, listed in zip(arrays, _native.load_attach(self._handle), strict=True)
            if array.on_gpu and array.size() and array.store(Buffer._of("", listed[4]))
        }

    def _store_from_host(self, arrays: list[Array], stored: set[Array], frame: int) -> None:
        start = held = 0

        def flush(skipped: int = 0) -> None:
            nonlocal start, held
            if held:
                _native.load_fill(self._handle, frame, start, held)
            start, held = start + held + skipped, 0

        for array in arrays:
            if array in stored:
                flush(array.size())
                continue
            rest = memoryview(array.host_bytes() if array.size() else b"")
            while rest:
                written = os.pwrite(frame, rest[: FRAME - held], held)
                rest, held = rest[written:], held + written
                if held == FRAME:
                    flush()
        flush()


@contextmanager
def loading(path: str | os.PathLike[str], origin: bytes = protocol.NO_ORIGIN) -> Iterator[Load]:
    """Waits for this user's other loads of the path. Unless it is committed, a load changes nothing."""
    parent, name = os.path.split(os.path.realpath(path))
    with protocol.naming(path):
        with protocol.control_of(parent) as control:
            handle, current = _native.load_begin(control, os.fsencode(name), origin)
        try:
            yield Load(handle, not current)
        finally:
            _native.load_end(handle)
