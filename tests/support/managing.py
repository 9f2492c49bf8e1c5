"""Managed buffers, and where they are."""

import re

from harness import DEVICE, MIB, MNT, info, noise, put, read, status


def make(name, megabytes=8, options="memory=managed"):
    return put(name, noise("u32", megabytes * MIB // 4), options)


def resident(*names):
    return "".join(name for name in names if info(name)["resident"] == "yes")


def spilled():
    return int(status()["spilled"])


def metric(name):
    return float(
        re.search(
            rf'^gpufs_device_{name}\{{device="{DEVICE}"\}} (\S+)', read(MNT / "metrics").decode(), re.M
        )[1]
    )
