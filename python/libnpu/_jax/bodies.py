"""Lower a JAX function to StableHLO that becomes part of another program."""

from __future__ import annotations

import concurrent.futures
import os
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src import source_info_util
from jax._src.interpreters import mlir

from libnpu._jax import plugin

_WIDE = frozenset(map(np.dtype, ("int64", "uint64", "float64", "complex128")))


def lower(fn: Callable[..., Any], operands: Sequence[Any], results: Sequence[Any] = ()) -> bytes:
    """Operands and results have a shape and a dtype. Any of 64 bits turns JAX's wide types on.

    A new thread has none of the caller's trace, mesh or stack, which would change the text.
    """
    is_wide = any(np.dtype(each.dtype) in _WIDE for each in (*operands, *results))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(_lower, fn, operands, is_wide).result()


def _lower(fn: Callable[..., Any], operands: Sequence[Any], is_wide: bool) -> bytes:
    plugin.require()

    def body(*arrays: Any) -> list[Any]:
        return jax.tree.leaves(fn(*arrays))

    with jax.enable_x64(is_wide or jax.config.jax_enable_x64):
        types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in operands]
        traced = jax.jit(body, keep_unused=True).trace(*types)
        lowered = traced.lower(lowering_platforms=(plugin.PLATFORM,))
    module = lowered.compiler_ir("stablehlo")
    if lowered._lowering.compile_args["host_callbacks"]:
        raise NotImplementedError("it runs on the chip alone, and cannot call the host")
    if module.operation.attributes["mhlo.num_partitions"].value > 1:
        raise NotImplementedError("it cannot have a mesh of its own; shard the call instead")
    return mlir.module_to_bytecode(module)


def line_of(error: BaseException) -> str:
    """The user's innermost frame, as " at FILE:LINE", if there is one."""
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if source_info_util.is_user_filename(frame.filename) and not frame.filename.startswith(
            ours
        ):
            return f" at {frame.filename}:{frame.lineno}"
    return ""
