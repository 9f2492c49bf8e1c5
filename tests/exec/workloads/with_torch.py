"""with_torch.py train|graph|compile|queue..."""

import os
import sys

import torch
from steps import report, steps


def show(name, *tensors):
    report(name, *(tensor.detach().cpu().numpy() for tensor in tensors))


def train():
    layers = [torch.nn.Conv2d(3, 32, 3), torch.nn.BatchNorm2d(32), torch.nn.ReLU(), torch.nn.Conv2d(32, 8, 3)]
    model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(8 * 60 * 60, 256)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for step in steps():
        optimizer.zero_grad()
        model(
            torch.randn(16 + step, 3, 64, 64).pin_memory().cuda(non_blocking=True)
        ).square().mean().backward()
        optimizer.step()
        if step % 10 == 0:
            torch.cuda.empty_cache()
    show("train", *model.parameters())


def graph():
    state, weights = torch.randn(2, 1024, 1024, device="cuda")
    (state @ weights).sum().item()
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        for _ in steps(5):
            state.copy_(torch.sin(state @ weights))
    for _ in steps():
        captured.replay()
    show("graph", state)


def compiled():
    function = torch.compile(lambda x: torch.sin(x) * 2 + x.cos())
    state = torch.randn(2048, 1024, device="cuda")
    for _ in steps():
        state = function(state)
    show("compile", state)


def double(inbox, outbox):
    while (tensor := inbox.get()) is not None:
        tensor.mul_(2)
        torch.cuda.synchronize()
        del tensor
        outbox.put(True)


def queue():
    spawning = torch.multiprocessing.get_context("spawn")
    inbox, outbox = spawning.Queue(), spawning.Queue()
    other = spawning.Process(target=double, args=(inbox, outbox), daemon=True)
    other.start()
    state = torch.randn(1024, 1024, device="cuda")
    for _ in steps():
        inbox.put(state.add_(1))
        outbox.get(timeout=120)
    inbox.put(None)
    other.join()
    assert other.exitcode == 0
    show("queue", state)


if __name__ == "__main__":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(1)
    for word in sys.argv[1:]:
        {"train": train, "graph": graph, "compile": compiled, "queue": queue}[word]()
