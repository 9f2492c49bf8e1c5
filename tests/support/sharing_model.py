"""Several users share buffers, while their work is killed and reset. Afterwards each has all of every quota back.

A *family* is one process that acts as each user in turn, and knows every byte and every right. *Racers* are a process
each, and all work on the same names, so they know only which bytes cannot be there.
"""

import contextlib
import io
import mmap
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from errno import EACCES, EBUSY, EFBIG, EINVAL, EIO, ENOENT, ENOMEM, ENOSPC, EPERM, ESTALE

import harness
import numpy as np
from harness import ANN, BOB, EVICTING, MIB, ctl, hold, opened, raises, read, user, write

USERS = (ANN, BOB, BOB + 1)
FAMILIES, RACERS = 2, 6
MODES = (0o600, 0o622, 0o644, 0o644, 0o666, 0o666, 0o666)
RACED = ("x", "y", "m/files/x", "m/files/y", "m/files/z") if EVICTING else ("x", "y", "z")
READ, WRITE = 4, 2
SOURCE = "../faults.cu"
RUN = f"run {SOURCE}:{{}} grid=1 block=1"
steps = np.frombuffer(mmap.mmap(-1, 8 * (FAMILIES + RACERS)), "i8")
tools = tempfile.TemporaryDirectory()


def attach_and_store(uid, name, data):
    words = [f"{tools.name}/test-attach", "store", name]
    done = subprocess.run(
        words, input=data, user=uid, group=uid, extra_groups=[], capture_output=True, check=False
    )
    if done.returncode:
        raise OSError(getattr(harness.errno, done.stderr.split(b": ")[1].decode()), done.stderr)


def load(uid, contents, mode):
    """Makes the directory `m`, whose plain `files` are one pack."""
    with tempfile.TemporaryDirectory(dir=tools.name) as source:
        os.chmod(source, 0o755)
        write(f"{source}/none.safetensors", (2).to_bytes(8, "little") + b"{}")
        for name, data in contents.items():
            write(f"{source}/{name}", data)
        words = [f"{tools.name}/gpufs", "load", source, "m"]
        done = subprocess.run(words, user=uid, group=uid, extra_groups=[], capture_output=True, check=False)
    assert done.returncode in (0, 1), done
    if done.returncode:
        raise OSError(ENOSPC if b"no room" in done.stderr else EPERM, done.stderr)
    for folder in "m", "m/files":
        os.chmod(folder, 0o777)
    for name in contents:
        os.chmod(f"m/files/{name}", mode)


def copy_range(source, target, size):
    with opened(source, os.O_RDONLY) as old, opened(target, os.O_WRONLY) as new:
        return os.copy_file_range(old, new, size)


def any_size(dice):
    return dice.randrange(4, dice.choice((300, 5000, 5000, MIB, 5 * MIB)))


@dataclass(eq=False)
class File:
    data: bytearray
    uid: int
    mode: int = 0o644

    def allows(self, uid, rights):
        return uid == self.uid or self.mode & rights == rights


