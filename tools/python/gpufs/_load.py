"""Making a buffer or a directory of them aside, and putting it in its place all at once."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpufs import _native
from gpufs import _protocol as protocol
from gpufs._arrays import Array
from gpufs._copies import TO_LOAD, Copies, Memory, memory_of
from gpufs._plan import Entry, Plan

__all__ = ["Entry", "Load", "Plan", "loading", "publish"]

# Data may go to the server in pieces of this size, so that a process with no CUDA can fill a GPU.
FRAME = 32 << 20
# For less than this, that is quicker than mapping the load's memory.
MAPPED_FROM = 2 << 20
# A buffer of up to this size goes in one request: see common/ioctls.h.
PARCEL = 12 << 10
# A server that is lost takes the load with it, and the next one is asked again.
TRIES = 3


class Frame:
    """A file in memory. It is kept for the next load, since new pages take longer to get than to fill."""

    def __init__(self) -> None:
        self.fd = os.memfd_create("gpufs-frame")
        weakref.finalize(self, os.close, self.fd).atexit = False  # A program may publish as it exits.
        os.ftruncate(self.fd, FRAME)
        mapping = mmap.mmap(self.fd, FRAME)
        self.memory = Memory(ctypes.addressof(ctypes.c_char.from_buffer(mapping)), None, mapping)


_idle_frames: list[Frame] = []
os.register_at_fork(after_in_child=_idle_frames.clear)


@contextmanager
def _frame() -> Iterator[Frame]:
    try:
        frame = _idle_frames.pop()
    except IndexError:
        frame = Frame()
    yield frame
    # After a failure the server may still be reading it.
    _idle_frames.append(frame)


class Load:
    def __init__(self, connection: object, needed: bool) -> None:
        self._connection = connection
        self.needed = needed
        """False if the directory is already just as it was loaded from the same origin."""

    def ask(
        self,
        verb: int,
        fd: int = -1,
        at: int = 0,
        size: int = 0,
        *,
        origin: bytes = protocol.NO_ORIGIN,
        start: int = 0,
    ) -> int:
        return _native.load_ask(self._connection, verb, fd, at, size, b"", origin, start)

    def lay_out(self, entries: list[Entry], wants: int = 0, *, cache: bytes | None = None) -> bool:
        """Gives whether their memory is the host's. `cache` is the origin, for a load that is one."""
        verb = protocol.CACHE_LAY_OUT if cache else protocol.LAY_OUT
        with open(_native.pack_entries(entries), "rb", buffering=0) as file:
            return bool(self.ask(verb, file.fileno(), wants, origin=cache or protocol.NO_ORIGIN))

    def attach(self) -> list[Memory]:
        """Maps the buffers that were laid out."""
        return [memory_of(attachment) for *_, attachment in _native.load_attach(self._connection)]

    def fill(self, plan: Plan) -> None:
        on_host = self.lay_out(plan.entries, protocol.OVERWRITES)
        can_map = on_host or any(array.device is not None for array in plan.arrays)
        if can_map and sum(array.size for array in plan.arrays) >= MAPPED_FROM:
            self._store_mapped(plan.arrays)
        else:
            with _frame() as frame:
                self._store_framed(plan.arrays, frame)

    def commit(self) -> None:
        self.ask(protocol.COMMIT)

    def _store_mapped(self, arrays: list[Array]) -> None:
        copies = Copies(TO_LOAD)
        for array, memory in zip(arrays, self.attach(), strict=True):
            if array.size:
                copies.add(memory, array.dense(), array.size)
        copies.run()

    def _store_framed(self, arrays: list[Array], frame: Frame) -> None:
        copies, start, held = Copies(), 0, 0

        def flush() -> None:
            nonlocal start, held
            copies.run()
            self.ask(protocol.FILL, frame.fd, start, held)
            start, held = start + held, 0

        for array in arrays:
            source, done = array.dense() if array.size else Memory(0), 0
            while done < array.size:
                size = min(array.size - done, FRAME - held)
                copies.add(frame.memory.at(held), source.at(done), size)
                done, held = done + size, held + size
                if held == FRAME:
                    flush()
        if held:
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


def _publish_parcel(path: str, plan: Plan) -> None:
    """For a small buffer. Each trip to the server counts, so the path is resolved only if it has to be."""
    (array,), (entry,) = plan.arrays, plan.entries
    data, copies = ctypes.create_string_buffer(array.size), Copies()
    if array.size:
        copies.add(Memory(ctypes.addressof(data)), array.dense(), array.size)
        copies.run()

    def send(parent: str, name: str) -> None:
        with protocol.naming(path), protocol.control_of(parent or ".") as control:
            _native.load_parcel(control, os.fsencode(name), entry, data.raw)

    try:
        send(*os.path.split(path))
    except OSError:
        if not os.path.islink(path):
            raise
        send(*os.path.split(os.path.realpath(path)))


def publish(path: str | os.PathLike[str], state: Any) -> None:
    """Replaces `path`, all at once, with a copy of an array or of a whole checkpoint.

    An array of PyTorch, CuPy, JAX or NumPy becomes a buffer. Dicts, lists and tuples of those and of plain
    data become directories. Data that is on a GPU, and goes to a GPU, is copied there.
    """
    plan = Plan(state)
    one_buffer = plan.entries[0].kind == protocol.BUFFER
    if one_buffer and plan.arrays[0].size <= PARCEL:
        return _publish_parcel(os.fspath(path), plan)
    for tries in range(1, TRIES + 1):
        try:
            with loading(path, one_buffer=one_buffer) as load:
                load.fill(plan)
                load.commit()
            return
        except (BrokenPipeError, ConnectionResetError):
            if tries == TRIES:
                raise
