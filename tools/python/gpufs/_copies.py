"""Copies between arrays and the mount, gathered so that the library's threads can make many at once."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from gpufs import _native

FROM_GPU, TO_GPU, TO_LOAD, TO_NEW = 1, 2, 4, 8  # as in tools/client/copy.h
# An array that is not dense is first copied by its library, and only so much of that is kept at a time.
TEMPORARY_MAX = 256 << 20


class Memory(NamedTuple):
    address: int
    device: int | None = None  # CUDA's index, or None for the host
    owner: Any = None  # which keeps it alive
    wait: Callable[[Any], None] | None = None  # for the work that its library has queued on that device
    temporary: bool = False

    def at(self, offset: int) -> "Memory":
        return self._replace(address=self.address + offset)


def memory_of(attachment: object) -> Memory:
    address, place, device, *_ = _native.describe(attachment)
    return Memory(address, device if place == "device" else None, attachment)


class Copies:
    def __init__(self, host_flags: int = 0) -> None:
        """`host_flags` are for each copy whose destination is on the host."""
        self._host_flags = host_flags
        self._spans: dict[tuple[int, int], list[tuple[int, int, int]]] = defaultdict(list)
        self._ends: list[Memory] = []
        self._temporary = 0

    def add(self, to: Memory, source: Memory, size: int) -> None:
        device, flags = 0, self._host_flags
        if to.device is not None:
            device, flags = to.device, TO_GPU
        if source.device is not None:
            device, flags = source.device, flags | FROM_GPU
        self._spans[device, flags].append((to.address, source.address, size))
        self._ends += to, source
        self._temporary += size if source.temporary else 0
        if self._temporary >= TEMPORARY_MAX:
            self.run()

    def run(self) -> None:
        """Returns once all that were added are made."""
        for wait, device in {(end.wait, end.device) for end in self._ends if end.wait}:
            wait(device)
        for (device, flags), spans in self._spans.items():
            _native.copy_spans(device, flags, spans)
        self._spans.clear()
        self._ends.clear()
        self._temporary = 0
