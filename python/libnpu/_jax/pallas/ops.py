"""The custom calls that only a kernel's body holds, as primitives of JAX's."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax._src import core, effects
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir


class Refusal(Exception):
    """What the kernel does that the NPU does not support."""

    where = ""  # The innermost line that does it, once that is known.


class _KernelEffect(effects.Effect):
    """It keeps an op that has no results. The compiler keeps the order."""


effects.lowerable_effects.add_type(_KernelEffect)
effects.control_flow_allowed_effects.add_type(_KernelEffect)
_EFFECT = _KernelEffect()


def call(name: str, config: object, operands: Sequence[Any], *results: Any) -> Any:
    """`results` have the shapes and types of the results."""
    avals = tuple(core.ShapedArray(each.shape, each.dtype) for each in results)
    arrays = [jnp.int32(each) if isinstance(each, int) else each for each in operands]
    return _primitive(name).bind(*arrays, config=json.dumps(config), results=avals)


def tensor_type(aval: Any) -> Any:
    aval = core.physical_aval(core.ShapedArray(aval.shape, aval.dtype))
    return ir.RankedTensorType.get(aval.shape, mlir.dtype_to_ir_type(aval.dtype))


def _lower(target: str, ctx: Any, *operands: Any, config: str, results: Sequence[Any]) -> Any:
    types = [tensor_type(aval) for aval in results]
    return mlir.custom_call(
        target, result_types=types, operands=operands, backend_config=config, has_side_effect=True
    ).results


@functools.cache
def _primitive(name: str) -> Any:
    """Reports call the op by its name."""
    primitive = core.Primitive(name)
    primitive.multiple_results = True
    primitive.def_effectful_abstract_eval(lambda *_, results, **__: (list(results), {_EFFECT}))
    mlir.register_lowering(primitive, functools.partial(_lower, f"npu.{name}"))
    return primitive
