"""A small trainer that checkpoints all of its state, alone or as one rank of several."""

import contextlib
import hashlib
import os
import random
import signal
import sys
import tempfile
import traceback

import gpufs
import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.fsdp import fully_shard

torch.set_num_threads(1)
# An optimizer imports this at its first use, which takes each process a second or two.
__import__("torch._dynamo")


def start(work, *arguments):
    """Forks, which spares importing PyTorch again. So the test's own process must keep away from CUDA."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    try:
        signal.alarm(120)
        work(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def digest(tensors):
    return hashlib.sha256(b"".join(tensor.detach().cpu().numpy().tobytes() for tensor in tensors)).hexdigest()


def make_model(seed):
    torch.manual_seed(seed)
    nn = torch.nn
    return nn.Sequential(
        nn.Linear(9, 601), nn.BatchNorm1d(601), nn.Dropout(), nn.Linear(601, 601), nn.Linear(601, 1)
    )


def train(device, steps, path, report):
    """Resumes from `path` if it is there, and reports each step just before it publishes that."""
    random.seed(1)
    np.random.seed(1)
    model, generator = make_model(1).to(device), np.random.default_rng(1)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [5, 20, 30], 0.5)
    scaler = torch.amp.GradScaler(device.split(":")[0], growth_interval=7)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}
    randoms = {
        "python": (random.getstate, random.setstate),
        "numpy": (np.random.get_state, np.random.set_state),
        "generator": (
            lambda: generator.bit_generator.state,
            lambda state: setattr(generator.bit_generator, "state", state),
        ),
        "torch": (torch.get_rng_state, torch.set_rng_state),
    }
    if device != "cpu":
        randoms["cuda"] = torch.cuda.get_rng_state_all, torch.cuda.set_rng_state_all
    step = 0
    if path and os.path.exists(path):
        state = gpufs.retrieve(path)
        step = state["step"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
        for name, (_, put) in randoms.items():
            put(state["random"][name])
    report(f"from {step}")
    while step < steps:
        noise = random.random() + np.random.rand() + generator.random()
        optimizer.zero_grad()
        scaler.scale((model(torch.rand(8, 9).to(device)) - noise).square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        step += 1
        state = {name: part.state_dict() for name, part in parts.items()}
        if path:
            report(f"publishing {step}")
            gpufs.publish(
                path, state | {"step": step, "random": {name: get() for name, (get, _) in randoms.items()}}
            )
    report(f"ended {digest(model.state_dict().values())} {scaler.get_scale()} {scheduler.get_last_lr()}")


def run_ranks(count, work):
    """Calls `work` with each rank in a process of its own, and gives their statuses."""
    with tempfile.TemporaryDirectory() as folder:

        def join(rank):
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=count)
            work(rank)
            with contextlib.suppress(RuntimeError):
                dist.barrier()

        return [status_of(pid) for pid in [start(join, rank) for rank in range(count)]]


class Sharded:
    """A model under FSDP2, with its optimizer."""

    def __init__(self, seed):
        self.model = make_model(seed)
        # It has a process group of its own, as init_device_mesh() gives it on a host with a GPU.
        self.mesh = dist.DeviceMesh.from_group(dist.new_group(), "cpu")
        fully_shard(self.model, mesh=self.mesh)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-2 * seed)
        self.extra = {"note": f"seed {seed}", "steps": 0}

    def step(self):
        torch.manual_seed(self.extra["steps"])
        self.optimizer.zero_grad()
        self.model(torch.rand(8, 9)).square().mean().backward()
        self.optimizer.step()
        self.extra["steps"] += 1

    def state(self):
        return dict(
            zip(("model", "optimizer"), get_state_dict(self.model, self.optimizer), strict=True),
            extra=self.extra,
        )

    def load(self, reader):
        dcp.load(state := self.state(), storage_reader=reader)
        set_state_dict(
            self.model, self.optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )

    def digest(self):
        """Of the whole, however it is sharded."""
        moments = [tensor for state in self.optimizer.state.values() for _, tensor in sorted(state.items())]
        tensors = [*self.model.state_dict().values(), *moments]
        whole = digest(each.full_tensor() if hasattr(each, "full_tensor") else each for each in tensors)
        return f"{whole} {self.optimizer.param_groups[0]['lr']} {self.extra}"
