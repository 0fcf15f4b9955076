"""Sections, their buffers and their instructions."""

from __future__ import annotations

import itertools
from typing import Any

from npu_compiler.backend.dialect.scheduled import (
    Allocate,
    Broadcast,
    MemRef,
    Rotate,
    Section,
    TileOp,
)
from npu_compiler.backend.dialect.values import Integer, Register, Tensor
from npu_compiler.backend.verify.control import check_passed
from npu_compiler.backend.verify.scope import Parent, Scope
from npu_compiler.errors import OpError, require
from npu_visa import rules, verifier
from npu_visa.isa import INSTRUCTIONS, MAX_RANK, Form
from npu_visa.program import TILE_ALIGNMENT, Region, Splat


def check_section(op: Section, scope: Scope) -> None:
    target = scope.job.target
    require(op.cores <= target.cores, op, f"{target.name} has only {target.cores} cores")
    if op.cores < target.cores:
        require(op.core, op, "it leaves cores idle, so its block must take the core's number")
        require(not op.outputs, op, "it leaves cores idle, so it can yield nothing")
    for tensor, (_, period, block) in op.partitions.items():
        is_own = tensor in (*op.reads, *op.writes) and block < period and not tensor.size % period
        require(is_own, op, "a partition must divide one of its tensors among its cores")
    check_passed(op, "its yields", op.body.yields, op.outputs)
    scope.within(Parent.SECTION, section=op, allocations={**scope.allocations}).check_block(op.body)
    placed = sorted(op.allocations(), key=lambda each: (each.address or 0, each.footprint))
    for below, above in itertools.pairwise(placed if "allocate_sram" in scope.done else ()):
        end = (below.address or 0) + below.footprint
        require(end <= (above.address or 0), above, f"it overlaps a buffer that ends at {end}")


def check_allocate(op: Allocate, scope: Scope) -> None:
    scope.allocations[op.buffer] = op
    require(scope.section or op.slots == 1, op, "outside a section, it can have only one slot")
    if scope.section and "allocate_sram" not in scope.done:
        require(op.address is None, op, "only allocate_sram gives it an address")
        return
    require(op.address is not None, op, "it needs an address")
    start, size = op.address or 0, scope.job.target.sram.bytes
    require(start % TILE_ALIGNMENT == 0, op, f"its address must be a multiple of {TILE_ALIGNMENT}")
    require(start + op.footprint <= size, op, f"it ends past the {size} bytes of a core's SRAM")


def check_rotate(op: Rotate, scope: Scope) -> None:
    allocation = scope.allocations[op.buffer]
    require(allocation.slots > 1, allocation, "it is rotated, so it needs two slots or more")


def check_tile_op(op: TileOp, scope: Scope) -> None:
    instr, section = INSTRUCTIONS[op.instruction], scope.section
    assert section is not None
    for operand, arg in zip(instr.operands, op.args):
        if not isinstance(arg, MemRef):
            continue
        in_hbm = operand.form is Form.HBM
        where = "a tensor" if in_hbm else "a buffer"
        require(isinstance(arg.memory, Tensor) == in_hbm, op, f"{operand.name} must lie in {where}")
        if in_hbm:
            declared = section.writes if operand.written else (*section.reads, *section.writes)
            require(
                arg.memory in declared,
                op,
                f"its section does not list the tensor of {operand.name}",
            )
        is_walkable = len(arg.extents) == len(arg.strides) <= MAX_RANK
        require(is_walkable, arg, f"it needs a stride for each of at most {MAX_RANK} extents")
        # These touch only some of the elements that they span.
        if not (in_hbm and op.plain == "loadpad"):
            check_span(arg, arg)
    arguments = tuple(map(_as_in_visa, op.args))
    fault = verifier.operand_fault(instr, arguments)
    on_host = any(isinstance(value, Tensor) and value.is_on_host for value in op.operands())
    if fault := fault or verifier.target_fault(instr, arguments, scope.job.target, on_host):
        raise OpError(op, fault)
    if op.instruction == "matmul":
        _check_product(op)
    elif op.plain != "loadpad":
        _check_alike(op, *(arg.extents for arg in op.args if isinstance(arg, MemRef)))


def _check_alike(op: TileOp, *shapes: tuple[Integer, ...]) -> None:
    for extents in zip(*shapes):
        known = {extent for extent in extents if isinstance(extent, int)}
        require(len(known) < 2, op, f"its operands' extents differ: {sorted(known)}")


def _check_product(op: TileOp) -> None:
    memrefs = [arg for arg in op.args if isinstance(arg, MemRef)]
    dst, lhs, rhs = (memref.extents for memref in memrefs)
    batch = op.args[3]
    assert isinstance(batch, int)
    m, _, k = rules.matmul_axes(len(dst), len(lhs), len(rhs), batch) or (0, 0, 0)
    _check_alike(op, dst[:batch], rhs)
    _check_alike(op, dst[: batch + m], lhs)
    _check_alike(op, dst[batch + m :], rhs[batch + k :])
    _check_alike(op, lhs[batch + m :], rhs[batch:])
    for memref in memrefs:
        may_step_by_one = any(
            isinstance(extent, Register)
            or isinstance(stride, Register)
            or extent < 2
            or stride == 1
            for extent, stride in zip(memref.extents, memref.strides)
        )
        complaint = "the matrix engine needs unit stride on one axis"
        require(may_step_by_one or not memref.extents, op, complaint)


def check_span(op: object, memref: MemRef) -> None:
    """As far as its literals tell. The simulator holds the rest to SRAM, or to a buffer of HBM."""
    width = memref.dtype.bytes
    low, high = 0, width
    for extent, stride in zip(memref.extents, memref.strides):
        if extent == 0:
            return
        if isinstance(extent, int) and isinstance(stride, int):
            reach = (extent - 1) * stride * width
            low, high = low + min(reach, 0), high + max(reach, 0)
    start = -low if memref.shift else memref.offset
    memory = memref.memory
    size = max(memory.bytes, memory.sram_bytes) if isinstance(memory, Tensor) else memory.bytes
    span = f"bytes {start + low} to {start + high}"
    require(start + low >= 0 and start + high <= size, op, f"it spans {span}, of {size}")


def _as_in_visa(arg: Any) -> Any:
    """Enough of it for the rules on types and ranks."""
    if isinstance(arg, MemRef):
        return Region(arg.dtype, "", None, 0, _as_in_visa(arg.extents), _as_in_visa(arg.strides))
    if isinstance(arg, Broadcast):
        return Splat(arg.dtype, 0)
    if isinstance(arg, tuple):
        return tuple(map(_as_in_visa, arg))
    return "register" if isinstance(arg, Register) else arg
