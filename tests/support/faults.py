"""The five ways in which work on the device ends badly. Each runs in a directory that has faults.cu and `a`."""

import errno
import os
import re
import signal
import subprocess
from collections.abc import Callable

from harness import MIB, blocked, ctl, get, hold, log, raises, read, rng, shell, status, worker, write


def illegal_address():
    ctl("run faults.cu:stray grid=1 block=1 a 16")
    return "illegal|address|segmentation"


def trap():
    ctl("run faults.cu:trapped grid=1 block=1 a")
    return "trap|illegal instruction|launch.fail"


def timeout():
    ctl(hold("a"))
    return "timeout|timed out"


def killed_worker():
    ctl("run faults.cu:bump grid=1 block=1 a", "sync", hold("a"))
    os.kill(worker(), signal.SIGKILL)
    return "worker|kill"


def reset():
    ctl("run faults.cu:bump grid=1 block=1 a", "sync", hold("a"))
    waiter = blocked(shell("echo sync >.ctl", stderr=subprocess.PIPE, env=os.environ | {"LC_ALL": "C"}))
    ctl("reset")
    assert b"Input/output error" in waiter.communicate(timeout=30)[1]
    return "reset"


def survive(fault):
    """The cause is logged, and after a reset the next kernel runs."""
    before = len(log())
    cause = fault()
    if fault is not reset:
        with raises(errno.EIO):
            ctl("sync")
    said = [line.rpartition("block=1")[2] for line in log()[before:]]
    assert any(re.search(cause, line, re.IGNORECASE) for line in said), (cause, log()[before:])
    ctl("reset")
    write("a", b"\x29")
    ctl("run faults.cu:bump grid=1 block=1 a", "sync")
    assert get("a")[0] == 42


def survive_with_buffers(fault: Callable[[], str]) -> None:
    """The fault is also counted, and buffers of every size keep their bytes."""
    kept = {
        name: rng.bytes(size) for name, size in (("small", 4), ("other/medium", 70000), ("large", 5 * MIB))
    }
    for name, data in kept.items():
        write(name, data)
    before = int(status()["faults"])
    survive(fault)
    assert all(read(name) == data for name, data in kept.items())
    assert fault is reset or int(status()["faults"]) > before
