"""The stand-in driver's GPUs, which come and go, and buffers of each kind on them."""

import os
import subprocess

from harness import MIB, MNT, ctl, equal, get, noise, put, write


def gpus(letters):
    write(os.environ["GPUFS_STAND_IN_LOG"] + ".gpus", letters.encode())


def restart():
    return subprocess.run([os.environ["GPUFS"], "restart", MNT], capture_output=True, text=True, timeout=60)


def fill(device):
    kinds = {
        "small": (70, ""),
        "large": (3 * MIB, ""),
        "pinned": (3 * MIB, "memory=pinned"),
        "evicted": (3 * MIB, ""),
    }
    data = {
        f"{device}/{name}": put(f"{device}/{name}", noise("u8", size), more)
        for name, (size, more) in kinds.items()
    }
    ctl("evict evicted", "sync", where=device)
    return data


def check(data):
    for path, array in data.items():
        equal(get(path), array, path)
