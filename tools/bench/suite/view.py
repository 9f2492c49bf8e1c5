"""`gpufs view`, asked as its page asks: how fast frames come, and what watching costs a program."""

import http.client
import io
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlencode, urlsplit

from suite.bench import Bench, Case, Rows, control, torch, verify
from suite.load import build_package
from suite.measure import median_time, timed
from suite.rows import Row, Target

FRAMES = 30
WATCHED_RATE = 10


class Page:
    def __init__(self, address: str, fit: str) -> None:
        parts = urlsplit(address)
        self.link, self.prefix, self.fit = http.client.HTTPConnection(parts.netloc), parts.path, fit
        self.seen = ""

    def ask(self, route: str, options: str = "", seen: str = "") -> tuple[bytes, str]:
        query = urlencode({"path": "watched", "options": options})
        self.link.request("GET", f"{self.prefix}{route}?{query}", headers={"If-None-Match": seen})
        response = self.link.getresponse()
        body = response.read()
        verify(response.status < 400, body[:200].decode(errors="replace"))
        return body, response.headers["ETag"]

    def frame(self) -> bytes:
        return self.ask("picture", f"fit={self.fit} range=0:255 cmap=viridis")[0]

    def next_frame(self) -> bytes:
        seen = self.seen
        while self.seen == seen:
            self.seen = self.ask("info", seen=seen)[1]
        return self.frame()


@contextmanager
def viewer(bench: Bench) -> Iterator[tuple[Page, int]]:
    """Makes the buffer `watched`, and gives a page on it, and its side."""
    side, fit = (1024, "240x135") if bench.small else (8192, "1920x1080")
    control(f"alloc watched f32 {side},{side}", "map watched = (@x ^ @y) % 256")
    with subprocess.Popen([bench.build / "gpufs", "view", "."], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            page = Page(process.stdout.readline().strip(), fit)
            with closing(page.link):
                page.next_frame()
                yield page, side
        finally:
            process.terminate()


def frames(bench: Bench) -> Rows:
    from PIL import Image

    change = "map watched = fmodf(watched + 7, 256)"
    with viewer(bench) as (page, side):
        shots = []

        def follow() -> None:
            control(change)
            shots.append(page.next_frame())

        follow()
        seconds = statistics.median(timed(follow) for _ in range(FRAMES))
        verify(len(set(shots)) == len(shots), "a frame was stale")
        height = Image.open(io.BytesIO(shots[-1])).height
        verify(page.fit.endswith(f"x{height}"), "a frame's size is wrong")
        work = f"view of a changing {side}x{side} f32, at {page.fit}"
        yield Row(work, 1 / seconds, "frames/s", targets=[Target(30)])

        # The page is already waiting when the map ends, at any moment of the wait.
        delays, ended = [], [0.0]

        def finish_a_map() -> None:
            control(change, "sync")
            ended.append(time.perf_counter())

        for number in range(FRAMES):
            mapper = threading.Timer(0.02 + number / 3000, finish_a_map)
            mapper.start()
            page.next_frame()
            arrived = time.perf_counter()
            mapper.join()
            delays.append(arrived - ended[-1])
        yield Row("from a finished map to its frame", statistics.median(delays) * 1e3, "ms", {}, [Target(50)])


def watched(bench: Bench) -> Rows:
    gpufs = build_package(bench)
    with viewer(bench) as (page, _):
        tensor = torch.from_dlpack(gpufs.attach("watched"))
        steps, shots, done = 200 if bench.small else 4000, set(), threading.Event()

        def loop() -> None:
            for _ in range(steps):
                tensor.add_(0.37).remainder_(256)
            bench.wait_for_torch()

        def watch() -> None:
            """With the page's other requests, each at the page's own rate."""
            start, tick = time.monotonic(), 0
            while not done.wait(max(start + tick / WATCHED_RATE - time.monotonic(), 0)):
                page.ask("info")
                shots.add(hash(page.frame()))
                if tick % 3 == 0:
                    page.ask("sample", "fit=182x182 range=0.1%:99.9%")
                if tick % 5 == 0:
                    page.ask("stats")
                tick += 1

        loop()
        page.ask("stats")
        alone = median_time(loop)
        watcher = threading.Thread(target=watch)
        watcher.start()
        beside = median_time(loop)
        done.set()
        watcher.join()
        verify(len(shots) > 1, "the frames did not change")
        work = f"a PyTorch loop, watched at {WATCHED_RATE} frames/s"
        yield Row(work, beside / steps * 1e6, "µs", {"alone": alone / steps * 1e6}, [Target(0.97, "alone")])


CASES = [Case("frames", frames), Case("watched", watched, seconds=90)]
