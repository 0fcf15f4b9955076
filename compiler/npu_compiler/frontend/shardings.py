"""Shardings, in both spellings: Shardy's ops and attributes, and GSPMD's strings."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

from npu_compiler.annotations import SIDES, annotations_of
from npu_compiler.frontend import builder as b
from npu_compiler.frontend.attributes import attribute, call_target_of, value_of
from npu_compiler.frontend.blocks import arguments_of, block_of, ops_within, replace, terminator_of
from npu_compiler.mlir import ir, main_of, stablehlo

_GSPMD, _SHARDY = "mhlo.sharding", "sdy.sharding"
_TILES = re.compile(r"devices=\[(\d+(?:,\d+)*)\]")
_AXIS_SIZE = re.compile(r'"=(\d+)')
_CONSTRAINTS = ("sdy.sharding_constraint", "sdy.reshard")
# The sharding of one of these says where it must run.
_PLACED = ("stablehlo.custom_call", "stablehlo.send", "stablehlo.recv")
_TO_MANUAL, _FROM_MANUAL = "SPMDFullToShardShape", "SPMDShardToFullShape"


def meshes_of(module: ir.Module) -> list[ir.OpView]:
    return [op for op in module.body if op.operation.name == "sdy.mesh"]


def add_mesh(module: ir.Module, name: str, mesh: ir.Attribute) -> None:
    with ir.InsertionPoint.at_block_begin(module.body):
        b.create("sdy.mesh", [], [], sym_name=ir.StringAttr.get(name), mesh=mesh)


def devices_spanned(module: ir.Module) -> int:
    """The most that any mesh or sharding of the module does."""
    if meshes := meshes_of(module):
        return max(map(_mesh_size, meshes))
    return max(map(math.prod, _tilings(module)), default=1)


def _axis_sizes(mesh: ir.OpView) -> list[int]:
    return [int(size) for size in _AXIS_SIZE.findall(str(mesh.attributes["mesh"]))]


def _mesh_size(mesh: ir.OpView) -> int:
    return math.prod(_axis_sizes(mesh))


def _tilings(module: ir.Module) -> Iterator[list[int]]:
    main = main_of(module)
    holders = [each for side in SIDES for each in annotations_of(main, side)]
    holders += (op.attributes for op in ops_within(module.operation))
    for holder in holders:
        if _GSPMD in holder:
            for tiles in _TILES.findall(str(holder[_GSPMD])):
                yield [int(count) for count in tiles.split(",")]


def has_several_axes(module: ir.Module) -> bool:
    """Whether a value may be sharded over some devices and replicated over others."""
    if meshes := meshes_of(module):
        return any(max(_axis_sizes(mesh), default=1) < _mesh_size(mesh) for mesh in meshes)
    return any(max(tiling) < math.prod(tiling) for tiling in _tilings(module))


def has_partial_sums(module: ir.Module) -> bool:
    """Whether some value is unreduced, which it would cease to be if it were replicated."""
    return b"unreduced" in module.operation.get_asm(binary=True, large_elements_limit=0)


def _filter_axes(module: ir.Module) -> Iterator[tuple[ir.Operation, list[int]]]:
    """Each convolution, and the spatial axes of its second operand."""
    for op in ops_within(module.operation):
        if op.name == "stablehlo.convolution":
            numbers = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
            yield op, numbers.kernel_spatial_dimensions


def filter_sizes(module: ir.Module) -> set[tuple[int, ...]]:
    return {
        tuple(op.operands[1].type.shape[axis] for axis in axes) for op, axes in _filter_axes(module)
    }


def keep_filters_whole(module: ir.Module, uses_shardy: bool) -> None:
    """Let no convolution's second operand be sharded along a spatial axis."""
    replicator = _Replicator(module, uses_shardy)
    for op, axes in _filter_axes(module):
        others = [axis for axis in range(len(axes) + 2) if axis not in axes]
        with ir.InsertionPoint(op), op.location:
            op.operands[1] = replicator.copy(op.operands[1], others)


def replicate(module: ir.Module, uses_shardy: bool) -> None:
    """Have every device compute whole arrays, outside the regions that are partitioned by hand.

    Arguments, results and those regions keep their shardings, behind replicated copies that stop
    them from spreading. All other shardings go.
    """
    replicator = _Replicator(module, uses_shardy)
    main = main_of(module)
    for op in ops_within(module.operation):
        target, sharding = call_target_of(op), str(attribute(op, _GSPMD, ""))
        if "manual" in sharding or "maximal" in sharding:
            continue
        if op.name == "sdy.manual_computation" or target == _FROM_MANUAL:
            replicator.results(op)
        if op.name == "sdy.manual_computation" or _enters_manual_region(op):
            replicator.operands(op)
        elif op.name in _CONSTRAINTS or target == "Sharding":
            replace(op, op.operands)
        elif op.name not in _PLACED:
            for name in (_GSPMD, _SHARDY):
                if name in op.attributes:
                    del op.attributes[name]
    with ir.InsertionPoint.at_block_begin(block_of(main)):
        for argument in arguments_of(main):
            replicator.uses(argument)
    replicator.operands(terminator_of(block_of(main)))


def _enters_manual_region(op: ir.Operation) -> bool:
    """GSPMD cuts a value up by the sharding of the op that makes it."""
    users = (use.owner for result in op.results for use in result.uses)
    return any(call_target_of(user.operation) == _TO_MANUAL for user in users)


class _Replicator:
    """Puts replicated copies in the place of values."""

    def __init__(self, module: ir.Module, uses_shardy: bool) -> None:
        mesh = max(meshes_of(module) if uses_shardy else [], key=_mesh_size, default=None)
        self._mesh = mesh and ir.FlatSymbolRefAttr.get(value_of(mesh, "sym_name"))

    def operands(self, op: ir.Operation) -> None:
        with ir.InsertionPoint(op), op.location:
            for index, operand in enumerate(op.operands):
                op.operands[index] = self.copy(operand)

    def results(self, op: ir.Operation) -> None:
        with ir.InsertionPoint.after(op), op.location:
            for result in op.results:
                self.uses(result)

    def uses(self, value: ir.Value) -> None:
        if (copy := self.copy(value)) != value:
            value.replace_all_uses_except(copy, copy.owner.operation)

    def copy(self, value: ir.Value, open_axes: Sequence[int] = ()) -> ir.Value:
        """It may still be sharded along `open_axes`."""
        x = b.Tensor.of(value)
        if x.size <= 1:
            return value
        if self._mesh:
            axes = ", ".join("{?}" if axis in open_axes else "{}" for axis in range(x.rank))
            whole = ir.Attribute.parse(f"#sdy.sharding<{self._mesh}, [{axes}]>")
            return b.emit("sdy.sharding_constraint", [x], x.shape, sharding=whole).value
        strings = {"call_target_name": "Sharding", _GSPMD: "{replicated}"}
        if open_axes:
            strings["backend_config"] = f"unspecified_dims=[{','.join(map(str, open_axes))}]"
        attributes = {name: ir.StringAttr.get(text) for name, text in strings.items()}
        return b.emit("custom_call", [x], x.shape, **attributes).value
