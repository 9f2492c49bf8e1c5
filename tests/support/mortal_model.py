"""Does each kind of request again and again, while gpufs-mortal dies at its first checkpoint, then its second, and so on.

A case prepares a new directory, yields, acts, yields, and checks. No file operation may fail or take effect twice.
"""

import contextlib
import errno
import fcntl
import io
import itertools
import mmap
import os
import shutil
import subprocess
import sys

import harness
import numpy as np
from harness import MIB, ctl, equal, errors, get, info, log, noise, opened, put, read, rng, status, write

with opened(os.environ["GPUFS_FATE"]) as fate_file:
    fate = np.frombuffer(mmap.mmap(fate_file, 16), "i8")
GPUFS = os.environ["GPUFS"]
CASES = []


def case(function):
    CASES.append(function)


def npy_of(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@case
def names():
    write("old", "old")
    write("other", "other")
    yield
    os.mkdir("d")
    os.close(os.open("d/a", os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o640))
    os.link("d/a", "b")
    os.symlink("d/a", "s")
    os.mkfifo("p")
    os.rename("other", "old")
    os.chmod("b", 0o604)
    os.utime("b", (5, 7))
    os.unlink("d/a")
    os.rmdir("d")
    yield
    assert (
        sorted(os.listdir()) == ["b", "old", "p", "s"]
        and read("old") == b"other"
        and os.readlink("s") == "d/a"
    )
    facts = os.stat("b")
    assert (facts.st_nlink, facts.st_mode & 0o777, facts.st_mtime) == (1, 0o604, 7)


@case
def appends():
    pieces = [rng.bytes(size) for size in (100, 5000, MIB, MIB + 7)]
    with opened("a", os.O_CREAT | os.O_WRONLY | os.O_APPEND) as file:
        yield
        for piece in pieces:
            assert os.write(file, piece) == len(piece)
        yield
    assert read("a") == b"".join(pieces)


@case
def truncation():
    data = rng.bytes(5 * MIB)
    write("a", data)
    yield
    os.truncate("a", 1000)
    os.truncate("a", 9000)
    yield
    assert read("a") == data[:1000] + bytes(8000)


@case
def copy_and_mapping():
    data = rng.bytes(20000)
    write("a", data)
    with opened("a") as source, opened("b", os.O_CREAT | os.O_RDWR) as target, mmap.mmap(source, 0) as mapped:
        yield
        mapped[:4] = b"mine"
        mapped.flush()
        assert os.copy_file_range(source, target, len(data), 0, 0) == len(data)
        yield
    assert read("b") == b"mine" + data[4:]


@case
def forms_by_copy_and_by_attribute():
    ctl("alloc a f32 5x3", "fill a 2", "alloc smaller u8 4", "alloc larger u8 100")
    os.mknod("early")
    yield
    for name in "new", "smaller", "larger":
        with (
            opened("a", os.O_RDONLY) as source,
            opened(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as target,
        ):
            while os.copy_file_range(source, target, 40 if name == "smaller" else 60):
                pass
    os.setxattr("early", "user.gpufs.form", b"u8 2x2 pitched", os.XATTR_CREATE)
    write("early", b"abcd")
    assert info("early")["extent"] == "2x2"
    os.removexattr("early", "user.gpufs.form")
    yield
    for name in "new", "smaller", "larger":
        assert os.getxattr(name, "user.gpufs.form") == b"f32 5x3 pitched" and read(name) == read("a")
    assert read("early") == b"abcd" and os.listxattr("early") == []


@case
def removed_and_replaced_files_that_are_open():
    old = put("a", noise("u8", 3000))
    write("gone", "still here")
    with opened("a", os.O_RDONLY) as reader, opened("gone") as removed:
        os.unlink("gone")
        start = os.read(reader, 1000)
        write(".as/a.npy", npy_of(np.zeros(5)))
        yield
        rest = os.read(reader, 1000) + os.read(reader, 1000)
        os.pwrite(removed, b"S", 0)
        yield
        assert start + rest == old.tobytes() and os.pread(removed, 99, 0) == b"Still here"


@case
def listing_that_is_being_emptied():
    made = {f"{number:0>200}" for number in range(3)}
    for name in made:
        write(name, "")
    yield
    seen = [entry.name for entry in os.scandir() if not os.unlink(entry)]
    yield
    assert sorted(seen) == sorted(made) and not os.listdir()


@case
def edits():
    start = put("a", noise("u16", (30, 50)), "layout=pitched")
    os.stat("a")
    yield
    write(
        ".ctl",
        "alloc b u16 2,2\nresize a 40,600 fill=3\ncopy a c\nfill b 9\nnote once\nreshape c u8 48000\nsync\n",
    )
    yield
    expected = harness.resized(start, (40, 600), 3)
    assert os.stat("a").st_size == expected.nbytes and log() == ["once"]
    equal(get("a"), expected)
    equal(get("b"), np.full((2, 2), 9))
    assert read("c") == expected.tobytes() and info("c")["type"] == "u8"


@case
def line_in_pieces_and_a_refusal():
    with opened(".ctl", os.O_WRONLY) as control:
        yield
        os.write(control, b"alloc a u8")
        os.write(control, b" 7\nalloc b u8 ")
        with harness.raises(errno.EEXIST):
            os.write(control, b"8\nalloc a u8 1\nalloc c u8 1\n")
        yield
    assert (len(read("a")), len(read("b")), len(errors())) == (7, 8, 1) and not os.path.exists("c")


@case
def kernel():
    put("a", np.array([10], "u4"))
    yield
    with contextlib.suppress(OSError):
        ctl("run ../faults.cu:bump grid=1 block=1 a", "sync")
    yield
    if status()["state"] == "failed":
        assert "server was lost" in errors()[0]
        with harness.raises(errno.EIO):
            read("a")
        ctl("reset")
        assert get("a")[0] in (10, 11)
    else:
        assert get("a")[0] == 11 and not errors()


@case
def graph():
    put("a", np.array([10], "u4"))
    yield
    ctl("begin twice", "run ../faults.cu:bump grid=1 block=1 a", "copy a b", "end")
    yield
    ctl("replay twice 2", "sync", "forget twice")
    assert get("a")[0] == get("b")[0] == 12


@case
def eviction():
    data = put("a", noise("u8", 3 * MIB), "memory=managed")
    yield
    ctl("evict a")
    assert info("a")["resident"] == "no"
    ctl("prefetch a")
    yield
    equal(get("a"), data)
    assert (info("a")["resident"], status()["spilled"]) == ("yes", "0")


@case
def import_in_pieces():
    put("a", np.zeros(3))
    array = np.asfortranarray(noise("f32", (70, 90)))
    data = npy_of(array)
    yield
    with opened(".as/a.npy", os.O_WRONLY) as file:
        for piece in (data[:30], data[30:4000], data[4000:]):
            assert os.write(file, piece) == len(piece)
    yield
    equal(get("a"), array)
    assert not errors()


@case
def import_of_a_directory():
    os.mkdir("from")
    tensors = {name: put(f"from/{name}", noise("i32", 300)) for name in "xy"}
    data = read(".as/from.safetensors")
    write(".as/to.safetensors", data)
    write("to/x", bytes(1200))
    yield
    write(".as/to.safetensors", data)
    yield
    for name, tensor in tensors.items():
        harness.eventually(lambda: np.array_equal(get(f"to/{name}"), tensor))  # noqa: B023


@case
def import_of_a_picture():
    pixels, file = noise("u8", (9, 11)), io.BytesIO()
    harness.Image.fromarray(pixels).save(file, "png")
    yield
    write(".as/a.png", file.getvalue())
    yield
    equal(get("a"), pixels)


@case
def views():
    array = put("a", noise("u8", (40, 50)), "layout=pitched")
    got = {}
    yield
    for kind in ("npy", "png", "info"):
        with opened(f".as/a.{kind}", os.O_RDONLY) as file:
            got[kind] = os.read(file, 20) + os.read(file, MIB)
    yield
    equal(np.load(io.BytesIO(got["npy"])), array)
    equal(harness.picture(io.BytesIO(got["png"])), array)
    assert got["info"].startswith(b"type u8\nshape")


@case
def attach():
    write("a", "x" * 100)
    with opened("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
        client = subprocess.Popen([f"{os.environ['BUILD']}/test-attach", "hold", "a"], stdin=-1, stdout=-1)
        assert client.stdout.readline() == b"attached\n"
        yield
        with opened("a") as other, harness.raises(errno.EAGAIN):
            fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    with harness.raises(errno.EBUSY):
        os.truncate("a", 1)
    write_in_place = ["dd", "of=a", "conv=notrunc", "status=none"]
    subprocess.run(write_in_place, input=b"y" * 100, check=True)
    assert client.communicate()[0].endswith(b"y" * 100)
    harness.eventually(lambda: info("a")["attached"] == "no")


def old_or_new(command, path, old, new):
    done = subprocess.run([GPUFS, *command], capture_output=True, check=False)
    yield
    harness.eventually(lambda: read(path) in ((new,) if done.returncode == 0 else (old, new)))


@case
def put_over_a_file():
    write("a", "old")
    write(harness.TMP / "a", new := rng.bytes(3 * MIB))
    yield
    yield from old_or_new(["put", harness.TMP / "a", "a"], "a", b"old", new)


@case
def load_over_a_directory():
    os.mkdir("from")
    old = put("from/x", noise("u8", 500)).tobytes()
    put("from/y", noise("u8", 700))
    shutil.copyfile(".as/from.safetensors", ".as/model.safetensors")
    write("from/x", new := rng.bytes(500))
    shutil.copyfile(".as/from.safetensors", harness.TMP / "model.safetensors")
    yield
    yield from old_or_new(["load", harness.TMP / "model.safetensors", "model"], "model/x", old, new)
    # The next server tells the kernel of the replacement once it serves. Until then nothing in it can be removed.
    listed = {entry.name: entry.inode() for entry in os.scandir()}
    harness.eventually(lambda: os.stat("model").st_ino == listed["model"])


def holdings():
    return harness.used(), harness.used("cpu"), status()["spilled"], os.statvfs(".").f_ffree


def play(function, checkpoint):
    """Returns whether the server got as far as that checkpoint."""
    os.mkdir("case")
    os.chdir("case")
    steps = function()
    next(steps)
    restarts = int(status()["restarts"])
    fate[0] = checkpoint
    next(steps)
    # Closes are released in the background.
    status()
    reached, fate[0] = fate[0] == 0, 0
    assert next(steps, "over") == "over"
    assert not reached or int(status()["restarts"]) == restarts + 1
    os.chdir("..")
    shutil.rmtree("case")
    return reached


def main(stride):
    harness.kernels("faults.cu")
    before, deaths = holdings(), 0
    for function in CASES:
        for checkpoint in itertools.count(1 + int(rng.integers(stride)), stride):
            try:
                if not play(function, checkpoint):
                    break
                harness.eventually(lambda: holdings() == before, 10)
            except BaseException:
                print(f"in {function.__name__}, at checkpoint {checkpoint}: {log()}", file=sys.stderr)
                raise
            deaths += 1
        assert checkpoint > stride, f"{function.__name__} never met a death"
    print(f"{deaths} deaths")


if __name__ == "__main__":
    main(int(sys.argv[1]))
