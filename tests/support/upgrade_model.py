"""Fills an earlier release's mount, passes its contents to today's program, and checks them.

Each case runs in a directory of its own. It makes things up to its `yield`, and checks them after it.
"""

import ctypes
import errno
import fcntl
import io
import json
import mmap
import os
import shutil
import stat
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import (
    ANN,
    BOB,
    DEVICE,
    LAYOUTS,
    MIB,
    MNT,
    TMP,
    crash,
    ctl,
    equal,
    errors,
    eventually,
    get,
    hold,
    info,
    kernels,
    log,
    noise,
    opened,
    picture,
    put,
    raises,
    read,
    refused,
    rng,
    server,
    status,
    used,
    write,
)
from PIL import Image

Case = Iterator[None]
TODAY = os.environ["GPUFS"]
RELEASE = Path(os.environ["RELEASE"]) / "build"
SIZES = {
    "u8": 1, "i8": 1, "u16": 2, "i16": 2, "u32": 4, "i32": 4, "u64": 8, "i64": 8, "f16": 2, "bf16": 2, "f32": 4, "f64": 8,
    "bool": 1, "c64": 8, "c128": 16, "f8e4m3": 1, "f8e5m2": 1, "f8e4m3z": 1, "f8e5m2z": 1, "f8e8m0": 1,
    "f6e2m3x4": 3, "f6e3m2x4": 3, "f4e2m1x2": 1, "u8x3": 3, "f16x2": 4, "f32x4": 16,
}  # fmt: skip


def run(program: str | Path, *words: str | Path) -> None:
    subprocess.run([program, *words], check=True, timeout=120)


