import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiling import LAYER, binary_of, shaped

from npu_compiler.backend.nest import build_nest
from npu_compiler.backend.nest.loops import Loop
from npu_compiler.errors import CompileError
from npu_visa import finalizer


def outline(loop):
    """Each item's op, with a + if it runs an iteration behind."""
    return [
        outline(item) if isinstance(item, Loop) else item.node.op + "+" * item.stage
        for item in loop.items
    ]


def nest_of(graph):
    (kernel,) = graph.main.ops
    return build_nest(kernel, kernel.looped_axes(kernel.schedule.tiles))


def test_a_reduction_that_is_split_has_an_inner_loop(compile_to):
    nest = nest_of(compile_to("tile", LAYER))
    assert outline(nest) == ["load", ["load", "load", "matmul"], "vadd", "store"]


def test_a_softmax_and_its_product_take_one_skewed_loop(compile_to):
    def attend(q, k, v):
        return jax.nn.softmax(q @ k.T) @ v

    x = shaped(4096, 16, dtype=jnp.float32)
    (inner,) = (
        i
        for i in outline(nest_of(compile_to("running_sums", attend, x, x, x)))
        if isinstance(i, list)
    )
    assert {"matmul", "rmax", "vexp", "matmul+", "vfma+"} <= set(inner)


@pytest.mark.parametrize("sram_bytes", [1024, 5000, 2**20])
def test_the_sram_predicted_is_the_sram_taken(compile_to, sram_bytes):
    keys = {"sram.bytes": sram_bytes}
    graph, program = (compile_to(last, LAYER, keys=keys) for last in ("tile", "emit"))
    for kernel, code in zip(graph.main.ops, program.kernels, strict=True):
        assert 0 <= kernel.schedule.predicted.sram_bytes - finalizer.lay_out(code.tiles).bytes < 64
        assert kernel.schedule.predicted.sram_bytes <= sram_bytes


@pytest.mark.parametrize("finish", [jnp.negative, jnp.sum])
def test_the_search_is_bounded_however_many_axes_differ(compile_to, finish):
    def add(x, *others):
        return finish(sum(others, x))

    shapes = [[2] * 32, *([1 + (axis >> bit & 1) for axis in range(32)] for bit in range(5))]
    graph = compile_to("tile", add, *(shaped(*shape) for shape in shapes))
    assert max(len(kernel.schedule.tiles) for kernel in graph.main.ops) >= 31


def test_a_schedule_does_not_depend_on_what_was_compiled_before(compile_to):
    def schedules(rows, clock):
        """Each clock makes a new target, of which nothing is remembered."""
        args = shaped(rows, 256, dtype=jnp.float32), shaped(4096, dtype=jnp.int32)
        graph = compile_to("tile", bag, *args, target="server", keys={"clock_mhz": clock})
        return [kernel.schedule for kernel in graph.main.ops]

    def bag(table, indices):
        return jnp.take(table, indices, 0, mode="clip").sum(0)

    schedules(10**5, clock=1)
    assert schedules(4, clock=1) == schedules(4, clock=2)


def test_kernels_whose_constants_give_them_other_loops_share_no_schedule(compile_to):
    def compiled(scale, clock):
        def attend(x):
            scores = x @ x.T
            weights = jnp.exp(scale * (scores - scores.max(1, keepdims=True)))
            return (weights / weights.sum(1, keepdims=True)) @ x

        x = shaped(4096, 16, dtype=jnp.float32)
        program = compile_to("emit", attend, x, keys={"clock_mhz": clock})
        return [kernel.note for kernel in program.kernels]

    compiled(2.0, clock=3)  # Only a positive scale allows a running sum.
    assert compiled(-2.0, clock=3) == compiled(-2.0, clock=4)


def test_tiles_that_cannot_fit_name_their_op():
    def combine(x):
        terms = [x * k for k in range(2, 40)]
        return sum(terms) * sum(terms[::-1])

    def update(x, rows):
        return x.at[rows].apply(combine)

    with pytest.raises(
        CompileError, match=r"scatter.* -> \(f32\[9\]\) at .*test_tile.py:\d+: .*1024 bytes"
    ):
        binary_of(update, shaped(9, dtype=jnp.float32), np.int32([1, 1]), keys={"sram.bytes": 1024})
