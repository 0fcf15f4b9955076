import jax
import pytest
from compiling import binary_of, exchange, shaped
from jax import lax
from jax.experimental import pallas as pl

from npu_compiler.errors import CompileError
from npu_visa import listing


@pytest.mark.parametrize(
    ("cores", "is_chained", "barriers"), [(2, True, 1), (2, False, 0), (1, True, 0)]
)
def test_a_barrier_stands_only_where_cores_would_race(compile_to, cores, is_chained, barriers):
    def fn(x, y):
        first = lax.dynamic_update_slice(x, y[:20480], [7]) if is_chained else x + 1
        return first, y * 2

    x = shaped(40960)  # Too much for one tile, so the cores share it.
    program = compile_to("emit", fn, x, x, keys={"cores": cores})
    lines = listing.render(program).split()
    assert lines.count("barrier") + lines.count("arrive") == barriers


def test_code_does_not_grow_with_the_extents():
    def layer(x, w):
        return jax.nn.softmax(x @ w)

    small, huge = (len(binary_of(layer, shaped(n, n), shaped(n, n))) for n in (2**13, 2**25))
    assert huge < 1.5 * small


def test_a_grid_with_too_many_blocks_for_the_registers_is_named():
    def kernel(*refs):
        refs[-1][...] = sum(ref[...] for ref in refs[:-1])

    def call(*xs):
        spec = pl.BlockSpec((2,), lambda i: (i,))
        return pl.pallas_call(kernel, xs[0], grid=(2,), in_specs=[spec] * 99, out_specs=spec)(*xs)

    with pytest.raises(CompileError, match=r"pallas_call .*test_emit.py:\d+: .* 256 registers"):
        binary_of(call, *[shaped(4)] * 99)


def test_a_route_that_outgrows_sram_is_named():
    # A prime has no phases, and large blocks go straight to every peer.
    program = exchange(lambda x: lax.all_to_all(x, "x", 0, 0, tiled=True), 89, 89, 4096)
    with pytest.raises(CompileError, match=r"all_to_all .*test_emit.py:\d+: .* bytes of SRAM"):
        binary_of(*program, keys={"sram.bytes": 1024})
