"""Builds the extension from libgpufs's own sources, so that a wheel needs no libgpufs installed."""

import re
from pathlib import Path

from setuptools import Extension, setup

ROOT = Path(__file__).resolve().parents[2]


def files(*patterns: str) -> list[str]:
    return [str(path) for pattern in patterns for path in sorted(ROOT.glob(pattern))]


native = Extension(
    "gpufs._native",
    sources=files("tools/python/native/*.c", "tools/client/*.c", "common/**/*.c"),
    depends=files("tools/python/native/*.h", "tools/client/*.h", "common/**/*.h"),
    include_dirs=[str(ROOT)],
    define_macros=[("_GNU_SOURCE", "1"), ("Py_LIMITED_API", "0x030A0000")],
    extra_compile_args=["-std=c11", "-pthread", "-fvisibility=hidden"],
    libraries=["dl", "jansson", "pthread"],
    py_limited_api=True,
)

setup(
    version=re.findall(r'GPUFS_VERSION "(.+)"', (ROOT / "common/base.h").read_text(encoding="utf-8"))[0],
    ext_modules=[native],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
