"""One step of decoding, over keys and values that lie in pages."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from libnpu.kernels._common import (
    HIDDEN,
    Ref,
    are_floats,
    are_integers,
    f32_scratch,
    fill,
    mismatch,
    product,
    semantics,
)


def paged_attention(q: Array, k: Array, v: Array, lengths: Array, pages: Array) -> Array:
    """Attend from one new token of each sequence. Pages past a sequence's end are not read.

    Args:
        q: [sequences, heads, depth] floats.
        k: [key heads, pages in all, tokens in a page, depth]. Each head serves a run of q's.
        v: The same. The unused end of a sequence's last page may hold any finite numbers.
        lengths: [sequences] integers, the tokens in each. A sequence with none gives zeros.
        pages: [sequences, pages in the longest], the pages of each sequence in order.
    """
    if not (
        are_floats(q, k, v)
        and are_integers(lengths, pages)
        and (q.ndim, k.ndim, pages.ndim) == (3, 4, 2)
        and k.shape == v.shape
        and lengths.shape == pages.shape[:1] == q.shape[:1]
        and q.shape[2] == k.shape[3]
        and q.shape[1] % len(k) == 0
    ):
        needs = (
            "paged_attention needs floats [sequences, heads, depth] and twice [key heads, pages, "
            "tokens, depth], and integers [sequences] and [sequences, pages]"
        )
        raise mismatch(needs, q=q, k=k, v=v, lengths=lengths, pages=pages)
    heads, _, page_size, depth = k.shape
    grouped = q.reshape(len(q), heads, -1, depth)

    def find_page(sequence: Array, step: Array, lengths: Ref, pages: Ref) -> tuple[Any, ...]:
        last = lax.div(jnp.maximum(lengths[sequence] - 1, 0), jnp.int32(page_size))
        return 0, pages[sequence, jnp.minimum(step, last)], 0, 0

    queries = pl.BlockSpec((None, *grouped.shape[1:]), lambda sequence, *_: (sequence, 0, 0, 0))
    page = pl.BlockSpec((heads, None, page_size, depth), find_page)
    column = *grouped.shape[1:3], 1
    out: Array = pl.pallas_call(
        _kernel,
        jax.ShapeDtypeStruct(grouped.shape, q.dtype),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=2,
            grid=pages.shape,
            in_specs=[queries, page, page],
            out_specs=queries,
            scratch_shapes=f32_scratch(column, column, grouped.shape[1:]),
        ),
        compiler_params=semantics(1, 1),
        name="paged_attention",
    )(lengths.astype(jnp.int32), pages.astype(jnp.int32), grouped, k, v)
    return out.reshape(q.shape)


def _kernel(lengths: Ref, pages: Ref, q: Ref, k: Ref, v: Ref, out: Ref, *state: Ref) -> None:
    peak, total, mixed = state
    step, page_size = pl.program_id(1), k.shape[1]
    remaining = lengths[pl.program_id(0)] - step * page_size

    @pl.when(step == 0)
    def _() -> None:
        fill(peak, HIDDEN)
        fill(total, 0)
        fill(mixed, 0)

    @pl.when(remaining > 0)
    def _() -> None:
        scores = product("hqd,hkd->hqk", q[...], k[...]) * q.shape[-1] ** -0.5
        scores = jnp.where(jnp.arange(page_size) < remaining, scores, HIDDEN)
        new_peak = jnp.maximum(peak[...], scores.max(2, keepdims=True))
        decay, weights = jnp.exp(peak[...] - new_peak), jnp.exp(scores - new_peak)
        peak[...] = new_peak
        total[...] = total[...] * decay + weights.sum(2, keepdims=True)
        mixed[...] = mixed[...] * decay + product("hqk,hkd->hqd", weights.astype(v.dtype), v[...])

    @pl.when(step == pl.num_programs(1) - 1)
    def _() -> None:
        # The greatest weight is 1, so only an empty sequence has a total below that.
        out[...] = (mixed[...] / jnp.maximum(total[...], 1)).astype(out.dtype)