class Family:
    """Each step does one thing as one user, and then the same to the model. Most do not wait for queued work."""

    def __init__(self, dice):
        self.dice, self.files, self.kept = dice, {}, []
        for uid in USERS:
            with user(uid):
                ctl(f"alloc busy{uid} u32 1")

    def step(self):
        uid, name, other = self.dice.choice(USERS), *self.dice.sample("abcd", 2)
        kind, rights = self.dice.choice(self.STEPS) if name in self.files else (Family.create, 0)
        file = self.files.get(name)
        try:
            with user(uid), contextlib.nullcontext() if not file or file.allows(uid, rights) else Refusal():
                kind(self, uid, name, file, other)
        except OSError as error:
            if error.errno != EIO and not (EVICTING and error.errno == ENOSPC):
                raise
            self.start_again()
            return False
        except AssertionError:
            # On a slow machine an owner may wait so long that another user's write is left out.
            if not any("owner of a buffer" in line for line in self.start_again()):
                raise
            return False
        return True

    def start_again(self):
        """Returns what was logged."""
        lines = []
        for uid in USERS:
            with user(uid):
                with contextlib.suppress(OSError):
                    ctl("sync")
                ctl("reset")
                lines += harness.errors()[-1:]
                write(f"busy{uid}", bytes(4))
        while self.kept:
            os.close(self.kept.pop()[0])
        shutil.rmtree("m", ignore_errors=True)
        for name in os.listdir():
            if not name.startswith("busy"):
                os.remove(name)
        self.files.clear()
        return lines

    def create(self, uid, name, *_):
        file = File(bytearray(self.dice.randbytes(any_size(self.dice))), uid, self.dice.choice(MODES))
        write("new", file.data)
        os.chmod("new", file.mode)
        os.rename("new", name)
        self.files[name] = file

    def pack(self, uid, *_):
        """Another user can map a whole pack only while its own directory still has every name."""
        os.seteuid(0)
        shutil.rmtree("m", ignore_errors=True)
        contents = {name: self.dice.randbytes(any_size(self.dice)) for name in self.dice.sample("abcd", 3)}
        mode, give_name = self.dice.choice(MODES), self.dice.choice((os.link, os.rename))
        load(uid, contents, mode)
        for name, data in contents.items():
            give_name(f"m/files/{name}", "new")
            os.rename("new", name)
            self.files[name] = File(bytearray(data), uid, mode)

    def evict(self, _, name, *__):
        ctl(f"evict {name}")

    def prefetch(self, _, name, *__):
        ctl(f"prefetch {name}")

    def remove(self, _, name, *__):
        os.remove(name)
        del self.files[name]

    def rename(self, _, name, __, other):
        os.rename(name, other)
        self.files[other] = self.files.pop(name)

    def chmod(self, _, name, file, __):
        os.seteuid(0)
        os.seteuid(file.uid)
        file.mode = self.dice.choice(MODES)
        os.chmod(name, file.mode)

    def chown(self, uid, name, file, _):
        os.seteuid(0)
        os.chown(name, uid, -1)
        file.uid = uid

    def stall(self, uid, *_):
        ctl(hold(f"busy{uid}", self.dice.choice((5, 20, 130)), source=SOURCE))

    def check(self, _, name, file, __):
        assert read(name) == file.data

    def view(self, _, name, file, __):
        assert np.load(io.BytesIO(read(f".as/{name}.npy"))).tobytes() == file.data

    def stats(self, _, name, file, __):
        assert harness.stats(name)["sum"] == np.frombuffer(file.data, "u1").sum()

    def keep_open(self, _, name, file, __):
        self.kept.append((os.open(name, os.O_RDONLY), file))
        descriptor, file = self.kept[0]
        assert os.pread(descriptor, 8 * MIB, 0) == file.data
        if len(self.kept) > 2:
            os.close(self.kept.pop(0)[0])

    def overwrite(self, _, name, file, __):
        at, data = self.dice.randrange(len(file.data)), self.dice.randbytes(self.dice.randrange(1, 5000))
        with opened(name, os.O_WRONLY) as descriptor:
            os.pwrite(descriptor, data, at)
        file.data[at : at + len(data)] = data

    def resize(self, _, name, file, __):
        size = any_size(self.dice)
        if self.dice.random() < 0.5:
            os.truncate(name, size)
        else:
            ctl(f"resize {name} {size}")
        file.data[:] = file.data[:size].ljust(size, b"\0")

    def fill(self, _, name, file, __):
        value = self.dice.randrange(256)
        ctl(f"fill {name} {value}")
        file.data[:] = bytes([value]) * len(file.data)

    def bump(self, _, name, file, __):
        ctl(f"{RUN.format('bump')} {name}")
        np.frombuffer(file.data, "u4", 1)[:] += 1

    def attach(self, uid, name, file, _):
        os.seteuid(0)
        data = self.dice.randbytes(4)
        attach_and_store(uid, name, data)
        file.data[:4] = data

    def copy(self, uid, name, file, other):
        if self.files.pop(other, None):
            os.remove(other)
        ctl(f"copy {name} {other}")
        self.files[other] = File(file.data.copy(), uid, file.mode & 0o044 | 0o600)

    def copy_start(self, uid, name, file, other):
        if other not in self.files or not self.files[other].allows(uid, READ | WRITE):
            self.create(uid, other)
        if self.dice.random() < 0.5:
            assert copy_range(name, other, 4) == 4
        else:
            ctl(f"{RUN.format('late_copy')} {name} {other} 2")
        self.files[other].data[:4] = file.data[:4]

    def overtake(self, uid, name, file, other):
        """A copy is queued between two of the owner's writes, for long enough to be moved out of their way."""
        os.seteuid(0)
        with user(file.uid):
            ctl(hold(f"busy{file.uid}", 120, source=SOURCE))
            self.fill(file.uid, name, file, other)
        with user(uid):
            ctl(hold(f"busy{uid}", 250, source=SOURCE))
            self.copy(uid, name, file, other)
        with user(file.uid):
            self.overwrite(file.uid, name, file, other)
        assert read(other) == self.files[other].data

    STEPS = (
        *((kind, 0) for kind in (create, remove, rename, chmod, chmod, chown, stall, stall)),
        *(
            (kind, READ)
            for kind in (
                overtake,
                check,
                check,
                check,
                view,
                stats,
                keep_open,
                copy,
                copy,
                copy_start,
                copy_start,
            )
        ),
        *((kind, WRITE) for kind in (overwrite, overwrite, resize, resize, fill)),
        *((kind, READ | WRITE) for kind in (bump, bump, attach)),
        *EVICTING * ((pack, 0), (evict, WRITE), (evict, WRITE), (evict, WRITE), (prefetch, READ)),
    )


