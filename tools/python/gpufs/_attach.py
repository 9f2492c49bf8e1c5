"""Attaching one buffer, or a directory of them."""

import errno
import os
import threading
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from gpufs import _native
from gpufs import _protocol as protocol
from gpufs._buffer import Buffer, flags_for

# Enough for the server, the kernel and the driver each to work on a different buffer.
THREADS = 4
# A directory may be replaced just as it is being attached.
TRIES = 100
SUBDIRECTORIES = protocol.RECURSIVE | protocol.NESTED


class Tree(dict[str, Any]):
    """A directory's buffers and subdirectories, by name."""

    metadata = ""  # as JSON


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
    """Gives a Buffer for a file, or a dict of them for a directory, which is nested as it was published.

    With `recursive`, every subdirectory is a nested dict.
    """
    if os.path.isdir(path):
        depth = protocol.RECURSIVE if recursive else protocol.NESTED
        return attach_tree(os.fspath(path), flags_for(readonly, copy) | depth)
    return attach_buffer(path, readonly=readonly, copy=copy)


def attach_buffer(path: str | os.PathLike[str], *, readonly: bool = False, copy: bool = False) -> Buffer:
    """Waits for the buffer's queued work, and maps its memory, or a private copy of it."""
    return Buffer(os.fspath(path), readonly=readonly, copy=copy)


def attach_directory(
    path: str | os.PathLike[str], *, readonly: bool = False, copy: bool = False
) -> dict[str, Buffer]:
    """Attaches all of a directory's buffers, or none, and gives them by name. Subdirectories are left out."""
    return attach_tree(os.fspath(path), flags_for(readonly, copy))


def attach_tree(path: str, wants: int, origin: bytes = protocol.NO_ORIGIN) -> Tree:
    for _ in range(TRIES):
        with suppress(Replaced):
            return Attempt(wants, origin).attach(path)
    raise OSError(errno.EBUSY, "the directory keeps being replaced", path)


class Attempt:
    """One try at attaching a whole tree."""

    def __init__(self, wants: int, origin: bytes) -> None:
        self.wants, self.origin = wants, origin
        self.trees: list[Tree] = []
        self.waiting: deque[Apart] = deque()
        self.controls: dict[str, int] = {}  # the inode number of each .ctl that listed something apart

    def attach(self, path: str) -> Tree:
        try:
            try:
                self.gather(path, Tree())
                _attach_apart(self.waiting, self.wants)
            except OSError:
                self.check_in_place()
                raise
            self.check_in_place()
        except BaseException:
            self.waiting.clear()
            for tree in self.trees:
                tree.clear()  # A traceback would keep them attached.
            raise
        for tree in self.trees:
            tree.update({name: tree.pop(name) for name in sorted(tree)})
        return self.trees[0]

    def check_in_place(self) -> None:
        """The kernel never caches a .ctl, and its inode number comes from its directory's."""
        for path, inode in self.controls.items():
            with suppress(FileNotFoundError):
                if os.stat(path).st_ino == inode:
                    continue
            raise Replaced

    def gather(self, top: str, into: Tree) -> None:
        """Takes what the server gives at once, and notes the rest."""
        listing, inode = _list(top, self.wants, self.origin)
        directories = {0: (into, os.path.join(top, ""))}
        self.trees.append(into)
        into.metadata = listing[0][4]
        apart = []
        for number, (kind, parent, name, file, content) in enumerate(listing[1:], 1):
            tree, folder = directories[parent]
            if name in tree:  # A file was given the name that a tensor came with.
                name = file
            if kind == protocol.DIRECTORY:
                tree[name] = Tree()
                tree[name].metadata = content
                self.trees.append(tree[name])
                directories[number] = tree[name], f"{folder}{file}/"
            elif kind == protocol.APART:
                apart.append(Apart(tree, name, folder + file))
            else:
                tree[name] = Buffer._of(
                    folder + file, listing[content][4] if kind == protocol.LINK else content
                )
        listing, content = [], None
        if apart and inode:
            self.controls[os.path.join(top, ".ctl")] = inode
        for each in apart:
            if os.path.isfile(each.path):
                self.waiting.append(each)
            elif self.wants & SUBDIRECTORIES and os.path.isdir(each.path) and not os.path.islink(each.path):
                self.gather(each.path, each.tree.setdefault(each.name, Tree()))


def _list(path: str, wants: int, origin: bytes) -> tuple[list[tuple[int, int, str, str, Any]], int | None]:
    """Gives the entries, and the inode number of the .ctl that gave them."""
    for _ in range(TRIES):
        with suppress(FileNotFoundError), protocol.naming(path), protocol.control_of(path) as control:
            return _native.attach_listing(control, wants | protocol.LISTING, origin), os.fstat(control).st_ino
        if not _native.is_gpufs(os.stat(path).st_dev):
            if wants & protocol.ORIGIN:
                break
            # A folder on the host may hold symlinks to buffers.
            top = (protocol.DIRECTORY, 0, "", "", "")
            names = [
                each.name for each in os.scandir(path) if wants & protocol.RECURSIVE or not each.is_dir()
            ]
            return [top, *((protocol.APART, 0, name, name, None) for name in names)], None
    raise OSError(errno.ENOENT, "not a directory on a gpufs device", path)


def _attach_apart(waiting: deque[Apart], wants: int) -> None:
    failures: list[Exception] = []
    done: list[tuple[Apart, Buffer]] = []
    flags = wants & (protocol.READONLY | protocol.COPY | protocol.COPY_ON_WRITE)

    def work() -> None:
        try:
            while True:
                each = waiting.popleft()
                done.append((each, Buffer._attached(each.path, flags)))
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
