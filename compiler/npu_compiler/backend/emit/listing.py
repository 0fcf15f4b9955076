"""Splice a listing into a program: its names become fresh ones, and its buffers become tensors."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from npu_compiler.backend.dialect.graph import Call, Placement
from npu_compiler.backend.dialect.values import Tensor
from npu_compiler.backend.emit.assembly import Assembly
from npu_visa.isa import INSTRUCTIONS, Form
from npu_visa.program import SRAM, Instruction, Kernel, Label, Program, Region, Splat


def emit_listing(assembly: Assembly, call: Call, placements: Mapping[Tensor, Placement]) -> None:
    assert isinstance(call.callee, Program)
    tensors = zip(call.names, (*call.inputs, *call.outputs))
    renamer = _Renamer(assembly, {name: placements[tensor] for name, tensor in tensors})
    kernels = [renamer.kernel(kernel) for kernel in call.callee.kernels] or [Kernel("empty")]
    # A listing may count on its registers starting at 0, each time that it is called.
    zeros = [Instruction("mov", (name, 0), call.source) for name in renamer.registers.values()]
    kernels[0].body[:0] = zeros
    kernels[-1].body.append(Label(renamer.end))
    for kernel in kernels:
        assembly.begin_kernel(kernel.name)
        assembly.kernels[-1] = kernel


class _Renamer:
    def __init__(self, assembly: Assembly, buffers: Mapping[str, Placement]) -> None:
        self.registers: dict[str, str] = defaultdict(assembly.fresh)
        self.end = assembly.fresh("halt")
        self._labels: dict[str, str] = defaultdict(lambda: assembly.fresh("label"))
        self._tiles = defaultdict(lambda: assembly.fresh("tile"), {SRAM: SRAM})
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
            place, start = self._buffers[place]
            offset += dtype.hbm_offset(start)
        else:
            place = self._tiles[place]
        return Region(dtype, place, *self._scalars((register, offset, extents, strides)))

    def _scalars(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._scalars, value))
        return self.registers[value] if isinstance(value, str) else value