class Refusal:
    """Expects EACCES, or the EIO of a stream that has failed."""

    def __enter__(self):
        pass

    def __exit__(self, _, error, __):
        assert error, "it was allowed"
        return getattr(error, "errno", 0) == EACCES


class Racer:
    """Shared buffers hold only zeros and bytes from 128. A private one, in the same slabs, holds only others."""

    def __init__(self, dice, uid):
        self.dice, self.uid, self.private = dice, uid, f"private{os.getpid()}"

    def step(self):
        secret = bytes([self.dice.randrange(1, 128)]) * self.dice.randrange(1, 5000)
        with user(self.uid):
            write(self.private, secret)
        try:
            self.race(*self.dice.sample(RACED, 2), self.dice.randrange(128, 256), any_size(self.dice))
        except OSError as error:
            if error.errno not in (EACCES, EBUSY, EFBIG, EINVAL, EIO, ENOENT, ENOSPC, EPERM, ESTALE):
                raise
            with user(self.uid):
                if harness.status()["state"] == "failed":
                    ctl("reset")
        assert read(self.private) == secret
        os.remove(self.private)
        return True

    def race(self, name, other, value, size):
        def check(data):
            values = np.frombuffer(data, "u1")
            assert not ((values > 0) & (values < 128)).any()

        def replace():
            write(f"new{os.getpid()}", bytes([value]) * size)
            os.chmod(f"new{os.getpid()}", 0o666)
            os.rename(f"new{os.getpid()}", name)

        def import_array():
            file = io.BytesIO()
            np.save(file, np.full(size, value, "u1"))
            write(harness.view(name, "npy"), file.getvalue())

        def read_part():
            with opened(name, os.O_RDONLY) as descriptor:
                for _ in range(3):
                    check(os.read(descriptor, 200000))

        def append():
            with opened(name, os.O_WRONLY | os.O_APPEND) as descriptor:
                os.write(descriptor, bytes([value]) * (size % 5000))

        as_root = (
            lambda: os.chown(name, self.dice.choice(USERS), -1),
            lambda: os.chmod(name, self.dice.choice(MODES)),
            lambda: os.chmod(name, 0o666),
            lambda: attach_and_store(self.uid, name, b""),
        )
        as_user = (
            *(replace, replace, import_array, read_part, read_part, append),
            lambda: os.remove(name) if self.dice.random() < 0.3 else os.rename(name, other),
            lambda: os.truncate(name, size),
            lambda: copy_range(name, other, size),
            lambda: check(read(name)),
            lambda: check(read(harness.view(name, "npy"))[128:]),
            lambda: os.stat(harness.view(name, "png")) if os.stat(name).st_size < 10000 else None,
            lambda: harness.stats(name),
            lambda: ctl(f"resize {name} {size} fill={value}"),
            lambda: ctl(f"shrink {name}"),
            lambda: ctl(f"fill {name} {value}"),
            lambda: ctl(f"copy {name} {other} size=4"),
            lambda: ctl(hold(f"ptr:{name}", self.dice.choice((0, 0, 0, 70)), value * 0x01010101, SOURCE)),
            lambda: ctl(f"{RUN.format('late_copy')} ptr:{name} ptr:{other} 0"),
            lambda: ctl("reset" if self.dice.random() < 0.1 else "sync"),
        )
        if EVICTING:
            as_root += (lambda: load(self.uid, dict.fromkeys("xyz", bytes([value]) * size), 0o666),)
            moves = f"evict {name}", f"prefetch {name}", "evict m", "prefetch ."
            as_user += 4 * (lambda: ctl(self.dice.choice(moves)),)
        action = self.dice.choice(as_root + as_user)
        with contextlib.nullcontext() if action in as_root else user(self.uid):
            action()


