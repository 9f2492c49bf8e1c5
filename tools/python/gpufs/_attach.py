"""Attaching one buffer, or a directory of them."""

import errno
import os
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gpufs import _native
from gpufs import _protocol as protocol
from gpufs._buffer import Buffer, flags_for

# Enough for the server, the kernel and the driver each to work on a different buffer.
THREADS = 4
# A directory may be replaced just as it is being attached.
TRIES = 100


class Apart(NamedTuple):
    """A file that did not come with the pack, and where its Buffer belongs."""

    tree: dict[str, Any]
    name: str
    path: str


class Replaced(Exception):
    """A directory was replaced between its listing and the last file that was attached apart."""


def attach(
    path: str | os.PathLike[str], *, readonly: bool = False, copy: bool = False, recursive: bool = False
) -> Any:
    """Gives a Buffer for a file, or a dict of them for a directory."""
    if os.path.isdir(path):
        return attach_tree(os.fspath(path), flags_for(readonly, copy) | protocol.RECURSIVE * recursive)[0]
    return attach_buffer(path, readonly=readonly, copy=copy)


def attach_buffer(path: str | os.PathLike[str], *, readonly: bool = False, copy: bool = False) -> Buffer:
    """Waits for the buffer's queued work, and maps its memory, or a private copy of it."""
    return Buffer(os.fspath(path), readonly=readonly, copy=copy)


def attach_directory(
    path: str | os.PathLike[str], *, readonly: bool = False, copy: bool = False
) -> dict[str, Buffer]:
    """Attaches all of a directory's buffers, or none, and gives them by name. Subdirectories are left out."""
    return attach_tree(os.fspath(path), flags_for(readonly, copy))[0]


def attach_tree(path: str, wants: int, origin: bytes = protocol.NO_ORIGIN) -> tuple[dict[str, Any], str]:
    """Gives the buffers and, for an origin, the directory's metadata."""
    for _ in range(TRIES):
        with suppress(Replaced):
            return _try_tree(path, wants, origin)
    raise OSError(errno.EBUSY, "the directory keeps being replaced", path)


def _try_tree(path: str, wants: int, origin: bytes) -> tuple[dict[str, Any], str]:
    trees: list[dict[str, Any]] = []
    waiting: deque[Apart] = deque()
    controls: dict[str, int] = {}
    try:
        try:
            metadata = _gather(path, wants, origin, {}, trees, waiting, controls)
            _attach_apart(waiting, wants)
        except OSError:
            _check_in_place(controls)
            raise
        _check_in_place(controls)
    except BaseException:
        waiting.clear()
        for tree in trees:
            tree.clear()  # A traceback would keep them attached.
        raise
    for tree in trees:
        ordered = {name: tree[name] for name in sorted(tree)}
        tree.clear()
        tree.update(ordered)
    return trees[0], metadata


def _check_in_place(controls: dict[str, int]) -> None:
    """The kernel never caches a .ctl, and its inode number comes from its directory's."""
    for path, inode in controls.items():
        with suppress(FileNotFoundError):
            if os.stat(path).st_ino == inode:
                continue
        raise Replaced


def _is_in_mount(path: str) -> bool:
    device = os.stat(path).st_dev
    wanted = b"%d:%d" % (os.major(device), os.minor(device))
    lines = Path("/proc/self/mountinfo").read_bytes().split(b"\n")
    return any(b" - fuse.gpufs " in line and line.split(b" ")[2] == wanted for line in lines)


def _list(path: str, wants: int, origin: bytes) -> tuple[list[tuple[int, int, str, str, Any]], int | None]:
    """Gives the entries, and the inode number of the .ctl that gave them."""
    for _ in range(TRIES):
        with suppress(FileNotFoundError), protocol.naming(path), protocol.control_of(path) as control:
            return _native.attach_listing(control, wants | protocol.LISTING, origin), os.fstat(control).st_ino
        if not _is_in_mount(path):
            if wants & protocol.ORIGIN:
                break
            # A folder on the host may hold symlinks to buffers.
            top = (protocol.DIRECTORY, 0, "", "", None)
            return [top, *((protocol.APART, 1, name, name, None) for name in os.listdir(path))], None
    raise OSError(errno.ENOENT, "not a directory on a gpufs device", path)


def _gather(
    top: str,
    wants: int,
    origin: bytes,
    into: dict[str, Any],
    trees: list[dict[str, Any]],
    waiting: deque[Apart],
    controls: dict[str, int],
) -> str:
    """Takes what the server gives at once, and notes the rest."""
    listing, inode = _list(top, wants, origin)
    directories = {1: (into, os.path.join(top, ""))}
    trees.append(into)
    metadata, apart = listing[0][2], []
    for number, (kind, parent, name, file, thing) in enumerate(listing[1:], 2):
        tree, folder = directories[parent]
        if kind != protocol.DIRECTORY and file.startswith(protocol.DRAFT):
            continue
        if name in tree:  # A file was given the name that a tensor came with.
            name = file
        if kind == protocol.DIRECTORY:
            tree[name] = {}
            trees.append(tree[name])
            directories[number] = tree[name], f"{folder}{file}/"
        elif kind == protocol.APART:
            apart.append(Apart(tree, name, folder + file))
        else:
            tree[name] = Buffer._of(folder + file, listing[thing - 1][4] if kind == protocol.LINK else thing)
    listing = thing = None  # type: ignore[assignment]
    if apart and inode:
        controls[os.path.join(top, ".ctl")] = inode
    for each in apart:
        if os.path.isfile(each.path):
            waiting.append(each)
        elif wants & protocol.RECURSIVE and os.path.isdir(each.path) and not os.path.islink(each.path):
            _gather(each.path, wants, origin, each.tree.setdefault(each.name, {}), trees, waiting, controls)
    return metadata


def _attach_apart(waiting: deque[Apart], wants: int) -> None:
    failures: list[Exception] = []
    done: list[tuple[Apart, Buffer]] = []
    readonly, copy = bool(wants & protocol.READONLY), bool(wants & protocol.COPY)

    def work() -> None:
        try:
            while True:
                each = waiting.popleft()
                done.append((each, Buffer(each.path, readonly=readonly, copy=copy)))
        except IndexError:
            pass
        except Exception as error:
            failures.append(error)
            waiting.clear()

    # Daemons, so that Ctrl-C ends a program whose buffers wait for a long kernel.
    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(THREADS, len(waiting)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if failures:
            raise failures[0]
        for each, buffer in done:
            each.tree[each.name] = buffer
    finally:
        done.clear()
