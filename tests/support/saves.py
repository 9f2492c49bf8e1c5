"""Saved files, read and written as docs/saved-format.md says and with no code of gpufs's, and trees to save."""

import contextlib
import ctypes
import json
import os
import re
import signal
import stat
import struct
import subprocess
import time
from pathlib import Path
from urllib.parse import unquote_to_bytes

from harness import TMP, ctl, eventually, hold, info, read, view, write

FILE = TMP / "saved"
BLOCK = 65536
START = '{"__metadata__":{"gpufs.version":"%s","gpufs.checksum":"'

xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]


def checksum(data):
    blocks = (data[at : at + BLOCK] for at in range(0, len(data), BLOCK))
    return f"{sum(xxh3(block, len(block), number) for number, block in enumerate(blocks)) % 2**64:016x}"


def unpack(path=FILE):
    """Gives the entries and the tensors, each with its `bytes`, once the header's checksum is seen to be right."""
    file = read(path)
    start = 8 + struct.unpack_from("<Q", file)[0]
    seal = 8 + len(START % 1)
    assert file[seal : seal + 16].decode() == checksum(file[seal + 16 : start])
    tensors = json.loads(file[8:start])
    entries = [json.loads(line) for line in tensors.pop("__metadata__")["gpufs.tree"].split("\n") if line]
    assert file[8:seal].decode() == START % (2 if any("failed" in each for each in entries) else 1)
    for tensor in tensors.values():
        begin, end = tensor["data_offsets"]
        tensor["bytes"] = file[start + begin : start + end]
    return entries, tensors


def path_of(entries, entry):
    above = path_of(entries, entries[entry["parent"]]) + b"/" if entry["parent"] else b""
    return above + unquote_to_bytes(entry["name"])


def saved_bytes(path=FILE):
    return {name: tensor["bytes"] for name, tensor in unpack(path)[1].items()}


def entry(kind, name=None, parent=0, **more):
    made = {"kind": kind, "mode": 0o755, "uid": 0, "gid": 0, "atime": [1, 2], "mtime": [3, 4]}
    made |= {"checksum": checksum(b"data")} if kind == "buffer" else {}
    return made | ({} if name is None else {"parent": parent, "name": name}) | more


def forge(entries, names=(), version=1, dtype="U8"):
    """Writes FILE with good checksums, a top, and a tensor that holds b"data" for each name."""
    tree = "".join(json.dumps(each) + "\n" for each in [entry("directory"), *entries])
    rest = f'","gpufs.tree":{json.dumps(tree)}}}'
    for i, name in enumerate(names):
        rest += f",{json.dumps(name)}:" + json.dumps(
            {"dtype": dtype, "shape": [4], "data_offsets": [4 * i, 4 * i + 4]}
        )
    header = (START % version + checksum(f"{rest}}}".encode()) + rest + "}").encode()
    write(FILE, struct.pack("<Q", len(header)) + header + b"data" * len(names))


def start(*words, uid=None, **options):
    """Another user runs the program through a descriptor, since its folder may be closed to them."""
    with open(os.environ["GPUFS"], "rb") as program:
        options |= {"user": uid, "group": uid, "extra_groups": []} if uid else {}
        return subprocess.Popen(
            ["gpufs", *words],
            executable=f"/proc/self/fd/{program.fileno()}",
            pass_fds=[program.fileno()],
            stderr=subprocess.PIPE,
            errors="replace",
            **options,
        )


def finish(process, cause=None):
    said = process.communicate(timeout=120)[1]
    good = (
        process.returncode == 1 and re.search(cause, said) if cause else (process.returncode, said) == (0, "")
    )
    assert good, (process.args, process.returncode, cause, said)


def save(directory, path=FILE, cause=None, **options):
    finish(start("save", directory, path, **options), cause)


def restore(directory, path=FILE, cause=None, **options):
    finish(start("restore", path, directory, **options), cause)


def restore_with_failed(directory, *names):
    """It succeeds, and names just those."""
    process = start("restore", FILE, directory)
    said = process.communicate(timeout=120)[1]
    named = re.findall(r"^gpufs: warning: (.*) could not be saved, and ", said, re.MULTILINE)
    assert (process.returncode, named) == (0, [f"{directory}/{name}" for name in names]), said


