"""Programs saved by `jax.export`, whose `main` differs from the function that the user exported.

It may take the index of a platform first, and it leaves out the arguments that it does not use.

Only JAX's generated reader is used. `jax.export.deserialize` would rebuild the arguments' pytrees,
which needs the user's own classes, and runs whatever code was registered to restore them.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from npu_compiler.annotations import ARG_ATTRS, annotations_of, set_annotations
from npu_compiler.errors import CompileError
from npu_compiler.frontend.blocks import arguments_of, block_of, update_type
from npu_compiler.mlir import element_type, ir, main_of, stablehlo
from npu_visa.dtypes import DTYPES
from npu_visa.errors import too_new
from npu_visa.rules import MAX_BUFFER_RANK

# Best first. CPU's and GPU's lowerings call libraries of theirs for linear algebra.
_PLATFORMS = (b"npu", b"tpu", b"cpu")
_MAX_PLATFORMS = 64
_MAX_CONVENTION = 10
# The format numbers arguments in 16 bits.
_MAX_ARGUMENTS = 2**16
# The schema's types that the chip has under another name, and the axes that an element adds.
_STORED_AS = {
    "bool": ("pred", []),
    "f0": ("pred", []),
    "key_fry": ("u32", [2]),
    "key_rbg": ("u32", [4]),
    "key_unsafe_rbg": ("u32", [4]),
}


class _Argument(NamedTuple):
    extents: list[int]
    dtype: str  # As the schema names it.


class Export(NamedTuple):
    bytecode: bytes
    platforms: list[bytes]
    token_count: int
    arguments: list[_Argument]
    kept: list[int]  # The arguments that `main` takes.


def is_exported(program: bytes) -> bool:
    """A flat buffer opens with a small 32-bit offset. UTF-32 does too, but goes on likewise."""
    return program[1:4] == bytes(3) and any(program[5:8])


def read_export(program: bytes) -> Export:
    # Deferred, since it imports all of JAX, which no other form of program needs.
    from jax._src.export import serialization_generated as schema

    dtypes = {code: name for name, code in vars(schema.DType).items() if isinstance(code, int)}

    def argument(aval: Any) -> _Argument:
        extents = map(_extent, _vector(aval.Shape, aval.ShapeLength(), MAX_BUFFER_RANK))
        return _Argument([*extents], dtypes.get(aval.Dtype(), f"number {aval.Dtype()}"))

    try:
        root = schema.Exported.GetRootAs(program)
        if (convention := root.CallingConventionVersion()) > _MAX_CONVENTION:
            raise CompileError(too_new("the jax.export blob", convention, _MAX_CONVENTION))
        # Newer blobs list each type once, and the arguments' types by their numbers.
        if numbers := _vector(root.InAvalsIdxs, root.InAvalsIdxsLength()):
            if max(numbers) >= root.UniqueAvalsLength():
                raise _damaged()
            avals = [*map(root.UniqueAvals, numbers)]
        else:
            avals = _vector(root.InAvals, root.InAvalsLength())
        return Export(
            root.MlirModuleSerializedAsNumpy().tobytes(),
            _vector(root.Platforms, root.PlatformsLength(), _MAX_PLATFORMS),
            root.OrderedEffectsLength(),
            [*map(argument, avals)],
            _vector(root.ModuleKeptVarIdx, root.ModuleKeptVarIdxLength()),
        )
    except CompileError:
        raise
    except (struct.error, AttributeError, IndexError, TypeError, ValueError):
        raise _damaged() from None  # The reader checks nothing, so damage raises any of these.


def _vector(item: Callable[[int], Any], length: int, limit: int = _MAX_ARGUMENTS) -> list[Any]:
    if length > limit:
        raise CompileError(
            f"the jax.export blob is damaged, or too large: it lists {length:,} items where the "
            f"most is {limit:,}"
        )
    return [item(index) for index in range(length)]


def _extent(text: bytes) -> int:
    """It is a number, or a symbolic expression."""
    return int(text) if len(text) < 19 and text.isdigit() else ir.ShapedType.get_dynamic_size()


def restore_arguments(module: ir.Module, export: Export) -> None:
    """Make `main` take tokens, and then all that the user's function took."""
    main = main_of(module)
    block, old, tokens = block_of(main), arguments_of(main), export.token_count
    annotation = dict(zip(old, annotations_of(main, ARG_ATTRS)))
    indices = 1 if len(export.platforms) > 1 else 0  # Of the platform.
    valid = set(export.kept) & set(range(len(export.arguments)))
    if len(valid) != len(export.kept) or len(old) != indices + tokens + len(valid):
        raise _damaged()

    if indices:
        _choose_platform(block, old[0], export.platforms)
    kept = old[indices:]
    by_position = dict(zip(export.kept, kept[tokens:], strict=True))
    wanted = kept[:tokens] + [by_position.get(i) for i in range(len(export.arguments))]
    for position, argument in enumerate(wanted):
        if argument is None:
            block.add_argument(_type_of(export.arguments[position - tokens]), ir.Location.unknown())
        else:
            argument.replace_all_uses_with(block.add_argument(argument.type, argument.location))
    set_annotations(main, ARG_ATTRS, [annotation.get(argument, {}) for argument in wanted])
    for _ in old:
        block.erase_argument(0)
    update_type(main)


def _damaged() -> CompileError:
    return CompileError("the jax.export blob is damaged or cut short")


def _choose_platform(block: ir.Block, index: ir.Value, platforms: list[bytes]) -> None:
    if str(index.type) not in ("tensor<i32>", "tensor<i64>"):
        raise _damaged()
    chosen = next((platforms.index(name) for name in _PLATFORMS if name in platforms), 0)
    value = np.array(chosen, f"int{index.type.element_type.width}")
    with ir.InsertionPoint.at_block_begin(block):
        index.replace_all_uses_with(stablehlo.constant(ir.DenseElementsAttr.get(value)))


def _type_of(argument: _Argument) -> ir.Type:
    respelled = argument.dtype.replace("ui", "u").replace("_", "")
    name, axes = _STORED_AS.get(argument.dtype, (respelled, []))
    if name not in DTYPES:
        raise CompileError(f"an unused argument has a type that the chip lacks ({argument.dtype})")
    return ir.RankedTensorType.get([*argument.extents, *axes], element_type(DTYPES[name]))
