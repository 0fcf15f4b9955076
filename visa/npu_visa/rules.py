"""What the instruction table implies, for the verifier and for the generated C++ alike."""

from __future__ import annotations

from npu_visa.dtypes import DTYPES, I32, I64, DType, Kind
from npu_visa.isa import Instr, Types, Unit

# Limits on a buffer, far above any real one. They keep all arithmetic on sizes within 64 bits.
MAX_BUFFER_RANK = 64
MAX_BUFFER_BYTES = 2**56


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
