"""What the instruction table implies, for the verifier and for the generated C++ alike."""

from __future__ import annotations

from collections.abc import Iterable

from npu_visa.dtypes import DTYPES, I32, I64, DType, Kind
from npu_visa.isa import REGISTER_COUNT, Form, Instr, Operand, Types, Unit
from npu_visa.program import Buffer, Scalar
from npu_visa.target import Target

# Limits on a buffer, far above any real one. They keep all arithmetic on sizes within 64 bits.
MAX_BUFFER_RANK = 64
MAX_BUFFER_BYTES = 2**56
MAX_PAGE_BYTES = 2**32

# The registers that a core has, and their numbers.
PHYSICAL_REGISTERS = {f"r{number}": number for number in range(REGISTER_COUNT)}


def _of_kinds(*kinds: Kind) -> frozenset[DType]:
    return frozenset(dtype for dtype in DTYPES.values() if dtype.kind in kinds)


ACCEPTED: dict[Types, frozenset[DType]] = {
    Types.ANY: _of_kinds(Kind.BOOL, Kind.SIGNED, Kind.UNSIGNED, Kind.FLOAT),
    Types.FLOAT: _of_kinds(Kind.FLOAT),
    Types.NUMBER: _of_kinds(Kind.SIGNED, Kind.UNSIGNED, Kind.FLOAT),
    Types.INTEGER: _of_kinds(Kind.SIGNED, Kind.UNSIGNED),
    Types.BITS: _of_kinds(Kind.BOOL, Kind.SIGNED, Kind.UNSIGNED),
    Types.INDEX: frozenset({I32, I64}),
    Types.PRED: _of_kinds(Kind.BOOL),
}


def is_reduction(instr: Instr) -> bool:
    return instr.unit is Unit.VECTOR and instr.operands[-1].name == "accumulate"


def typed_operands(instr: Instr) -> list[Operand]:
    """Its regions and splats."""
    forms = Form.SRAM, Form.HBM, Form.SOURCE, Form.SPLAT
    return [operand for operand in instr.operands if operand.form in forms]


def may_lie_in_cores(instr: Instr, operand: Operand) -> bool:
    """Whether this region of a buffer may lie in the cores."""
    if instr.unit is Unit.DMA_PRELOAD:
        return operand.written
    return any(each.form is Form.SRAM for each in instr.operands)


def own_sram_bytes(target: Target, buffers: Iterable[Buffer]) -> int:
    """What is left of a core's SRAM, below the buffers that lie in the cores."""
    return target.sram.bytes - sum(buffer.bytes_in_each(target.cores) for buffer in buffers)


def matmul_axes(dst: int, lhs: int, rhs: int, batch: int) -> tuple[int, int, int] | None:
    """How many m, n and k axes operands of these ranks have, or None if no numbers fit."""
    m, odd = divmod(dst + lhs - rhs - batch, 2)
    n, k = dst - batch - m, lhs - batch - m
    return None if odd or min(batch, m, n, k) < 0 else (m, n, k)


def row_major_strides(extents: tuple[Scalar, ...]) -> tuple[int, ...] | None:
    """The strides of a dense region, or None if they depend on a register."""
    strides = [1] * len(extents)
    for axis in range(len(extents) - 1, 0, -1):
        if isinstance(extent := extents[axis], str):
            return None
        strides[axis - 1] = strides[axis] * extent
    return tuple(strides)
