"""Making a buffer or a directory of them aside, and putting it in its place all at once."""

import json
import os
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from gpufs import _native
from gpufs import _protocol as protocol
from gpufs._arrays import Array, adopt
from gpufs._buffer import Buffer

# Host data goes to the server in pieces of this size, so that a process with no CUDA can fill a GPU.
FRAME = 32 << 20
# A lone array of this size is worth mapping host memory for, which saves two copies.
MAPPED_FROM = 2 << 20
DEPTH_MAX = 32
# A server that is lost takes the load with it, and the next one is asked again.
TRIES = 3

_spare_frames: list[int] = []


def _drop_spare_frames() -> None:
    while _spare_frames:
        os.close(_spare_frames.pop())


os.register_at_fork(after_in_child=_drop_spare_frames)


class Entry(NamedTuple):
    kind: int
    parent: int
    name: bytes
    link: int = 0
    type: str = ""
    shape: tuple[int, ...] = ()
    metadata: str = ""


class Plan:
    """The entries of an array or a dict, and the arrays that fill their buffers."""

    def __init__(self, top: Any, metadata: dict[str, str] | None = None) -> None:
        self.entries: list[Entry] = []
        self.arrays: list[Array] = []
        self._numbers: dict[Hashable, int] = {}
        if isinstance(top, Mapping):
            self.entries.append(
                Entry(protocol.DIRECTORY, 0, b"", metadata=json.dumps(metadata) if metadata else "")
            )
            self._add_members(top, ())
        else:
            self._add_array(adopt(top), 0, b"")

    def _add_members(self, tree: Mapping[str, Any], keys: tuple[str, ...]) -> None:
        """To the directory that was added last."""
        if len(keys) > DEPTH_MAX:
            raise ValueError(f"dicts may be nested {DEPTH_MAX} deep, and {keys[0]!r} goes deeper")
        parent = len(self.entries) - 1
        for key, value in tree.items():
            if not isinstance(key, str):
                raise TypeError(f"a name is a str, and {key!r} is not")
            if isinstance(value, Mapping):
                self.entries.append(Entry(protocol.DIRECTORY, parent, key.encode()))
                self._add_members(value, (*keys, key))
                continue
            try:
                self._add_array(adopt(value), parent, key.encode())
            except TypeError as error:
                raise TypeError(f"{'/'.join((*keys, key))}: {error}") from None

    def _add_array(self, array: Array, parent: int, name: bytes) -> None:
        """The first array of each identity is kept alive, so no later one can be given its address."""
        number = len(self.entries)
        first = self._numbers.setdefault(array.identity(), number) if array.size() else number
        if first == number:
            self.entries.append(Entry(protocol.BUFFER, parent, name, 0, array.type, array.shape))
            self.arrays.append(array)
        else:
            self.entries.append(Entry(protocol.LINK, parent, name, first))


@contextmanager
def _frame() -> Iterator[int]:
    """Lends a file in memory. It is kept for the next load, since new pages take longer to get than to fill."""
    try:
        frame = _spare_frames.pop()
    except IndexError:
        frame = os.memfd_create("gpufs-frame")
    try:
        yield frame
    finally:
        _spare_frames.append(frame)


class Load:
    def __init__(self, connection: object, needed: bool) -> None:
        self._connection = connection
        self.needed = needed
        """False if the directory is already just as it was loaded from the same origin."""

    def fill(self, plan: Plan) -> None:
        with open(_native.pack_entries(plan.entries), "rb", buffering=0) as entries:
            on_host = _native.load_ask(self._connection, protocol.LAY_OUT, entries.fileno())
        if on_host and plan.entries[0].kind == protocol.BUFFER:
            (array,) = plan.arrays
            if array.size() >= MAPPED_FROM and not array.on_gpu:
                array.store_on_host(*self._attach())
                return
        stored = self._store_from_gpus(plan.arrays) if any(array.on_gpu for array in plan.arrays) else set()
        with _frame() as frame:
            self._store_from_host(plan.arrays, stored, frame)

    def commit(self) -> None:
        _native.load_ask(self._connection, protocol.COMMIT)

    def _attach(self) -> list[Buffer]:
        return [Buffer._of("", attachment) for *_, attachment in _native.load_attach(self._connection)]

    def _store_from_gpus(self, arrays: list[Array]) -> set[Array]:
        pairs = zip(arrays, self._attach(), strict=True)
        return {array for array, buffer in pairs if array.on_gpu and array.size() and array.store(buffer)}

    def _store_from_host(self, arrays: list[Array], stored: set[Array], frame: int) -> None:
        start = held = 0

        def flush(skipped: int = 0) -> None:
            nonlocal start, held
            if held:
                _native.load_ask(self._connection, protocol.FILL, frame, start, held)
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
def loading(
    path: str | os.PathLike[str], origin: bytes = protocol.NO_ORIGIN, *, one_buffer: bool = False
) -> Iterator[Load]:
    """Waits for this user's other loads of the path. Unless it is committed, a load changes nothing."""
    parent, name = os.path.split(os.path.realpath(path))
    verb = protocol.BUFFER_BEGIN if one_buffer else protocol.LOAD_BEGIN
    with protocol.naming(path), protocol.control_of(parent) as control:
        connection = _native.load_open(control)
        try:
            needless = _native.load_ask(connection, verb, -1, 0, 0, os.fsencode(name), origin)
            yield Load(connection, not needless)
        finally:
            _native.load_end(connection)


def publish(path: str | os.PathLike[str], array: Any) -> None:
    """Replaces `path`, all at once, with a copy of a PyTorch tensor, a CuPy array or whatever NumPy accepts.

    A dict of those, nested or not, becomes a directory. Data that is on a GPU, and goes to a GPU, does not pass
    through the host.
    """
    plan = Plan(array)
    for tries in range(1, TRIES + 1):
        try:
            with loading(path, one_buffer=not isinstance(array, Mapping)) as load:
                load.fill(plan)
                load.commit()
            return
        except (BrokenPipeError, ConnectionResetError):
            if tries == TRIES:
                raise
