"""Random programs on random small chips, fused and unfused, must equal CPU exactly."""

import random

import jax
import numpy as np
import pytest
from random_programs import random_function, random_target, seeds

import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage
from npu_compiler.options import Options


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("seed", seeds(60))
def test_random_program(seed):
    rng = random.Random(seed)
    fn, args = random_function(rng, seed)
    target = random_target(rng)
    donated = [i for i in range(3) if rng.random() < 0.3]
    module = stage(jax.jit(fn, keep_unused=True, donate_argnums=donated), args, {}).module
    wanted = jax.jit(fn)(*args)
    for fuse in (True, False):
        binary = npu_compiler.compile(module, target, Options(fuse=fuse))
        outputs = _runtime.run(binary, args, check=True).outputs
        if not all(map(np.array_equal, outputs, wanted)):
            # XLA:CPU can overwrite an array while it updates it from a slice of itself. So it is
            # asked again, an op at a time.
            with jax.disable_jit():
                wanted = fn(*map(jax.numpy.asarray, args))
        for got, want in zip(outputs, wanted, strict=True):
            assert got.dtype == want.dtype
            np.testing.assert_array_equal(got.astype(np.float32), np.asarray(want, np.float32))
