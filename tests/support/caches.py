"""Caches that are made without PyTorch. Each one's origin and bytes come from its name."""

import hashlib
import os
from pathlib import Path

from gpufs import _protocol as protocol
from gpufs._load import Entry, loading


def origin_of(name):
    return hashlib.blake2b(name.encode(), digest_size=16).digest()


def bytes_of(name, size):
    return (origin_of(name) * (size // 16 + 1))[:size]


def is_whole(name):
    return Path(name, "w").read_bytes() == bytes_of(name, os.path.getsize(f"{name}/w"))


def cache(name, before_commit=tuple, **buffers):
    """Each buffer is a size, or a path that starts in the cache whose origin is to vouch for it."""
    entries, sizes = [Entry(protocol.DIRECTORY, 0, b"")], []
    for key, given in buffers.items():
        if isinstance(given, str):
            text = origin_of(given.split("/")[0]).hex() + given
            entries.append(Entry(protocol.APART, 0, key.encode(), metadata=text))
        else:
            entries.append(Entry(protocol.BUFFER, 0, key.encode(), 0, "u8", (given,)))
            sizes.append(given)
    with loading(name) as load, open(os.memfd_create("bytes"), "wb", buffering=0) as file:
        load.lay_out(entries, cache=origin_of(name))
        if sizes:
            load.ask(protocol.FILL, file.fileno(), 0, file.write(bytes_of(name, sum(sizes))))
        before_commit()
        load.commit()
