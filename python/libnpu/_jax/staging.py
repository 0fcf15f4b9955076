"""Lower a JAX function for the NPU, without running it or needing its arguments' contents."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src.interpreters import mlir

from libnpu._jax import plugin


class Staged(NamedTuple):
    module: bytes
    # One for each of the module's arguments: its value if it is known, and otherwise None.
    inputs: list[np.ndarray | None]


def stage(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Staged:
    """Concrete scalars among the arguments are known, and so are constants."""
    plugin.require()
    # Wrapping a jitted function again would drop its donation and its static arguments.
    jitted = fn if isinstance(fn, jax.stages.Wrapped) else jax.jit(fn)
    traced = jitted.trace(*args, **kwargs)
    lowered = traced.lower(lowering_platforms=(plugin.PLATFORM,))
    module = lowered.compiler_ir("stablehlo")

    leaves = jax.tree.leaves(_without_static(jitted, args, kwargs))
    scalars = map(_scalar_or_none, leaves, jax.tree.leaves(traced.args_info))
    # Some versions of JAX pass the arrays that a function closes over as its first arguments.
    values = [*map(_array_or_none, lowered._lowering.const_args), *scalars]
    kept = [values[index] for index in sorted(lowered._lowering.compile_args["kept_var_idx"])]
    tokens = [None] * len(lowered._lowering.compile_args["ordered_effects"])
    return Staged(mlir.module_to_bytecode(module), [*tokens, *kept])


def _without_static(jitted: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    info = jitted._jit_info
    static = {index if index >= 0 else index + len(args) for index in info.static_argnums}
    return (
        [arg for index, arg in enumerate(args) if index not in static],
        {name: arg for name, arg in kwargs.items() if name not in info.static_argnames},
    )


def _scalar_or_none(value: Any, info: Any) -> np.ndarray | None:
    if isinstance(value, jax.ShapeDtypeStruct) or info.shape != ():
        return None
    array = _array_or_none(value)
    return None if array is None else array.astype(info.dtype)


def _array_or_none(value: Any) -> np.ndarray | None:
    is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.extended)
    return None if is_key else np.asarray(value)
