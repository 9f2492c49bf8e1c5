"""Run with WAY FOLDER DTYPE DEVICE: gets ready, and at each line of input takes the next step with a model.

The directory in the mount is named for the DTYPE.
"""

import hashlib
import importlib
import resource
import sys
import time
from typing import Any

import torch
import transformers
from transformers.utils import logging

gpufs = importlib.import_module("gpufs")
logging.disable_progress_bar()
# Importing them is no part of the call that is timed.
CLASSES = transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM, transformers.MixtralForCausalLM


def from_the_mount(folder: Any, path: Any, _device: str, dtype: str = "bfloat16") -> Any:
    return gpufs.from_pretrained(folder, path, dtype=dtype)


def from_the_files(folder: Any, _path: Any, device: str, dtype: str = "bfloat16") -> Any:
    placing = {} if device == "cpu" else {"device_map": device}
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **placing)


LOADERS = {"gpufs": from_the_mount, "transformers": from_the_files}


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def say_and_wait(*words: object) -> None:
    print(*words, flush=True)
    if not sys.stdin.readline():
        sys.exit()


def main(way: str, folder: str, dtype: str, device: str) -> None:
    prompt = torch.arange(3, 19, device=device)[None]
    prompt.tolist()
    say_and_wait("ready")
    start, peak = time.perf_counter(), peak_mib()
    model = LOADERS[way](folder, dtype, device, dtype)
    if device != "cpu":
        torch.cuda.synchronize(device)
    say_and_wait(time.perf_counter() - start, peak_mib() - peak)
    with torch.no_grad():
        logits = model(prompt).logits.float().cpu()
    if not logits.isfinite().all():
        sys.exit("the logits are not finite")
    print(hashlib.sha256(logits.numpy()).hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
