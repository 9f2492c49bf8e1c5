"""What the workloads share. Each prints digests that must not depend on when it was put to sleep."""

import hashlib
import time


def steps(count=40):
    """Leaves time for sleeps in between."""
    for step in range(count):
        yield step
        time.sleep(0.03)


def report(name, *arrays):
    print(name, hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest(), flush=True)
