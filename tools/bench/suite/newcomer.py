"""Run with WAY FOLDER PATH DEVICE: gets ready, and on a line of input loads a Llama in that way."""

import hashlib
import importlib
import sys
import time
from typing import Any

import torch
from transformers import LlamaForCausalLM
from transformers.utils import logging

gpufs = importlib.import_module("gpufs")
logging.disable_progress_bar()


def from_the_mount(folder: Any, path: Any, _device: str) -> Any:
    return gpufs.from_pretrained(folder, path, dtype=torch.bfloat16)


def from_the_files(folder: Any, _path: Any, device: str) -> Any:
    placing = {} if device == "cpu" else {"device_map": device}
    return LlamaForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, **placing)


LOADERS = {"gpufs": from_the_mount, "transformers": from_the_files}


def main(way: str, folder: str, path: str, device: str) -> None:
    prompt = torch.arange(3, 19, device=device)[None]
    prompt.tolist()
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    start = time.perf_counter()
    model = LOADERS[way](folder, path, device)
    if device != "cpu":
        torch.cuda.synchronize(device)
    seconds = time.perf_counter() - start
    with torch.no_grad():
        logits = model(prompt).logits.float().cpu()
    if not logits.isfinite().all():
        sys.exit("the logits are not finite")
    print(seconds, hashlib.sha256(logits.numpy()).hexdigest())


if __name__ == "__main__":
    main(*sys.argv[1:])