def refused_restore(cause, path=FILE, **options):
    before = sorted(os.listdir())
    restore("refused", path, f"cannot restore {re.escape(str(path))}.*({cause})", **options)
    assert sorted(os.listdir()) == before


def has_begun(process):
    """Returns once a save has its list of names, which comes before the memory that it shares with the server."""
    eventually(lambda: process.poll() is not None or b"memfd:gpufs-save" in read(f"/proc/{process.pid}/maps"))
    assert process.poll() is None, process.communicate()
    return process


@contextlib.contextmanager
def paused_save(directory, busy, cause=None, **options):
    """A save that has its names, and stands still in the turn of `busy`, which must be its first buffer."""
    ctl(hold(busy, 2000, 7))
    saver = has_begun(start("save", directory, FILE, **options))
    time.sleep(0.4)
    saver.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        saver.send_signal(signal.SIGCONT)
    finish(saver, cause)


def portrait(top):
    """All that a save keeps of a tree, as the mount shows it, by each path."""
    seen, firsts = {}, {}

    def look(path, name):
        facts = os.lstat(path)
        seen[name] = [facts.st_mode, facts.st_uid, facts.st_gid, facts.st_atime_ns, facts.st_mtime_ns]
        seen[name] += [facts.st_nlink, facts.st_rdev, firsts.setdefault(facts.st_ino, name)]
        if stat.S_ISLNK(facts.st_mode):
            seen[name].append(os.readlink(path))
        elif stat.S_ISREG(facts.st_mode):
            keys = ("type", "shape", "layout", "memory", "pitch", "reserved")
            seen[name] += [
                read(path),
                len(os.path.basename(path)) > 250 or [info(path).get(key) for key in keys],
            ]
        elif stat.S_ISDIR(facts.st_mode):
            seen[name] += [os.listdir(path), read(view(path, "metadata"))]
            for inner in os.listdir(path):
                look(f"{path}/{inner}", f"{name}/{inner}")

    look(str(top), ".")
    return seen


def assert_alike(got, expected):
    assert got.keys() == expected.keys(), got.keys() ^ expected.keys()
    for name in expected:
        assert got[name] == expected[name], (name, str(got[name])[:600], str(expected[name])[:600])


def pattern(size):
    return bytes(range(251)) * (size // 251) + bytes(range(size % 251))


ODD_MODEL = {
    "__metadata__": {"format": "pt", "note": "100% é"},
    "dense/kernel": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
    "nul\0": {"dtype": "F4", "shape": [2, 3], "data_offsets": [8, 11]},
}


def make_sampler(top):
    """The tree in tests/saved/version-1.safetensors, so it must never change."""
    os.makedirs(f"{top}/sub/empty")
    shaped = {
        "frame": "u8x3 5x4",
        "sub/weights": "bf16 2,3,4",
        "texture": "f32x2 4x3 layout=array",
        "pinned": "i64 7 memory=pinned",
        "managed": "i32 2,2 memory=managed",
        "complex": "c128 ()",
        "roomy": "u16 3x2",
        "nothing": "f32 0,3",
    }
    ctl(*(f"alloc {name} {form}" for name, form in shaped.items()), "reserve roomy 300x4", where=top)
    for name in shaped:
        write(f"{top}/{name}", pattern(os.path.getsize(f"{top}/{name}")))
    for name, size in ("long", BLOCK + 300), ("caf\udce9 100%", 3), ("__metadata__", 1), ('é%41"\n', 2):
        write(f"{top}/{name}", pattern(size))
    header = json.dumps(ODD_MODEL).encode()
    write(f"{top}/.as/model.safetensors", struct.pack("<Q", len(header)) + header + pattern(11))
    os.link(f"{top}/frame", f"{top}/sub/same")
    os.symlink("../caf\udce9 100%", f"{top}/sub/symlink")
    os.link(f"{top}/sub/symlink", f"{top}/linked", follow_symlinks=False)
    os.mkfifo(f"{top}/fifo")
    os.mknod(f"{top}/socket", stat.S_IFSOCK)
    for number, path in enumerate([Path(top), *sorted(Path(top).rglob("*"))]):
        if not path.is_symlink():
            path.chmod((0o1700 if path.is_dir() else 0o600) | number * 11 % 64)
        os.utime(path, ns=(-number * 10**9 - 1, 10**18 + number), follow_symlinks=False)
