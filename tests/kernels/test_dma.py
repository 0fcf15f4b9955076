"""Kernels with their own DMA and semaphores, compared with JAX's interpreter of the TPU."""

import functools
import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import libnpu

f32, Array = jnp.float32, jax.ShapeDtypeStruct
HBM, DMA = pl.BlockSpec(memory_space=pl.ANY), pltpu.SemaphoreType.DMA
TABLE = np.arange(4096 * 16, dtype=np.float32).reshape(4096, 16)  # Eight times a core's SRAM.


def interpreted(call, *args):
    return call(interpret=pltpu.InterpretParams(uninitialized_memory="zero"))(*args)


@pytest.fixture
def check(npu):
    def compare(kernel, *args, **options):
        call = functools.partial(pl.pallas_call, kernel, **options)
        got = jax.jit(call())(*jax.device_put(args, npu))
        jax.tree.map(np.testing.assert_array_equal, got, interpreted(call, *args))

    return compare


def gather_rows(indices, table, out, slots, semaphores):
    def copy(i):
        return pltpu.make_async_copy(
            table.at[pl.ds(indices[i], 8)], slots.at[i % 2], semaphores.at[i % 2]
        )

    copy(0).start()

    @pl.loop(0, 6)
    def _(i):
        pl.when(i < 5)(lambda: copy(i + 1).start())
        copy(i).wait()
        out[i] = slots[i % 2] * 3 + 1


GATHER = {
    "out_shape": Array((6, 8, 16), f32),
    "grid_spec": pltpu.PrefetchScalarGridSpec(
        1, (1,), [HBM], pl.BlockSpec(), [pltpu.VMEM((2, 8, 16), f32), DMA((2,))]
    ),
}
INDICES = np.int32([5, 4000, 17, 17, 2048, 0])


def test_double_buffered_rows_of_a_table_in_hbm(check):
    check(gather_rows, INDICES, TABLE, **GATHER)


def test_a_copy_overlaps_the_work_before_its_wait(npu, tmp_path):
    def kernel(x, table, out, rows, semaphore):
        copy = pltpu.async_copy(table.at[pl.ds(0, 128)], rows, semaphore)
        y = jnp.tanh(x[...])
        copy.wait()
        out[...] = y + rows[...]

    call = pl.pallas_call(
        kernel, Array((128, 16), f32), in_specs=[pl.BlockSpec(), HBM],
        scratch_shapes=[pltpu.VMEM((128, 16), f32), DMA],
    )  # fmt: skip
    with libnpu.profile(trace=tmp_path / "trace.json"):
        jax.jit(call)(*jax.device_put((TABLE[:128], TABLE), npu))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    copy, work = (next(each for each in events if name in each["name"]) for name in ("dma", "tanh"))
    assert max(copy["ts"], work["ts"]) < min(each["ts"] + each["dur"] for each in (copy, work))


@pytest.mark.parametrize("count", [0, 3, 8])
def test_a_copy_of_a_traced_size(npu, count):
    def kernel(size, table, _, out, rows):
        pltpu.sync_copy(table.at[pl.ds(9, size[0])], rows.at[pl.ds(0, size[0])])
        pltpu.sync_copy(rows.at[pl.ds(0, size[0])], out.at[pl.ds(2, size[0])])

    spec = pltpu.PrefetchScalarGridSpec(1, (1,), [HBM, HBM], HBM, [pltpu.VMEM((8, 16), f32)])
    old = -TABLE[:12]
    call = pl.pallas_call(kernel, old, grid_spec=spec, input_output_aliases={2: 0})
    got = jax.jit(call)(*jax.device_put((np.int32([count]), TABLE, old), npu))
    old[2 : 2 + count] = TABLE[9 : 9 + count]
    np.testing.assert_array_equal(got, old)


def test_a_copy_from_hbm_to_hbm_may_exceed_sram(npu):
    def kernel(table, out):
        pltpu.sync_copy(table.at[pl.ds(1, 4001)], out)

    call = pl.pallas_call(kernel, Array((4001, 16), f32), in_specs=[HBM], out_specs=HBM)
    np.testing.assert_array_equal(jax.jit(call)(jax.device_put(TABLE, npu)), TABLE[1:4002])


def test_a_ref_in_hbm_can_be_indexed_and_the_callers_array_stays(npu):
    def kernel(table, out):
        table[7] = table[7] * 2
        out[...] = table[4:10:3] + table[...][:2]

    x = jax.device_put(TABLE[:16], npu)
    got = pl.pallas_call(kernel, Array((2, 16), f32), in_specs=[HBM])(x)
    np.testing.assert_array_equal(got, TABLE[[4, 7]] * [[1], [2]] + TABLE[:2])
    np.testing.assert_array_equal(x, TABLE[:16])


