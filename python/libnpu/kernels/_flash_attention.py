"""Attention that keeps its scores in SRAM, and skips the blocks that a causal mask hides."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl

from libnpu.kernels._common import (
    HIDDEN,
    Ref,
    are_floats,
    block_size,
    f32_scratch,
    fill,
    mismatch,
    product,
    semantics,
)


class _Tiling(NamedTuple):
    block_q: int
    block_k: int
    strip: int
    tokens: int
    causal: bool

    def strips(self) -> list[slice]:
        starts = range(0, self.block_q, self.strip)
        return [slice(start, min(start + self.strip, self.block_q)) for start in starts]

    def nearest_key_block(self, i: Array, j: Array) -> Array:
        """Key block j, or the last that query block i sees."""
        if not self.causal:
            return j
        last_query = i * self.block_q + self.block_q - 1
        return jnp.minimum(j, lax.div(last_query, jnp.int32(self.block_k)))

    def nearest_query_block(self, i: Array, j: Array) -> Array:
        """Query block i, or the first that sees key block j."""
        if not self.causal:
            return i
        return jnp.maximum(i, lax.div(j * self.block_k, jnp.int32(self.block_q)))


def flash_attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    block_q: int = 512,
    block_k: int = 512,
    strip: int = 128,
) -> Array:
    """softmax(q kᵀ / √depth) v. It has a gradient.

    Args:
        q: [..., heads, tokens, depth] floats.
        k: The same, or with fewer heads, each of which serves a run of q's.
        v: The same as k.
        causal: Whether a token sees only itself and those before it.
        block_q: The queries in a step of the grid.
        block_k: The keys in a step of the grid.
        strip: The queries in one product. The matrix and vector engines work on different strips.
    """
    if not (
        are_floats(q, k, v)
        and q.dtype == k.dtype == v.dtype
        and q.ndim == k.ndim >= 3
        and k.shape == v.shape == (*q.shape[:-3], k.shape[-3], *q.shape[-2:])
        and q.shape[-3] % k.shape[-3] == 0
    ):
        needs = "flash_attention needs floats [..., heads, tokens, depth] of one type"
        raise mismatch(needs, q=q, k=k, v=v)
    tokens = q.shape[-2]
    sizes = {"block_q": block_q, "block_k": block_k, "strip": strip}
    blocks = {name: block_size(name, size, tokens) for name, size in sizes.items()}
    tiling = _Tiling(**blocks, tokens=tokens, causal=causal)
    return _attend(tiling, *(x.reshape(-1, *x.shape[-2:]) for x in (q, k, v))).reshape(q.shape)


def _if_visible(tiling: _Tiling, i: Array, j: Array, step: Callable[[Any], None]) -> None:
    """Run `step(mask)` for query block i and key block j. Only a mask's edge pays for masking."""
    lead = i * tiling.block_q - j * tiling.block_k

    def keep_all(scores: Array, rows: slice) -> Array:
        return scores

    def keep_first(count: int, scores: Array, rows: slice) -> Array:
        return jnp.where(jnp.arange(tiling.block_k) < count, scores, HIDDEN)

    def hide_later(scores: Array, rows: slice) -> Array:
        queries = lead + rows.start + lax.broadcasted_iota(jnp.int32, scores.shape, 0)
        keys = lax.broadcasted_iota(jnp.int32, scores.shape, 1)
        return jnp.where(keys <= queries, scores, HIDDEN)

    if tiling.causal:
        is_whole = lead >= tiling.block_k - 1
        pl.when(is_whole)(lambda: step(keep_all))
        pl.when(~is_whole & (lead > -tiling.block_q))(lambda: step(hide_later))
    elif keys_in_last := tiling.tokens % tiling.block_k:
        is_whole = j < tiling.tokens // tiling.block_k
        pl.when(is_whole)(lambda: step(keep_all))
        pl.when(~is_whole)(lambda: step(partial(keep_first, keys_in_last)))
    else:
        step(keep_all)


def _forward_kernel(
    tiling: _Tiling, q: Ref, k: Ref, v: Ref, out: Ref, lse: Ref, *state: Ref
) -> None:
    peak, total, mixed = state
    i, j, scale = pl.program_id(1), pl.program_id(2), q.shape[-1] ** -0.5

    @pl.when(j == 0)
    def _() -> None:
        fill(peak, HIDDEN)
        fill(total, 0)
        fill(mixed, 0)

    def step(mask: Any) -> None:
        # Queues are in order. With every strip's scores asked for first, and nothing stored until
        # the end, the array works on one strip while the vector engine works on another.
        strips = tiling.strips()
        all_scores = [product("qd,kd->qk", q[rows], k[...]) for rows in strips]
        updates = []
        for rows, scores in zip(strips, all_scores, strict=True):
            scores = mask(scores, rows)
            new_peak = jnp.maximum(peak[rows], scores.max(1, keepdims=True))
            decay = jnp.exp((peak[rows] - new_peak) * scale)
            weights = jnp.exp((scores - new_peak) * scale)
            new_total = total[rows] * decay + weights.sum(1, keepdims=True)
            weights = weights.astype(v.dtype)
            new_mixed = mixed[rows] * decay + product("qk,kd->qd", weights, v[...])
            updates.append((new_peak, new_total, new_mixed))
        for rows, update in zip(strips, updates, strict=True):
            peak[rows], total[rows], mixed[rows] = update

    _if_visible(tiling, i, j, step)

    @pl.when(j == pl.num_programs(2) - 1)
    def _() -> None:
        out[...] = (mixed[...] * (1 / total[...])).astype(out.dtype)
        lse[...] = peak[...] * scale + jnp.log(total[...])


