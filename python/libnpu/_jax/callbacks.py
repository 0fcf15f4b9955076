"""Host callbacks, which JAX lowers to `send` and `recv` for the TPU, and so here for the NPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax._src import callback as jax_callback
from jax._src import checkify, debugging, xla_bridge
from jax._src.interpreters import mlir


def register(platform: str) -> None:
    # Each use of a callback takes channel numbers of its own, so none of these may be cached.
    for primitive, rule in (
        (checkify.check_p, checkify.check_lowering_rule),
        (debugging.debug_callback_p, debugging.debug_callback_lowering),
        (debugging.debug_print_p, debugging.debug_print_lowering_rule),
    ):
        mlir.register_lowering(primitive, rule, platform=platform, cacheable=False)
    emit = jax_callback.emit_python_callback
    jax_callback.emit_python_callback = _through_send_and_recv(emit, platform)


class _PosingAsTpu:
    """A module's context, but for its platform's name. Callbacks still go to that platform."""

    platforms = ("tpu",)

    def __init__(self, context: Any, platform: str) -> None:
        self._context = context
        self._platform = platform

    def get_backend(self, optional: bool = False) -> Any:
        return xla_bridge.get_backend(self._platform)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _through_send_and_recv(emit: Callable[..., Any], platform: str) -> Callable[..., Any]:
    """Wrap JAX's emitter of callbacks, which refuses platforms that it does not list."""

    @functools.wraps(emit)
    def emit_for_any_platform(
        ctx: Any,
        callback: Callable[..., Any],
        token: Any,
        operands: Sequence[Any],
        operand_avals: Sequence[Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if tuple(ctx.module_context.platforms) == (platform,):
            ctx = ctx.replace(module_context=_PosingAsTpu(ctx.module_context, platform))
            callback, operands, operand_avals = _without_empty(callback, operands, operand_avals)
        return emit(ctx, callback, token, operands, operand_avals, *args, **kwargs)

    return emit_for_any_platform


def _without_empty(
    callback: Callable[..., Any], operands: Sequence[Any], avals: Sequence[Any]
) -> tuple[Callable[..., Any], list[Any], list[Any]]:
    """Make empty operands on the host: jaxlib divides by zero if it is sent one."""

    def with_empty(*sent: Any) -> Any:
        rest = iter(sent)
        return callback(*(next(rest) if a.size else np.zeros(a.shape, a.dtype) for a in avals))

    kept = [index for index, aval in enumerate(avals) if aval.size]
    return with_empty, [operands[index] for index in kept], [avals[index] for index in kept]
