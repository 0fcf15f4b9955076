"""Programs saved by `jax.export`, whose `main` differs from the function that the user exported.

It may take the index of a platform first, and it leaves out the arguments that it does not use.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from npu_compiler.errors import CompileError
from npu_compiler.frontend.blocks import arguments_of, block_of, update_type
from npu_compiler.mlir import element_type, ir, main_of, stablehlo
from npu_visa.dtypes import DTYPES

# Best first. CPU's and GPU's lowerings call libraries of theirs for linear algebra.
_PLATFORMS = ("npu", "tpu", "cpu")


def is_exported(program: bytes) -> bool:
    """Whether this is a flat buffer around bytecode. One opens with a small 32-bit offset."""
    return program[2:4] == b"\0\0" and b"ML\xefR" in program


def load_exported(program: bytes, parse: Callable[[bytes], ir.Module]) -> ir.Module:
    from jax import export  # Deferred: no other form of program needs JAX itself.

    try:
        exported = export.deserialize(bytearray(program))
    except Exception as error:  # A damaged flat buffer raises whatever it happens to.
        raise CompileError(f"cannot read the jax.export blob: {error}") from None
    module = parse(bytes(exported.mlir_module_serialized))
    main = main_of(module)
    block = block_of(main)
    old = arguments_of(main)
    annotations = list(main.arg_attrs) if "arg_attrs" in main.attributes else []
    annotation = dict(zip(old, annotations, strict=False))

    kept = list(old)
    if len(exported.platforms) > 1:
        _choose_platform(block, kept.pop(0), exported.platforms)
    tokens = len(exported.ordered_effects)
    by_position = dict(zip(exported.module_kept_var_idx, kept[tokens:], strict=True))
    wanted = kept[:tokens] + [by_position.get(i) for i in range(len(exported.in_avals))]
    for position, argument in enumerate(wanted):
        if argument is None:
            aval = exported.in_avals[position - tokens]
            block.add_argument(_type_of(aval), ir.Location.unknown())
        else:
            argument.replace_all_uses_with(block.add_argument(argument.type, argument.location))
    main.attributes["arg_attrs"] = ir.ArrayAttr.get(
        [annotation.get(argument, ir.DictAttr.get({})) for argument in wanted]
    )
    for _ in old:
        block.erase_argument(0)
    update_type(main)
    return module


def _choose_platform(block: ir.Block, index: ir.Value, platforms: tuple[str, ...]) -> None:
    chosen = next((platforms.index(name) for name in _PLATFORMS if name in platforms), 0)
    value = np.array(chosen, f"int{index.type.element_type.width}")
    with ir.InsertionPoint.at_block_begin(block):
        index.replace_all_uses_with(stablehlo.constant(ir.DenseElementsAttr.get(value)))


def _type_of(aval: Any) -> ir.Type:
    dynamic = ir.ShapedType.get_dynamic_size()
    shape = [size if isinstance(size, int) else dynamic for size in aval.shape]
    for dtype in DTYPES.values():
        if dtype.numpy_name == aval.dtype.name:
            return ir.RankedTensorType.get(shape, element_type(dtype))
    raise CompileError(f"the program has an unused argument of type {aval.dtype.name}")
