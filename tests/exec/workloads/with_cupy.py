"""cuBLAS, cuFFT, cuRAND and a kernel compiled at run time."""

import cupy
from steps import report, steps

cupy.random.seed(1)
state = cupy.random.rand(1024, 1024)
for _ in steps():
    state = cupy.sin(cupy.fft.fft2(state @ state).real) + cupy.random.rand(1024, 1024)
report("cupy", state.get())
