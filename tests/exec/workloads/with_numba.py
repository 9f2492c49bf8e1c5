"""A kernel, on arrays that come and go."""

import numpy as np
from steps import report, steps

# numba-cuda 0.30 needs this name, which NumPy 2.5 has dropped.
np.row_stack = np.vstack
from numba import cuda  # noqa: E402


@cuda.jit
def stir(source, target):
    index = cuda.grid(1)
    target[index] = source[index] * 3 + source[source.size - 1 - index] // 7


state = cuda.to_device(np.arange(1 << 20))
for _ in steps():
    state, before = cuda.device_array_like(state), state
    stir[1024, 1024](before, state)
report("numba", state.copy_to_host())
