"""Writes PNG files of every kind, and reads 16-bit ones, straight from the specification. Pillow does neither."""

import struct
import zlib

import numpy as np

SIGNATURE = b"\x89PNG\r\n\x1a\n"
GRAY, RGB, PALETTE, GRAY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GRAY: 1, RGB: 3, PALETTE: 1, GRAY_ALPHA: 2, RGBA: 4}
DEPTHS = {GRAY: (1, 2, 4, 8, 16), RGB: (8, 16), PALETTE: (1, 2, 4, 8), GRAY_ALPHA: (8, 16), RGBA: (8, 16)}
ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def header(width, height, depth=8, colour=GRAY, interlace=0):
    return SIGNATURE + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlace))


def predict(kind, left, up, corner):
    nearest = min((left, up, corner), key=lambda value: abs(left + up - corner - value))
    return (0, left, up, (left + up) // 2, nearest)[kind]


def neighbours(row, above, i, step):
    return (row[i - step], above[i], above[i - step]) if i >= step else (0, above[i], 0)


def pack(samples, depth):
    if depth == 16:
        return samples.astype(">u2").tobytes()
    return np.packbits(np.unpackbits(samples.astype("u1").reshape(-1, 1), axis=1)[:, 8 - depth :]).tobytes()


def scanlines(samples, depth):
    """Rows take the five filters in turn."""
    rows, step = [pack(row, depth) for row in samples], max(1, samples.shape[2] * depth // 8)
    for y, row in enumerate(rows):
        above = rows[y - 1] if y else bytes(len(row))
        yield y % 5
        yield from (
            (row[i] - predict(y % 5, *neighbours(row, above, i, step))) % 256 for i in range(len(row))
        )


def encode(samples, depth, colour, interlace=0, chunks=b""):
    passes = [samples[y::dy, x::dx] for x, y, dx, dy in ADAM7] if interlace else [samples]
    data = zlib.compress(b"".join(bytes(scanlines(part, depth)) for part in passes if part.size))
    start = header(samples.shape[1], samples.shape[0], depth, colour, interlace)
    return start + chunks + chunk(b"IDAT", data[:7]) + chunk(b"IDAT", data[7:]) + chunk(b"IEND")


def decode16(file):
    width, height, depth, colour, _, _, interlace = struct.unpack(">IIBBBBB", file[16:29])
    assert (depth, interlace) == (16, 0)
    at, packed = 8, b""
    while at < len(file):
        size, kind = struct.unpack(">I4s", file[at : at + 8])
        packed += file[at + 8 : at + 8 + size] if kind == b"IDAT" else b""
        at += size + 12
    step = 2 * CHANNELS[colour]
    rows = [bytes(width * step)]
    for kind, *row in np.frombuffer(zlib.decompress(packed), "u1").reshape(height, -1).tolist():
        for i in range(len(row)):
            row[i] = (row[i] + predict(kind, *neighbours(row, rows[-1], i, step))) % 256
        rows.append(bytes(row))
    return np.frombuffer(b"".join(rows[1:]), ">u2").reshape(height, width, -1)
