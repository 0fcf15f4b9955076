"""RMSNorm in one pass over HBM."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl

from libnpu.kernels._common import Ref, are_floats, block_size, mismatch, semantics


def rms_norm(x: Array, gain: Array, *, epsilon: float = 1e-6, block_rows: int = 32) -> Array:
    """x / √(mean(x²) + epsilon) · gain along the last axis, computed in float32.

    Args:
        x: [..., width] floats.
        gain: [width] floats.
        block_rows: The rows in a step of the grid. The cores share these blocks.
    """
    if not (are_floats(x, gain) and x.ndim and gain.shape == x.shape[-1:]):
        raise mismatch("rms_norm needs floats [..., width] and [width]", x=x, gain=gain)
    rows = x.reshape(-1, len(gain))
    block_rows = block_size("block_rows", block_rows, len(rows))

    def kernel(x: Ref, gain: Ref, out: Ref) -> None:
        wide = x[...].astype(jnp.float32)
        factor = lax.rsqrt((wide * wide).mean(1, keepdims=True) + epsilon)
        out[...] = (wide * factor * gain[...].astype(jnp.float32)).astype(out.dtype)

    block = pl.BlockSpec((block_rows, len(gain)), lambda i: (i, 0))
    out: Array = pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(rows.shape, x.dtype),
        grid=(pl.cdiv(len(rows), block_rows),),
        in_specs=[block, pl.BlockSpec()],
        out_specs=block,
        compiler_params=semantics(1),
        name="rms_norm",
    )(rows, gain)
    return out.reshape(x.shape)