def safetensors(arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> bytes:
    header: dict[str, object] = {"__metadata__": metadata}
    body = b""
    for name, array in arrays.items():
        span = [len(body), len(body) + array.nbytes]
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": span}
        body += array.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def header_of(path: str) -> dict:
    data = read(path)
    return json.loads(data[8 : 8 + struct.unpack_from("<Q", data)[0]])


def npy(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def types() -> Case:
    data = {name: rng.bytes(15 * size) for name, size in SIZES.items()} | {"bool": b"\0\1\1" * 5}
    for name, content in data.items():
        ctl(f"alloc {name} {name} 3,5")
        write(name, content)
    yield
    for name, content in data.items():
        assert (info(name)["type"], read(name)) == (name, content), name


def shapes() -> Case:
    sizes = [(), (0,), (7,), (2, 0, 3), (2, 1, 2, 3, 1, 2, 3, 2), (5 * MIB // 2,)]
    arrays = [put(f"a{index}", noise("i16", shape)) for index, shape in enumerate(sizes)]
    plain = {f"plain{size}": rng.bytes(size) for size in (0, 1, 300, 70_000, MIB, 3 * MIB + 1)}
    for name, content in plain.items():
        write(name, content)
    roomy = put("roomy", noise("f32", (30, 70)), "layout=pitched")
    ctl("reserve roomy 100,700", "sync")
    pitch = info("roomy")["pitch"]
    yield
    for index, array in enumerate(arrays):
        equal(get(f"a{index}"), array)
    for name, content in plain.items():
        with open(name, "ab") as file:
            file.write(b"more")
        assert read(name) == content + b"more", name
    equal(get("roomy"), roomy)
    assert info("roomy")["pitch"] == pitch and int(pitch) >= 2800


def layouts_and_memories() -> Case:
    kinds = [(layout, memory) for layout in LAYOUTS for memory in ("device", "pinned", "managed")]
    kinds.remove(("array", "pinned"))
    arrays = {
        (layout, memory): put(
            f"{layout}_{memory}", noise("u16", (30, 70)), f"layout={layout} memory={memory}"
        )
        for layout, memory in kinds
    }
    yield
    for (layout, memory), array in arrays.items():
        name = f"{layout}_{memory}"
        assert (info(name)["layout"], info(name)["memory"]) == (layout, memory), info(name)
        equal(get(name), array, name)
    ctl("map total:u32 = " + " + ".join(f"{layout}_{memory}" for layout, memory in kinds))
    equal(get("total"), sum(array.astype("u4") for array in arrays.values()))


def names_and_attributes() -> Case:
    odd = os.fsdecode(b"odd \xff%\n")
    os.makedirs("deep/er/still")
    write(f"deep/er/{odd}", "text")
    os.link(f"deep/er/{odd}", "link")
    os.symlink("deep/er", "symlink")
    os.mkfifo("fifo")
    os.mknod("socket", stat.S_IFSOCK | 0o600)
    os.chmod("link", 0o640)
    os.chmod("deep", 0o1750)
    if os.geteuid() == 0:
        os.chown("link", ANN, BOB)
    names = ["deep", "link", "symlink", "fifo", "socket"]
    for name in names:
        os.utime(name, ns=(10**18 + 1, -(10**15) + 2), follow_symlinks=False)
    yield
    modes = [os.lstat(name).st_mode for name in names]
    assert [stat.filemode(mode)[0] for mode in modes] == list("d-lps"), modes
    assert [stat.S_IMODE(mode) for mode in modes[:2]] == [0o1750, 0o640]
    assert {os.lstat(name).st_mtime_ns for name in names} == {-(10**15) + 2}
    link = os.stat("link")
    assert (link.st_nlink, link.st_atime_ns) == (2, 10**18 + 1)
    assert os.geteuid() != 0 or (link.st_uid, link.st_gid) == (ANN, BOB)
    assert os.path.samefile("link", f"symlink/{odd}") and read("link") == b"text"
    assert sorted(os.listdir()) == sorted(names) and os.listdir("deep/er/still") == []


def packs() -> Case:
    arrays = {"w": noise("f32", (700, 900)), "b": noise("f32", 5), "odd/name": noise("f32", (2, 3))}
    source = TMP / "model.safetensors"
    write(source, safetensors(arrays, {"made": "here"}))
    run(RELEASE / "gpufs", "load", source, "loaded")
    run(RELEASE / "gpufs", "load", "--managed", source, "managed")
    shutil.copyfile(source, ".as/imported.safetensors")
    ctl("evict managed", "sync")
    yield
    for folder in ("loaded", "managed", "imported"):
        header = header_of(f".as/{folder}.safetensors")
        assert header.pop("__metadata__") == {"made": "here"} and set(header) == set(arrays), header
        equal(get(f"{folder}/w"), arrays["w"])
        equal(get(f"{folder}/b"), arrays["b"])
    assert info("managed/w")["memory"] == "managed"
    moved = status()["bytes_in"]
    run(TODAY, "load", source, "loaded")
    assert status()["bytes_in"] == moved, "a model that is as it was loaded is loaded again"
    shutil.copyfile(source, ".as/imported.safetensors")


def evicted() -> Case:
    arrays = {
        "small": put("small", noise("u8", 99), "memory=managed"),
        "large": put("large", noise("u8", 3 * MIB)),
    }
    ctl("evict small", "evict large", "sync")
    yield
    for name, array in arrays.items():
        assert info(name)["resident"] == "no"
        equal(get(name), array)
        ctl(f"prefetch {name}", "sync")
        assert info(name)["resident"] == "yes"
        equal(get(name), array)


def failures() -> Case:
    kernels("faults.cu")
    ctl("alloc out u32 1", "note a line", "sync")
    refused("fill missing 1", errno.ENOENT)
    ctl(hold("out"), f"kill {os.geteuid()}")
    eventually(lambda: status()["state"] == "failed")
    lines = log()
    yield
    assert log() == lines and "a line" in lines and len(errors()) > 1, log()
    assert status()["state"] == "failed"
    with raises(errno.EIO):
        read("out")
    ctl("reset", "fill out 5")
    equal(get("out"), [5])


def graphs_and_events() -> Case:
    ctl("alloc a i32 4", "begin step", "map a = a + @i", "end", "record start", "replay step 2", "sync")
    os.rename("a", "renamed")
    ctl("alloc b i32 2", "begin unfinished", "fill b 7")
    yield
    assert status()["state"] == "capturing"
    ctl("end", "replay unfinished", "replay step 3", "record stop", "elapsed start stop")
    equal(get("renamed"), [0, 5, 10, 15])
    equal(get("b"), [7, 7])
    assert log()[-1].startswith("elapsed start stop "), log()


def open_files() -> Case:
    data = rng.bytes(3 * MIB)
    for name in ("removed", "replaced", "mapped"):
        write(name, data)
    image = put("image", noise("u8", (300, 300)))
    removed, replaced = os.open("removed", os.O_RDONLY), os.open("replaced", os.O_RDONLY)
    os.unlink("removed")
    start = os.read(replaced, 100)
    write(TMP / "other", "other")
    run(RELEASE / "gpufs", "put", TMP / "other", "replaced")
    locked = os.open("mapped", os.O_RDWR)
    fcntl.flock(locked, fcntl.LOCK_EX)
    mapping = mmap.mmap(locked, 0)
    mapping[:3] = b"old"
    control = os.open(".ctl", os.O_WRONLY)
    os.write(control, b"alloc finished u")
    views = {kind: os.open(f".as/image.{kind}", os.O_RDONLY) for kind in ("npy", "png", "txt")}
    heads = {kind: os.read(descriptor, 50) for kind, descriptor in views.items()}
    yield
    with open(removed, "rb") as first, open(replaced, "rb") as second:
        assert first.read() == data and start + second.read() == data and read("replaced") == b"other"
    with opened("mapped") as again, raises(errno.EWOULDBLOCK):
        fcntl.flock(again, fcntl.LOCK_EX | fcntl.LOCK_NB)
    mapping[-3:] = b"new"
    mapping.flush()
    mapping.close()
    os.close(locked)
    assert read("mapped") == b"old" + data[3:-3] + b"new"
    os.write(control, b"16 3\n")
    os.close(control)
    assert info("finished")["type"] == "u16"
    for kind, load in (("npy", np.load), ("png", picture), ("txt", np.loadtxt)):
        with open(views[kind], "rb") as view:
            equal(load(io.BytesIO(heads[kind] + view.read())), image, kind)


def open_status_files() -> Case:
    """Each is opened again through a descriptor, which takes the node that the earlier release made."""
    ctl("alloc a u8 1", "note a line", "sync")
    words = {
        MNT / "devices": b"MEMORY", MNT / "help": b"matmul", MNT / "metrics": b"gpufs_files", MNT / ".options": b"mountpoint",
        MNT / ".processes": b"PID", ".info": b"restarts", ".log": b"a line", ".ctl": b"matmul", ".as/a.info": b"layout",
    }  # fmt: skip
    files = {name: os.open(name, os.O_RDONLY) for name in words}
    views = os.open(".as", os.O_RDONLY)
    for index in range(3000):
        os.symlink("a", f"name{index}")
    listing = os.scandir()
    seen = [next(listing).name]
    yield
    for name, descriptor in files.items():
        assert words[name] in read(f"/proc/self/fd/{descriptor}") and words[name] in os.read(
            descriptor, MIB
        ), name
        os.close(descriptor)
    assert os.stat("a.npy", dir_fd=views).st_size > 0
    os.close(views)
    assert sorted(seen + [entry.name for entry in listing]) == sorted(
        ["a"] + [f"name{i}" for i in range(3000)]
    )


def imports() -> Case:
    array, image, png = noise("f32", (900, 700)), noise("u8", (200, 300)), io.BytesIO()
    Image.fromarray(image).save(png, "PNG")
    cuts = {
        "header.npy": (npy(array), 20),
        "body.npy": (npy(array), MIB + 5),
        "swapped.npy": (npy(array.astype(">f4")), MIB),
        "whole.npy": (npy(array), len(npy(array))),
        "tensors.safetensors": (safetensors({"a": array, "b": array + 1}, {}), 3 * MIB),
        "image.png": (png.getvalue(), 5000),
        "table.txt": (b"1 2\n3 4\n", 5),
    }
    files = {name: os.open(f".as/{name}", os.O_WRONLY | os.O_CREAT) for name in cuts}
    for name, (data, cut) in cuts.items():
        assert os.write(files[name], data[:cut]) == cut
    yield
    for name, (data, cut) in cuts.items():
        assert os.write(files[name], data[cut:]) == len(data) - cut
        os.close(files[name])
    for name in ("header", "body", "swapped", "whole", "tensors/a"):
        equal(get(name), array, name)
    equal(get("tensors/b"), array + 1)
    equal(get("image"), image)
    equal(get("table"), [[1, 2], [3, 4]])


def can_resize(name: str) -> bool:
    try:
        ctl(f"resize {name} 9000000")
    except OSError as error:
        assert error.errno == errno.EBUSY, error
        return False
    return True


def attached() -> Case:
    library = ctypes.CDLL(str(RELEASE / "libgpufs.so"))
    buffers = {name: ctypes.POINTER(ctypes.c_void_p)() for name in ("first", "second")}
    for name, buffer in buffers.items():
        put(name, np.arange(100, dtype="u1"))
        assert library.gpufs_attach(name.encode(), ctypes.byref(buffer)) == 0
    yield
    assert not can_resize("first") and not can_resize("second")
    library.gpufs_detach(buffers["first"])
    eventually(lambda: can_resize("first"))
    assert not can_resize("second")
    if DEVICE == "cpu":
        ctypes.memset(buffers["second"][0], 9, 2)
        equal(get("second")[:4], [9, 9, 2, 3])
    library.gpufs_detach(buffers["second"])
    eventually(lambda: can_resize("second"))


def mount_options() -> Case:
    run(RELEASE / "gpufs", "mount", MNT, "-o", "remount,size=900M")
    yield
    assert status()["size"] == str(900 * MIB)


SAVED = [types, shapes, layouts_and_memories, names_and_attributes, packs]
LIVE = [mount_options, failures, evicted, graphs_and_events, attached, open_status_files, open_files, imports]


def main(how: str) -> None:
    top = Path.cwd()
    cases = {case.__name__: case() for case in (SAVED if how == "restore" else SAVED + LIVE)}
    for name, case in cases.items():
        os.mkdir(top / name)
        os.chdir(top / name)
        next(case)
    os.chdir("/")

    if how == "restore":
        run(RELEASE / "gpufs", "save", top, TMP / "saved")
        shutil.rmtree(top)
    os.unlink(os.environ["INSTALLED"])
    os.symlink(TODAY, os.environ["INSTALLED"])
    run(TODAY, "restart", MNT)
    assert os.path.samefile(f"/proc/{server()}/exe", TODAY)
    if how == "crash":
        crash()
    if how == "restore":
        run(TODAY, "restore", TMP / "saved", top)

    for name, case in reversed(cases.items()):
        os.chdir(top / name)
        next(case, None)
    os.chdir("/")
    shutil.rmtree(top)
    eventually(lambda: used() == used("cpu") == 0)


main(sys.argv[1])
