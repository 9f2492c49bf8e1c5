"""Drives processes of tests/programs/program.c, which stand for programs under `gpufs exec`."""

import contextlib
import os
import select
import signal
import subprocess

from harness import DEVICE, MIB, MNT, eventually, info, read, used

HOME = MNT / DEVICE


def rows():
    """The role and the bytes of each process of a program on the device, by pid. One that has just died has 0."""
    table = [line.split() for line in read(MNT / ".processes").decode().splitlines()[1:]]
    mine = [row for row in table if row[2] in ("exec", "asleep") and row[3] == DEVICE]
    return {int(row[0].replace("-", "0")): (row[2], int(row[4])) for row in mine}


def is_empty():
    return not os.listdir(HOME) and not rows() and used() == 0


class Program:
    """Each command of the process is a method, which gives its answer as a list of numbers or raises its errno."""

    def __init__(self, name, run=None, keep=False, idle_ms=0, uid=None):
        self.directory = HOME / name
        arguments = [MNT, DEVICE, name, run or os.urandom(8).hex(), str(int(keep)), str(idle_ms)]
        # Another user may have no way to the build folder.
        program = os.open(f"{os.environ['BUILD']}/test-program", os.O_RDONLY)
        self.process = subprocess.Popen(
            [f"/proc/self/fd/{program}", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=[program],
            **({"user": uid, "group": uid, "extra_groups": []} if uid else {}),
        )
        os.close(program)
        self.pid = self.process.pid
        self.addresses = {}

    def send(self, *words):
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")

    def has_answered(self, seconds=0):
        return bool(select.select([self.process.stdout], [], [], seconds)[0])

    def answer(self):
        assert self.has_answered(60), f"{self.directory.name} does not answer"
        line = self.process.stdout.readline().decode()
        assert line, f"{self.directory.name} ended with {self.process.wait()}"
        code, _, text = line.strip().partition(" ")
        if int(code):
            raise OSError(int(code), text)
        return text

    def __getattr__(self, command):
        def ask(*words):
            self.send(command, *words)
            return [int(word) for word in self.answer().split()]

        return ask

    def make(self, mebibytes, byte):
        """Allocates and fills. It gives the allocation's number in the process, which counts from 0."""
        number, self.addresses[number] = self.allocate(mebibytes * MIB)
        self.write(number, byte)
        return number

    def holds(self, *values):
        assert [self.read(number)[0] for number in range(len(values))] == list(values)

    def export(self, number):
        self.send("export", number)
        return self.answer()

    def take(self, handle):
        self.send("import", handle)
        return int(self.answer().split()[0])

    def files(self):
        return sorted(os.listdir(self.directory), key=lambda name: (len(name), name))

    def resident(self):
        return [info(self.directory / name)["resident"] == "yes" for name in self.files()]

    def role(self):
        return rows()[self.pid][0]

    @contextlib.contextmanager
    def stopped(self):
        os.kill(self.pid, signal.SIGSTOP)
        eventually(lambda: b") T " in read(f"/proc/{self.pid}/stat"))
        try:
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
        eventually(lambda: not {0, self.pid} & rows().keys())

    def end(self):
        self.process.stdin.close()
        assert self.process.wait(60) == 0
        eventually(lambda: not {0, self.pid} & rows().keys())
