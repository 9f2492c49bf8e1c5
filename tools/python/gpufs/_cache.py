"""A cache: the directory that holds some pieces. Its origin is a digest of their names and contents, so the
server can tell whether it is the one that is wanted. What another cache has already becomes a hard link."""

import errno
import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from gpufs import _protocol as protocol
from gpufs._arrays import adopt
from gpufs._attach import attach_tree
from gpufs._buffer import Buffer
from gpufs._copies import TO_LOAD, Copies
from gpufs._load import Entry, Load, loading
from gpufs._pieces import Piece, named, storage_of
from gpufs._place import Place

# Keys of the metadata. The server knows the first too.
TENSORS, STEP = "gpufs.tensors", "gpufs.step."
STEPS_MAX = 4
OFFERS_MAX = 8
# To attach a buffer keeps all of its pack on the device, so a pack is shared only for this part of it.
SHARED_PART_MIN = 1 / 4
# The server may be restarted, a file rewritten, or the cache removed before it is attached.
TRIES = 4
PASSING = errno.ENOENT, errno.ESTALE, errno.EPIPE, errno.ECONNRESET


class HollowError(Exception):
    """No cache has the bytes that a hollow piece stands for."""


class Row(NamedTuple):
    """What the metadata says of a piece."""

    names: Sequence[str]
    type: str
    shape: Sequence[int]
    content: str
    sketch: str = ""
    pack: str = ""
    pack_size: int = 0


class Link(NamedTuple):
    row: Row
    text: str  # for the server: see GPUFS_CACHE_LAY_OUT


def _origin_of(rows: Sequence[Row | Piece]) -> bytes:
    table = [(row.names, row.type, row.shape, row.content) for row in rows]
    return hashlib.blake2b(json.dumps(table).encode(), digest_size=16).digest()


# From the surest match to the least. Within a model, buffers that happen to be equal stay apart.
KEYS: tuple[Callable[[Row], Hashable], ...] = (
    lambda row: (row.content, row.names[0]),
    lambda row: row.content,
    lambda row: (row.sketch, row.names[0]),
    lambda row: row.sketch,
)


def _match(wanted: dict[Piece, Row], offered: list[Row]) -> dict[Piece, Row]:
    found: dict[Piece, Row] = {}
    for key in KEYS:
        taken = {id(row) for row in found.values()}
        free = defaultdict(list)
        for row in reversed(offered):
            if id(row) not in taken:
                free[row.type, tuple(row.shape), key(row)].append(row)
        for piece, row in wanted.items():
            if piece not in found and (equals := free[row.type, tuple(row.shape), key(row)]):
                found[piece] = equals.pop()
    return _worth_sharing(found)


def _worth_sharing(found: dict[Piece, Row]) -> dict[Piece, Row]:
    sizes: Counter[str] = Counter()
    for piece, row in found.items():
        sizes[row.pack] += piece.size
    return {piece: row for piece, row in found.items() if sizes[row.pack] >= SHARED_PART_MIN * row.pack_size}


def _links_from(path: Path, offered: list[Row], wanted: dict[Piece, Row], folder: Path) -> dict[Piece, Link]:
    """The same bytes have other names in other files, so a match of sketches alone is compared."""
    found, origin = _match(wanted, offered), _origin_of(offered)
    if not found:
        return {}
    buffers = attach_tree(str(path), protocol.ORIGIN | protocol.READONLY, origin)
    equal = {
        piece: row
        for piece, row in found.items()
        if row.content == piece.content or piece.equals(storage_of(buffers[row.names[0]]))
    }
    prefix = f"{origin.hex()}{os.path.relpath(path, folder)}/"
    return {
        piece: Link(row, prefix + os.path.basename(buffers[row.names[0]].path))
        for piece, row in _worth_sharing(equal).items()
    }


def _offers(place: Place, rows: dict[Piece, Row]) -> Iterator[tuple[int, Path, list[Row]]]:
    """The caches that seem to have some of the pieces, with how many bytes."""
    marks = {mark for row in rows.values() for mark in (row.content, row.sketch)}
    for path, metadata in place.neighbours():
        # An import may bring any metadata.
        with suppress(OSError, LookupError, TypeError, ValueError):
            offered = [Row(*row) for row in json.loads(json.loads(metadata)[TENSORS])]
            likely = [row for row in offered if row.content in marks or row.sketch in marks]
            if likely and path.stat().st_uid == os.geteuid() and (found := _match(rows, likely)):
                yield sum(piece.size for piece in found), path, offered


def _find_links(place: Place, rows: dict[Piece, Row]) -> dict[Piece, Link]:
    links: dict[Piece, Link] = {}
    for _, path, offered in sorted(islice(_offers(place, rows), OFFERS_MAX), key=lambda offer: -offer[0]):
        wanted = {piece: row for piece, row in rows.items() if piece not in links}
        with suppress(OSError):  # It has changed or gone, or there is no room to bring it back.
            links |= _links_from(path, offered, wanted, place.folder)
    return links


def _order_of_reading(piece: Piece) -> tuple[bytes, int]:
    return (piece.file.identity, piece.file.offset) if piece.file else (b"", 0)


