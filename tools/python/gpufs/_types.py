"""gpufs's element types, as other libraries spell them."""

from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

AXES_MAX = 8


class Scalar(NamedTuple):
    dtype: str  # in NumPy, ml_dtypes and PyTorch
    typestr: str  # in the array interfaces, which know the narrow floats only as raw bytes
    dlpack: tuple[int, int, int]  # code, bits and lanes


SCALARS = {
    "u8": Scalar("uint8", "|u1", (1, 8, 1)),
    "i8": Scalar("int8", "|i1", (0, 8, 1)),
    "u16": Scalar("uint16", "<u2", (1, 16, 1)),
    "i16": Scalar("int16", "<i2", (0, 16, 1)),
    "u32": Scalar("uint32", "<u4", (1, 32, 1)),
    "i32": Scalar("int32", "<i4", (0, 32, 1)),
    "u64": Scalar("uint64", "<u8", (1, 64, 1)),
    "i64": Scalar("int64", "<i8", (0, 64, 1)),
    "f16": Scalar("float16", "<f2", (2, 16, 1)),
    "bf16": Scalar("bfloat16", "<V2", (4, 16, 1)),
    "f32": Scalar("float32", "<f4", (2, 32, 1)),
    "f64": Scalar("float64", "<f8", (2, 64, 1)),
    "bool": Scalar("bool", "|b1", (6, 8, 1)),
    "c64": Scalar("complex64", "<c8", (5, 64, 1)),
    "c128": Scalar("complex128", "<c16", (5, 128, 1)),
    "f8e4m3": Scalar("float8_e4m3fn", "|V1", (10, 8, 1)),
    "f8e5m2": Scalar("float8_e5m2", "|V1", (12, 8, 1)),
    "f8e8m0": Scalar("float8_e8m0fnu", "|V1", (14, 8, 1)),
    "f8e4m3z": Scalar("float8_e4m3fnuz", "|V1", (11, 8, 1)),
    "f8e5m2z": Scalar("float8_e5m2fnuz", "|V1", (13, 8, 1)),
    "f4e2m1": Scalar("float4_e2m1fn_x2", "|V1", (17, 4, 2)),
    "f6e2m3": Scalar("", "|V3", (15, 6, 4)),
    "f6e3m2": Scalar("", "|V3", (16, 6, 4)),
}


def scalar_named(name: str) -> Scalar:
    if name not in SCALARS:
        raise TypeError(f"this version of the gpufs package does not know the type {name}")
    return SCALARS[name]


@cache
def type_of(dtype: Hashable) -> str:
    """Takes any library's dtype."""
    spelled = getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")
    for name, scalar in SCALARS.items():
        if scalar.dtype == spelled:
            return name
    raise TypeError(f"gpufs has no type for {spelled}")
