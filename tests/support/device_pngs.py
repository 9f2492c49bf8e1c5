"""PNG files that a device encodes."""

import os
import shutil
import subprocess

from harness import ctl, read, status


def on_device(name, options=""):
    """Runs `png`, and shows that nothing but the file's chunks left the device."""
    ctl("sync")
    before = int(status()["bytes_out"])
    ctl(f"png {name} shot {options}")
    assert int(status()["bytes_out"]) - before == os.path.getsize("shot") - 45, (name, options)
    if shutil.which("pngcheck"):
        subprocess.run(["pngcheck", "-q", "shot"], check=True)
    return read("shot")
