"""Does random things to several programs, their files and the server, and compares the mount with a reference:
program_model.py STEPS. The device has SIZE. Each program keeps a thread busy for some of the time, and any may be
killed at any moment."""

import contextlib
import errno
import os
import random
import subprocess
import sys
from dataclasses import dataclass, field

import numpy as np
from harness import MIB, MNT, crash, ctl, eventually, info, raises, read, used, write
from programs import HOME, Program, is_empty

SIZE = 32 * MIB
chance = random.Random(int(os.environ.get("SEED", "1")))


@dataclass(eq=False)
class Memory:
    size: int
    byte: int
    path: str | None = None


@dataclass(eq=False)
class Run:
    name: str
    keep: bool
    made: int = 0


@dataclass(eq=False)
class Process:
    program: Program
    run: Run
    own: dict = field(default_factory=dict)
    imported: dict = field(default_factory=dict)
    working: bool = False

    def memories(self):
        return self.own | self.imported

    def room(self):
        """Its first allocation is its thread's."""
        return (
            SIZE
            - 2 * MIB
            - sum(-(-each.size // (2 * MIB)) * 2 * MIB for each in set(self.memories().values()))
        )


processes, runs = [], iter(range(1 << 30))


def check_file(memory):
    assert read(memory.path) == bytes([memory.byte]) * memory.size, memory


def start(process):
    if len(processes) >= 4:
        return
    run = process.run if process and chance.random() < 0.3 else Run(f"p{next(runs)}", chance.random() < 0.3)
    program = Program(run.name, run.name, run.keep, idle_ms=chance.choice([0, 0, 20]))
    program.allocate(64)
    run.made += 1
    processes.append(Process(program, run))


def allocate(process):
    size = chance.choice([1, 2 * MIB, chance.randint(1, 8 * MIB), chance.randint(1, 24 * MIB)])
    if size > process.room():
        with raises(errno.ENOMEM):
            process.program.allocate(size)
        return
    number, address = process.program.allocate(size)
    process.run.made += 1
    memory = process.own[number] = Memory(
        size, chance.randrange(256), f"{process.run.name}/{process.run.made}"
    )
    assert int(info(memory.path)["address"], 16) == address
    process.program.write(number, memory.byte)


def pick(memories):
    return chance.choice(list(memories.items())) if memories else (None, None)


def free(process):
    number, memory = pick(process.memories())
    if memory:
        process.program.free(number)
        if process.imported.pop(number, None) is None:
            assert not os.path.exists(process.own.pop(number).path)


def store(process):
    number, memory = pick(process.memories())
    if memory:
        memory.byte = chance.randrange(256)
        if number in process.own and chance.random() < 0.4:
            write(memory.path, bytes([memory.byte]) * memory.size)
        else:
            process.program.write(number, memory.byte)


def check(process):
    number, memory = pick(process.memories())
    if number in process.own and chance.random() < 0.5:
        check_file(memory)
    elif memory:
        assert process.program.read(number) == [memory.byte], memory


def share(process):
    other = chance.choice(processes)
    number, memory = pick(other.own)
    if memory and other is not process and memory.size <= process.room():
        process.imported[process.program.take(other.program.export(number))] = memory


def move(process):
    """The processes of one run may not fit together."""
    verb = chance.choice(["evict", "prefetch"])
    try:
        ctl(f"{verb} {process.run.name}")
    except OSError as error:
        assert (verb, error.errno) == ("prefetch", errno.ENOSPC), error
        assert sum(other.run is process.run for other in processes) > 1, error


def work(process):
    if process.working:
        process.program.halt()
    else:
        process.program.work(0, chance.choice([500, 30000]))
    process.working = not process.working


def crowd(process):
    ctl(f"alloc crowd u8 {chance.randint(1, SIZE)} memory=managed")
    os.remove("crowd")


def end(process):
    if chance.random() < 0.5:
        process.program.send(*chance.choice([("touch", 0), ("allocate", process.room() + 1)]))
    process.program.kill()
    processes.remove(process)
    shared = any(other.run is process.run for other in processes)
    for memory in process.own.values():
        if process.run.keep:
            check_file(memory)
        else:
            assert not os.path.exists(memory.path)
    if process.run.keep and not shared:
        subprocess.run(["rm", "-r", process.run.name], check=True)
    assert os.path.exists(process.run.name) == shared


def lose_server(process):
    if "GPUFS_FATE" in os.environ:
        np.memmap(os.environ["GPUFS_FATE"], "i8")[0] = chance.randint(1, 60)
    elif chance.random() < 0.5:
        crash()
    else:
        subprocess.run([os.environ["GPUFS"], "restart", MNT], check=True)


def main(steps):
    os.chdir(HOME)
    weights = {
        start: 4,
        allocate: 8,
        free: 4,
        store: 6,
        check: 8,
        share: 2,
        move: 4,
        work: 1,
        crowd: 1,
        end: 1,
    }
    weights[lose_server] = float(os.environ.get("LOSSES", "1"))
    for step in range(steps):
        action = chance.choices(list(weights), list(weights.values()))[0] if processes else start
        process = chance.choice(processes) if processes else None
        try:
            action(process)
        except BaseException:
            print(f"step {step}: {action.__name__} of {process}", read(MNT / ".processes").decode(), sep="\n")
            raise
    for process in processes:
        if process.working:
            process.program.halt()
        for number, memory in process.memories().items():
            assert process.program.read(number) == [memory.byte], memory
    while processes:
        end(processes[0])
    with contextlib.suppress(AssertionError):
        eventually(is_empty, 10)
    assert is_empty(), (os.listdir(), used())


if __name__ == "__main__":
    main(int(sys.argv[1]))
