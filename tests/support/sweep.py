"""Repeats a piece of work on the test device, each time on a new mount, failing its first call, then its
second, and so on until the work outlasts the countdown."""

import errno
import itertools
import os
import struct
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

__all__ = ["MIB", "Path", "ctl", "gpufs", "noise", "np", "os", "store", "sweep", "sweep_mounting"]

MIB = 1 << 20
WORK = Path(os.environ["BATS_TEST_TMPDIR"])
PLAN = WORK / "plan"
PROGRAM = Path(os.environ["BUILD"], "gpufs-faulty")


def noise(size, seed=0):
    return np.random.default_rng([size, seed]).bytes(size)


def ctl(*commands):
    with open(".ctl", "wb", buffering=0) as file:
        file.write("".join(f"{command}\n" for command in (*commands, "sync")).encode())


def store(name, data, offset=0):
    with open(os.open(name, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
        file.seek(offset)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def gpufs(*words):
    done = subprocess.run([PROGRAM, *words], capture_output=True, text=True)
    if done.returncode:
        assert done.returncode == 1 and done.stderr, done
        raise OSError(errno.EIO, done.stderr)


def arm(countdown, only=""):
    with open(os.open(PLAN, os.O_WRONLY | os.O_CREAT, 0o644), "wb") as plan:
        plan.write(struct.pack("q32s56x", countdown, only.encode()))


def disarm():
    """Gives the name of the call that failed, or nothing."""
    with open(PLAN, "r+b", buffering=0) as plan:
        plan.write(bytes(8))
        return plan.read()[32:].rstrip(b"\0").decode()


def wait_until(condition, what):
    deadline = time.monotonic() + 8
    while not condition():
        assert time.monotonic() < deadline, f"never came true: {what}"
        time.sleep(0.002)


@contextmanager
def mounted():
    """Works in the device's directory. A mount that fails is a ChildProcessError, with what it said."""
    point, said = tempfile.mkdtemp(dir=WORK), WORK / "said"
    with said.open("w") as errors:
        command = [PROGRAM, "mount", point, "-f", "-o", "devices=0:cpu"]
        server = subprocess.Popen(command, env=os.environ | {"GPUFS_FAULTS": str(PLAN)}, stderr=errors)
    try:
        wait_until(lambda: os.path.ismount(point) or server.poll() is not None, "the mount serves")
        if server.returncode is not None:
            raise ChildProcessError(server.returncode, said.read_text())
        os.chdir(f"{point}/0")
        yield
        assert server.poll() is None, "the server died"
    finally:
        os.chdir("/")
        server.terminate()
        if server.wait(20):
            print(f"the server ended with {server.returncode}: {said.read_text()}")
            subprocess.run(["fusermount3", "-uzq", point])
    assert server.returncode == 0


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def remove_all():
    subprocess.check_call(["find", ".", "../cpu", "-mindepth", "1", "-delete"])
    rows = Path("../devices").read_text
    wait_until(lambda: {row.split()[2] for row in rows().splitlines()[1:]} == {"0"}, "all memory is free")


def check_failure(error, call, before, may_change):
    assert error.errno in (errno.EIO, errno.ENOSPC, errno.ENOMEM), error
    log = Path(".log").read_text()
    causes = f"injected failure of {call}", "an earlier write did not reach the device"
    assert any(cause in log for cause in causes), f"{error}, and the log has {log!r}"
    with open(".ctl", "w") as control:
        control.write("reset\n")
    after = contents()
    for name in before.keys() | after.keys():
        if name in may_change:
            kept = may_change[name]
            assert after.get(name, b"")[:kept] == before.get(name, b"")[:kept], f"{name} lost bytes"
        else:
            assert after.get(name) == before.get(name), f"{name} changed"


def attempt(countdown, prepare, work, expected, may_change, only):
    store("small neighbour", noise(100))
    store("large neighbour", noise(MIB + 1))
    prepare()
    before = contents()
    arm(countdown, only)
    try:
        outcome = work()
    except OSError as error:
        outcome = error
    call = disarm()
    try:
        if isinstance(outcome, OSError):
            assert call, outcome
            check_failure(outcome, call, before, may_change)
            work()
        # Work may also succeed in spite of the failure, as when a read-ahead fails.
        after, wanted = contents(), before | expected
        wrong = [name for name in after.keys() | wanted.keys() if after.get(name) != wanted.get(name)]
        assert not wrong, f"wrong bytes in {wrong}, after {outcome or 'success'}"
        remove_all()
    except Exception as error:
        raise AssertionError(f"after call {countdown}, {call or 'none'}, failed: {error!r}") from error
    return call


def sweep(prepare, work, expected=None, may_change=None, reaches=()):
    """Work that fails must give an errno, log the cause and change nothing, and then succeed when repeated.

    `expected` has the files that the work changes, with None for those that it removes. `may_change` has those
    that a failure may leave half done, each with how many of its first bytes must stay. `reaches` names calls
    that the sweep must come to.
    """

    def fail_call(countdown, only=""):
        arm(0)
        with mounted():
            return attempt(countdown, prepare, work, expected or {}, may_change or {}, only)

    failed = set(itertools.takewhile(bool, map(fail_call, itertools.count(1))))
    # A serving thread that starts meanwhile pins its slot, and may take another call's turn.
    failed |= {fail_call(1, name) for name in set(reaches) - failed} - {""}
    assert failed and failed >= set(reaches), f"only {failed} were reached"


def sweep_mounting():
    for countdown in itertools.count(1):
        arm(countdown)
        try:
            with mounted():
                call = disarm()
                store("a", noise(MIB))
                assert contents() == {"a": noise(MIB)}
        except ChildProcessError as error:
            call = disarm()
            assert error.errno == 1 and f"injected failure of {call}" in error.strerror, error
        if not call:
            assert countdown > 2
            return
