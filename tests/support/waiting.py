"""`gpufs wait` for the tests."""

import contextlib
import os
import re
import subprocess
import time
from pathlib import Path

from harness import eventually


def wakings(pid):
    """How often each of a process's threads has gone to sleep."""
    counts = {}
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            facts = Path(f"/proc/{pid}/task/{thread}/status").read_text()
            counts[thread] = int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", facts)[1])
    return counts


def rests(pid, meanwhile=tuple, seconds=0.3):
    """Whether no thread of the process wakes."""
    before = wakings(pid)
    meanwhile()
    time.sleep(seconds)
    return wakings(pid) == before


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
