"""`gpufs.wait`: how soon another process hears of a publish."""

import os
import statistics
import subprocess
import sys
import time

from suite.bench import Bench, Case, Rows, np, verify
from suite.load import build_package
from suite.rows import Row, Target

CHANGES = 200
PAUSE = 0.005  # so that the waiter and the server's threads have all gone to sleep
WAITER = """
import sys, time, gpufs
version = 0
for _ in range(int(sys.argv[2])):
    version = gpufs.wait(sys.argv[1], version)
    print(time.time_ns(), version, flush=True)
"""


def waiter(bench: Bench) -> Rows:
    """The server takes a file's ctime as it commits the name."""
    gpufs = build_package(bench)
    array = np.ones(1024, "f4")
    for path, state in {"array": array, "directory": {"w": array}}.items():
        delays, versions = [], set()
        words = [sys.executable, "-c", WAITER, path, str(CHANGES)]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
            assert process.stdout
            for _ in range(CHANGES):
                time.sleep(PAUSE)
                gpufs.publish(path, state)
                returned, version = map(int, process.stdout.readline().split())
                delays.append(returned - os.stat(path).st_ctime_ns)
                versions.add(version)
        verify(len(versions) == CHANGES and min(delays) > 0, "a wait returned with no change")
        work = f"from a published {path} to a waiter's return"
        yield Row(work, statistics.median(delays) / 1e6, "ms", targets=[Target(0.2)])


CASES = [Case("waiter", waiter, seconds=60)]
