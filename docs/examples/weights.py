#!/usr/bin/env python3
"""A server that takes up a trainer's new weights as they come, with no copy and no pause.

weights.py serve DIR          answers each line of standard input, which holds two numbers
weights.py train DIR STEPS    teaches a model to add them, and publishes it in DIR as it goes
"""

import sys
import threading

import gpufs
import torch

PUBLISH_EVERY = 50


def new_model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))


def train(path: str, steps: int) -> None:
    model = new_model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(1, steps + 1):
        numbers = torch.rand(256, 2)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(numbers), numbers.sum(1, keepdim=True)).backward()
        optimizer.step()
        if step % PUBLISH_EVERY == 0 or step == steps:
            gpufs.publish(path, model.state_dict())


class Server:
    def __init__(self, path: str) -> None:
        self.path = path
        self.version = 0  # which nothing has, so the first wait is for the directory to exist
        self.take_up_next()

    def take_up_next(self) -> None:
        """Whatever is published while this attaches has another version, and so ends the next wait at once."""
        self.version = gpufs.wait(self.path, after=self.version)
        buffers = gpufs.attach_directory(self.path, readonly=True)
        model = new_model()
        model.load_state_dict({name: torch.from_dlpack(each) for name, each in buffers.items()}, assign=True)
        # A request that is under way keeps the old model, whose memory is freed when that is done.
        self.model = model
        print(f"serving version {self.version}\n", end="", flush=True)

    def follow(self) -> None:
        while True:
            self.take_up_next()

    @torch.inference_mode()
    def answer(self, request: str) -> float:
        model = self.model
        numbers = [float(word) for word in request.split()]
        return float(model(torch.tensor(numbers, device=next(model.parameters()).device)))


def serve(path: str) -> None:
    server = Server(path)
    threading.Thread(target=server.follow, daemon=True).start()
    for request in sys.stdin:
        print(f"answer {server.answer(request)}\n", end="", flush=True)


match sys.argv[1:]:
    case ["serve", directory]:
        serve(directory)
    case ["train", directory, count]:
        train(directory, int(count))
    case _:
        sys.exit(__doc__)
