"""Splice a listing into a program: its names become fresh ones, and its buffers become tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from npu_compiler.backend.dialect.graph import Placement, VisaCall
from npu_compiler.backend.dialect.values import Tensor
from npu_visa import assembler
from npu_visa.isa import INSTRUCTIONS, Form
from npu_visa.program import SRAM, Instruction, Kernel, Label, Region, Splat
from npu_visa.target import Target


def spliced(
    op: VisaCall,
    target: Target,
    placements: Mapping[Tensor, Placement],
    fresh: Callable[[str], str],
) -> list[Kernel]:
    """The listing's kernels, renamed. `fresh` makes an unused name from a prefix."""
    tensors = zip(op.names, (*op.inputs, *op.outputs))
    renamer = _Renamer(fresh, {name: placements[tensor] for name, tensor in tensors})
    own = assembler.parse(op.text, op.file, target).kernels
    kernels = [renamer.kernel(kernel) for kernel in own] or [Kernel("empty")]
    # A listing may count on its registers starting at 0, each time that it is called.
    zeros = [Instruction("mov", (name, 0), op.source) for name in renamer.registers.values()]
    kernels[0].body[:0] = zeros
    kernels[-1].body.append(Label(renamer.end))
    return kernels


class _Renamer:
    def __init__(self, fresh: Callable[[str], str], buffers: Mapping[str, Placement]) -> None:
        self.registers: dict[str, str] = defaultdict(lambda: fresh("v"))
        self.end = fresh("halt")
        self._labels: dict[str, str] = defaultdict(lambda: fresh("label"))
        self._tiles = defaultdict(lambda: fresh("tile"), {SRAM: SRAM})
        self._buffers = buffers

    def kernel(self, kernel: Kernel) -> Kernel:
        tiles = [tile._replace(name=self._tiles[tile.name]) for tile in kernel.tiles]
        return Kernel(kernel.name, tiles, [self._item(item) for item in kernel.body], kernel.note)

    def _item(self, item: Instruction | Label) -> Instruction | Label:
        if isinstance(item, Label):
            return Label(self._labels[item.name])
        if item.name == "halt":
            return Instruction("jump", (self.end,), item.source)
        forms = [operand.form for operand in INSTRUCTIONS[item.name].operands]
        return item._replace(arguments=tuple(map(self._argument, forms, item.arguments)))

    def _argument(self, form: Form, value: Any) -> Any:
        if form in (Form.LABEL, Form.TILE):
            return (self._labels if form is Form.LABEL else self._tiles)[value]
        if isinstance(value, Splat):
            return Splat(value.dtype, self._scalars(value.bits))
        if not isinstance(value, Region):
            return self._scalars(value)
        dtype, place, register, offset, extents, strides = value
        if form is Form.HBM:
            place, start, _ = self._buffers[place]
            offset += dtype.hbm_offset(start)
        else:
            place = self._tiles[place]
        return Region(dtype, place, *self._scalars((register, offset, extents, strides)))

    def _scalars(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._scalars, value))
        return self.registers[value] if isinstance(value, str) else value
