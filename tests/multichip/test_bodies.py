"""A registered body is in place before the program is partitioned."""

import jax
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from libnpu import kernels

X = np.arange(64, dtype=np.float32).reshape(8, 8)


def in_jax(x, by):
    return x * by + x.sum(0)


def in_pallas(x, by):
    def kernel(x, out):
        out[...] = in_jax(x[...], by)

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def mix(x):
    return jax.ffi.ffi_call("acme.mix", jax.ShapeDtypeStruct(x.shape, x.dtype))(x, by=2.0)


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("body", [in_jax, in_pallas])
def test_a_body_sees_shards_in_shard_map_and_whole_arrays_outside(chips, body, axis_type, request):
    kernels.register("acme.mix", body)
    request.addfinalizer(lambda: kernels.register("acme.mix", None))
    mesh = Mesh(chips[:4], "x", axis_types=(axis_type,))
    mapped = jax.shard_map(mix, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    x = jax.device_put(X, NamedSharding(mesh, P("x")))
    with jax.set_mesh(mesh):
        shards, whole = jax.jit(lambda x: (mapped(x), mix(x)))(x)
    np.testing.assert_array_equal(shards, np.vstack([in_jax(part, 2) for part in np.split(X, 4)]))
    np.testing.assert_array_equal(whole, in_jax(X, 2))
