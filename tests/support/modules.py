"""What the tests of gpufs.share have in scope: modules that are always made the same, and where a tensor is."""

import copy  # noqa: F401
import ctypes
import shutil  # noqa: F401
from pathlib import Path

import gpufs
import torch
from torch import nn


class Odd(nn.Module):
    """Has ties, overlaps, gaps, permuted axes, equal tensors, and things that it writes as it runs."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.embed, self.norm, self.head = nn.Embedding(50, 8), nn.BatchNorm1d(8), nn.Linear(8, 50)
        self.head.weight = self.embed.weight
        self.conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        self.whole = nn.Parameter(torch.rand(10))
        self.second_half = nn.Parameter(self.whole.detach()[5:], requires_grad=False)
        self.spaced = nn.Parameter(torch.rand(4, 6)[:, ::2])
        self.ones, self.scalar = nn.Parameter(torch.ones(8)), nn.Parameter(torch.tensor(2.0))
        self.nothing = nn.Parameter(torch.ones(0, 3))
        self.register_buffer("ids", torch.arange(9), persistent=False)

    def forward(self):
        hidden = self.norm(self.embed(self.ids)) * self.ones @ self.embed.weight.T[:, :8]
        return self.head(hidden) * self.scalar + self.spaced.sum() + self.whole[0] + self.conv.weight.sum()


class Wide(nn.Sequential):
    """Has four layers of 4 MiB."""

    def __init__(self):
        torch.manual_seed(1)
        super().__init__(*(nn.Linear(1024, 1024, bias=False) for _ in range(4)))


def equal_states(ours, theirs):
    pairs = zip(ours.state_dict().items(), theirs.state_dict().items(), strict=True)
    return all(name == other and torch.equal(got, wanted) for (name, got), (other, wanted) in pairs)


def is_shared(tensor):
    """By the kernel's or the driver's word: a mount's memory is a memfd, or is mapped from a handle."""
    address = tensor.data_ptr()
    if tensor.is_cuda and address:
        cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
        found = cuda.cuMemRetainAllocationHandle(ctypes.byref(handle), ctypes.c_void_p(address)) == 0
        return found and cuda.cuMemRelease(handle) == 0
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(number, 16) for number in line.split()[0].split("-"))
        if start <= address < end:
            return "/memfd:" in line
    return False


def all_shared(model):
    return all(is_shared(each) for each in model.parameters() if each.numel())


def guard_as_on_a_gpu():
    """From now on the host's memory is mapped read-only too."""
    gpufs._protocol.COPY_ON_WRITE = gpufs._protocol.READONLY
