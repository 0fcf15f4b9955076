"""Loops and branches."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from npu_compiler.backend.dialect.graph import Case, Graph, While
from npu_compiler.backend.dialect.op import Block, Op, all_blocks, all_ops
from npu_compiler.backend.dialect.scheduled import (
    Advance,
    Arrive,
    Await,
    For,
    If,
    Section,
    TileOp,
    stages_of,
)
from npu_compiler.backend.dialect.values import Integer, SramBuffer, Tensor, Value, Variable
from npu_compiler.backend.place_barriers import race_free_reads
from npu_compiler.backend.verify.scope import Parent, Scope
from npu_compiler.errors import require
from npu_visa.isa import INSTRUCTIONS


def check_passed(
    op: object, what: str, given: Sequence[Tensor | Integer], wanted: Sequence[Value | int]
) -> None:
    """A tensor is its bytes, whatever its shape."""
    require(len(given) == len(wanted), op, f"{what} must be {len(wanted)} values, not {len(given)}")
    for position, pair in enumerate(zip(given, wanted)):
        sizes = {value.bytes if isinstance(value, Tensor) else None for value in pair}
        require(len(sizes) == 1, op, f"value {position} of {what} is not of the right type or size")


def _check_planned(op: While | Case, scope: Scope) -> None:
    has_tensors = any(isinstance(value, Tensor) for value in op.results())
    require(scope.placements is None or not has_tensors, op, "placed tensors cannot be its results")


def check_while(op: While, scope: Scope) -> None:
    _check_planned(op, scope)
    check_passed(op, "its operands", op.initial, op.carried)
    check_passed(op, "its condition's yields", op.condition.yields, [0])
    check_passed(op, "its body's yields", op.body.yields, op.carried)
    for block in op.regions():
        scope.check_block(block)


def check_case(op: Case, scope: Scope) -> None:
    _check_planned(op, scope)
    require(op.branches, op, "it needs a branch")
    for branch in op.branches:
        check_passed(op, "a branch's yields", branch.yields, op.outputs)
        scope.check_block(branch)


def check_if(op: If, scope: Scope) -> None:
    check_passed(op, "its yields", op.body.yields, [])
    scope.check_block(op.body)


def check_for(op: For, scope: Scope) -> None:
    check_passed(op, "its yields", op.body.yields, [])
    if isinstance(op.first, int) and isinstance(op.end, int):
        require(op.first < op.end, op, f"it cannot count from {op.first} up to {op.end}")
    if scope.parent is Parent.SCHEDULE:
        are_sections = all(isinstance(inner, Section) for inner in op.body.ops)
        require(are_sections, op, "outside a section, it can hold only sections")
    stages = stages_of(op)
    for block in [part for _, part in stages] or [op.body]:
        scope.check_block(block)
    if stages:
        _check_stages(op, scope)


def _check_stages(loop: For, scope: Scope) -> None:
    """Running them a trip apart must change no value."""
    *early, (last, late) = stages = stages_of(loop)
    numbers = [stage.number for stage, _ in stages]
    require(numbers == [0] * len(early) + [1], loop, "its last stage must be 1, and the others 0")
    used_late = {value for op in all_ops(late) for value in op.operands()}
    assigned_late = {value for value in _written(late) if isinstance(value, Variable)}
    for stage, part in early:
        used = {value for op in all_ops(part) for value in (*op.operands(), *op.results())}
        require(assigned_late.isdisjoint(used), stage, "it uses a variable that stage 1 assigns")
        if stage.order <= last.order:
            advanced = {op.buffer for op in all_ops(part) if isinstance(op, Advance)}
            passed = (_written(part) & used_late) - (_scratch_of(part) & _scratch_of(late))
            for buffer in scope.allocations.keys() & passed:
                require(
                    buffer in advanced and scope.allocations[buffer].slots > 1,
                    scope.allocations[buffer],
                    "it passes from one stage to the next, so it needs two slots and an advance",
                )


def check_split_barriers(graph: Graph, scope: Scope) -> None:
    """Until its await, the section after an arrive may load only what is not newly written."""
    blocks = [b.ops for b in all_blocks(graph.main) if any(isinstance(op, Arrive) for op in b.ops)]
    cores = scope.job.target.cores
    settled = race_free_reads(graph, cores) if blocks else {}
    for ops in blocks:
        for arrive, section, after in zip(ops, [*ops[1:], None], [*ops[2:], None, None]):
            if not isinstance(arrive, Arrive):
                continue
            require(section in settled, arrive, "a section must follow it")
            assert isinstance(section, Section)
            is_awaited = section.cores == cores or isinstance(after, Await)
            require(is_awaited, section, "it leaves cores idle, so an await must follow it")
            early = [*takewhile(lambda op: not isinstance(op, Await), section.body.ops)]
            require(len(early) < len(section.body.ops), section, "it must hold an await")
            for op in (op for op in all_ops(Block(early)) if isinstance(op, TileOp)):
                tensors = [value for value in op.operands() if isinstance(value, Tensor)]
                is_safe = all(tensor in settled[section] for tensor in tensors)
                require(is_safe, op, "it must follow the await, since cores would otherwise race")


def _scratch_of(block: Block) -> set[Value]:
    """The buffers whose first use in it surely overwrites them."""
    scratch: set[Value] = set()
    seen: set[Value] = set()
    for op in block.ops:
        used = [value for each in all_ops(Block([op])) for value in each.operands()]
        if isinstance(op, TileOp) and not _may_accumulate(op):
            scratch.update(v for v in _written_by(op) if v not in seen and used.count(v) == 1)
        seen.update(used)
    return scratch


def _may_accumulate(op: TileOp) -> bool:
    return any(operand.name == "accumulate" for operand in INSTRUCTIONS[op.instruction].operands)


def _written(block: Block) -> set[Value]:
    return {value for op in all_ops(block) for value in _written_by(op)}


def _written_by(op: Op) -> list[Value]:
    memories = [memref.memory for memref in op.destinations] if isinstance(op, TileOp) else []
    return [*op.results(), *(memory for memory in memories if isinstance(memory, SramBuffer))]
