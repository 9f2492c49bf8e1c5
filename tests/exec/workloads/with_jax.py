"""A compiled function, in the pool that JAX sizes by what it is told of the GPU."""

import jax
import numpy as np
from steps import report, steps

assert jax.default_backend() == "gpu"
advance = jax.jit(lambda state, key: jax.numpy.sin(state @ state) + jax.random.normal(key, state.shape))
state = jax.numpy.ones((1024, 1024))
for step in steps():
    state = advance(state, jax.random.key(step))
report("jax", np.asarray(state))
