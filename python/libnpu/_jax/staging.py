"""Lower a JAX function for the NPU, without running it or needing its arguments' contents."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.interpreters import mlir

from libnpu._jax import plugin
from libnpu._staged import Staged

_Jitted = type(jax.jit(abs))
_ARRAYS = jax.Array, jax.ShapeDtypeStruct, np.ndarray, np.generic


def stage(fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Staged:
    """Concrete scalars among the arguments are known, and so are constants."""
    plugin.require()
    traced, leaves = _trace(fn, args, kwargs)
    lowered = traced.lower(lowering_platforms=(plugin.PLATFORM,))
    module, lowering = lowered.compiler_ir("stablehlo"), lowered._lowering

    scalars = map(_scalar_or_none, leaves, jax.tree.leaves(traced.args_info))
    # Some versions of JAX pass the arrays that a function closes over as its first arguments.
    values = [*map(_array_or_none, lowering.const_args), *scalars]
    kept = [values[index] for index in sorted(lowering.compile_args["kept_var_idx"])]
    tokens = [None] * len(lowering.compile_args["ordered_effects"])
    options = dict(lowering._compiler_options_kvs)
    return Staged(mlir.module_to_bytecode(module), [*tokens, *kept], options)


def _trace(fn: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, list[Any]]:
    """JAX's trace of the call, and what was given for each of its inputs, or else None.

    Wrapping a compiled function in `jit` again would drop its donation and its static arguments.
    """
    if not _is_compiled(fn):
        fn = jax.jit(fn)
    if isinstance(fn, functools.partial):
        return _trace(fn.func, (*fn.args, *args), {**fn.keywords, **kwargs})
    if isinstance(fn, types.MethodType):
        return _trace(fn.__func__, (fn.__self__, *args), kwargs)
    if isinstance(fn, _Jitted):
        return fn.trace(*args, **kwargs), jax.tree.leaves(_without_static(fn, args, kwargs))
    jitted = _held_by(fn, _Jitted)
    if jitted and isinstance(fn, jax.stages.Wrapped):
        traced = _held_by(fn.trace(*args, **kwargs), jax.stages.Traced)
        if traced:
            return traced, _passed_on(_without_static(jitted, args, kwargs), traced.args_info)
    return _trace_through(fn, args, kwargs)


def _is_compiled(fn: Any) -> bool:
    while isinstance(fn, functools.partial):
        fn = fn.func
    return callable(getattr(fn, "lower", None)) or callable(getattr(fn, "trace", None))


def _held_by(wrapper: Any, kind: type) -> Any:
    """The object of JAX's that another library's wraps, if there is one."""
    names = [*getattr(wrapper, "__dict__", ()), *getattr(wrapper, "__slots__", ())]
    fields = [wrapper, *(getattr(wrapper, name, None) for name in names if name != "__wrapped__")]
    return next((field for field in fields if isinstance(field, kind)), None)


def _passed_on(given: Any, infos: Any) -> list[Any]:
    """A wrapper may take an argument apart in its own way. Its leaves are then unknown."""
    (args, kwargs), (arg_infos, kwarg_infos) = given, infos
    args = args if len(args) == len(arg_infos) else [None] * len(arg_infos)
    pairs = [*zip(args, arg_infos), *((kwargs.get(k), kwarg_infos[k]) for k in sorted(kwarg_infos))]
    leaves: list[Any] = []
    for arg, info in pairs:
        tree = jax.tree.structure(info)
        is_intact = jax.tree.structure(arg) == tree
        leaves += jax.tree.leaves(arg) if is_intact else [None] * tree.num_leaves
    return leaves


def _trace_through(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, list[Any]]:
    """For a wrapper that can only be called. What is not an array is left for it to judge."""
    leaves, tree = jax.tree.flatten((args, kwargs))
    arrays = [leaf for leaf in leaves if isinstance(leaf, _ARRAYS)]

    def call(*tracers: Any) -> list[Any]:
        remaining = iter(tracers)
        args, kwargs = tree.unflatten(
            next(remaining) if isinstance(x, _ARRAYS) else x for x in leaves
        )
        results = jax.tree.leaves(fn(*args, **kwargs))
        # The state that it updated in place is a result too.
        given = set(map(id, tracers))
        results += [x for x in jax.tree.leaves((args, kwargs)) if id(x) not in given]
        return [x for x in results if isinstance(x, jax.Array)]

    call.__name__ = getattr(fn, "__name__", type(fn).__name__)
    jaxpr = jax.jit(call).trace(*arrays).jaxpr.jaxpr
    donated = {
        id(operand)
        for eqn in jaxpr.eqns
        for operand, is_donated in zip(eqn.invars, eqn.params.get("donated_invars", ()))
        if is_donated
    }
    donors = [index for index, var in enumerate(jaxpr.invars) if id(var) in donated]
    return jax.jit(call, donate_argnums=donors).trace(*arrays), arrays


def _without_static(jitted: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    info = jitted._jit_info
    static = {index if index >= 0 else index + len(args) for index in info.static_argnums}
    return (
        [arg for index, arg in enumerate(args) if index not in static],
        {name: arg for name, arg in kwargs.items() if name not in info.static_argnames},
    )


def _scalar_or_none(value: Any, info: Any) -> np.ndarray | None:
    if value is None or isinstance(value, jax.ShapeDtypeStruct) or info.shape != ():
        return None
    array = _array_or_none(value)
    return None if array is None else array.astype(info.dtype)


def _array_or_none(value: Any) -> np.ndarray | None:
    is_key = jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.extended)
    return None if is_key else np.asarray(value)
