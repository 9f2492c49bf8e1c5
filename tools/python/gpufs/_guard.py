"""Copy on write, for shared weights on a GPU. Its memory has no such thing, and a write to it would be a fault.

So the methods that write to a tensor first move it to memory of its own, and so does an optimizer. Those that
make a view pass the guard on. Reading costs nothing. A parameter keeps its class, which optimizers, compilers
and pickles look at, and so the methods are set on torch.nn.Parameter itself, when a guard is first needed.
"""

import copy
import ctypes
import sys
import weakref
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch.jit._builtins import _register_builtin
from torch.nn import Parameter
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gpufs._arrays import FAMILY, family_of, is_wrapper
from gpufs._pieces import leaves, repoint

# These end as the methods that write do, and change no element.
HARMLESS = set(
    """as_strided_ detach_ rename_ requires_grad_ set_ share_memory_ squeeze_ swapaxes_ swapdims_ t_ transpose_
    unsqueeze_""".split()
)
OPERATORS = "add and floordiv lshift mod mul or pow rshift sub truediv xor".split()
VIEW_METHODS = """__getitem__ adjoint as_strided broadcast_to chunk detach diagonal dsplit expand expand_as flatten
    hsplit moveaxis movedim narrow permute ravel reshape reshape_as select split split_with_sizes squeeze swapaxes
    swapdims t tensor_split transpose unbind unflatten unfold unsqueeze view view_as vsplit""".split()
VIEW_PROPERTIES = "H", "T", "data", "imag", "mH", "mT", "real"
# These take no subclass of Tensor, and write through no view.
COMPILERS = (
    "torch._dynamo",
    "torch._functorch",
    "torch._inductor",
    "torch._subclasses",
    "torch.export",
    "torch.fx",
)
FAULT = "illegal memory access"
ADVICE = (
    "gpufs: this process has shared weights, which the GPU may only read. If it writes to one by out=, compiled "
    "code or a kernel of its own, pass copy=True to gpufs.share or gpufs.from_pretrained."
)
# In words: tp_as_sequence after the head of CPython's PyTypeObject, and sq_item in what that points to.
TP_AS_SEQUENCE, SQ_ITEM = 11, 3


class Guarded(torch.Tensor):  # type: ignore[misc]
    """A view of a shared weight. What is computed from it is a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def plain(self) -> Any:
        plain = torch.Tensor.detach(self)
        if vars(self).get("_is_param"):
            return Parameter(plain, self.requires_grad)
        return plain.requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.plain().__reduce_ex__(protocol)

    def __copy__(self) -> Any:
        return self.detach().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.plain(), memo)

    def __repr__(self, **_: Any) -> str:
        return repr(self.plain())

    def __format__(self, specification: str) -> str:
        return format(self.plain(), specification)


def make_private(tensor: Any) -> None:
    """All the tensors that are on its storage move with it."""
    for _, leaf in leaves("", tensor) if is_wrapper(tensor) else [("", tensor)]:
        family = family_of(leaf)
        if family is None:
            continue
        with torch.inference_mode(False):
            storage = leaf.untyped_storage().clone()
        for member in (leaf, *family.values()):
            if family_of(member) is family:
                repoint(member, storage, member.storage_offset() * member.element_size())


def _writer(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def write(self: Any, *arguments: Any, **keywords: Any) -> Any:
        make_private(self)
        return method(self, *arguments, **keywords)

    return write


def _viewer(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def view(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = method(self, *arguments, **keywords)
        family = family_of(self)
        if family is None or sys._getframe(1).f_globals.get("__name__", "").startswith(COMPILERS):
            return result
        for each in result if isinstance(result, tuple) else (result,):
            if type(each) is torch.Tensor and family_of(each) is family:
                each.__class__ = Guarded
            family[id(each)] = each
        return result

    return view


def _detach_guarded(self: Guarded) -> Any:
    """Parameter() takes only a subclass that detach() keeps."""
    result = torch.Tensor.detach(self)
    result.__class__ = Guarded
    return result


def _before_step(optimizer: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """A closure makes the gradients later."""
    has_closure = any(map(callable, (*arguments[1:], *keywords.values())))
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if parameter.grad is not None or (has_closure and parameter.requires_grad):
                make_private(parameter)


def _broadcaster(broadcast: Callable[..., Any]) -> Callable[..., Any]:
    """DistributedDataParallel starts by writing one rank's weights over those of the rest."""

    @wraps(broadcast)
    def write(group: Any, tensors: list[Any], *arguments: Any, **keywords: Any) -> Any:
        for tensor in tensors:
            make_private(tensor)
        return broadcast(group, tensors, *arguments, **keywords)

    return write


