"""Attaching one buffer, or a directory of them."""

import os
import threading
from collections import deque
from typing import Any

from gpufs._buffer import Buffer
from gpufs._publish import DRAFT

# Enough for the server, the kernel and the driver each to work on a different buffer.
THREADS = 4


def attach(path: str | os.PathLike[str]) -> Any:
    """Gives a Buffer for a file, or a dict of them for a directory."""
    return attach_directory(path) if os.path.isdir(path) else attach_buffer(path)


def attach_buffer(path: str | os.PathLike[str]) -> Buffer:
    """Waits for the buffer's queued work, and maps its memory. It takes read and write permission."""
    return Buffer(os.fspath(path))


def attach_directory(path: str | os.PathLike[str]) -> dict[str, Buffer]:
    """Attaches all of a directory's buffers, or none, and gives them by name. Subdirectories are left out."""
    with os.scandir(path) as entries:
        paths = {
            entry.name: entry.path
            for entry in entries
            if not entry.name.startswith(DRAFT) and entry.is_file()
        }
    waiting = deque(paths)
    buffers: dict[str, Buffer] = {}
    failures: list[Exception] = []

    def work() -> None:
        try:
            while True:
                name = waiting.popleft()
                buffers[name] = Buffer(paths[name])
        except IndexError:
            pass
        except Exception as error:
            failures.append(error)
            waiting.clear()

    # Daemons, so that Ctrl-C ends a program whose buffers wait for a long kernel.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(THREADS, len(paths)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
        return {name: buffers[name] for name in sorted(buffers)}
    finally:
        waiting.clear()
        buffers.clear()  # A traceback would keep them attached.
