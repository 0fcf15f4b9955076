"""A model's weights: their names and shapes, their precision, and their shards."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import ml_dtypes
import numpy as np

from libnpu._llm.config import Config

_INT4_GROUP = 128
# The axis of each that is split among chips, counted from its end. The others are copied.
_SPLIT = {
    **dict.fromkeys(["embedding", "head", "q", "k", "v", "gate", "up"], -2),
    **dict.fromkeys(["o", "down", "q_bias", "k_bias", "v_bias", "gate_bias", "up_bias"], -1),
}

# Gives the tensor of a name and a shape, in a layer or else outside all of them.
Source = Callable[[str, int | None, tuple[int, ...]], Any]
# The embedding, the last norm, the head unless it is tied, and under "layers" a list of stacks.
Weights = dict[str, Any]


class Quantized(NamedTuple):
    """A matrix whose rows are cut into groups, each with a scale."""

    integers: Any  # [..., rows, groups, elements]
    scales: Any  # [..., rows, groups, 1]


def is_quantized(x: Any) -> bool:
    return isinstance(x, Quantized)


def activation_type(precision: str) -> Any:
    return np.float32 if precision == "f32" else ml_dtypes.bfloat16


def layer_shapes(c: Config, layer: int) -> dict[str, tuple[int, ...]]:
    """A matrix is [outputs, inputs]."""
    queries, keys = c.heads * c.head_dim, c.kv_heads * c.head_dim
    attention = {
        "q": (queries, c.hidden_size),
        "k": (keys, c.hidden_size),
        "v": (keys, c.hidden_size),
    }
    attention["o"] = c.hidden_size, queries
    experts, hidden = (
        ((c.experts,), c.expert_size) if layer in c.sparse_layers else ((), c.intermediate_size)
    )
    mlp = {
        "gate": (hidden, c.hidden_size),
        "up": (hidden, c.hidden_size),
        "down": (c.hidden_size, hidden),
    }
    biased = (attention if c.has_attention_bias else {}) | (mlp if c.has_mlp_bias else {})
    return {
        **dict.fromkeys(["attention_norm", "mlp_norm"], (c.hidden_size,)),
        **dict.fromkeys(["q_norm", "k_norm"] if c.norms_heads else [], (c.head_dim,)),
        **attention,
        **{name: (*experts, *shape) for name, shape in mlp.items()},
        **{f"{name}_bias": shape[:1] for name, shape in biased.items()},
        **({"router": (c.experts, c.hidden_size)} if experts else {}),
    }


def assemble(c: Config, source: Source, precision: str, chips: int = 1) -> Weights:
    """Layers that are alike are stacked. What the source gives as a `Stored` stays as it is."""

    def tensor(name: str, layer: int | None, shape: tuple[int, ...]) -> Any:
        x = source(name, layer, shape)
        x = x.tensor if isinstance(x, Stored) else _in_precision(x, name, precision, chips)
        return _with_kv_heads(x, name, c, chips)

    def kind_of(layer: dict[str, Any]) -> Any:
        return jax.tree.map(lambda x: (x.shape, x.dtype), layer)

    _check_split(c, chips)
    table = c.vocab_size, c.hidden_size
    layers = (
        {name: tensor(name, layer, shape) for name, shape in layer_shapes(c, layer).items()}
        for layer in range(c.layers)
    )
    return {
        "embedding": tensor("embedding", None, table),
        "layers": [jax.tree.map(_stack, *run) for _, run in itertools.groupby(layers, kind_of)],
        "norm": tensor("norm", None, (c.hidden_size,)),
        **({} if c.is_tied else {"head": tensor("head", None, table)}),
    }


class Stored(NamedTuple):
    """A tensor that is as narrow as its file has it."""

    tensor: Any


def without_values(name: str, layer: int | None, shape: tuple[int, ...]) -> Any:
    return jax.ShapeDtypeStruct(shape, np.float32)


def size_of(weights: Any, chips: int) -> int:
    """The bytes that each chip holds."""

    def size(x: Any, axis: int | None) -> int:
        bits = jax.dtypes.itemsize_bits(x.dtype)
        return math.prod(x.shape) * bits // 8 // (1 if axis is None else chips)

    axes = jax.tree.leaves(split_axes(weights), is_leaf=lambda axis: axis is None)
    return sum(map(size, jax.tree.leaves(weights), axes))


def split_axes(weights: Any) -> Any:
    """For each array, the axis along which chips divide it, or None."""

    def axes(path: Any, x: Any) -> Any:
        axis = _SPLIT.get(path[-1].key)
        if not is_quantized(x):
            return None if axis is None else x.ndim + axis
        return Quantized(*[None if axis is None else x.integers.ndim + axis - 1] * 2)

    return jax.tree_util.tree_map_with_path(axes, weights, is_leaf=is_quantized)


def _check_split(c: Config, chips: int) -> None:
    sizes = {"heads": c.heads, "vocabulary": c.vocab_size}
    sizes |= {"experts' intermediate size": c.expert_size} if c.sparse_layers else {}
    sizes |= {"intermediate size": c.intermediate_size} if len(c.sparse_layers) < c.layers else {}
    sizes |= {"key heads": c.kv_heads} if chips % c.kv_heads else {}
    for name, size in sizes.items():
        if size % chips:
            raise ValueError(f"{chips} chips cannot share its {name}, {size:,}, evenly")


def _is_abstract(x: Any) -> bool:
    return isinstance(x, jax.ShapeDtypeStruct)


def _stack(*parts: Any) -> Any:
    first = parts[0]
    return (
        first.update(shape=(len(parts), *first.shape)) if _is_abstract(first) else np.stack(parts)
    )


def _with_kv_heads(x: Any, name: str, c: Config, chips: int) -> Any:
    """With more chips than key heads, several chips have a copy of each."""
    copies = chips // c.kv_heads
    if copies < 2 or name not in ("k", "v", "k_bias", "v_bias"):
        return x

    def repeated(part: Any) -> Any:
        shape = copies * part.shape[0], *part.shape[1:]
        if _is_abstract(part):
            return part.update(shape=shape)
        return np.repeat(part.reshape(c.kv_heads, -1), copies, 0).reshape(shape)

    return jax.tree.map(repeated, x)


def _in_precision(x: Any, name: str, precision: str, chips: int) -> Any:
    """int8 has a scale for each output, and int4 for each group. The vocabulary is never int4."""
    if x.ndim < 2 or name == "router" or precision not in ("int8", "int4"):
        dtype = activation_type(precision)
        return x.update(dtype=dtype) if _is_abstract(x) else x.astype(dtype)
    row = x.shape[-1] // (chips if _SPLIT[name] == -1 else 1)
    if precision == "int4" and name not in ("embedding", "head"):
        return _quantize(x, ml_dtypes.int4, math.gcd(row, _INT4_GROUP))
    return _quantize(x, np.int8, row)


def _quantize(x: Any, dtype: Any, group: int) -> Quantized:
    shape = *x.shape[:-1], x.shape[-1] // group, group
    if _is_abstract(x):
        scales = jax.ShapeDtypeStruct((*shape[:-1], 1), ml_dtypes.bfloat16)
        return Quantized(jax.ShapeDtypeStruct(shape, dtype), scales)
    w, limits = x.astype(np.float32).reshape(shape), ml_dtypes.iinfo(dtype)
    # There is one more negative integer than positive, so the largest weight takes that one.
    low, high = w.min(-1, keepdims=True), w.max(-1, keepdims=True)
    scale = (np.where(high > -low, high, low) / limits.min).astype(ml_dtypes.bfloat16)
    steps = np.round(w / np.where(scale == 0, 1, scale).astype(np.float32))
    return Quantized(np.clip(steps, limits.min, limits.max).astype(np.int8).astype(dtype), scale)
