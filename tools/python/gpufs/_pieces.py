"""The memory behind a module's tensors, as pieces that each become a buffer and are named by their content."""

import ctypes
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from gpufs import _native
from gpufs._arrays import axes_in_memory, family_of, is_wrapper
from gpufs._buffer import Buffer
from gpufs._types import AXES_MAX, type_of

PROBE = 64  # bytes of a sketch, from each of three places
COMPARED_AT_ONCE = 256 << 20


class Weight(NamedTuple):
    name: str
    tensor: Any
    private: bool = False  # the module writes to it, so each process takes a copy


class InFile(NamedTuple):
    descriptor: int
    identity: bytes
    offset: int

    def is_unchanged(self) -> bool:
        return _native.identify_file(b"/proc/self/fd/%d" % self.descriptor) == self.identity


def storage_of(buffer: Buffer) -> Any:
    return torch.from_dlpack(buffer.__dlpack__()).untyped_storage()


def over(storage: Any, start: int, dtype: Any, shape: Iterable[int], strides: Iterable[int]) -> Any:
    """A tensor that begins `start` bytes into a storage."""
    tensor = torch.empty(0, dtype=dtype, device=storage.device)
    return tensor.set_(storage, start // dtype.itemsize, tuple(shape), tuple(strides))


def repoint(tensor: Any, storage: Any, start: int) -> None:
    """It stays the object that it is, so whatever refers to it follows."""
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = over(storage, start, tensor.dtype, tensor.shape, tensor.stride())


def _has_plain_memory(tensor: Any) -> bool:
    if not isinstance(tensor, torch.Tensor) or torch.nn.parameter.is_lazy(tensor):
        return False
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return False
    if tensor.is_conj() or tensor.is_neg() or not (tensor.is_cpu or tensor.is_cuda):
        return False
    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__ and tensor.numel() > 0


def leaves(name: str, tensor: Any) -> Iterator[tuple[str, Any]]:
    if is_wrapper(tensor):
        for key in tensor.__tensor_flatten__()[0]:
            yield from leaves(f"{name}.{key}", getattr(tensor, key))
    elif _has_plain_memory(tensor):
        yield name, tensor


def span_of(tensor: Any) -> int:
    """The bytes from its first element to the end of its last."""
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    steps = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int((steps + 1) * tensor.element_size())


def _look_of(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


@dataclass(eq=False)
class Piece:
    """Bytes that some tensors lie in. Most hold just one, under one name or several."""

    address: int
    size: int
    weights: list[Weight]
    content: str = ""  # equal for equal bytes
    file: InFile | None = None
    hollow: bool = False  # its memory only stands in for the content

    # Its buffer.
    names: list[str] = field(default_factory=list)
    type: str = "u8"
    shape: tuple[int, ...] = ()

    def align(self) -> None:
        """Each tensor must start a whole number of its elements into it."""
        widest = max((weight.tensor for weight in self.weights), key=torch.Tensor.element_size)
        lead = (self.address - widest.data_ptr()) % widest.element_size()
        self.address, self.size = self.address - lead, self.size + lead

    def describe(self) -> None:
        """A tensor that fills it gives the type and the shape, with the axes in the order of the memory."""
        self.weights.sort(key=lambda weight: -weight.tensor.nbytes)
        tensor = self.weights[0].tensor
        self.names = [each.name for each in self.weights if _look_of(each.tensor) == _look_of(tensor)]
        self.shape = (self.size,)
        if not tensor.is_contiguous():
            tensor = tensor.detach().permute(axes_in_memory(tensor))
        if tensor.is_contiguous() and tensor.nbytes == self.size and tensor.dim() <= AXES_MAX:
            try:
                self.type, self.shape = type_of(tensor.dtype), tuple(tensor.shape)
            except TypeError:
                return

    @property
    def on_host(self) -> bool:
        return bool(self.weights[0].tensor.is_cpu)

    def bytes(self) -> Any:
        assert not self.hollow
        storage = self.weights[0].tensor.untyped_storage()
        return over(storage, self.address - storage.data_ptr(), torch.uint8, [self.size], [1])

    def sketch(self) -> str:
        """Equal for equal bytes too, and for a few others, but it reads next to none of them."""
        size = min(PROBE, self.size)
        starts = 0, (self.size - size) // 2, self.size - size
        if self.on_host:
            probes = b"".join(ctypes.string_at(self.address + start, size) for start in starts)
        else:
            whole = self.bytes()
            probes = bytes(torch.cat([whole[start : start + size] for start in starts]).tolist())
        return hashlib.blake2b(probes, digest_size=6).hexdigest()

    def equals(self, storage: Any) -> bool:
        theirs = over(storage, 0, torch.uint8, [self.size], [1]).split(COMPARED_AT_ONCE)
        pairs = zip(self.bytes().split(COMPARED_AT_ONCE), theirs, strict=True)
        return all(torch.equal(ours.to(other.device), other) for ours, other in pairs)

    def move_to(self, storage: Any) -> None:
        if any(weight.private for weight in self.weights):
            storage = storage.clone()
        for tensor in {id(weight.tensor): weight.tensor for weight in self.weights}.values():
            repoint(tensor, storage, tensor.data_ptr() - self.address)


def pieces_of(weights: list[Weight]) -> list[Piece]:
    """Tensors that overlap are in one piece. The order is that of the weights."""

    def place(tensor: Any) -> tuple[Any, ...]:
        storage = tensor.untyped_storage()
        memory = tensor.get_device(), storage.data_ptr(), storage.nbytes(), id(family_of(tensor))
        return memory, tensor.data_ptr()

    homes: dict[int, Piece] = {}
    piece, last_storage = Piece(0, 0, []), None
    places = sorted((place(each.tensor), number) for number, each in enumerate(weights))
    for (storage, address), number in places:
        if storage != last_storage or address >= piece.address + piece.size:
            piece, last_storage = Piece(address, 0, []), storage
        piece.size = max(piece.size, address - piece.address + span_of(weights[number].tensor))
        homes[number] = piece
    for number, weight in enumerate(weights):
        homes[number].weights.append(weight)
    pieces = list(dict.fromkeys(homes[number] for number in range(len(weights))))
    for piece in pieces:
        piece.align()
        piece.describe()
    return pieces


@contextmanager
def named(pieces: list[Piece]) -> Iterator[None]:
    """Gives each piece its `content`, and any `file`, which stays open meanwhile.

    Memory that maps a file and was never written is named by its place there, and so is not read.
    """
    real = [piece for piece in pieces if not piece.hollow]
    on_host = sorted((piece for piece in real if piece.on_host), key=lambda piece: piece.address)
    files = _native.find_files([(piece.address, piece.size) for piece in on_host])
    try:
        for piece, file in zip(on_host, files, strict=True):
            piece.file = InFile(*file) if file else None
            if piece.file:
                piece.content = f"{piece.file.identity.hex()}+{piece.file.offset}"
        own = [piece for piece in on_host if not piece.file]
        for piece, digest in zip(
            own, _native.digest([(each.address, each.size) for each in own]), strict=True
        ):
            piece.content = digest.hex()
        for piece in real:
            if not piece.on_host:
                fetched = piece.bytes().cpu()
                piece.content = _native.digest([(fetched.data_ptr(), piece.size)])[0].hex()
        yield
    finally:
        for descriptor in {file[0] for file in files if file}:
            os.close(descriptor)
