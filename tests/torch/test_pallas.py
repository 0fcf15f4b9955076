"""Pallas kernels and registered bodies, called from torch_xla."""

import pytest

PRELUDE = """
import jax, jax.numpy as jnp, torch, torch_xla
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from torch_xla.experimental.custom_kernel import make_kernel_from_pallas, trace_pallas

def scaled(x, by):
    def kernel(x, out):
        out[...] = x[...] * by
    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)

def check(got, wanted):
    torch.testing.assert_close(got.cpu(), wanted)

scale = make_kernel_from_pallas(scaled, lambda x, *_: [(x.shape, x.dtype)])
x = torch.randn(32, 16)
"""

KERNELS = """
def pick_blocks(order, x, *, rows):
    def kernel(order, x, copy, steps):
        copy[...] = x[...]
        steps[...] = jnp.full(steps.shape, pl.program_id(0))
    blocks = pltpu.PrefetchScalarGridSpec(
        num_scalar_prefetch=1,
        grid=order.shape,
        in_specs=[pl.BlockSpec((rows, 16), lambda i, order: (order[i], 0))],
        out_specs=[pl.BlockSpec((rows, n), lambda i, order: (i, 0)) for n in (16, 1)],
    )
    results = [x, jax.ShapeDtypeStruct((32, 1), "int32")]
    return pl.pallas_call(kernel, results, grid_spec=blocks)(order, x)

on_chip = x.to("xla")
for by in 2, 3:
    check(scale(on_chip + 1, by, static_argnums=(1,)) - 1, (x + 1) * by - 1)
compiles = torch_xla.debug.metrics.metric_data("CompileTime")[0]
check(scale(on_chip + 1, 3, static_argnums=(1,)) - 1, (x + 1) * 3 - 1)
assert torch_xla.debug.metrics.metric_data("CompileTime")[0] == compiles
for dtype in torch.bfloat16, torch.int64:
    check(scale(x.to(dtype).to("xla"), by=2, static_argnames=["by"]), x.to(dtype) * 2)

pick = make_kernel_from_pallas(
    jax.jit(pick_blocks, static_argnames="rows"),
    lambda order, x: [(x.shape, x.dtype), ((32, 1), torch.int32)],
)
for dtype in torch.int32, torch.int64:
    order = torch.tensor([2, 0, 3, 1], dtype=dtype)
    copy, steps = pick(order.to("xla"), on_chip, rows=8, static_argnames=["rows"])
    check(copy, x.view(4, 8, 16)[order].view(32, 16))
    check(steps, torch.arange(32, dtype=torch.int32)[:, None] // 8)

def twice(x):
    return scaled(scaled(x.T, 2) + 1, 3).T

check(make_kernel_from_pallas(twice, lambda x: [(x.shape, x.dtype)])(on_chip), (x * 2 + 1) * 3)

payload, tensors = trace_pallas(scaled, on_chip, 4, static_argnums=(1,), use_cache=True)
check(torch_xla._XLAC._xla_tpu_custom_call(tensors, payload, [x.shape], [x.dtype])[0], x * 4)

import libnpu.kernels
from torch_xla.experimental.stablehlo_custom_call import stablehlo_custom_call

libnpu.kernels.register("acme.scale", lambda x, backend_config: scaled(x, int(backend_config)))
check(stablehlo_custom_call([on_chip], "acme.scale", [x.shape], [x.dtype], False, "5", 1), x * 5)
"""

SHARDED = """
import torch_xla.distributed.spmd as xs
torch_xla.runtime.use_spmd()
mesh, spec = xs.Mesh([0, 1], (2,), ("x",)), ("x", None)
split = xs.mark_sharding(x.to("xla"), mesh, spec).global_tensor
check(scale(split, 2), x * 2)
shard = xs.enable_manual_sharding(split, spec, mesh=mesh).global_tensor
check(xs.disable_manual_sharding(scale(shard, 3), spec, x.shape, mesh=mesh).global_tensor, x * 3)
"""


@pytest.mark.parametrize("route", [{}, {"XLA_STABLEHLO_COMPILE": "1"}], ids=["hlo", "stablehlo"])
def test_kernels(run_script, route):
    done = run_script(PRELUDE + KERNELS, **route)
    assert done.returncode == 0, done.stderr


def test_kernels_on_two_chips(run_script):
    done = run_script(PRELUDE + SHARDED, NPU_CHIPS="2")
    assert done.returncode == 0, done.stderr


def test_a_result_of_another_type_than_was_declared(run_script):
    wrong = "make_kernel_from_pallas(scaled, lambda *_: [((4,), x.dtype)])(x.to('xla'), 2).cpu()"
    done = run_script(PRELUDE + wrong)
    assert "(tensor<4xf32>)" in done.stderr
    assert "its Pallas function returns (tensor<32x16xf32>)" in done.stderr
