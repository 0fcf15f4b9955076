"""The raw files behind `npu profile --save`, when the disk fills."""

import contextlib
import os
import resource

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from libnpu import _native

ROOM = 2**16
LARGE = np.arange(ROOM, dtype=np.float32)


@contextlib.contextmanager
def spooling_to_a_small_disk(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    _native.spool_launches_to(os.fsencode(folder))
    resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        _native.spool_launches_to(b"")


TOO_LARGE = {
    "binary": (lambda x: x * LARGE, LARGE[0]),
    "inputs": (jnp.negative, LARGE),
    "replies": (lambda x: jax.pure_callback(lambda _: LARGE, LARGE, x), LARGE[0]),
}


@pytest.mark.parametrize(("fn", "argument"), TOO_LARGE.values(), ids=TOO_LARGE)
def test_a_launch_that_cannot_be_saved_leaves_no_file(npu, tmp_path, fn, argument):
    x, small = jax.device_put((argument, np.int32(1)), npu)
    too_large, fits = jax.jit(fn).lower(x).compile(), jax.jit(jnp.negative).lower(small).compile()
    with spooling_to_a_small_disk(tmp_path):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"cannot save the launch.*too large"):
            too_large(x)
        fits(small)
    assert sorted(os.listdir(tmp_path)) == ["2.inputs", "2.npu"]
    assert (tmp_path / "2.inputs").read_bytes() == np.int32(1).tobytes()
