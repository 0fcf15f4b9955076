"""Eight chips, and eight CPU devices to compare with.

They are clients of their own, so that every other test sees the one device that is the default.
"""

import jax
import numpy as np
import pytest
from jax._src.lib import xla_client
from jax.sharding import AxisType, Mesh
from jaxlib import _jax

from libnpu import _client, load_target


@pytest.fixture(scope="session")
def make_chips(npu):
    def make(name):
        options = _client.topology_options(load_target(name, {"chips": 8}))
        return xla_client.make_c_api_client("npu", options).devices()

    return make


@pytest.fixture(scope="session")
def chips(make_chips):
    return make_chips("tiny")


@pytest.fixture(scope="session")
def cpus():
    return _jax.get_tfrt_cpu_client(asynchronous=False, num_devices=8).devices()


@pytest.fixture
def agree(chips, cpus):
    """Checks that `run(mesh)` gives the same values and shardings on both."""

    def check(run, shape, order=range(8), axis_type=AxisType.Auto, tolerance=1e-5):
        def on(devices):
            grid = np.array([devices[i] for i in order][: np.prod(shape)]).reshape(shape)
            names = ("x", "y")[: len(shape)]
            return jax.tree.leaves(run(Mesh(grid, names, axis_types=(axis_type,) * len(shape))))

        for got, wanted in zip(on(chips), on(cpus), strict=True):
            assert got.dtype == wanted.dtype
            assert {device.platform for device in got.devices()} == {"npu"}
            for ours, theirs in zip(got.addressable_shards, wanted.addressable_shards, strict=True):
                assert (ours.device.id, ours.index) == (theirs.device.id, theirs.index)
                a, b = (np.asarray(shard.data).astype(complex) for shard in (ours, theirs))
                np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)

    return check