def _upload(load: Load, pieces: list[Piece]) -> None:
    """The server reads each run of a file's bytes by itself, as it does for `gpufs load`."""
    if not all(piece.file for piece in pieces):
        copies = Copies(TO_LOAD)
        for piece, memory in zip(pieces, load.attach(), strict=True):
            if not piece.file:
                copies.add(memory, adopt(piece.bytes()).dense(), piece.size)
        copies.run()
    places, at = [], 0
    for piece in pieces:
        if piece.file:
            places.append((piece.file._replace(offset=piece.file.offset - at), at, piece.size))
        at += piece.size
    for shifted, run in groupby(places, key=lambda place: place[0]):
        _, starts, sizes = zip(*run, strict=True)
        load.ask(protocol.FILL, shifted.descriptor, starts[0], sum(sizes), start=shifted.offset + starts[0])


class Cache:
    def __init__(self, place: Place, pieces: list[Piece], about: dict[str, str]) -> None:
        self._place, self._pieces, self._about = place, pieces, about

    def attach(self, copy: bool) -> dict[str, Buffer]:
        """Gives the buffers by name, and first fills the directory if it must."""
        wants = protocol.ORIGIN | (protocol.COPY if copy else protocol.READONLY | protocol.COPY_ON_WRITE)
        tries = 0
        while True:
            try:
                with named(self._pieces):
                    self._origin = _origin_of(self._pieces)
                    return self._attach_or_fill(wants)
            except OSError as error:
                tries += 1
                if error.errno not in PASSING or tries == TRIES:
                    raise

    def _attach_or_fill(self, wants: int) -> dict[str, Buffer]:
        if buffers := self._try_attach(wants):
            self._add_step()
            return buffers
        # Processes that start together take turns, so that the later ones find what the first has made.
        with self._place.turn("filling"):
            if buffers := self._try_attach(wants):
                return buffers
            rows = self._rows()
            if links := _find_links(self._place, rows):
                try:
                    return self._fill_and_attach(rows, links, wants)
                except OSError as error:
                    # The model alone may fit where it does not with the rest of others' packs.
                    if error.errno not in (errno.ENOSPC, errno.ESTALE, errno.EXDEV):
                        raise
            return self._fill_and_attach(rows, {}, wants)

    def _try_attach(self, wants: int) -> dict[str, Buffer] | None:
        try:
            return attach_tree(str(self._place.path_for(self._origin)), wants, self._origin)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE, errno.ENOSPC):
                raise
            return None

    def _fill_and_attach(
        self, rows: dict[Piece, Row], links: dict[Piece, Link], wants: int
    ) -> dict[str, Buffer]:
        return attach_tree(str(self._fill(rows, links)), wants, self._origin)

    def _add_step(self) -> None:
        """Metadata never changes, so the directory is made again of links to itself. Only time is at stake."""
        if not any(key.startswith(STEP) for key in self._about):
            return
        with suppress(OSError), self._place.turn("filling"):
            rows = self._rows()
            links = _find_links(self._place, rows)
            if len(links) == len(rows):
                self._fill(rows, links)

    def _rows(self) -> dict[Piece, Row]:
        return {
            piece: Row(
                piece.names, piece.type, piece.shape, piece.content, "" if piece.hollow else piece.sketch()
            )
            for piece in self._pieces
        }

    def _fill(self, rows: dict[Piece, Row], links: dict[Piece, Link]) -> Path:
        new = sorted((piece for piece in rows if piece not in links), key=_order_of_reading)
        if any(piece.hollow for piece in new):
            raise HollowError
        pack, pack_size = self._origin.hex()[:8], sum(piece.size for piece in new)
        table = {piece: row._replace(pack=pack, pack_size=pack_size) for piece, row in rows.items()}
        table |= {
            piece: link.row._replace(names=piece.names, content=piece.content)
            for piece, link in links.items()
        }
        path = self._place.path_for(self._origin)
        entries = [Entry(protocol.DIRECTORY, 0, b"", metadata=self._metadata(path, list(table.values())))]
        # The first buffer's pack is attached in one step, and each of the other buffers by itself.
        counts = Counter(row.pack for row in table.values())
        for piece in sorted([*new, *links], key=lambda piece: -counts[table[piece].pack]):
            number, (first, *others) = len(entries), (name.encode() for name in piece.names)
            if piece in links:
                entries.append(Entry(protocol.APART, 0, first, metadata=links[piece].text))
            else:
                entries.append(Entry(protocol.BUFFER, 0, first, 0, piece.type, piece.shape))
            entries += (Entry(protocol.LINK, 0, name, number) for name in others)
        with loading(path) as load:
            load.lay_out(entries, cache=self._origin)
            _upload(load, new)
            files = {piece.file.descriptor: piece.file for piece in rows if piece.file}
            if not all(file.is_unchanged() for file in files.values()):
                raise OSError(errno.ESTALE, "the model's files keep changing")
            load.commit()
        return path

    def _metadata(self, path: Path, table: list[Row]) -> str:
        """It keeps the latest steps of the directory that it replaces."""
        steps = []
        for other, metadata in self._place.neighbours():
            if other == path:
                steps = [item for item in json.loads(metadata).items() if item[0].startswith(STEP)]
                break
        kept = dict(steps[1 - STEPS_MAX :])
        return json.dumps({"format": "pt", **kept, **self._about, TENSORS: json.dumps(table)})
