"""Attaches the weights in `model`, and prints a digest of what they compute.

With `first`, it publishes them beforehand, and then waits to be killed.
"""

import hashlib
import os
import sys
import time
from pathlib import Path

import gpufs
import torch
from attaching import ON_GPU, TORCH_DEVICE

LAYERS, SIDE = 8, 4096 if ON_GPU else 1024
BYTES = LAYERS * SIDE * SIDE * 4


def memory_in_use():
    if ON_GPU:
        free, total = torch.cuda.mem_get_info(TORCH_DEVICE)
        return total - free
    return 1024 * int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0])


def attach_and_compute():
    """Gives the result, the memory that it took, and the tensors."""
    before = memory_in_use()
    weights = [torch.from_dlpack(buffer) for buffer in gpufs.attach("model").values()]
    assert len(weights) == LAYERS
    x = torch.ones(SIDE, device=TORCH_DEVICE)
    for weight in weights:
        x = torch.tanh(weight @ x)
    assert x.std() > 0.01
    return hashlib.sha256(x.cpu().numpy()).hexdigest(), abs(memory_in_use() - before), weights


if sys.argv[1] == "first":
    os.mkdir("model")
    for layer in range(LAYERS):
        gpufs.publish(f"model/layer{layer}", torch.randn(SIDE, SIDE, device=TORCH_DEVICE) / SIDE**0.5)

# Other programs share the GPU's count, so it is enough that one quiet moment shows no second copy.
for _ in range(20):
    weights = None
    digest, taken, weights = attach_and_compute()
    if taken < BYTES / 4:
        break
else:
    sys.exit(f"attaching {BYTES} bytes took {taken} more")
print(digest, flush=True)
if sys.argv[1] == "first":
    time.sleep(120)
