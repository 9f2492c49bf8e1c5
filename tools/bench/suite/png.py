"""A buffer to a PNG file, beside OpenCV."""

from pathlib import Path
from typing import Any

from suite.bench import Bench, Case, Package, Rows, control, np, verify
from suite.measure import median_time
from suite.rows import Row, Target

cv2 = Package("cv2")
PHOTO = Path(__file__).resolve().parents[3] / "docs/pictures/photo.png"


def scenes(width: int, height: int) -> dict[str, Any]:
    rng = np.random.default_rng(1)
    y, x = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
    scene = np.stack(np.broadcast_arrays(x, y, np.sin(9 * x) * np.cos(7 * y) / 2 + 0.5), axis=-1, dtype="f4")
    noisy = (28 + 200 * scene + 4 * rng.standard_normal(scene.shape, dtype=np.float32)).clip(0, 255)
    drawing = np.full(scene.shape, 250, np.uint8)
    circles = rng.integers(0, [width, height, height // 8, 256, 256, 256], (200, 6))
    for left, top, radius, *colour in circles.tolist():
        cv2.circle(drawing, (left, top), radius, colour, -1 if radius % 2 else 2)
    photo = cv2.imdecode(np.fromfile(PHOTO, np.uint8), cv2.IMREAD_COLOR)
    assert photo is not None
    enlarged = cv2.resize(photo[..., ::-1], (width, height), interpolation=cv2.INTER_CUBIC)
    return {"noisy": noisy.astype(np.uint8), "ray-traced": enlarged, "flat": drawing}


def encode_scene(name: str, rgb: Any) -> Rows:
    bgr, view = np.ascontiguousarray(rgb[..., ::-1]), Path(".as/picture.png")

    def write_again() -> None:
        """That keeps any cache of the encoding out of the figure."""
        Path("picture").write_bytes(rgb.data)
        control("sync")

    ours = median_time(view.read_bytes, write_again, 7)
    theirs = median_time(lambda: cv2.imencode(".png", bgr))
    encoded = np.frombuffer(view.read_bytes(), np.uint8)
    decoded = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
    verify(decoded is not None and np.array_equal(decoded, bgr), "the PNG's pixels differ")

    work = f"{name} {rgb.shape[1]}x{rgb.shape[0]} RGB, from open to the PNG's last byte"
    yield Row(work, ours * 1e3, "ms", {"OpenCV": theirs * 1e3}, [Target(30, "OpenCV")] * (name == "noisy"))
    beside = {"OpenCV": cv2.imencode(".png", bgr)[1].size / 1e6}
    targets = [Target(1.15, "OpenCV", at_most=True)]
    yield Row(f"size of that {name} PNG", encoded.size / 1e6, "MB", beside, targets)


def encode(bench: Bench) -> Rows:
    """With a worker running, as it is for one who computes or watches."""
    width, height = (960, 540) if bench.small else (3840, 2160)
    control(f"alloc picture u8x3 {width}x{height}", "map picture = 0", "sync")
    for name, rgb in scenes(width, height).items():
        yield from encode_scene(name, rgb)


CASES = [Case("encode", encode, 60)]
