"""`gpufs wait` for the tests."""

import os
import re
import subprocess
import time
from pathlib import Path

from harness import eventually


def wakings(pid):
    """How often each of a process's threads has gone to sleep."""
    tasks = Path(f"/proc/{pid}/task").glob("*/status")
    return {task: re.findall(r"\nvoluntary_ctxt_switches:\s+(\d+)", task.read_text()) for task in tasks}


def rests(pid, meanwhile=tuple, seconds=0.3):
    """Whether no thread of the process wakes."""
    try:
        before = wakings(pid)
        meanwhile()
        time.sleep(seconds)
        return wakings(pid) == before
    except OSError:
        return False


def waiter(path, **options):
    """Starts a wait for the path's next version, and gives the process once it sleeps."""
    wait = [os.environ["GPUFS"], "wait", path]
    now = subprocess.run([*wait, "--after=0", "--timeout=0"], capture_output=True, text=True, **options)
    process = subprocess.Popen(
        [*wait, f"--after={now.stdout.strip() or 0}", "--timeout=60"],
        stdout=subprocess.PIPE,
        text=True,
        **options,
    )
    eventually(lambda: "S (sleeping)" in Path(f"/proc/{process.pid}/status").read_text())
    return process
