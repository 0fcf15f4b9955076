"""What JAX lowers only for the platforms that it knows: donation, factorisations and callbacks.

The NPU borrows the TPU's rules, which emit portable StableHLO. svd, lstsq and pinv build on eigh.
The factorisations that the TPU lacks are written here in JAX, and so compile for the device too.
pbroadcast takes the GPU's rule.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import callback as jax_callback
from jax._src import checkify, debugging, source_info_util, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lax import linalg, parallel
from jax._src.tpu.linalg import eigh

import libnpu
from libnpu._jax import householder, schur, tridiagonal


def register(platform: str) -> None:
    # An op's source is the user's line, even if libnpu traced it or holds the kernel.
    source_info_util.register_exclusion(os.path.dirname(libnpu.__file__) + os.sep)
    known = mlir._platform_specific_lowerings
    known[platform] = _RulesAndPallas(platform, known[platform])
    mlir._platforms_with_donation.append(platform)
    mlir.register_lowering(linalg.eigh_p, eigh._eigh_tpu_lowering, platform=platform)
    for primitive, factorize in (
        (linalg.eig_p, schur.eig),
        (linalg.geqp3_p, householder.pivoted_qr),
        (linalg.hessenberg_p, householder.hessenberg),
        (linalg.schur_p, schur.schur),
        (linalg.tridiagonal_p, householder.tridiagonal),
        (linalg.tridiagonal_solve_p, tridiagonal.solve),
    ):
        mlir.register_lowering(primitive, _for_each_matrix(factorize), platform=platform)
    mlir.register_lowering(parallel.pbroadcast_p, parallel._pbroadcast_lowering, platform=platform)
    # Each use of a callback takes channel numbers of its own, so none of these may be cached.
    for primitive, rule in (
        (checkify.check_p, checkify.check_lowering_rule),
        (debugging.debug_callback_p, debugging.debug_callback_lowering),
        (debugging.debug_print_p, debugging.debug_print_lowering_rule),
    ):
        mlir.register_lowering(primitive, rule, platform=platform, cacheable=False)
    emit = jax_callback.emit_python_callback
    jax_callback.emit_python_callback = _through_send_and_recv(emit, platform)


def _for_each_matrix(factorize: Callable[..., Any]) -> Callable[..., Any]:
    """A lowering rule for batches, from a function of one matrix, which is not empty or narrow."""

    def rule(ctx: Any, *operands: Any, **params: Any) -> Any:
        def batched(*arrays: jax.Array) -> list[jax.Array]:
            if any(0 in x.shape for x in arrays):
                return [jnp.zeros(aval.shape, aval.dtype) for aval in ctx.avals_out]
            function = functools.partial(factorize, **params)
            for _ in range(max(x.ndim for x in arrays) - 2):
                function = jax.vmap(function)
            # The user's settings are for the user's code.
            with (
                jax.numpy_rank_promotion("allow"),
                jax.numpy_dtype_promotion("standard"),
                jax.default_matmul_precision("highest"),
            ):
                wide = (x.astype(jnp.promote_types(x.dtype, np.float32)) for x in arrays)
                results = jax.tree.leaves(function(*wide))
            return [x.astype(aval.dtype) for x, aval in zip(results, ctx.avals_out, strict=True)]

        return mlir.lower_fun(batched, multiple_results=True)(ctx, *operands)

    return rule


class _RulesAndPallas(dict[Any, Any]):
    """A platform's rules. Pallas is slow to import, so its own are added when JAX looks for one."""

    def __init__(self, platform: str, rules: dict[Any, Any]) -> None:
        super().__init__(rules)
        self._platform = platform

    def __contains__(self, primitive: Any) -> bool:
        if primitive.name == "pallas_call" and not super().__contains__(primitive):
            from libnpu._jax import pallas

            pallas.register(self._platform)
        return super().__contains__(primitive)

    def get(self, primitive: Any, default: Any = None) -> Any:
        return self[primitive] if primitive in self else default  # noqa: SIM401 (this is `get`)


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
