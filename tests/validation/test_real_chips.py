"""The models of real chips. benchmarks/ compares them with measurements and with SCALE-Sim."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from random_programs import seeds

import libnpu
import npu_compiler
from libnpu import _runtime
from libnpu._jax.staging import stage
from npu_visa import assembler, binary, finalizer


@pytest.mark.parametrize("name", ["trillium", "tpu-v6e", "tpu-v3", "gemmini"])
def test_they_compute_values(name):
    def layer(x, w):
        return jax.nn.softmax(x @ w)

    rng = np.random.default_rng(0)
    args = [rng.standard_normal(shape, np.float32) / 4 for shape in ((70, 300), (300, 270))]
    compiled = npu_compiler.compile(stage(layer, args, {}).module, libnpu.load_target(name))
    (result,) = _runtime.run(compiled, args, check=True).outputs
    np.testing.assert_allclose(result, layer(*args), rtol=1e-4)


@pytest.mark.parametrize("shape", [(1, 1024, 1000), (512, 640, 512), (200, 1000, 360)])
def test_gemmini_keeps_its_array_busy(shape):
    """So does the RTL, and the target's error rests on it."""
    m, k, n = shape
    args = (jax.ShapeDtypeStruct(dims, jnp.int8) for dims in ((m, k), (k, n)))
    report = libnpu.estimate(jnp.matmul, *args, target="gemmini")
    ideal = (k // 8) * (n // 8) * max(m, 8)
    assert ideal <= report.cycles - report.target.launch_cycles < 1.01 * ideal


@pytest.mark.parametrize("seed", seeds(10))
def test_a_serial_array_follows_the_formula_of_scale_sim(seed):
    """SCALE-Sim reports one less: the number of its last cycle, counted from 0."""
    rng = random.Random(seed)
    rows, columns, m, k, n = (rng.randint(1, 200) for _ in range(5))
    array = {"rows": rows, "columns": columns, "overlap_weight_load": False}
    target = libnpu.load_target("server", {"cores": 1, "launch_cycles": 0, "matrix": array})
    a, b, c = f"bf16[{m},{k}]", f"bf16[{k},{n}]", f"f32[{m},{n}]"
    listing = f".tile a {a}\n.tile b {b}\n.tile c {c}\nmatmul {c}@c, {a}@a, {b}@b, 0, 0\n"
    program = finalizer.finalize(assembler.parse(listing, "product.visa", target))
    report = _runtime.run(binary.encode(program), timing_only=True).report

    cycles = math.ceil(k / rows) * math.ceil(n / columns) * (2 * rows + columns + m - 2)
    assert [row.busy for row in report.engines if row.engine == "matrix"] == [cycles]
    assert report.cycles == 1 + cycles  # The scalar unit takes one to issue it.


@pytest.mark.parametrize(("tokens", "width", "hidden"), [(1024, 2304, 9216), (2048, 4096, 14336)])
def test_a_gated_mlp_keeps_the_arrays_of_a_large_core_busy(tokens, width, hidden):
    """Its SRAM tempts fusion to take too much, and its two products both wait for the norm."""

    def normed(x):
        wide = x.astype(jnp.float32)
        return (wide * jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True))).astype(x.dtype)

    def mlp(x, gate, up, down):
        h = normed(x := x + normed(x))
        return x + normed((jax.nn.gelu(h @ gate) * (h @ up)) @ down)

    shapes = (tokens, width), (width, hidden), (width, hidden), (hidden, width)
    args = (jax.ShapeDtypeStruct(shape, jnp.bfloat16) for shape in shapes)
    report = libnpu.estimate(mlp, *args, target="trillium")
    (matrix,) = [row for row in report.engines if row.engine == "matrix"]
    assert matrix.busy > 0.8 * report.cycles