def test_semaphores_count(npu):
    def kernel(out):
        def scoped(semaphores):
            pl.semaphore_signal(semaphores.at[1], 5)
            pl.semaphore_wait(semaphores.at[1], 2)
            out[0], out[1] = (pl.semaphore_read(semaphores.at[i]) for i in range(2))
            pl.semaphore_wait(semaphores.at[1], 3)

        pl.run_scoped(scoped, pltpu.SemaphoreType.REGULAR((2,)))

    with jax.default_device(npu):
        smem = pl.BlockSpec(memory_space=pltpu.SMEM)
        assert pl.pallas_call(kernel, Array((2,), jnp.int32), out_specs=smem)().tolist() == [0, 3]


def test_a_wait_that_nothing_signals_is_a_deadlock_at_its_line(npu):
    def kernel(table, out, semaphore):
        pltpu.make_async_copy(table.at[:8], out, semaphore).wait()

    call = pl.pallas_call(kernel, Array((8, 16), f32), in_specs=[HBM], scratch_shapes=[DMA])
    line = kernel.__code__.co_firstlineno + 1
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=rf"(?s)(?=.*deadlock).*test_dma.py:{line}"
    ):
        call(jax.device_put(TABLE, npu)).block_until_ready()


def test_tables_and_inputs_keep_what_is_written(check):
    def kernel(count, x, out):
        count[0] += 2
        x[...] += 1
        out[...] = x[...] * count[0]

    moving, slow = (
        pl.BlockSpec((8, 16), lambda i, _: (i, 0)),
        pl.BlockSpec((8, 16), lambda i, _: (i // 2, 0)),
    )
    spec = pltpu.PrefetchScalarGridSpec(1, (4,), [slow], moving)
    check(kernel, np.int32([1]), TABLE[:16], out_shape=Array((32, 16), f32), grid_spec=spec)


@pytest.mark.parametrize("rows", [64, 61])
def test_emit_pipeline_over_a_mesh_of_cores(npu, rows):
    def add(a, b, out):
        out[...] = a[...] + 2 * b[...]

    x, block = TABLE.reshape(-1, 128)[:rows], pl.BlockSpec((8, 128), lambda i: (i, 0))
    make_mesh = getattr(pltpu, "create_tensorcore_mesh", None) or pltpu.TensorCoreMesh

    @jax.jit
    @pl.kernel(
        out_type=Array(x.shape, f32), mesh=make_mesh(axis_name="core", num_cores=npu.num_cores)
    )
    def run(a, b, out):
        pltpu.emit_pipeline(
            add, grid=(8,), in_specs=[block, block], out_specs=[block],
            core_axis_name="core", dimension_semantics=(pltpu.PARALLEL,),
        )(a, b, out)  # fmt: skip

    with libnpu.profile() as p:
        np.testing.assert_array_equal(run(*jax.device_put((x, x + 1), npu)), 3 * x + 2)
    assert p.report.kernels[0].cores == 2


def test_printing(npu, capsys):
    def kernel(x, out):
        pl.debug_print("step {} has {}", pl.program_id(0), x[0, 1])
        out[...] = x[...]

    block = pl.BlockSpec((1, 16), lambda i: (i, 0))
    call = pl.pallas_call(kernel, TABLE[:2], grid=(2,), in_specs=[block], out_specs=block)
    jax.jit(call)(jax.device_put(TABLE[:2], npu)).block_until_ready()
    jax.effects_barrier()
    assert capsys.readouterr().out == "step 0 has 1.0\nstep 1 has 17.0\n"


def ignored_by(kernel, **options):
    block = pl.BlockSpec((1, 16), lambda i: (i, 0))
    call = pl.pallas_call(kernel, TABLE[:2], grid=(2,), out_specs=block, **options)
    return [
        re.sub(r" at \S+test_dma.py:\d+", " at HERE", s)
        for s in libnpu.estimate(call, TABLE).ignored
    ]


@pytest.mark.parametrize("semantics", ["parallel", "arbitrary"])
def test_a_report_says_that_printing_takes_a_parallel_grid_to_one_core(semantics):
    def chatty(table, out):
        pl.debug_print("step {}", pl.program_id(0))
        out[...] = table[:1]

    found = ignored_by(chatty, in_specs=[HBM], compiler_params=pltpu.CompilerParams((semantics,)))
    sentence = (
        "Sharing the grid among cores in the Pallas kernel chatty at HERE is ignored: "
        "one core runs a kernel that prints or calls the host."
    )
    assert found == ([sentence] if semantics == "parallel" else [])


@pytest.mark.parametrize("priority", [0, 1])
def test_a_report_lists_delays_traced_values_and_priorities(priority):
    def fussy(table, out, semaphore):
        pltpu.async_copy(table.at[:1], out, semaphore, priority=priority).wait()
        pl.when(pl.program_id(0) == 1)(lambda: pl.delay(100))
        pltpu.trace_value("step", pl.program_id(0))

    found = ignored_by(fussy, in_specs=[HBM], scratch_shapes=[DMA])
    requests = {
        each.partition(" in the Pallas kernel fussy at HERE is ignored: ")[0] for each in found
    }
    assert requests == {"pl.delay", "pltpu.trace_value", *["The priority of a copy"][:priority]}


def test_random_bits_follow_the_seed(npu):
    def kernel(seed, out):
        pltpu.prng_seed(seed[0])

        @pl.loop(0, 2)
        def _(i):
            out[i] = pltpu.prng_random_bits((8, 32)).astype(jnp.uint32)

    smem = pl.BlockSpec(memory_space=pltpu.SMEM)
    call = jax.jit(pl.pallas_call(kernel, Array((2, 8, 32), jnp.uint32), in_specs=[smem]))
    first, again, other = (np.asarray(call(jax.device_put(np.int32([s]), npu))) for s in (1, 1, 2))
    assert (first == again).all()
    assert len(np.unique([first, other])) == 1024
    assert 0.48 < np.unpackbits(first.view(np.uint8)).mean() < 0.52


def test_keys_as_operands(npu):
    def kernel(key, out):
        for i in range(2):
            out[i] = jax.random.bits(jax.random.fold_in(key[...], i), (8, 32))

    smem, key = pl.BlockSpec(memory_space=pltpu.SMEM), jax.random.key(5)
    call = jax.jit(pl.pallas_call(kernel, Array((2, 8, 32), jnp.uint32), in_specs=[smem]))
    expected = [jax.random.bits(jax.random.fold_in(key, i), (8, 32)) for i in range(2)]
    np.testing.assert_array_equal(call(jax.device_put(key, npu)), expected)
    assert len(np.unique(call(jax.device_put(pltpu.to_pallas_key(key), npu)))) == 512


def test_what_cannot_work_is_refused_by_name_and_line(npu):
    def kernel(x, out, semaphore):
        pl.semaphore_signal(semaphore, core_index=1)

    call = pl.pallas_call(kernel, TABLE[:8], scratch_shapes=[pltpu.SemaphoreType.REGULAR])
    line = kernel.__code__.co_firstlineno + 1
    with pytest.raises(NotImplementedError, match=f"test_dma.py:{line}.*signalling another core"):
        call(jax.device_put(TABLE[:8], npu))


def random_kernel(seed):
    """Copies, sums, branches and loops, on a table in HBM that is updated in place."""
    random = np.random.default_rng(seed)

    def statement(depth):
        kind = random.choice(["in", "out", "add", *["when", "loop"] * (depth > 0)])
        rows, first, step, slot = (int(random.integers(1, n)) for n in (5, 20, 4, 9))
        inner = [statement(depth - 1) for _ in range(2 * (kind in ("when", "loop")))]

        def run(i, table, slots, semaphore):
            def run_inner(j=i):
                for each in inner:
                    each(j, table, slots, semaphore)

            near, far = (
                slots.at[(slot + i) % 2, pl.ds(i % 3, rows)],
                table.at[pl.ds(first + i * step, rows)],
            )
            if kind in ("in", "out"):
                copy = pltpu.async_copy(*((far, near) if kind == "in" else (near, far)), semaphore)
                slots[(slot + i + 1) % 2] += 1
                copy.wait()
            elif kind == "add":
                slots[slot % 2] += slots[i % 2]
            elif kind == "when":
                pl.when((i + slot) % 2 == 0)(run_inner)
            else:
                lax.fori_loop(0, i % 2 + 1, lambda j, _: run_inner(j + i), None)

        return run

    statements = [statement(2) for _ in range(4)]

    def kernel(_, table, out, slots, semaphore):
        @pl.when(pl.program_id(0) == 0)
        def _():
            slots[...] = jnp.ones_like(slots)

        for each in statements:
            each(pl.program_id(0), table, slots, semaphore)
        out[...] = slots[0] - slots[1]

    return kernel


@pytest.mark.parametrize("seed", range(8))
def test_random_kernels(check, seed):
    check(
        random_kernel(seed), TABLE[:48], grid=(3,), in_specs=[HBM], input_output_aliases={0: 0},
        out_shape=[Array((48, 16), f32), Array((24, 16), f32)],
        out_specs=[HBM, pl.BlockSpec((8, 16), lambda i: (i, 0))],
        scratch_shapes=[pltpu.VMEM((2, 8, 16), f32), DMA],
    )  # fmt: skip
