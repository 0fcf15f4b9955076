"""Let torch_xla's `make_kernel_from_pallas` lower for the NPU.

torch_xla lowers for JAX's default device, and puts Mosaic's code in a `tpu_custom_call`. Here the
call holds the StableHLO of the whole function instead, which the compiler links in.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_payloads: dict[object, str] = {}


def register() -> None:
    """Scripts import `trace_pallas` before the device starts, so its inside is what is replaced."""
    from torch_xla.experimental.custom_kernel import trace_pallas

    cells = dict(zip(trace_pallas.__code__.co_freevars, trace_pallas.__closure__, strict=True))
    cells["func"].cell_contents = _trace


def _trace(
    kernel: Callable[..., Any],
    *args: Any,
    static_argnums: object = None,
    static_argnames: object = None,
    use_cache: bool = False,
    **kwargs: Any,
) -> tuple[str, list[torch.Tensor]]:
    """Whatever is not a tensor is static, whether or not it is named so."""
    import jax

    from libnpu._jax import bodies
    from npu_compiler.frontend.link_bodies import payload_of

    for name, value in kwargs.items():
        if torch.is_tensor(value):
            raise TypeError(f"a Pallas kernel takes tensors by position, and {name} is a keyword")
    tensors = [arg for arg in args if torch.is_tensor(arg)]
    types = [jax.ShapeDtypeStruct(x.shape, str(x.dtype).removeprefix("torch.")) for x in tensors]

    def filled(arrays: Any) -> tuple[Any, ...]:
        remaining = iter(arrays)
        return tuple(next(remaining) if torch.is_tensor(arg) else arg for arg in args)

    def lower() -> str:
        return payload_of(bodies.lower(lambda *arrays: kernel(*filled(arrays), **kwargs), types))

    if not use_cache:
        return lower(), tensors
    precision = jax.config.jax_default_matmul_precision
    key = kernel, filled(types), repr(sorted(kwargs.items())), precision
    if key not in _payloads:
        _payloads[key] = lower()
    return _payloads[key], tensors
