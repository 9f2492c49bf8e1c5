"""A transformers script that knows nothing of gpufs. It does what each line of its input names, on the Llama in
FOLDER, and answers with the seconds that took and a result to compare."""

import gc
import hashlib
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import LlamaForCausalLM
from transformers.utils import logging

TOKENS = 6
LAUNCHES = 5000


class Script:
    def __init__(self, folder: str, device: str) -> None:
        self.folder, self.device = folder, device
        self.prompt = torch.arange(3, 19, device=device)[None]
        self.counter = torch.zeros(1, device=device)
        self.model: Any = None

    def load_mapped(self) -> None:
        self.model = LlamaForCausalLM.from_pretrained(
            self.folder, dtype=torch.bfloat16, device_map=self.device
        )

    def load_moved(self) -> None:
        self.model = LlamaForCausalLM.from_pretrained(self.folder, dtype=torch.bfloat16).to(self.device)

    def unload(self) -> None:
        self.model = None
        gc.collect()
        torch.cuda.empty_cache()

    def touch(self) -> None:
        self.counter.add_(1)

    def launch(self) -> None:
        for _ in range(LAUNCHES):
            self.touch()

    def negate(self) -> None:
        for weight in self.model.parameters():
            weight.neg_()

    def logits(self) -> str:
        return hashlib.sha256(self.model(self.prompt).logits.float().cpu().numpy()).hexdigest()

    def generate(self) -> str:
        options = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False, "pad_token_id": 0}
        return str(self.model.generate(self.prompt, attention_mask=torch.ones_like(self.prompt), **options))


def main(folder: str, device: str) -> None:
    logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    script = Script(folder, device)
    for line in sys.stdin:
        work: Callable[[], str | None] = getattr(script, line.strip())
        start = time.perf_counter()
        result = work() or ""
        torch.cuda.synchronize(device)
        print(time.perf_counter() - start, *result.split(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
