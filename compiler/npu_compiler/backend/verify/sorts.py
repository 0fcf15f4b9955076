"""The sweeps of a sort."""

from __future__ import annotations

from npu_compiler.backend.dialect.kernel import BITCAST, SPLAT
from npu_compiler.backend.dialect.sort import Sort
from npu_compiler.backend.verify.scope import Scope
from npu_compiler.errors import require
from npu_visa import rules, verifier
from npu_visa.dtypes import I32, I64, PRED, DType
from npu_visa.isa import INSTRUCTIONS, Unit
from npu_visa.program import SRAM, Region


def check_sort(op: Sort, scope: Scope) -> None:
    require(op.components and op.outputs and not op.aliases, op, "it needs outputs of its own")
    _check_sweep(op)
    sweep = op.sweep
    for numbers, tensors, length in (
        ([part.input for part in op.components], op.inputs, sweep.input_length),
        ([part.output for part in op.components], op.outputs, sweep.output_length),
    ):
        given = [(n, part.dtype) for n, part in zip(numbers, op.components) if n is not None]
        sizes = [(n, sweep.rows * length * dtype.bytes) for n, dtype in given]
        is_given = sizes == [(n, tensor.bytes) for n, tensor in enumerate(tensors)]
        require(is_given, op, "its tensors are not those of its components, in order")
    for part in op.components:
        can_count = part.dtype in (I32, I64) and sweep.spacing == 1
        require(part.input is not None or can_count, op, "it cannot count its positions")
        require(not part.dtype.is_packed, op, "its components must have whole bytes")
    _check_comparator(op)


def _check_sweep(op: Sort) -> None:
    sweep = op.sweep
    are_powers = sweep.height.bit_count() == sweep.kept.bit_count() == 1 and sweep.height > 1
    require(are_powers, op, "its height, and what it keeps of that, must be powers of two")
    may_drop = sweep.kept < sweep.height and not sweep.merges and not sweep.run
    require(sweep.kept == sweep.height or may_drop, op, f"it cannot keep {sweep.kept} elements")
    lengths = sweep.input_length, sweep.output_length
    is_even = not any(length % sweep.spacing for length in lengths)
    is_even = is_even and not sweep.run % (sweep.height * sweep.spacing)
    require(is_even, op, "its spacing must divide its lengths, and its tiles its run")


def _check_comparator(op: Sort) -> None:
    types = [part.dtype for part in op.components for _ in range(2)]
    for number, term in enumerate(op.comparator):
        require(all(arg < len(types) for arg in term.args), op, f"term {number} reads a later one")
        is_valid = _is_valid(term.op, term.dtype, [types[arg] for arg in term.args])
        require(is_valid, op, f"term {number} is no {term.op} of these types")
        types.append(term.dtype)
    require(op.comparator and types[-1] is PRED, op, "its comparator must end with a pred")


def _is_valid(name: str, result: DType, args: list[DType]) -> bool:
    if name in (SPLAT, BITCAST):
        return [arg.bits for arg in args] == ([result.bits] if name == BITCAST else [])
    instr = INSTRUCTIONS.get(name)
    if instr is None or instr.unit is not Unit.VECTOR or rules.is_reduction(instr):
        return False
    tiles = tuple(Region(dtype, SRAM, None, 0, (), ()) for dtype in (result, *args))
    return len(tiles) == len(instr.operands) and not verifier.operand_fault(instr, tiles)
