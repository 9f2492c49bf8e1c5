"""For a server that sees the files of memory/host_ram.bats as /proc/meminfo and /sys/fs/cgroup."""

import contextlib
import os
import time
from pathlib import Path

from harness import status, used, write

HOST = Path(os.environ["HOST"])
NEARLY_FULL = {"meminfo": "MemTotal: 1 kB\nMemAvailable:   20000 kB\n"}


def set_files(files):
    """The server looks ten times a second at most."""
    for name, text in files.items():
        write(HOST / name, text)
    time.sleep(0.11)


def spill_bytes():
    """The host memory that the server has, less what is on `cpu`."""
    total = 0
    for path in Path(f"/proc/{status()['server']}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size if os.readlink(path).startswith("/memfd:gpufs ") else 0
    return total - used()
