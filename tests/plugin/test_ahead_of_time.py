"""Compiling for a topology, and JAX's own persistent cache."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import topologies
from jax.sharding import NamedSharding, PartitionSpec
from processes import output_of

import libnpu

CACHED = """
import jax, libnpu, numpy as np, os
from npu_compiler import cache

if release := os.environ.get("RELEASE"):
    cache._compiler_version = lambda: release
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
x = jax.device_put(np.ones(70, "f"), jax.devices("npu")[0])
with libnpu.profile() as p:
    assert jax.jit(jax.named_scope(os.environ["SCOPE"])(lambda a: a * 3))(x).tolist() == [3] * 70
assert os.environ["SCOPE"] in [row.scope for row in p.report.scopes]
print(any(hits))
"""


def on(devices, *spec):
    return NamedSharding(jax.sharding.Mesh(np.array(devices), ("i",)), PartitionSpec(*spec))


def test_a_topology_is_compiled_for_with_its_own_target_and_chips():
    devices = topologies.get_topology_desc("edge", platform="npu", chips=4).devices
    assert [each.device_kind for each in devices] == ["NPU edge"] * 4
    x = jax.ShapeDtypeStruct((64, 64), jnp.float32, sharding=on(devices, "i"))
    compiled = jax.jit(lambda a: a @ a.T).lower(x).compile()
    assert compiled.memory_analysis().argument_size_in_bytes == 64 * 64

    x = jax.ShapeDtypeStruct((64, 64), jnp.float32, sharding=on(devices[:1]))
    cycles = jax.jit(jnp.tanh).lower(x).compile().cost_analysis()["cycles"]
    assert cycles == libnpu.estimate(jnp.tanh, np.ones((64, 64), "f"), target="edge").cycles


def test_a_refusal_reaches_the_caller_and_the_next_compile_works():
    devices = topologies.get_topology_desc(platform="npu").devices
    x = jax.ShapeDtypeStruct((8,), jnp.float32, sharding=on(devices))
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_call"):
        jax.jit(jax.ffi.ffi_call("no_such_call", x)).lower(x).compile()
    assert jax.jit(jnp.sin).lower(x).compile().memory_analysis().output_size_in_bytes == 32


def test_the_persistent_cache_serves_only_the_same_target_release_and_scopes(tmp_path):
    def is_hit(**changes):
        settings = {
            "JAX_COMPILATION_CACHE_DIR": tmp_path / "cache",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0,
            "SCOPE": "first",
        }
        return output_of(CACHED, **settings | changes) == "True\n"

    namesake = tmp_path / "tiny.toml"
    namesake.write_text('extends = "tiny"\ncores = 1\n')
    assert [is_hit(), is_hit()] == [False, True]
    assert not is_hit(NPU_TARGET=namesake)
    assert not is_hit(RELEASE="next")
    assert not is_hit(SCOPE="second")