def _list_writer(function: Callable[..., Any]) -> Callable[..., Any]:
    """For torch._foreach_mul_ and the like. Most lists are of gradients or an optimizer's own tensors."""

    @wraps(function)
    def write(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling():
            for tensor in self:
                if type(tensor) is not torch.Tensor:
                    make_private(tensor)
        return function(self, *arguments, **keywords)

    # TorchScript knows an operator by the function's identity.
    _register_builtin(write, f"aten::{function.__name__}")
    return write


def _explain_faults() -> None:
    """A write that nothing saw coming shows only later, as an error of CUDA's that does not say where."""
    report = sys.excepthook

    def report_with_advice(kind: Any, error: BaseException, traceback: Any) -> None:
        report(kind, error, traceback)
        if FAULT in str(error) and ADVICE not in str(error):
            print(ADVICE, file=sys.stderr)

    def describe(error: BaseException) -> str:
        text = RuntimeError.__str__(error)
        return f"{text}\n{ADVICE}" if FAULT in text else text

    sys.excepthook = report_with_advice
    # From PyTorch 2.8 the error has a class of its own, and so can say it even where it is caught.
    if kind := getattr(torch, "AcceleratorError", None):
        kind.__str__ = describe


@cache
def _guard_writers(kind: type) -> None:
    writers = [name for name in dir(torch.Tensor) if name.endswith("_") and not name.startswith("_")]
    for name in {*writers, "__setitem__", *(f"__i{name}__" for name in OPERATORS)} - HARMLESS:
        setattr(kind, name, _writer(getattr(kind, name)))


def _stop_being_sequence(kind: type) -> None:
    """To C, a class whose __getitem__ is Python's is a sequence, and a tensor is not. torch.tensor() would then
    ask each scalar of a list for its length. Python has no way to undo that."""
    words = ctypes.POINTER(ctypes.c_size_t)
    slots = ctypes.cast(id(kind) + object.__basicsize__, words)
    ctypes.cast(slots[TP_AS_SEQUENCE], words)[SQ_ITEM] = 0


@cache
def _install() -> None:
    for kind in (Parameter, Guarded):
        _guard_writers(kind)
        for name in VIEW_METHODS:
            setattr(kind, name, _viewer(getattr(torch.Tensor, name)))
        _stop_being_sequence(kind)
        for name in VIEW_PROPERTIES:
            plain = getattr(torch.Tensor, name)
            setattr(kind, name, property(_viewer(plain.__get__), plain.__set__))
    Guarded.detach = _viewer(_detach_guarded)
    register_optimizer_step_pre_hook(_before_step)
    for name in dir(torch):
        if name.startswith("_foreach_") and name.endswith("_"):
            setattr(torch, name, _list_writer(getattr(torch, name)))
    _explain_faults()
    if broadcast := getattr(torch.distributed, "_broadcast_coalesced", None):
        torch.distributed._broadcast_coalesced = _broadcaster(broadcast)


def protect(tensor: Any, leaf: Any) -> None:
    """Guards a leaf's memory against writes through the tensor, which is the leaf itself or has it inside."""
    _install()
    vars(leaf.untyped_storage()).setdefault(FAMILY, weakref.WeakValueDictionary())[id(leaf)] = leaf
    if is_wrapper(tensor):
        kind: type = type(tensor)
        _guard_writers(kind)
    elif type(tensor) is torch.Tensor:
        # It is the one other class that compilers take.
        tensor.__class__ = Parameter
