"""Pallas kernels that copy to other chips, and signal them."""

from processes import output_of, run_python

PRELUDE = """
import functools, jax, jax.numpy as jnp, libnpu, numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

DMA, HBM = pltpu.SemaphoreType.DMA, pl.BlockSpec(memory_space=pl.ANY)
x = np.arange(6 * 8 * 16, dtype="f").reshape(48, 16)

def on_mesh(shape, names, fn):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices("npu"), shape), names)
    spec = jax.P(names)
    return jax.jit(jax.shard_map(fn, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False))
"""

RING = """
def ring(part, out, sent, arrived):
    me, count = lax.axis_index("j"), lax.axis_size("j")
    right = {"j": (me + 1) % count}
    barrier = pltpu.get_barrier_semaphore()
    pl.semaphore_signal(barrier, device_id={"j": (me + count - 1) % count})
    pl.semaphore_wait(barrier, 1)
    pltpu.sync_copy(part, out.at[me])

    @pl.loop(0, count - 1)
    def _(step):
        slot = out.at[(me + count - step) % count]
        pltpu.async_remote_copy(slot, slot, sent, arrived.at[step], right).wait()

def gather(part):
    shape = jax.ShapeDtypeStruct((3, *part.shape), part.dtype)
    scratch = [DMA, DMA((2,))]
    call = pl.pallas_call(ring, shape, in_specs=[HBM], out_specs=HBM, scratch_shapes=scratch)
    return call(call(part)[0] + part)

def reference(part):
    return lax.all_gather(lax.all_gather(part, "j")[0] + part, "j")

with libnpu.profile() as p:
    got = on_mesh((2, 3), ("i", "j"), gather)(x)
np.testing.assert_array_equal(got, on_mesh((2, 3), ("i", "j"), reference)(x))
assert not p.report.ignored
print(sum(link.bytes for link in p.report.links))
"""

SCRATCH = """
def shift(part, out, inbox, sent, arrived):
    right = (lax.axis_index("i") + 1) % 6
    copies = [
        pltpu.async_remote_copy(part.at[half], inbox.at[half], sent, arrived, (right,))
        for half in (pl.ds(0, 4), pl.ds(4, 4))
    ]
    pltpu.make_async_remote_copy(part, inbox, sent, arrived, (right,)).wait()  # For both at once.
    out[...] = inbox[...] - part[...]

def step(part):
    scratch = [pltpu.VMEM((8, 16), jnp.float32), DMA, DMA]
    return pl.pallas_call(shift, part, scratch_shapes=scratch)(part)

with libnpu.profile() as p:
    np.testing.assert_array_equal(on_mesh(6, ("i",), step)(x), np.roll(x, 8, 0) - x)
print(*p.report.ignored, sep="\\n")
"""

PARALLEL = """
def greet(part, out, semaphore):
    pl.semaphore_signal(semaphore, device_id=((lax.axis_index("i") + 1) % 6,))
    pl.semaphore_wait(semaphore)
    out[...] = part[...]

block, shared = pl.BlockSpec((4, 16), lambda i: (i, 0)), pltpu.CompilerParams(("parallel",))
call = pl.pallas_call(
    greet, x[:8], grid=(2,), in_specs=[block], out_specs=block, compiler_params=shared,
    scratch_shapes=[pltpu.SemaphoreType.REGULAR],
)
print(*libnpu.estimate(on_mesh(6, ("i",), call), x).ignored, sep="\\n")
"""

STUCK = """
def stuck(part, out, semaphore):
    pl.semaphore_signal(semaphore, device_id=(0,))
    pl.semaphore_wait(semaphore)
    out[...] = part[...]

call = pl.pallas_call(stuck, x[:8], scratch_shapes=[pltpu.SemaphoreType.REGULAR])
on_mesh(6, ("i",), call)(x).block_until_ready()
"""


def test_a_ring_all_gather_agrees_with_the_collective():
    # Two kernels, on six chips, each of which sends two parts over one link.
    assert int(output_of(PRELUDE + RING, NPU_CHIPS=6)) == 2 * 6 * 2 * 8 * 16 * 4


def test_a_remote_copy_between_refs_in_vmem():
    [ignored] = output_of(PRELUDE + SCRATCH, NPU_CHIPS=6).splitlines()
    assert ignored.startswith(
        "Keeping the refs of a remote copy in SRAM in the Pallas kernel shift"
    )


def test_a_report_says_that_signalling_chips_takes_a_parallel_grid_to_one_core():
    [ignored] = output_of(PRELUDE + PARALLEL, NPU_CHIPS=6).splitlines()
    assert ignored.endswith("is ignored: one core runs a kernel that reaches other chips.")


def test_a_wait_that_no_chip_signals_names_its_line():
    line = (PRELUDE + STUCK).splitlines().index("    pl.semaphore_wait(semaphore)") + 1
    error = run_python(PRELUDE + STUCK, NPU_CHIPS=6).stderr
    assert "deadlock" in error
    assert f"<string>:{line}" in error
