"""What ops ask for outlasts the partitioner."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import npu_compiler
from npu_compiler.pipeline import partitioned
from npu_visa import binary
from npu_visa.program import Space
from npu_visa.target import load_target


@pytest.fixture
def x(chips):
    rows = NamedSharding(Mesh(chips[:2], "rows"), PartitionSpec("rows"))
    return jax.device_put(np.full((8, 8), 1 + 2**-9, np.float32), rows)


@pytest.mark.parametrize(
    ("preset", "element"), [("BF16_BF16_F32", 1), ("BF16_BF16_F32_X9", (1 + 2**-9) ** 2)]
)
def test_a_dot_keeps_its_algorithm(x, preset, element):
    np.testing.assert_array_equal(jnp.dot(x, x, precision=preset), 8 * element)


def test_an_offload_outlasts_the_partitioner(x):
    def fn(x):
        return jax.device_put(jax.device_put(x, jax.memory.Space.Host), jax.memory.Space.Device) + 1

    program = partitioned(jax.jit(fn).lower(x).as_text(debug_info=True).encode(), 2, b"")
    compiled = binary.decode(npu_compiler.compile(program, load_target("tiny")))
    [shard] = [buffer.bytes for buffer in compiled.buffers if buffer.space is Space.HOST]
    assert (shard, list(compiled.ignored)) == (x.nbytes // 2, [])
