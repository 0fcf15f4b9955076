"""Listings, called inside `jit`."""

from pathlib import Path

import jax
import numpy as np
import pytest

import libnpu
from libnpu.kernels import from_visa

SOFTMAX = Path(__file__).parents[2] / "examples" / "softmax.visa"

# It counts on a register that starts at 0, halts early, and has names that the compiler uses too.
INCREMENT = """
.program increment
.input    x i32[4] donated
.output   y i32[4] alias x
.output   old i32[4]
.scratch  scratch i32[4]
.constant steps i32[4]
.data 1, 2, 3, 4
.tile arg0 i32[8]
    coreid v0
    beq    v0, 0, loop
    halt
loop:
    load   i32[4]@arg0, i32[4]@x
    load   i32[4]@arg0+16, i32[4]@steps
    store  i32[4]@scratch, i32[4]@arg0
    vadd   i32[4]@arg0, i32[4]@arg0, i32[4]@arg0+16
    store  i32[4]@x, i32[4]@arg0
    add    count, count, 1
    blt    count, 2, loop
    load   i32[4]@arg0, i32[4]@scratch
    store  i32[4]@old, i32[4]@arg0
"""


def test_a_listing_runs_between_compiled_ops(npu):
    def program(softmax, x):
        return softmax(softmax(x.T * 2) * 9).T + 1

    x = np.random.default_rng(0).standard_normal((64, 100), np.float32)
    with libnpu.profile() as profile:
        got = jax.jit(program, static_argnums=0)(from_visa(SOFTMAX), jax.device_put(x, npu))
    np.testing.assert_allclose(got, program(jax.nn.softmax, x), rtol=1e-5)
    assert {row.file for row in profile.report.lines} - {""} == {__file__, str(SOFTMAX)}


def test_a_listing_starts_afresh_in_a_loop_and_spares_its_argument(npu):
    increment = from_visa(INCREMENT)
    x, steps = jax.device_put(np.int32([10, 20, 30, 40]), npu), np.arange(1, 5)
    last, olds = jax.jit(lambda x: jax.lax.scan(lambda x, _: increment(x), x, length=3))(x)
    np.testing.assert_array_equal(last, np.asarray(x) + 6 * steps)
    np.testing.assert_array_equal(olds, np.asarray(x) + np.outer([1, 3, 5], steps))
    assert x.tolist() == [10, 20, 30, 40]


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"increment takes \(int32\[4\]\), not \(float32\[4\]\)"):
        from_visa(INCREMENT)(np.zeros(4, np.float32))
    with pytest.raises(ValueError, match=r"<listing>:2: unknown instruction 'vad'"):
        from_visa(".input x f32[1]\nvad x")
