"""A `gpufs ctl` on a terminal of its own."""

import os
import pty
import re
import select

from harness import TMP, eventually, join, read


class Prompt:
    def __init__(self):
        where = os.getcwd()
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            os.chdir("/")
            os.execve(
                os.environ["GPUFS"], ["gpufs", "ctl", where], os.environ | {"HOME": str(TMP), "TERM": "xterm"}
            )
        self.until("gpufs> ")

    def until(self, pattern):
        seen = ""
        while not re.search(pattern, seen, re.DOTALL):
            assert select.select([self.terminal], [], [], 45)[0], (pattern, seen)
            seen += os.read(self.terminal, 65536).decode()
        # Keys that come before libedit has the terminal and waits for them would be the kernel's to edit.
        eventually(lambda: re.search(rb"\) S", read(f"/proc/{self.pid}/stat")))
        return seen

    def type(self, keys, until="\n.*gpufs> $"):
        os.write(self.terminal, keys.encode())
        return self.until(until)

    def leave(self, keys):
        os.write(self.terminal, keys.encode())
        join(self.pid)
