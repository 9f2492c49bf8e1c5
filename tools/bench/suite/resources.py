"""What the server takes from the host: memory after much data, and CPU while idle."""

import time

from suite.bench import Bench, Case, Rows, control, read_keys
from suite.measure import GIB, size_name
from suite.rows import Row, Target

IDLE_SECONDS = 2
# "None", as far as it can be told from the wake-ups of the driver's own threads.
IDLE_PERCENT = 0.1


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid() gives


def resources(bench: Bench) -> Rows:
    size, before = bench.scaled(20 * GIB), bench.host_mib()
    bench.run("bench-data", "write", "big", size)
    grown = bench.host_mib() - before
    bench.run("bench-data", "check", "big", size)
    yield Row(f"host memory added by writing {size_name(size)}", grown, "MiB", {}, [Target(256)])

    control("alloc a f32 1024", "map a = @i", "sync")
    processes = [bench.server, int(read_keys(".info")["worker"])]
    time.sleep(0.3)
    start = sum(map(cpu_seconds, processes))
    time.sleep(IDLE_SECONDS)
    share = (sum(map(cpu_seconds, processes)) - start) / IDLE_SECONDS
    yield Row("CPU while idle, server and worker", 100 * share, "% core", {}, [Target(IDLE_PERCENT)])


CASES = [Case("footprint", resources, alone=True)]