def take_part(index, seed, deadline):
    dice = random.Random(seed)
    os.chdir(f"family{index}" if index < FAMILIES else "race")
    actor = Family(dice) if index < FAMILIES else Racer(dice, USERS[index % len(USERS)])
    while time.monotonic() < deadline or steps[index] < 30:
        signal.alarm(120)
        steps[index] += actor.step()


def count_until(code, take):
    count = 0
    with raises(code):
        while True:
            take(count)
            count += 1
    return count


def room_of(uid):
    """How much of each quota is left, found by taking it all."""
    os.mkdir("probe")
    os.chmod("probe", 0o777)
    with user(uid), contextlib.ExitStack() as files:
        ctl("sync", where="probe")
        room = [os.statvfs(".").f_ffree]
        room += [count_until(ENOSPC, lambda n: ctl(f"alloc b{n} u8 {2 * MIB}", where="probe"))]
        for size in 4000, 64, 1:
            room += [count_until(ENOMEM, lambda n, size=size: os.symlink("x" * size, f"probe/{size}-{n}"))]
        for path, flags in ("probe/.ctl", os.O_WRONLY), ("probe/b0", os.O_RDONLY):
            room += [count_until(ENOMEM, lambda _, how=(path, flags): files.enter_context(opened(*how)))]
    shutil.rmtree("probe")
    return room


def everything_held():
    """Idle workers go first, with their descriptors."""
    ctl("kill all")
    harness.eventually(lambda: not harness.children(harness.server()))
    rooms = [room_of(uid) for uid in USERS]
    ctl("prefetch .")
    return rooms, harness.used(), harness.status()["spilled"], harness.descriptors(harness.server())


def compile_kernels():
    os.mkdir("warm")
    os.chmod("warm", 0o777)
    for uid in USERS:
        with user(uid):
            write(f"warm/{uid}", bytes(4))
            lines = f"{RUN.format('bump')} {uid}", f"{RUN.format('late_copy')} {uid} {uid} 0"
            ctl(*lines, hold(uid, 0, source=SOURCE), "sync", where="warm")
            harness.stats(f"warm/{uid}")
    shutil.rmtree("warm")


def main(seconds):
    os.umask(0o022)
    os.chmod(tools.name, 0o755)
    for name in "gpufs", "test-attach", "libgpufs.so.0":
        shutil.copy(f"{os.environ['BUILD']}/{name}", tools.name)
    harness.kernels("faults.cu")
    compile_kernels()
    before, folders = everything_held(), [*(f"family{index}" for index in range(FAMILIES)), "race"]
    for folder in folders:
        os.mkdir(folder)
        os.chmod(folder, 0o777)
    deadline = time.monotonic() + seconds
    seeds = harness.rng.integers(1 << 32, size=len(steps)).tolist()
    actors = [harness.fork(take_part, index, seed, deadline) for index, seed in enumerate(seeds)]
    while time.monotonic() < deadline:
        time.sleep(1)
        ctl(f"kill {harness.rng.choice(USERS)}")
    harness.join(*actors)
    for folder in folders:
        shutil.rmtree(folder)
    for _ in range(3):
        if (after := everything_held()) == before:
            break
    print(f"{steps[:FAMILIES].sum()} exact steps and {steps[FAMILIES:].sum()} racing ones")
    assert after == before, (before, after)


if __name__ == "__main__":
    main(float(sys.argv[1]))
