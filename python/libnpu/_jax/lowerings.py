"""What JAX lowers only for the platforms that it knows: donation and factorisations.

The NPU borrows the TPU's rules, which emit portable StableHLO. svd, lstsq and pinv build on eigh.
The factorisations that the TPU lacks are written here in JAX, and so compile for the device too.
pbroadcast takes the GPU's rule.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src import source_info_util
from jax._src.interpreters import mlir
from jax._src.lax import linalg, parallel
from jax._src.tpu.linalg import eigh

import libnpu
from libnpu._jax import callbacks, householder, ragged_dot, requests, schur, tridiagonal


def register(platform: str) -> None:
    # An op's source is the user's line, even if libnpu traced it or holds the kernel.
    source_info_util.register_exclusion(os.path.dirname(libnpu.__file__) + os.sep)
    known = mlir._platform_specific_lowerings
    known[platform] = _RulesOnDemand(platform, known[platform])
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
    callbacks.register(platform)
    ragged_dot.register(platform)
    requests.register(platform)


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


def _register_pallas(_: Any, platform: str) -> None:
    from libnpu._jax.pallas import call

    call.register(platform)


def _register_as_on_cpu(primitive: Any, platform: str) -> None:
    rule = mlir._platform_specific_lowerings["cpu"][primitive].rule
    mlir.register_lowering(primitive, rule, platform=platform)


# TensorFlow is asked for the CPU's HLO, which is portable.
_ON_DEMAND = {
    "pallas_call": _register_pallas,
    "mpmd_map": _register_pallas,
    "call_tf": _register_as_on_cpu,
}


class _RulesOnDemand(dict[Any, Any]):
    """A platform's rules. Those for what is slow to import are added when JAX looks for one."""

    def __init__(self, platform: str, rules: dict[Any, Any]) -> None:
        super().__init__(rules)
        self._platform = platform

    def __contains__(self, primitive: Any) -> bool:
        if primitive.name in _ON_DEMAND and not super().__contains__(primitive):
            _ON_DEMAND[primitive.name](primitive, self._platform)
        return super().__contains__(primitive)

    def get(self, primitive: Any, default: Any = None) -> Any:
        return self[primitive] if primitive in self else default  # noqa: SIM401 (this is `get`)