def _gradient_kernel(tiling: _Tiling, of_keys: bool, *refs: Ref) -> None:
    """Sums the keys' and values' gradients over blocks of queries, or the queries' over keys."""
    q, k, v, d_out, lse, delta, *rest = refs
    results, sums = rest[: len(rest) // 2], rest[len(rest) // 2 :]
    outer, inner, scale = pl.program_id(1), pl.program_id(2), q.shape[-1] ** -0.5

    @pl.when(inner == 0)
    def _() -> None:
        for ref in sums:
            fill(ref, 0)

    def step(mask: Any) -> None:
        strips = tiling.strips()
        pairs = [
            (product("qd,kd->qk", q[rows], k[...]), product("qd,kd->qk", d_out[rows], v[...]))
            for rows in strips
        ]
        updates = []
        for rows, (scores, d_weights) in zip(strips, pairs, strict=True):
            weights = jnp.exp(mask(scores, rows) * scale - lse[rows])
            d_scores = (weights * (d_weights - delta[rows])).astype(q.dtype)
            if of_keys:
                weights = weights.astype(q.dtype)
                sums[0][...] += product("qk,qd->kd", d_scores, q[rows])
                sums[1][...] += product("qk,qd->kd", weights, d_out[rows])
            else:
                updates.append((rows, product("qk,kd->qd", d_scores, k[...])))
        for rows, update in updates:
            sums[0][rows] += update

    _if_visible(tiling, *((inner, outer) if of_keys else (outer, inner)), step)

    @pl.when(inner == pl.num_programs(2) - 1)
    def _() -> None:
        for result, ref, factor in zip(results, sums, (scale, 1), strict=False):
            result[...] = (ref[...] * factor).astype(result.dtype)


def _layout(tiling: _Tiling, q: Array, k: Array, by_keys: bool) -> tuple[Any, ...]:
    """The grid, and the blocks of queries, of keys and of a number for each query.

    A step that is skipped names the same blocks as its neighbour, so nothing is loaded for it.
    """
    heads, tokens, depth = q.shape
    group = np.int32(heads // len(k))

    def of_queries(head: Array, outer: Array, inner: Array) -> tuple[Any, ...]:
        return head, tiling.nearest_query_block(inner, outer) if by_keys else outer, 0

    def of_keys(head: Array, outer: Array, inner: Array) -> tuple[Any, ...]:
        j = outer if by_keys else tiling.nearest_key_block(outer, inner)
        return lax.div(head, group), j, 0

    counts = pl.cdiv(tokens, tiling.block_q), pl.cdiv(tokens, tiling.block_k)
    return (
        (heads, *(counts[::-1] if by_keys else counts)),
        pl.BlockSpec((None, tiling.block_q, depth), of_queries),
        pl.BlockSpec((None, tiling.block_k, depth), of_keys),
        pl.BlockSpec((None, tiling.block_q, 1), of_queries),
    )


def _forward(tiling: _Tiling, q: Array, k: Array, v: Array) -> tuple[Array, tuple[Array, ...]]:
    grid, queries, keys, numbers = _layout(tiling, q, k, by_keys=False)
    column = tiling.block_q, 1
    out, lse = pl.pallas_call(
        partial(_forward_kernel, tiling),
        [
            jax.ShapeDtypeStruct(q.shape, q.dtype),
            jax.ShapeDtypeStruct((*q.shape[:2], 1), "float32"),
        ],
        grid=grid,
        in_specs=[queries, keys, keys],
        out_specs=[queries, numbers],
        scratch_shapes=f32_scratch(column, column, (tiling.block_q, q.shape[2])),
        compiler_params=semantics(2, 1),
        name="flash_attention",
    )(q, k, v)
    return out, (q, k, v, out, lse)


def _backward(tiling: _Tiling, saved: tuple[Array, ...], d_out: Array) -> tuple[Array, ...]:
    q, k, v, out, lse = saved
    delta = (out.astype(jnp.float32) * d_out).sum(2, keepdims=True)

    def gradients(of_keys: bool, count: int, dtype: Any) -> Any:
        grid, queries, keys, numbers = _layout(tiling, q, k, of_keys)
        block = tiling.block_k if of_keys else tiling.block_q, q.shape[2]
        result = pl.BlockSpec((None, *block), lambda head, outer, _: (head, outer, 0))
        return pl.pallas_call(
            partial(_gradient_kernel, tiling, of_keys),
            [jax.ShapeDtypeStruct(q.shape, dtype)] * count,
            grid=grid,
            in_specs=[queries, keys, keys, queries, numbers, numbers],
            out_specs=[result] * count,
            scratch_shapes=f32_scratch(*[block] * count),
            compiler_params=semantics(2, 1),
            name="flash_attention_dkv" if of_keys else "flash_attention_dq",
        )(q, k, v, d_out, lse, delta)

    # Heads that share their keys add their gradients, before any rounding.
    of_keys = gradients(True, 2, k.dtype if len(k) == len(q) else jnp.float32)
    shared = (x.reshape(len(k), -1, *k.shape[1:]).sum(1).astype(k.dtype) for x in of_keys)
    return *gradients(False, 1, q.dtype), *shared


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(tiling: _Tiling, q: Array, k: Array, v: Array) -> Array:
    return _forward(tiling, q, k, v)[0]


_attend.defvjp(_forward, _backward)
