"""One step of a model, in plain JAX, as one chip runs it.

Quantized weights are multiplied by their scales where they are used, and the compiler keeps that in
SRAM. Chips divide the heads, the hidden units and the vocabulary among them.
"""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from libnpu._llm.batch import PAGE, Batch, Trips
from libnpu._llm.config import Config
from libnpu._llm.weights import Weights, is_quantized

CHIPS = "chips"
# Below any score. A token that has seen no key yet then has no weight, and no NaN.
_FLOOR = -1e30
_MIN_EXPERT_ROWS = 128
_ROW = 16  # Elements of f32 in 64 bytes.

Layer = dict[str, Any]
# Keys and values, each [slots, key heads, depth]. The layers' pages lie end to end, and then come
# the slots that padding writes to.
Cache = tuple[Array, Array]


def step(
    c: Config, pages: int, chips: int, weights: Weights, cache: Cache, batch: Batch
) -> tuple[Array, Array, Cache]:
    """For the batch's predictions, the likeliest tokens and this chip's logits."""
    total = functools.partial(lax.psum, axis_name=CHIPS) if chips > 1 else lambda x: x
    angles = batch.positions[:, None, None, None] * jnp.array(c.frequencies)
    rotation = jnp.cos(angles), jnp.sin(angles) * jnp.array([[-1.0], [1.0]])
    rotation = rotation[0] * c.rotary_gain, rotation[1] * c.rotary_gain

    def block(state: tuple[Array, Cache], inputs: tuple[Array, Layer]) -> tuple[Any, None]:
        (x, cache), (first_page, w) = state, inputs
        with jax.named_scope("attention"):
            q, k, v = _project(c, w, _norm(c, x, w["attention_norm"]), rotation)
            cache = _store(cache, (k, v), batch.slots, first_page)
            mixed = _attend(c, q, cache, batch, first_page)
            x += _biased(total(_linear(mixed, w["o"])), w, "o")
        with jax.named_scope("mlp"):
            normed = _norm(c, x, w["mlp_norm"])
            y = _experts(c, w, normed) if "router" in w else _mlp(w, normed)
            x += _biased(total(y), w, "down")
        return (x, cache), None

    chip = lax.axis_index(CHIPS) if chips > 1 else None
    x, first = total(_embed(weights["embedding"], batch.tokens, chip, cache[0].dtype)), 0
    for stack in weights["layers"]:
        count = len(stack["mlp_norm"])
        layers = jnp.arange(first, first := first + count)
        (x, cache), _ = lax.scan(block, (x, cache), (layers * pages, stack))
    with jax.named_scope("head"):
        normed = _norm(c, x[batch.predicting], weights["norm"])
        logits = _linear(normed, weights.get("head", weights["embedding"]), jnp.float32)
        return _likeliest(logits, chip), logits, cache


def _expanded(w: Any, dtype: Any) -> Array:
    if not is_quantized(w):
        return w
    return (w.integers.astype(dtype) * w.scales.astype(dtype)).reshape(*w.integers.shape[:-2], -1)


def _linear(x: Array, w: Any, dtype: Any = None) -> Array:
    scales = 1
    if is_quantized(w) and w.scales.shape[1] == 1:  # A whole row's scale can wait for its sum.
        w, scales = w.integers[:, 0].astype(x.dtype), w.scales.ravel()
    product = jnp.matmul(x, _expanded(w, x.dtype).T, preferred_element_type=jnp.float32)
    return (product * scales).astype(dtype or x.dtype)


def _biased(x: Array, w: Layer, name: str) -> Array:
    return x + w[f"{name}_bias"].astype(x.dtype) if f"{name}_bias" in w else x


def _norm(c: Config, x: Array, gain: Array) -> Array:
    wide = x.astype(jnp.float32)
    factor = lax.rsqrt((wide * wide).mean(-1, keepdims=True) + c.epsilon)
    return (wide * factor).astype(x.dtype) * gain.astype(x.dtype)


