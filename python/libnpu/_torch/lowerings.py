"""The ops that torch_xla writes in a way that the NPU cannot run, written again in torch."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import torch


@functools.cache  # The library's kernels last only as long as it does.
def register() -> Any:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That torch_xla's kernel is replaced.
        library.impl("randperm", _randperm, "XLA")
    return library


def _randperm(n: int, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    """torch_xla's shuffle draws from a generator with hidden state, which the chip lacks."""
    if n < 0:
        raise RuntimeError(f"n must be non-negative, got {n}")
    # Keys this wide are all but never equal, so no order is favoured.
    keys = torch.randint(2**62, (n,), device=device)
    return keys.argsort().to(dtype or torch.int64)
