"""The ops that torch_xla leaves to the host or writes badly for the NPU, written again in torch."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_xla.experimental.stablehlo_custom_call import stablehlo_custom_call

from libnpu._torch.attention import attention
from libnpu._torch.scopes import as_op

_RESIZES = "upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d "
_RESIZES += "upsample_bilinear2d upsample_bicubic2d _upsample_nearest_exact1d "
_RESIZES += "_upsample_nearest_exact2d _upsample_nearest_exact3d"


@functools.cache  # The library's kernels last only as long as it does.
def register() -> Any:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That torch_xla's kernel is replaced.
        for name, kernel in (
            ("randperm", _randperm),
            ("histc", _histc),
            ("_grouped_mm", _grouped_mm),
        ):
            library.impl(name, _named(name, kernel), "XLA")
        # Autograd goes through the ops that these are made of.
        for name, key in itertools.product(_RESIZES.split(), ("AutogradXLA", "XLA")):
            library.impl(name, _named(name, functools.partial(_resize, name)), key)
        # Inference mode skips autograd, and the next key would decompose it.
        for key in "AutogradXLA", "Functionalize":
            library.impl("scaled_dot_product_attention", _attention_if_ours, key)
    return library


def _attention_if_ours(query: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    usual = torch.ops.aten.scaled_dot_product_attention.default.decompose
    return (attention if query.is_xla else usual)(query, *args, **kwargs)


def _named(name: str, kernel: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def named(*args: Any, **kwargs: Any) -> Tensor:
        with as_op(name):
            return kernel(*args, **kwargs)

    return named


def _randperm(n: int, *, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    """torch_xla's shuffle draws from a generator with hidden state, which the chip lacks."""
    if n < 0:
        raise RuntimeError(f"n must be non-negative, got {n}")
    # Keys this wide are all but never equal, so no order is favoured.
    keys = torch.randint(2**62, (n,), device=device)
    return keys.argsort().to(dtype or torch.int64)


def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """A mixture of experts counts its tokens so."""
    if bins < 1 or min > max:
        raise RuntimeError(f"histc needs a bin and min <= max, not {bins} from {min} to {max}")
    values = x.flatten().to(torch.promote_types(x.dtype, torch.float32))
    low, high = values.new_full((), min), values.new_full((), max)
    if min == max and values.numel():
        low, high = values.min(), values.max()
    margin = (low == high).to(values.dtype)
    low, high = low - margin, high + margin
    places = ((values - low) * bins / (high - low)).int().clamp(0, bins - 1)
    counted = ((values >= low) & (values <= high)).int()
    return counted.new_zeros(bins).index_add(0, places, counted).to(x.dtype)


def _grouped_mm(
    a: Tensor, b: Tensor, offs: Tensor | None = None, bias: Any = None, out_dtype: Any = None
) -> Tensor:
    """`offs` are the ends of the groups, along the axis that an operand of rank 2 is cut on."""
    ranks = a.ndim, b.ndim
    if not {*ranks} <= {2, 3} or (offs is None) != (ranks == (3, 3)) or bias is not None:
        raise RuntimeError("_grouped_mm takes no bias, and offsets only for operands of rank 2")
    if offs is None:
        return torch.bmm(a, b).to(out_dtype or a.dtype)
    if ranks == (3, 2):
        return _grouped_mm(b.mT, a.mT, offs, None, out_dtype).mT
    sizes = offs - torch.nn.functional.pad(offs[:-1], (1, 0))
    groups = [len(offs)] if b.ndim == 2 else []
    shape = [*groups, a.shape[0], b.shape[-1]]
    return custom_call("chlo.ragged_dot", [a, b, sizes], shape, a.dtype).to(out_dtype or a.dtype)


def custom_call(name: str, operands: list[Tensor], shape: Sequence[int], dtype: Any) -> Tensor:
    """The name and the operands must settle the result's type, which torch_xla caches by them."""
    result = stablehlo_custom_call(operands, name, [shape], [dtype])
    return torch.view_copy(result, shape)  # Some ops abort on a node that has a tuple's shape.


def _resize(name: str, x: Tensor, size: Sequence[int], *rest: Any) -> Tensor:
    """torch_xla gathers a window of nine for each pixel, and leaves gradients to the host."""
    factors = [new // (old or 1) for old, new in zip(x.shape[2:], size)]
    is_whole = [old * factor for old, factor in zip(x.shape[2:], factors)] == list(size)
    # Where the size is kept or doubled, torch's plain `nearest` takes no notice of the scale.
    follows = (s in (None, f) or (f <= 2 and "exact" not in name) for s, f in zip(rest, factors))
    if "nearest" in name and is_whole and all(follows):
        for axis, factor in enumerate(factors, 2):
            x = x.unsqueeze(axis + 1).expand(*x.shape[: axis + 1], factor, *x.shape[axis + 1 :])
            x = x.flatten(axis, axis + 1)
        return x.clone()
    return torch._decomp.decomposition_table[getattr(torch.ops.aten, name).default](x, size, *rest)
