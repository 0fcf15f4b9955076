"""The programs that were timed on real chips. docs/validation.md says by whom."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

# A function, and the shapes of its arguments.
Workload = tuple[Callable[..., Any], list[tuple[int, ...]]]


def gemm(m: int, k: int, n: int) -> Workload:
    return jnp.matmul, [(m, k), (k, n)]


def conv(*sizes: int) -> Workload:
    batch, height, width, inputs, outputs, taps, stride, padding = sizes

    def convolve(x: jax.Array, weights: jax.Array) -> jax.Array:
        layout = "NHWC", "HWIO", "NHWC"
        pads = [(padding, padding)] * 2
        return lax.conv_general_dilated(x, weights, (stride,) * 2, pads, dimension_numbers=layout)

    return convolve, [(batch, height, width, inputs), (taps, taps, inputs, outputs)]


def layernorm(rows: int, width: int) -> Workload:
    def normalize(x: jax.Array, gain: jax.Array, bias: jax.Array) -> jax.Array:
        centred = x - x.mean(-1, keepdims=True)
        return centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5) * gain + bias

    return normalize, [(rows, width), (width,), (width,)]


def softmax(rows: int, width: int) -> Workload:
    return jax.nn.softmax, [(rows, width)]


def attention(heads: int, length: int, depth: int) -> Workload:
    def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
        return jax.nn.softmax(q @ k.mT * depth**-0.5) @ v

    return attend, [(heads, length, depth)] * 3


_WORKLOADS: dict[str, Callable[..., Workload]] = {
    make.__name__: make for make in (gemm, conv, layernorm, softmax, attention)
}


def _standardize(x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


# Each with its number of operands.
_OPS: dict[str, tuple[Callable[..., Any], int]] = {
    "add": (lax.add, 2),
    "exp": (lax.exp, 1),
    "sum": (lambda x: jnp.sum(x, axis=-1), 1),
    "layernorm": (_standardize, 1),
}


def _normed(x: jax.Array, gain: jax.Array) -> jax.Array:
    wide = x.astype(jnp.float32)
    scale = lax.rsqrt(jnp.mean(wide * wide, axis=-1, keepdims=True) + 1e-6)
    return (wide * scale).astype(x.dtype) * gain


@dataclass(frozen=True)
class Decoder:
    """One layer of a model, at batch 1."""

    hidden_size: int
    intermediate_size: int
    heads: int
    kv_heads: int
    head_dim: int
    # Gemma 2 has GELU, norms after both halves, and capped scores. Its window spans every row here.
    is_gemma: bool = False

    def workload(self, length: int, is_prefill: bool) -> Workload:
        tokens, d, ff = length if is_prefill else 1, self.hidden_size, self.intermediate_size
        wide, narrow = self.heads * self.head_dim, self.kv_heads * self.head_dim
        weights = [(d,), (d, wide), (d, narrow), (d, narrow), (wide, d), (d, ff), (d, ff), (ff, d)]
        cache = [] if is_prefill else [(self.kv_heads, length, self.head_dim)] * 2
        return self._layer, [(tokens, d), *[(tokens, self.head_dim)] * 2, *weights, *cache]

    def _layer(self, x: jax.Array, cos: jax.Array, sin: jax.Array, *rest: jax.Array) -> Any:
        gain, wq, wk, wv, wo, gate, up, down, *cache = rest

        def rotated(heads: jax.Array) -> jax.Array:
            half = self.head_dim // 2
            turned = jnp.concatenate([-heads[..., half:], heads[..., :half]], axis=-1)
            return heads * cos[:, None] + turned * sin[:, None]

        def finished(y: jax.Array) -> jax.Array:
            return _normed(y, gain) if self.is_gemma else y

        normed = _normed(x, gain)
        q, k, v = ((normed @ w).reshape(len(x), -1, self.head_dim) for w in (wq, wk, wv))
        q, k = rotated(q), rotated(k)
        keys, values = cache or [each.transpose(1, 0, 2) for each in (k, v)]
        x = x + finished(self._attend(q, keys, values, is_causal=not cache) @ wo)
        normed = _normed(x, gain)
        activation = jax.nn.gelu if self.is_gemma else jax.nn.silu
        x = x + finished((activation(normed @ gate) * (normed @ up)) @ down)
        return (x, k, v) if cache else x

    def _attend(self, q: jax.Array, k: jax.Array, v: jax.Array, is_causal: bool) -> jax.Array:
        grouped = q.reshape(len(q), self.kv_heads, -1, self.head_dim)
        logits = jnp.einsum("qhgd,hkd->hgqk", grouped, k, preferred_element_type=jnp.float32)
        logits = logits * self.head_dim**-0.5
        if self.is_gemma:
            logits = 50 * jnp.tanh(logits / 50)
        if is_causal:
            logits = jnp.where(jnp.tri(len(q), dtype=bool), logits, -1e30)
        weights = jax.nn.softmax(logits).astype(v.dtype)
        return jnp.einsum("hgqk,hkd->qhgd", weights, v).reshape(len(q), -1)


_DECODERS = {
    "llama2_7b": Decoder(4096, 11008, 32, 32, 128),
    "llama3_8b": Decoder(4096, 14336, 32, 8, 128),
    "gemma2_2b": Decoder(2304, 9216, 8, 4, 256, is_gemma=True),
}


def workload_of(row: Mapping[str, str]) -> tuple[str, str, Workload]:
    """A row's group, its name within that, and its program. Rows of a group err alike."""
    if "model" in row:
        workload = _DECODERS[row["model"]].workload(int(row["S"]), row["mode"] == "prefill")
        return row["model"], f"{row['mode']} {row['S']}", workload
    if "op" in row:
        (fn, operands), shape = _OPS[row["op"]], (1, int(row["rows"]), int(row["columns"]))
        return row["op"], f"{row['rows']}x{row['columns']}", (fn, [shape] * operands)
    if "workload" in row:
        kind, _, sizes = row["workload"].partition("_")
        return kind, sizes, _WORKLOADS[kind](*map(int, sizes.split("x")))
    m, k, n = (int(row[side]) for side in "MKN")
    return f"gemm {k}x{n}", f"M={m}", gemm(m, k, n)
