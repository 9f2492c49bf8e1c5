"""A buffer to a PNG file, beside OpenCV."""

from pathlib import Path

from suite.bench import Bench, Case, Rows, control, median_time, verify
from suite.rows import Row, Target


def encode(bench: Bench) -> Rows:
    import cv2
    import numpy as np

    width, height = (960, 540) if bench.small else (3840, 2160)
    y, x = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
    scene = np.stack(np.broadcast_arrays(x, y, np.sin(9 * x) * np.cos(7 * y) / 2 + 0.5), axis=-1, dtype="f4")
    noise = np.random.default_rng(1).standard_normal(scene.shape, dtype=np.float32)
    rgb = (28 + 200 * scene + 4 * noise).clip(0, 255).astype(np.uint8)
    bgr = np.ascontiguousarray(rgb[..., ::-1])
    control(f"alloc picture u8x3 {width}x{height}")

    # Writing the pixels again keeps any cache of the encoding out of the figure.
    ours = median_time(
        lambda: control("png picture picture.png"), lambda: Path("picture").write_bytes(rgb.data), 5
    )
    theirs = median_time(lambda: cv2.imencode(".png", bgr))
    encoded = np.frombuffer(Path("picture.png").read_bytes(), np.uint8)
    decoded = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
    verify(decoded is not None and np.array_equal(decoded, bgr), "the PNG's pixels differ")

    targets = [Target(1, "OpenCV"), Target(3, "OpenCV")]
    yield Row(f"noisy {width}x{height} RGB to PNG", ours * 1e3, "ms", {"OpenCV": theirs * 1e3}, targets)
    beside = {"OpenCV": cv2.imencode(".png", bgr)[1].size / 1e6}
    yield Row("size of that PNG", encoded.size / 1e6, "MB", beside, [Target(1.1, "OpenCV", at_most=True)])


CASES = [Case("encode", encode)]
