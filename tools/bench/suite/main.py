"""The command line, and the order in which the groups run."""

import argparse
import importlib
import os
import platform
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from suite import pinned
from suite.bench import SMALL, Bench, Case, call
from suite.harness import run_case
from suite.measure import GIB
from suite.mounts import Server, roomy_tmpfs
from suite.report import Report
from suite.rows import Row

# A group is the CASES of the module that has its name.
NAMES = (
    "io png view waiting compute drawn load formats models checkpoints managed programs saving restarts "
    "resources growth"
)
GROUPS: dict[str, list[Case]] = {
    name: importlib.import_module(f"suite.{name}").CASES for name in NAMES.split()
}
TMPFS_ROOM = 17 * GIB


def column(text: str) -> tuple[str, Path]:
    name, _, folder = text.rpartition("=")
    if not os.path.isdir(folder):
        raise argparse.ArgumentTypeError(f"{folder!r} is not a folder")
    return name or Path(folder).resolve().name, Path(folder).resolve()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/bench/run",
        description="Mounts gpufs and measures it. A case that fails fails the run; a missed target does not.",
    )
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}, or a case's name (default: all)")
    add("--build", type=Path, default=os.getenv("BUILD", "build"), help="of the programs (default: $BUILD)")
    add("--device", help="such as 0 or cpu (default: the first)")
    add("--small", action="store_true", help=f"use 1/{SMALL} of the data, as on cpu")
    add("--seed", type=int, default=1, help="from which the group `drawn` takes its work (default: 1)")
    add("--only", default="", metavar="REGEX", help="keeps the drawn rows it matches, such as 'large.*sort'")
    add("--beside", type=column, action="append", default=[], metavar="[NAME=]DIR", help="a further column")
    add("--out", type=Path, help="the folder for bench.json and bench.svg (default: BUILD/bench)")
    options = parser.parse_args()
    known = [*GROUPS, *(case.name for cases in GROUPS.values() for case in cases)]
    if unknown := [name for name in options.groups if name not in known]:
        parser.error(f"no group or case is named {unknown[0]!r}: there are {', '.join(known)}")
    if not (options.build / "bench-io").exists():
        parser.error(f"{options.build}/bench-io is missing: `make bench` builds it")
    return options


def describe_machine(program: Path, wanted: str | None) -> dict[str, str]:
    devices = {line.split()[0]: line.split(None, 6)[6] for line in call(program, "devices").splitlines()[1:]}
    device = wanted or next(iter(devices))
    if device not in devices:
        raise SystemExit(f"bench: there is no device {device!r}, only {', '.join(devices)}")
    cores = len(os.sched_getaffinity(0))
    return {"device": device, "name": devices[device], "cores": str(cores), "Linux": platform.release()}


def run_groups(wanted: list[str], bench: Bench, server: Server, report: Report) -> None:
    for group, all_cases in GROUPS.items():
        cases = [case for case in all_cases if not wanted or group in wanted or case.name in wanted]
        if not cases:
            continue
        start = time.monotonic()
        if group in ("view", "compute", "drawn", "load", "formats", "checkpoints", "models"):
            with suppress(ImportError):  # The cases that need it say so.
                importlib.import_module("torch")
        if group in ("io", "load", "checkpoints", "managed", "programs") and not bench.raw:
            for result in run_case(pinned.CASE, bench, server):
                report.add(result)
                if isinstance(result, Row):
                    bench.raw[result.work.split()[-1]] = result.value
        for case in cases:
            for result in run_case(case, bench, server):
                report.add(result)
        print(f"-- {group} took {time.monotonic() - start:.0f} s", flush=True)


def main() -> int:
    options = parse()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("bench: terminated"))
    build = options.build.resolve()
    machine = describe_machine(build / "gpufs", options.device)
    small = options.small or machine["device"] == "cpu"
    machine |= {"sizes": "small" if small else "full", "seed": str(options.seed)}
    report = Report(options.out or build / "bench", machine)
    with roomy_tmpfs(TMPFS_ROOM // (SMALL if small else 1)) as tmpfs:
        point = Path(tempfile.mkdtemp(prefix="gpufs-bench-")).resolve()
        server = Server(build / "gpufs", point, machine["device"])
        try:
            others = dict(options.beside)
            bench = Bench(build, machine["device"], small, tmpfs / "case", others, options.seed, options.only)
            run_groups(options.groups, bench, server, report)
        finally:
            server.stop()
            point.rmdir()
    print(report.summary())
    return 1 if report.failures() else 0
