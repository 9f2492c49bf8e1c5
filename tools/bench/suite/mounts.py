"""The benchmark's own mounts: gpufs, the FUSE server that stores nothing, and a tmpfs with room enough."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from suite.bench import call
from suite.measure import size_name

PATIENCE = 20


def await_mount(point: Path, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_mounted(point):
        if process.poll() is not None or time.monotonic() > deadline:
            raise ChildProcessError(f"{process.args!s} did not mount")
        time.sleep(0.01)


def is_mounted(point: Path) -> bool:
    return f" {point} fuse" in Path("/proc/self/mounts").read_text()


@dataclass
class Server:
    """Nothing here touches a file in the mount, so a server that hangs cannot hang the benchmark."""

    program: Path
    point: Path
    device: str
    process: subprocess.Popen[bytes] | None = None

    def start(self, options: str) -> int:
        """Mounts, unless it is serving already. Gives the pid of the server, which is its keeper's child."""
        if not self.process or self.process.poll() is not None:
            self.stop()
            options = f"config=/dev/null,devices={self.device},{options}"
            self.process = subprocess.Popen(
                [self.program, "mount", self.point, "-f", "-o", options], stdin=subprocess.DEVNULL
            )
            await_mount(self.point, self.process)
        return int(call("pgrep", "-o", "-P", self.process.pid))

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            try:
                self.process.wait(PATIENCE / 2)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
            self.process = None
        if is_mounted(self.point):
            call("fusermount3", "-uz", self.point)


@contextmanager
def empty_server(program: Path, threads: int, poll_microseconds: int, kept: int) -> Iterator[Path]:
    with (
        tempfile.TemporaryDirectory(prefix="gpufs-bench-") as point,
        subprocess.Popen([program, point, str(threads), str(poll_microseconds), str(kept)]) as server,
    ):
        await_mount(Path(point).resolve(), server)
        try:
            yield Path(point)
        finally:
            call("fusermount3", "-uz", point)
            server.kill()


@contextmanager
def roomy_tmpfs(room: int) -> Iterator[Path]:
    """An empty folder on /dev/shm, or where that is too small, on a tmpfs mounted for this run."""
    if shutil.disk_usage("/dev/shm").free >= room:
        with tempfile.TemporaryDirectory(prefix="gpufs-bench-", dir="/dev/shm") as folder:
            yield Path(folder)
        return
    if os.geteuid() != 0:
        raise SystemExit(
            f"bench: /dev/shm needs {size_name(room)} free: enlarge it, run as root, or use --small"
        )
    with tempfile.TemporaryDirectory(prefix="gpufs-bench-") as folder:
        call("mount", "-t", "tmpfs", "-o", f"size={room},mode=700", "tmpfs", folder)
        try:
            yield Path(folder)
        finally:
            call("umount", "-l", folder)
