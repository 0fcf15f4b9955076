"""`scaled_dot_product_attention`, with the rounding of PyTorch's fused back ends.

Scores and their softmax are in f32. The weights are rounded to the operands' type before they meet
the values, so both products run at that type's rate. The backward pass keeps only the result and
each row's log-sum-exp, and computes the weights again. torch_xla's own decomposition does all of it
in f32, and keeps the weights.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
import torch_xla
from torch import Tensor

from libnpu._torch.scopes import as_op

_NAME = "scaled_dot_product_attention"


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if torch.is_autocast_enabled("xla"):
        narrow = torch.get_autocast_dtype("xla")
        query, key, value = (
            x if x.dtype is torch.float64 else x.to(narrow) for x in (query, key, value)
        )
    if torch.is_inference_mode_enabled():  # There torch_xla can view only tensors of that mode.
        query, key, value = query.clone(), key.clone(), value.clone()
        attn_mask = None if attn_mask is None else attn_mask.clone()
    shape = _checked_shape(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa)
    if 0 in (*shape, key.shape[-2]):
        return query @ key.mT @ value
    with _fused(_NAME):
        groups = query.shape[-3] // math.lcm(key.shape[-3], value.shape[-3]) if enable_gqa else 1
        *batch, length, _ = shape
        shared = [*batch[:-1], batch[-1] // groups] if batch else [1]

        def grouped(x: Tensor, columns: int) -> Tensor:
            """Heads that share their keys get an axis of their own."""
            return x.expand(*batch, length, columns).reshape(*shared, groups, length, columns)

        def for_each_head(x: Tensor) -> Tensor:
            if enable_gqa and x.shape[-3] != shared[-1]:
                x = x.repeat_interleave(shared[-1] // x.shape[-3], -3)
            return x.expand(*shared, *x.shape[-2:])

        q, k, v = grouped(query, query.shape[-1]), for_each_head(key), for_each_head(value)
        mask = None if attn_mask is None else grouped(attn_mask, k.shape[-2])
        kept = None
        if dropout_p:
            kept = torch.rand(*q.shape[:-1], k.shape[-2], device=q.device) >= dropout_p
        factor = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else scale
        gain = 1 / (1 - dropout_p) if dropout_p < 1 else 0.0
        run = _attend if _needs_plain_ops() else _Attention.apply
        result, _ = run(q, k, v, mask, kept, is_causal, factor, gain)
        return result.reshape(shape).clone()  # A view would keep its base, as a second result.


def _checked_shape(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    enable_gqa: bool,
) -> torch.Size:
    """That of the result. torch's own kernel raises the errors that users know."""
    q, k, v, m = (
        x if x is None else torch.empty(x.shape, dtype=x.dtype, device="meta")
        for x in (query, key, value, mask)
    )
    decomposed = torch.ops.aten.scaled_dot_product_attention.default.decompose
    return decomposed(q, k, v, m, dropout, is_causal, enable_gqa=enable_gqa).shape


def _needs_plain_ops() -> bool:
    """torch.func and forward-mode derivatives cannot see into a function with its own backward."""
    is_dual = torch.autograd.forward_ad._current_level >= 0
    return is_dual or torch._C._are_functorch_transforms_active()


@contextlib.contextmanager
def _fused(name: str) -> Iterator[None]:
    # A replica turns this off, and a subtraction would then scale by a 1 that is an argument.
    bindings = torch_xla._XLAC
    had_literals = bindings._get_xla_handle_special_scalars()
    bindings._set_xla_handle_special_scalars(True)
    try:
        with as_op(name), torch.autocast("xla", enabled=False):
            yield
    finally:
        bindings._set_xla_handle_special_scalars(had_literals)


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _product(equation: str, a: Tensor, b: Tensor) -> Tensor:
    """It sums in f32. The compiler sees that the operands were only widened."""
    terms = equation.replace("->", ",").split(",")
    batch = "abcdfhijkmnopq"[: a.ndim - len(terms[0])]
    return torch.einsum("{},{}->{}".format(*(batch + term for term in terms)), _wide(a), _wide(b))


def _scores(q: Tensor, k: Tensor, mask: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    scores = _product("gle,se->gls", q, k) * scale
    if is_causal:
        visible = torch.ones(scores.shape[-2:], dtype=torch.bool, device=q.device).tril()
        # torch_xla makes a number an argument, and a range a constant that the compiler can see.
        lowest = torch.finfo(torch.float32).min
        return scores.where(
            visible, torch.arange(lowest, 0, -lowest, dtype=scores.dtype, device=q.device)
        )
    if mask is None:
        return scores
    return scores.masked_fill(~mask, -math.inf) if mask.dtype is torch.bool else scores + mask


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    kept: Tensor | None,
    is_causal: bool,
    scale: float,
    gain: float,
) -> tuple[Tensor, Tensor]:
    scores = _scores(q, k, mask, is_causal, scale)
    peak = scores.detach().amax(-1, keepdim=True)
    powers = (scores - peak).exp()
    total = powers.sum(-1, keepdim=True)
    weights = powers / total
    if kept is not None:
        weights = weights.masked_fill(~kept, 0) * gain
    result = _product("gls,se->gle", weights.to(v.dtype), v)
    log_total = peak + total.log()
    if mask is not None:  # A row that sees no key gives zeros, and has no gradient.
        is_empty = ~(mask if mask.dtype is torch.bool else mask != -math.inf).any(-1, keepdim=True)
        result = result.masked_fill(is_empty, 0)
        log_total = log_total.masked_fill(is_empty, math.inf)
    return result.to(q.dtype), log_total


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        outputs = _attend(*inputs)
        ctx.save_for_backward(*inputs[:5], *outputs)
        ctx.settings = inputs[5:]
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, d_result: Tensor | None, d_log_total: Tensor | None) -> tuple[Any, ...]:
        """The log-sum-exp has a gradient only in a second derivative."""
        q, k, v, mask, kept, result, log_total = ctx.saved_tensors
        is_causal, scale, gain = ctx.settings
        with _fused(f"{_NAME}_backward"):
            d_result = torch.zeros_like(result) if d_result is None else d_result
            weights = used = (_scores(q, k, mask, is_causal, scale) - log_total).exp()
            d_weights = _product("gle,se->gls", d_result, v)
            if kept is not None:
                used, d_weights = (x.masked_fill(~kept, 0) * gain for x in (weights, d_weights))
            mean = (_wide(d_result) * _wide(result)).sum(-1, keepdim=True)
            d_scores = weights * (d_weights - (mean if d_log_total is None else mean - d_log_total))
            rounded = d_scores.to(q.dtype)
            return (
                (_product("gls,se->gle", rounded, k) * scale).to(q.dtype),
                (_product("gls,gle->se", rounded, q) * scale).to(k.dtype),
                _product("gls,gle->se", used.to(v.dtype), d_result).to(v.dtype),
                d_scores.to(mask.dtype) if ctx.needs_input_grad[3] else None,
                *[None] * 4,
            )
