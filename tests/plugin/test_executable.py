"""What can be asked of a compiled function."""

import jax
import numpy as np
import pytest

import libnpu

LHS = np.arange(24 * 16, dtype=np.float32).reshape(24, 16)
RHS = np.eye(16, 8, dtype=np.float32)


@pytest.fixture
def operands(npu):
    return jax.device_put((LHS, RHS), npu)


@pytest.fixture
def matmul(operands):
    return jax.jit(lambda a, b: a @ b).lower(*operands).compile()


def test_cost_analysis_gives_the_cycles_of_a_launch(matmul, operands):
    with libnpu.profile() as profile:
        matmul(*operands)
    costs = matmul.cost_analysis()
    assert costs["cycles"] == profile.report.cycles
    assert costs["bytes accessed"] == profile.report.hbm_bytes
    assert costs["flops"] >= 2 * costs["macs"] == 2 * 24 * 16 * 8


def test_cost_analysis_survives_control_flow_that_depends_on_data(npu):
    def halve_while_large(x):
        x = jax.lax.cond(x[0] > 0, lambda: x, lambda: -x)
        return jax.lax.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x)

    compiled = jax.jit(halve_while_large).lower(jax.device_put(LHS[1], npu)).compile()
    assert compiled.cost_analysis()["flops"] >= 16


def test_memory_analysis_counts_a_donated_argument_as_aliased(operands):
    scale = jax.jit(lambda a, b: a * b[0, 0], donate_argnums=0)
    memory = scale.lower(*operands).compile().memory_analysis()
    assert memory.argument_size_in_bytes == LHS.nbytes + RHS.nbytes
    assert memory.output_size_in_bytes == memory.alias_size_in_bytes == LHS.nbytes
    assert memory.generated_code_size_in_bytes > 0


def test_as_text_shows_the_program(matmul):
    assert "f32[24,8]" in matmul.as_text()


def test_compiler_options_reach_the_compiler(npu):
    x = jax.device_put(LHS, npu)
    lowered = jax.jit(lambda x: (x + 1) * x - 2).lower(x)
    fused, apart = (lowered.compile({"npu_fuse": fuse}).cost_analysis() for fuse in (True, False))
    assert fused["bytes accessed"] < apart["bytes accessed"]


def test_a_sink_keeps_work_whose_result_is_unused(operands):
    def discard(a, b):
        def step(_, a):
            jax.lax.dce_sink(a @ b * 1j, prevent_mlir_dce=True)
            return a + 1

        return jax.lax.fori_loop(0, 3, step, a)

    compiled = jax.jit(discard).lower(*operands).compile()
    assert compiled.cost_analysis()["macs"] == 3 * 24 * 16 * 8
    np.testing.assert_array_equal(compiled(*operands), LHS + 3)
