"""NumPy's transforms, and the comparison with them."""

import numpy as np


def transformed(data, axes=None, inverse=False):
    return (np.fft.ifftn if inverse else np.fft.fftn)(data.astype("c16"), axes=axes)


def near(got, expected, note=""):
    """The tolerance is a part of the largest value."""
    assert got.shape == expected.shape, (got.shape, expected.shape, note)
    tolerance = (1e-5 if got.dtype == "c8" else 1e-12) * abs(expected).max(initial=0)
    assert (abs(got - expected) <= tolerance).all(), (abs(got - expected).max(), tolerance, note)
