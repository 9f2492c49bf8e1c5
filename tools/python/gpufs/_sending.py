"""Sending an attached tensor to another process: multiprocessing pickles its path, and the other attaches that.

Left to itself, PyTorch would move a host tensor out of the mount, and it cannot export mapped memory of a GPU.
"""

import errno
import os
import weakref
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import reduce_tensor
from torch.nn import Parameter

from gpufs import _guard, _native
from gpufs import _protocol as protocol
from gpufs._buffer import Buffer, Loan, loan_at
from gpufs._pieces import leaves, over, storage_of


def _loan_of(tensor: Any) -> Loan | None:
    if tensor.layout != torch.strided or tensor.is_nested or not (tensor.is_cpu or tensor.is_cuda):
        return None
    return loan_at(tensor.untyped_storage().data_ptr())


def _is_as_lent(tensor: Any, loan: Loan) -> bool:
    if loan.flags & protocol.COPY_ON_WRITE and tensor.is_cpu:
        storage = tensor.untyped_storage()
        return _native.is_intact(storage.data_ptr(), storage.nbytes())
    return not loan.flags & protocol.COPY


def protect(tensor: Any) -> None:
    """Guards it if it is a shared weight whose memory does not copy itself on a write."""
    for _, leaf in leaves("", tensor):
        loan = _loan_of(leaf)
        if loan and loan.flags & protocol.COPY_ON_WRITE and loan.flags & protocol.READONLY:
            _guard.protect(tensor, leaf)


def is_shared_in(tensor: Any, folder: Path) -> bool:
    """Whether it is a shared weight from below that folder, and has not been written."""
    loan = _loan_of(tensor)
    is_weight = loan and loan.flags & protocol.COPY_ON_WRITE and loan.path.startswith(f"{folder}/")
    return bool(loan and is_weight and _is_as_lent(tensor, loan))


def _flags_for_another(loan: Loan) -> int:
    return loan.flags | (protocol.READONLY if loan.flags & protocol.COPY_ON_WRITE else 0)


class Reference:
    """Arrives as a storage. A pickle has one for all its tensors on that storage."""

    def __init__(self, path: str, flags: int, inode: int) -> None:
        self._arguments = path, flags, inode

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_storage, self._arguments


# By the storage and not its address, which on a GPU is also that of another model's equal weight.
_references: weakref.WeakValueDictionary[int, Reference] = weakref.WeakValueDictionary()


def _reference_to(storage: Any, loan: Loan) -> Reference | None:
    """None if the path no longer leads to this memory."""
    flags = _flags_for_another(loan)
    with suppress(OSError):
        inode = os.stat(loan.path).st_ino
        again = Buffer._attached(loan.path, flags)
        if _native.identify(again.address) == _native.identify(loan.address):
            return _references.setdefault(storage._cdata, Reference(loan.path, flags, inode))
    return None


def _receive_storage(path: str, flags: int, inode: int) -> Any:
    buffer = Buffer._attached(path, flags)
    if os.stat(path).st_ino != inode:
        raise OSError(errno.ESTALE, "the tensor's file was replaced after it was sent", path)
    return storage_of(buffer)


def _receive(storage: Any, look: tuple[Any, ...], is_parameter: bool, requires_grad: bool) -> Any:
    parameter = Parameter(over(storage, *look), requires_grad)
    protect(parameter)
    return parameter if is_parameter else parameter.detach().requires_grad_(requires_grad)


def _by_value(tensor: Any, loan: Loan) -> Any:
    """Only for what neither process could change for the other."""
    if not loan.flags & (protocol.READONLY | protocol.COPY_ON_WRITE):
        cause = "has been removed or replaced, or the tensor is not aligned in it"
        if loan.flags & protocol.COPY:
            cause = "is a private copy"
        raise RuntimeError(f"{loan.path} {cause}, so another process cannot attach it: send a clone()")
    clone = tensor.detach().clone()
    is_parameter = isinstance(tensor, Parameter)
    return reduce_tensor(Parameter(clone, tensor.requires_grad) if is_parameter else clone)


def _reduce(tensor: Any) -> Any:
    if not tensor.is_leaf:
        return reduce_tensor(tensor)  # which refuses it
    loan = _loan_of(tensor)
    if not loan or (loan.flags & protocol.COPY and tensor.is_cpu):
        return reduce_tensor(tensor.plain() if type(tensor) is _guard.Guarded else tensor)
    storage = tensor.untyped_storage()
    start = storage.data_ptr() - loan.address + tensor.storage_offset() * tensor.element_size()
    can_refer = _is_as_lent(tensor, loan) and start % tensor.element_size() == 0
    reference = _reference_to(storage, loan) if can_refer else None
    if not reference:
        return _by_value(tensor, loan)
    if tensor.is_cuda and not loan.flags & protocol.READONLY:
        torch.cuda.current_stream(tensor.device).synchronize()
    look = start, tensor.dtype, tuple(tensor.shape), tensor.stride()
    return _receive, (reference, look, isinstance(tensor, Parameter), tensor.requires_grad)


for _kind in (torch.Tensor, Parameter, _guard.Guarded):
    ForkingPickler.register(_kind, _reduce)
