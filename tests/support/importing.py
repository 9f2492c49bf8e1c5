"""Running `gpufs import`."""

import os
import re
import subprocess

from harness import get, read


def run_import(source, target="a", *flags, **options):
    words = [os.environ["GPUFS"], "import", *flags, str(source), str(target)]
    return subprocess.run(words, capture_output=True, text=True, check=False, **options)


def imported(source, *flags):
    done = run_import(source, "a", *flags)
    assert done.returncode == 0 and not done.stderr, (source, done.stderr)
    return get("a")


def not_imported(source, cause):
    """It fails for that cause, and leaves the buffer that was there."""
    old = read("a")
    done = run_import(source)
    assert done.returncode == 1 and re.search(cause, done.stderr), (source, cause, done.stderr)
    assert read("a") == old
    return done.stdout


def spell_index(index):
    def spell_one(item):
        if not isinstance(item, slice):
            return str(item)
        return ":".join("" if part is None else str(part) for part in (item.start, item.stop, item.step))

    return f"[{','.join(map(spell_one, index))}]" if index else ""


def random_index(rng, shape):
    def along(size):
        start, stop = sorted(int(end) for end in rng.integers(0, size + 1, 2))
        choices = (
            int(rng.integers(-size, size)),
            slice(None),
            slice(start, stop + 1),
            slice(start, None, int(rng.integers(2, 6))),
        )
        return choices[rng.integers(len(choices))]

    return tuple(along(size) for size in shape[: rng.integers(len(shape) + 1)])
