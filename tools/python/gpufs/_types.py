"""gpufs's element types, as other libraries spell them."""

from typing import NamedTuple


class Scalar(NamedTuple):
    dtype: str  # in NumPy, ml_dtypes and PyTorch
    typestr: str  # in the array interfaces, which know the narrow floats only as raw bytes
    dlpack_code: int
    bits: int


SCALARS = {
    "u8": Scalar("uint8", "|u1", 1, 8),
    "i8": Scalar("int8", "|i1", 0, 8),
    "u16": Scalar("uint16", "<u2", 1, 16),
    "i16": Scalar("int16", "<i2", 0, 16),
    "u32": Scalar("uint32", "<u4", 1, 32),
    "i32": Scalar("int32", "<i4", 0, 32),
    "u64": Scalar("uint64", "<u8", 1, 64),
    "i64": Scalar("int64", "<i8", 0, 64),
    "f16": Scalar("float16", "<f2", 2, 16),
    "bf16": Scalar("bfloat16", "<V2", 4, 16),
    "f32": Scalar("float32", "<f4", 2, 32),
    "f64": Scalar("float64", "<f8", 2, 64),
    "bool": Scalar("bool", "|b1", 6, 8),
    "c64": Scalar("complex64", "<c8", 5, 64),
    "c128": Scalar("complex128", "<c16", 5, 128),
    "f8e4m3": Scalar("float8_e4m3fn", "|V1", 10, 8),
    "f8e5m2": Scalar("float8_e5m2", "|V1", 12, 8),
}


def type_named(dtype: str) -> str:
    for name, scalar in SCALARS.items():
        if scalar.dtype == dtype:
            return name
    raise TypeError(f"gpufs has no type for {dtype}")