def _embed(table: Any, tokens: Array, chip: Array | None, dtype: Any) -> Array:
    size = len(jax.tree.leaves(table)[0])
    own = tokens if chip is None else tokens - chip * size
    rows = jax.tree.map(lambda part: jnp.take(part, own, 0, mode="clip"), table)
    rows = _expanded(rows, dtype).astype(dtype)
    return rows if chip is None else jnp.where(((own >= 0) & (own < size))[:, None], rows, 0)


def _likeliest(logits: Array, chip: Array | None) -> Array:
    best = logits.argmax(-1)
    if chip is None:
        return best
    peaks, tokens = lax.all_gather((logits.max(-1), best + chip * logits.shape[1]), CHIPS)
    return jnp.take_along_axis(tokens, peaks.argmax(0)[None], 0)[0]


def _project(c: Config, w: Layer, x: Array, rotation: tuple[Array, Array]) -> list[Array]:
    def heads(name: str) -> Array:
        return _biased(_linear(x, w[name]), w, name).reshape(len(x), -1, c.head_dim)

    def rotated(name: str) -> Array:
        y = _norm(c, heads(name), w[f"{name}_norm"]) if c.norms_heads else heads(name)
        halves, (cosines, sines) = y.reshape(len(y), -1, 2, c.head_dim // 2), rotation
        return (halves * cosines + halves[:, :, ::-1] * sines).astype(y.dtype).reshape(y.shape)

    return [rotated("q"), rotated("k"), heads("v")]


def _store(cache: Cache, fresh: Cache, slots: Array, first_page: Array) -> Cache:
    spare = len(cache[0]) - 1 - jnp.arange(len(slots))
    places = jnp.where(slots < 0, spare, first_page * PAGE + slots)
    keys, values = (
        old.at[places].set(new, unique_indices=True, mode="promise_in_bounds")
        for old, new in zip(cache, fresh)
    )
    return keys, values


def _attend(c: Config, q: Array, cache: Cache, batch: Batch, first_page: Array) -> Array:
    """A softmax that is taken in parts, and rescaled as its maximum grows."""
    heads, q = q.shape[1], q.reshape(len(q), cache[0].shape[1], -1, c.head_dim)

    def parts(state: list[Array], start: Any, count: int) -> list[Array]:
        """Of the maxima, the sums of weights and the sums of values."""
        widths = heads, heads, heads * c.head_dim
        rows = (lax.dynamic_slice(x, (start, 0), (count, n)) for x, n in zip(state, widths))
        return [part.reshape(count, *q.shape[1:3], -1) for part in rows]

    def trip(window: int, plan: Trips, index: Any, state: list[Array]) -> list[Array]:
        start = plan.first_tokens[index] if window < len(q) else 0

        def fetch(x: Array) -> Array:
            pages = x.reshape(-1, PAGE, *x.shape[1:])
            found = pages.at[first_page + plan.pages[index]].get(mode="promise_in_bounds")
            return found.reshape(-1, *x.shape[1:])

        places = (plan.starts[index, :, None] + jnp.arange(PAGE)).ravel()
        ages = plan.positions[index, :, None] - places
        visible = (plan.runs[index, :, None] == jnp.repeat(plan.owners[index], PAGE)) & (ages >= 0)
        visible &= ages < c.window if c.window else True
        keys, values = map(fetch, cache)
        queries = lax.dynamic_slice_in_dim(q, start, window)
        scores = jnp.einsum("thgd,shd->thgs", queries, keys, preferred_element_type=jnp.float32)
        scores = jnp.where(visible[:, None, None], scores * c.head_dim**-0.5, -jnp.inf)
        old_peak, total, mixed = parts(state, start, window)
        peak = jnp.maximum(old_peak, scores.max(-1, keepdims=True))
        weights, decay = jnp.exp(scores - peak), jnp.exp(old_peak - peak)
        terms = jnp.einsum(
            "thgs,shd->thgd", weights.astype(q.dtype), values, preferred_element_type=jnp.float32
        )
        new = peak, total * decay + weights.sum(-1, keepdims=True), mixed * decay + terms
        rows = (part.reshape(window, -1) for part in new)
        return [lax.dynamic_update_slice(x, y, (start, 0)) for x, y in zip(state, rows)]

    # Rows are whole bursts, so that a window's cycles do not depend on where it starts.
    column = len(q), -(-heads // _ROW) * _ROW
    state = [jnp.full(column, _FLOOR, "f4"), jnp.zeros(column), jnp.zeros((len(q), q[0].size))]
    for window, plan in batch.attention.items():
        body = functools.partial(trip, window, plan)
        is_single = len(plan.pages) == 1
        state = body(0, state) if is_single else lax.fori_loop(0, plan.count, body, state)
    _, total, mixed = parts(state, 0, len(q))
    return (mixed / jnp.maximum(total, 1)).astype(q.dtype).reshape(len(q), -1)


def _mlp(w: Layer, x: Array) -> Array:
    gate, up = (_biased(_linear(x, w[name]), w, name) for name in ("gate", "up"))
    return _linear(jax.nn.silu(gate) * up, w["down"])


def _experts(c: Config, w: Layer, x: Array) -> Array:
    gates, chosen = lax.top_k(
        jax.nn.softmax(_linear(x, w["router"], jnp.float32)), c.active_experts
    )
    gates = gates / gates.sum(-1, keepdims=True) if c.normalizes_gates else gates
    order = jnp.argsort(chosen.ravel())
    sizes = (chosen.reshape(-1, 1) == jnp.arange(c.experts)).sum(0, dtype=jnp.int32)
    matrices = {name: w[name] for name in ("gate", "up", "down")}
    rows = x[order // c.active_experts]
    if any(map(is_quantized, matrices.values())):
        y = _expert_by_expert(matrices, rows, sizes, expert_rows(c, len(x)))
    else:
        y = _all_experts(matrices, rows, sizes)
    y = y[jnp.argsort(order)].reshape(*chosen.shape, -1)
    return (y * gates[..., None]).sum(1).astype(x.dtype)


def _all_experts(w: Layer, rows: Array, sizes: Array) -> Array:
    def product(x: Array, name: str) -> Array:
        y = lax.ragged_dot(x, w[name].swapaxes(1, 2), sizes, preferred_element_type=jnp.float32)
        return y.astype(x.dtype)

    return product(jax.nn.silu(product(rows, "gate")) * product(rows, "up"), "down")


def expert_rows(c: Config, tokens: int) -> int:
    """How many an expert of quantized weights takes at a time."""
    return min(tokens, max(_MIN_EXPERT_ROWS, -(-tokens * c.active_experts // c.experts)))


def _expert_by_expert(w: Layer, rows: Array, sizes: Array, block: int) -> Array:
    """A ragged product would need the weights expanded in HBM."""
    blocks = -(-sizes // block)
    ends, trips = jnp.cumsum(blocks), jnp.arange(len(sizes) + len(rows) // block)
    experts = jnp.minimum((ends <= trips[:, None]).sum(1), len(sizes) - 1)
    firsts = (jnp.cumsum(sizes) - sizes - (ends - blocks) * block)[experts] + trips * block
    padded = jnp.pad(rows, ((0, block), (0, 0)))

    def run(index: Array, out: Array) -> Array:
        expert, first = experts[index], firsts[index]
        x = lax.dynamic_slice_in_dim(padded, first, block)
        # What it writes past the expert's own rows, the next expert writes again.
        y = _mlp(jax.tree.map(lambda part: part[expert], w), x)
        return lax.dynamic_update_slice_in_dim(out, y, first, 0)

    return lax.fori_loop(0, ends[-1], run, jnp.zeros_like(padded))[: len(rows)]
